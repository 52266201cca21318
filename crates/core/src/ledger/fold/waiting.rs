//! Lets requests join the queue, and leave it: by a start, a delete or the end of their time.

use std::sync::Arc;

use uuid::Uuid;

use crate::ledger::sabotage::Sabotage;
use crate::ledger::{
    Carryover, Decision, Event, EventKind, Ledger, Refused, Tick, Verdict, WaitQueue, WaitStep, Waited,
    WaitingRequest,
};
use crate::model::{ApiError, ErrorClass, Evacuation, InstanceSpec, Labels, Name, Numbers, RequestKey, Tie};

impl Ledger {
    pub fn wait_queue(&self) -> &WaitQueue {
        &self.wait_queue
    }

    /// Whether a request of the queue has no attempt under way, and no last answer. It stays in the queue
    /// until that answer has been sent.
    pub fn is_waiting(&self, request: &WaitingRequest) -> bool {
        self.outcome(request.key()).is_none_or(|it| it.waited == Some(Waited::Stayed) && it.has_ended())
    }

    /// The request in which an instance waits.
    pub fn waiting_for(&self, instance: &str) -> Option<&WaitingRequest> {
        self.wait_queue.of_instance(instance).filter(|request| self.is_waiting(request))
    }

    /// The spec of an instance that holds no room, and that a delete would keep from being built.
    pub fn unplaced_spec(&self, instance: &str) -> Option<&InstanceSpec> {
        let lost = || self.evacuee(instance).filter(|failed| !failed.is_evacuating)?.spec.as_deref();
        self.waiting_for(instance).map(|request| &*request.spec).or_else(lost)
    }

    pub(super) fn agrees_with_queue(&self, decision: &Decision) -> bool {
        match decision.wait.as_deref() {
            Some(WaitStep::Join(new)) => {
                self.wait_queue.check(new).is_ok()
                    && new.instances.iter().all(|id| self.fleet.homes(id).is_empty())
            }
            Some(WaitStep::Cancel(instance)) => self.unplaced_spec(instance).is_some(),
            Some(WaitStep::Stay) => true,
            None if self.wait_queue.is_empty() => true,
            None => {
                let is_anothers =
                    |id: &Name| self.waiting_for(id).is_some_and(|it| it.key() != decision.request);
                let handed =
                    decision.delegation.iter().flat_map(|it| &it.handovers).flat_map(|it| &it.instances);
                let claimed =
                    decision.placements.iter().filter(|it| decision.claims(it)).map(|it| &it.instance);
                !claimed.chain(handed).any(is_anothers)
            }
        }
    }

    /// Follows a decision that holds.
    pub(super) fn take_wait_step(&mut self, decision: &Decision) {
        match (decision.wait.as_deref(), &decision.refused) {
            (Some(WaitStep::Join(new)), _) => {
                new.instances.iter().for_each(|id| self.failed.note_wait(id));
                self.join_queue((**new).clone());
            }
            (Some(WaitStep::Stay), Some(refused)) => self.wait_queue.set_lacks(decision.request, refused),
            (Some(WaitStep::Cancel(instance)), _) => self.cancel_wait(instance),
            (None, Some(refused)) if decision.is_rebuild => {
                if let Some(request) = self.wait_queue.get(decision.request).cloned() {
                    self.give_up_evacuation(&request, &refused.reason);
                }
            }
            // After a break, the account of the loss may be older than the order to evacuate.
            (None, None) if decision.is_rebuild => {
                let request = self.wait_queue.get(decision.request).filter(|it| it.evacuation.is_some());
                request.into_iter().for_each(|it| self.failed.begin_evacuation(&it.instances[0]));
            }
            _ => {}
        }
    }

    pub(super) fn join_queue(&mut self, new: WaitingRequest) {
        let expires_at = self.tick.saturating_add(new.queue_seconds);
        let new = WaitingRequest { joined_at: self.position, expires_at, ..new };
        let kind = if new.evacuation.is_some() { EventKind::Evacuating } else { EventKind::Waiting };
        self.tell_of_wait(kind, &new, &new.instances, &new.lacks.reason);
        if kind != EventKind::Evacuating || !Sabotage::Evacuation.is_on() {
            self.wait_queue.insert(new);
        }
    }

    /// Has an instance that has just lost its room wait this long to be built again. It held room, so the limits
    /// of the queue do not apply.
    pub(super) fn wait_again(
        &mut self,
        id: &Name,
        spec: Arc<InstanceSpec>,
        labels: Option<Labels>,
        queue_seconds: Tick,
        reason: &str,
    ) {
        self.join_queue(WaitingRequest {
            queue_seconds,
            ..self.request_to_rebuild(id, spec, labels, None, reason)
        });
    }

    pub(super) fn request_to_rebuild(
        &self,
        id: &Name,
        spec: Arc<InstanceSpec>,
        labels: Option<Labels>,
        evacuation: Option<Evacuation>,
        reason: &str,
    ) -> WaitingRequest {
        let key_of = |facts: serde_json::Value| RequestKey::of(facts.to_string().as_bytes());
        let unique = key_of(serde_json::json!([self.zone_id(), self.position, id])).as_u128();
        // The hints of others may bar it from hosts that would do for its like.
        let named = self.fleet.specs().tied(&Tie::Instance(id.clone())).next().map(|_| id);
        let storage = evacuation.as_ref().map(|evacuation| &evacuation.storage);
        WaitingRequest {
            unique_id: format!("{unique:032x}").into(),
            request_id: format!("req-{}", Uuid::from_u128(unique)).as_str().into(),
            instances: vec![id.clone()],
            min_count: 1,
            class: key_of(serde_json::json!([spec.id(), storage, named])),
            priority: spec.priority,
            spec,
            labels,
            numbers: Numbers::default(),
            launch: None,
            evacuation,
            queue_seconds: 0,
            lacks: Refused::firm(ApiError::new(ErrorClass::NoValidHost, reason), self.position),
            is_untried: true,
            rank: 0,
            joined_at: 0,
            expires_at: 0,
        }
    }

    /// A reschedule brings its own arguments, so none need outlast the claim of a build that has failed.
    pub(in crate::ledger) fn forget_ended_launches(&mut self) {
        let mut launches = std::mem::take(&mut self.launches);
        launches.retain(|id| {
            !self.fleet.homes(id).is_empty()
                || self.wait_queue.of_instance(id).is_some()
                || self.evacuee(id).is_some()
        });
        self.launches = launches;
    }

    /// Its new outcome defeats any attempt that was planned before.
    fn cancel_wait(&mut self, instance: &Name) {
        const REASON: &str = "it was deleted while it waited";
        if self.may_outlive_its_host(instance) {
            self.failed.note_replacement(instance, None);
            self.failed.forget_evacuation(instance);
        }
        let Some(mut request) = self.waiting_for(instance).cloned() else { return };
        let key = request.key();
        self.tell_of_wait(EventKind::Gone, &request, std::slice::from_ref(instance), REASON);
        if request.instances.len() == 1 {
            return self.refuse_waiting(key, ApiError::new(ErrorClass::InstanceNotFound, REASON));
        }
        request.instances.retain(|id| id != instance);
        request.min_count = request.min_count.min(request.instances.len());
        self.wait_queue.insert(request);
        self.outcomes.record_stay(key, self.position);
    }

    pub(in crate::ledger) fn expire_waits(&mut self) {
        for key in self.wait_queue.expired_by(self.tick) {
            let Some(request) = self.wait_queue.get(key).filter(|it| self.is_waiting(it)).cloned() else {
                continue;
            };
            if request.evacuation.is_some() {
                self.pardon_failed_hosts(&request.instances[0]);
                continue;
            }
            if Sabotage::WaitEnd.is_on() {
                self.wait_queue.remove(key);
                continue;
            }
            let reason = format!("it waited {} s in vain: {}", request.queue_seconds, request.lacks.reason);
            self.tell_of_wait(EventKind::WaitExpired, &request, &request.instances, &reason);
            self.refuse_waiting(key, ApiError { reason, ..request.lacks.to_error() });
        }
    }

    fn refuse_waiting(&mut self, key: RequestKey, error: ApiError) {
        self.outcomes.record_call(key, self.position, Some(Refused::firm(error, self.position)), None);
    }

    pub(in crate::ledger) fn end_wait(&mut self, key: RequestKey) -> Verdict {
        if self.wait_queue.get(key).is_none_or(|request| self.is_waiting(request)) {
            return Verdict::Lost;
        }
        self.wait_queue.remove(key);
        Verdict::Held
    }

    pub(super) fn tell_of_wait(
        &mut self,
        kind: EventKind,
        request: &WaitingRequest,
        instances: &[Name],
        reason: &str,
    ) {
        let from = request.evacuation.as_ref().map(|evacuation| evacuation.from.clone()).unwrap_or_default();
        for id in instances {
            self.tell(Event {
                reason: reason.to_owned().into(),
                instance: Some(id.clone()),
                request_id: Some(request.request_id.clone()),
                project: request.spec.project.clone(),
                labels: request.labels_of(id),
                lease_id: request.spec.lease_id.clone(),
                ..Event::on(kind, from.clone(), None, "")
            });
        }
    }

    /// An epoch counts its ticks from 0, so each expires in the time that it has left.
    pub(super) fn waiting_carryovers(&self) -> impl Iterator<Item = Carryover> {
        self.wait_queue.iter().map(|request| {
            let expires_at = request.expires_at.saturating_sub(self.tick);
            Carryover::Waiting(Box::new(WaitingRequest { expires_at, ..request.clone() }))
        })
    }

    /// Of two accounts of one request, that with fewer instances is the later.
    pub(super) fn inherit_waiting(&mut self, theirs: &WaitingRequest) {
        let is_news = match self.wait_queue.get(theirs.key()) {
            Some(ours) => theirs.instances.len() < ours.instances.len(),
            None => {
                let is_earlier =
                    |ours: &WaitingRequest| theirs.launch.is_none() && ours.joined_at < theirs.joined_at;
                theirs.instances.iter().all(|id| self.wait_queue.of_instance(id).is_none_or(is_earlier))
            }
        };
        if is_news {
            let expires_at = theirs.expires_at.saturating_add(self.tick);
            self.wait_queue.insert(WaitingRequest { expires_at, ..theirs.clone() });
        }
    }
}
