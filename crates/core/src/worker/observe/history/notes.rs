//! Turns what the fold did into entries of the history.

use super::line::Note;
use super::{History, HistoryKind};
use crate::ledger::{Answered, Decision, Intent, Ledger, MirrorOp, Op, Settlement, Verdict, WorkerId};
use crate::model::{COMPUTE, Name, RequestKey, is_default, plain_id};
use crate::wire::command_of;

/// An entry about more instances than this can be found by its request, and not by each of them.
const MAX_NAMED: usize = 64;

/// A child that answers later than this many entries after its order is shown without the instance's name.
const MAX_LOOK_BACK: usize = 4096;

impl History {
    /// Notes an operation that `ledger` has just applied.
    pub(in crate::worker) fn note_op(&mut self, ledger: &Ledger, op: &Op, verdict: Verdict, by: WorkerId) {
        self.keep_time(ledger.tick());
        let of_request = |kind, request: RequestKey| Note {
            request_id: ledger.outcome(request).and_then(|outcome| outcome.request_id.clone()),
            ..Note::new(kind)
        };
        match (op, verdict) {
            (Op::Decide(decision), Verdict::Held) => self.note_decision(decision, ledger, by),
            (Op::Decide(decision), Verdict::Lost) if decision.intent.claims() => {
                if let Some(first) = decision.placements.first() {
                    let note = Note {
                        host: Some(first.host.clone()),
                        ..decided(HistoryKind::LostRace, decision, ledger, by)
                    };
                    self.push(note.about(decision.placements.iter().map(|placed| &placed.instance)));
                }
            }
            (Op::Answered(answered), Verdict::Held) => {
                self.note_answer(answered, of_request(HistoryKind::PlacedInChild, answered.request));
            }
            (&Op::Settle { request, how, .. }, Verdict::Held) if how != Settlement::Commit => {
                self.push(Note { worker: Some(by), ..of_request(HistoryKind::Withdrawn, request) });
            }
            (Op::Mirror(op), Verdict::Held) => {
                if let MirrorOp::Withdraw { request, claims, .. } = &**op {
                    let ids: Vec<Name> =
                        claims.iter().map(|claim| plain_id(&claim.instance).into()).collect();
                    self.push(
                        Note { worker: Some(by), ..of_request(HistoryKind::Withdrawn, *request) }
                            .about(ids.iter()),
                    );
                }
            }
            _ => {}
        }
    }

    /// Notes the ledger's events from this number on.
    pub(in crate::worker) fn note_events(&mut self, ledger: &Ledger, first: u64) {
        self.keep_time(ledger.tick());
        for (_, event) in ledger.unpublished().since(first) {
            self.push(Note {
                request_id: event.request_id.clone(),
                instance: event.instance.clone(),
                labels: event.labels.clone(),
                project: event.project.clone(),
                host: Some(event.host.clone()).filter(|host| !host.is_empty()),
                reason: Some(Name::from(&*event.reason)),
                ..Note::new(HistoryKind::Event(event.kind))
            });
        }
    }

    fn note_decision(&mut self, decision: &Decision, ledger: &Ledger, by: WorkerId) {
        let kind = match decision.intent {
            Intent::Build if decision.call.is_none() => HistoryKind::Placed,
            Intent::Move => HistoryKind::Moving,
            _ => HistoryKind::Command,
        };
        for placed in
            decision.placements.iter().filter(|placed| !placed.present || kind == HistoryKind::Command)
        {
            // Under Nova, the claim of a move goes by another id than the server that its host lists.
            let is_novas_move =
                *decision.topic == *COMPUTE && *plain_id(&placed.instance) != *placed.instance;
            let (kind, instance) = match is_novas_move {
                true => (HistoryKind::Moving, plain_id(&placed.instance).into()),
                false => (kind, placed.instance.clone()),
            };
            self.push(Note {
                instance: Some(instance),
                host: Some(placed.host.clone()),
                labels: decision.labels_of(&placed.instance),
                choice: placed.choice,
                reason: decision.call.clone(),
                ..decided(kind, decision, ledger, by)
            });
        }
        for handover in decision.delegation.iter().flat_map(|delegation| &delegation.handovers) {
            let reason =
                decision.failure.as_ref().map(|last| format!("an earlier attempt failed: {last}").into());
            let note = Note {
                zone: Some(handover.zone.clone()),
                numbers: (!is_default(&decision.numbers)).then(|| Box::new(decision.numbers.clone())),
                reason,
                ..decided(HistoryKind::HandedOver, decision, ledger, by)
            };
            self.push(note.about(handover.instances.iter()));
        }
        // A request that waits has events instead.
        if let Some(refused) = decision.refused.as_ref().filter(|_| decision.wait.is_none()) {
            let (cause, reason) = (Some(refused.cause()), Some(refused.reason.clone()));
            let note = Note { cause, reason, ..decided(HistoryKind::Refused, decision, ledger, by) };
            self.push(note.about(decision.unplaced.iter()).of_action(decision, ledger));
        }
    }

    fn note_answer(&mut self, Answered { zone, account, .. }: &Answered, note: Note) {
        // The request's labels are only in its hand-over.
        let is_its = |it: &&Note| it.kind == HistoryKind::HandedOver && it.request_id == note.request_id;
        let handover = self.notes.iter().rev().take(MAX_LOOK_BACK).find(is_its);
        let (labels, project) =
            handover.map(|it| (it.labels.clone(), it.project.clone())).unwrap_or_default();
        let numbers = handover.and_then(|it| it.numbers.clone()).unwrap_or_default();
        let note = Note { zone: Some(zone.clone()), labels, project, ..note };
        for placed in account.placements.iter().filter(|_| !account.is_held) {
            let (instance, host) = (Some(placed.instance.clone()), Some(placed.host.clone()));
            let path = placed.path.iter().fold(zone.to_string(), |path, next| format!("{path}/{next}"));
            let labels = numbers.label(&placed.instance, note.labels.as_ref());
            self.push(Note { instance, host, labels, zone: Some(path.into()), ..note.clone() });
        }
        if let Some(hand_back) = &account.hand_back {
            self.push(Note { kind: HistoryKind::HandedBack, reason: Some(hand_back.reason.clone()), ..note });
        }
    }
}

fn decided(kind: HistoryKind, decision: &Decision, ledger: &Ledger, by: WorkerId) -> Note {
    Note {
        request_id: decision.request_id.clone(),
        labels: decision.labels.clone(),
        project: ledger.spec_of(decision).and_then(|spec| spec.project.clone()),
        worker: Some(by),
        ..Note::new(kind)
    }
}

impl Note {
    /// Says what was asked of an instance that exists, and where that is.
    fn of_action(self, decision: &Decision, ledger: &Ledger) -> Self {
        let action = match (&decision.call, decision.is_resize) {
            (Some(method), _) => command_of(method),
            (None, true) => "resize",
            (None, false) if decision.is_move_request => "migrate",
            (None, false) => return self,
        };
        let home = self.instance.as_ref().and_then(|id| {
            let host = ledger.host(ledger.view().home(id, &[])?);
            Some((host, host.guest(id)?))
        });
        let Some((host, guest)) = home else { return Self { action: Some(action.into()), ..self } };
        Self {
            action: Some(action.into()),
            host: Some(host.name.clone()),
            labels: guest.labels.clone(),
            project: guest.project().cloned(),
            ..self
        }
    }

    fn about<'a>(self, instances: impl ExactSizeIterator<Item = &'a Name>) -> Self {
        let (count, mut named) = (instances.len() as u32, instances.take(MAX_NAMED).cloned());
        Self { count, instance: named.next(), siblings: named.collect(), ..self }
    }
}
