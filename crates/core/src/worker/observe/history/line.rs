//! One entry of the history: as it is kept, which is cheap, and as it is shown.

use crate::api::HistoryLine;

use crate::ledger::{Choice, EventKind, Tick, WorkerId};
use crate::model::{Labels, LabelsRef, Name, Numbers, RefusalCause, RequestId, plain_id};
use crate::plan::ClusterView;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HistoryKind {
    /// On a host of this zone.
    Placed,
    /// A move has claimed its destination.
    Moving,
    /// A call was passed on to a host.
    Command,
    Refused,
    /// A rival took the room first, and the request is planned again.
    LostRace,
    HandedOver,
    PlacedInChild,
    HandedBack,
    /// Room that was held for a request across zones was let go.
    Withdrawn,
    Event(EventKind),
}

impl HistoryKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Placed => "placed",
            Self::Moving => "moving",
            Self::Command => "command",
            Self::Refused => "refused",
            Self::LostRace => "lost_race",
            Self::HandedOver => "handed_over",
            Self::PlacedInChild => "placed_in_child",
            Self::HandedBack => "handed_back",
            Self::Withdrawn => "withdrawn",
            Self::Event(kind) => kind.name(),
        }
    }
}

/// An entry as it is stored. Its text is made only when it is shown.
#[derive(Debug, Clone)]
pub struct Note {
    pub number: u64,
    pub tick: Tick,
    pub kind: HistoryKind,
    pub request_id: Option<RequestId>,
    pub instance: Option<Name>,
    /// Some of the others that it is about, so that a search for them finds it.
    pub siblings: Box<[Name]>,
    pub count: u32,
    pub labels: Option<Labels>,
    /// Those of a hand-over, by which the child's answer names each instance.
    pub numbers: Option<Box<Numbers>>,
    pub project: Option<Name>,
    pub host: Option<Name>,
    pub zone: Option<Name>,
    pub worker: Option<WorkerId>,
    pub cause: Option<RefusalCause>,
    pub choice: Option<Choice>,
    /// What was refused, unless that was a build.
    pub action: Option<Name>,
    pub reason: Option<Name>,
}

impl Note {
    pub fn new(kind: HistoryKind) -> Self {
        Self {
            number: 0,
            tick: 0,
            kind,
            request_id: None,
            instance: None,
            siblings: Box::default(),
            count: 1,
            labels: None,
            numbers: None,
            project: None,
            host: None,
            zone: None,
            worker: None,
            cause: None,
            choice: None,
            action: None,
            reason: None,
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = &Name> {
        self.instance.iter().chain(&self.siblings)
    }

    pub fn booked(&self) -> LabelsRef<'_> {
        LabelsRef::of(self.labels.as_ref())
    }

    pub fn bytes(&self) -> usize {
        let names = [&self.instance, &self.project, &self.host, &self.zone, &self.reason, &self.action];
        let text: usize = names.into_iter().flatten().chain(&self.siblings).map(|name| name.len()).sum();
        let request_id = if let Some(RequestId::Other(id)) = &self.request_id { id.len() } else { 0 };
        let labels = self.labels.as_ref().map_or(0, Labels::bytes);
        let numbers = self.numbers.as_ref().map_or(0, |it| it.count() * 2 * size_of::<(Name, u32)>());
        size_of::<Self>() + size_of_val(&*self.siblings) + text + request_id + labels + numbers
    }

    pub fn line(&self, now: Tick, view: ClusterView) -> HistoryLine {
        let booked = self.booked();
        HistoryLine {
            number: self.number,
            age_seconds: now - self.tick,
            kind: self.kind.name().into(),
            request_id: self.request_id.clone(),
            instance: self.instance.as_deref().map(|id| plain_id(id).into()),
            count: self.count,
            name: booked.name.map(Name::from),
            flavor: booked.flavor.map(Name::from),
            reservation_id: booked.reservation.map(Name::from),
            project_id: self.project.clone(),
            host: self.host.clone(),
            zone: self.zone.clone(),
            worker: self.worker.map(|worker| format!("{worker:016x}")),
            cause: self.cause.map(|cause| cause.name().into()),
            action: self.action.clone(),
            explanation: self.explanation(view),
        }
    }

    fn explanation(&self, view: ClusterView) -> String {
        match (&self.reason, self.kind, self.choice) {
            (Some(method), HistoryKind::Command, _) => format!("sent {method}"),
            (Some(reason), ..) => reason.to_string(),
            (None, HistoryKind::LostRace, _) => "the room was taken first; it is planned again".into(),
            (None, HistoryKind::HandedOver, _) => "handed to a child zone".into(),
            (None, HistoryKind::PlacedInChild, _) => "a child zone chose the host".into(),
            (None, HistoryKind::Withdrawn, _) => "the room that was held for it was let go".into(),
            (None, HistoryKind::Command, _) => "sent a call".into(),
            (None, _, Some(choice)) => view.why(choice).to_string(),
            (None, _, None) => "no choice among hosts is on record".into(),
        }
    }
}
