//! Puts the instances that were lost with a host in the queue, to be built again on others.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::ledger::leases::LeaseRecord;
use crate::ledger::{EventKind, FailedInstance, Guest, Host, HostId, Ledger, WaitingRequest};
use crate::model::{Evacuation, Failure, FailureClass, GroupKey, GroupPolicy, Name, Request, Status};

/// Why an instance cannot be built again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("its host never said what size it is")]
    UnknownSize,
    #[error("its image is not known, and its disk is not on shared storage")]
    UnknownImage,
    #[error("its volumes are not known, since its block_device_mapping could not be kept")]
    UnknownVolumes,
    #[error("its lease has suspended it, or has ended")]
    LeaseNotRunning,
}

impl Ledger {
    /// The instances that a host has lost since it was last up, by id, whatever has become of them since.
    pub fn evacuees_of(&self, host_name: &str) -> impl Iterator<Item = (&FailedInstance, &Evacuation)> {
        let nodes: Vec<&Host> = self.hosts_named(host_name).iter().map(|&id| self.host(id)).collect();
        let all = self.failed.iter().filter_map(|failed| Some((failed, failed.evacuation.as_ref()?)));
        all.filter(move |(failed, evacuation)| {
            let mut downs =
                nodes.iter().filter(|it| it.name == evacuation.from).flat_map(|it| it.declared_down);
            downs.any(|down| failed.position >= down.since)
        })
    }

    /// Whether an evacuation has been ordered for an instance, and it is neither built nor given up.
    pub fn is_evacuating(&self, instance: &str) -> bool {
        self.failed.get(instance).is_some_and(|failed| failed.is_evacuating)
    }

    /// What is kept of an instance that is being evacuated, or could be.
    pub fn evacuee(&self, instance: &str) -> Option<&FailedInstance> {
        let is_open = |failed: &&FailedInstance| {
            failed.is_evacuating || (failed.evacuation.is_some() && self.failed_instance(instance).is_some())
        };
        self.failed.get(instance).filter(is_open)
    }

    /// Whether a host sent this build back and was then declared down, and the instance has been placed or
    /// deleted since.
    pub fn is_overtaken_by_evacuation(&self, request: &Request) -> bool {
        let ([id], Some(tried)) = (&request.instances[..], request.retry.hosts.last()) else { return false };
        let is_later =
            |failed: &FailedInstance| request.failed_position.is_some_and(|at| at < failed.position);
        self.is_superseded(id, &tried.host) && self.failed.get(id).is_some_and(is_later)
    }

    pub fn obstacle_to(&self, failed: &FailedInstance, evacuation: &Evacuation) -> Option<Obstacle> {
        let Some(spec) = failed.spec.as_deref().filter(|spec| spec.size.memory_mb > 0) else {
            return Some(Obstacle::UnknownSize);
        };
        let mut missing = self.launches.get(&failed.id).into_iter().flat_map(|launch| &launch.missing);
        if spec.lease_id.as_ref().is_some_and(|lease_id| !self.runs_in_lease(lease_id, &failed.id)) {
            Some(Obstacle::LeaseNotRunning)
        } else if evacuation.storage.is_some() {
            None
        } else if spec.root_on_volume && missing.any(|name| **name == *"block_device_mapping") {
            Some(Obstacle::UnknownVolumes)
        } else {
            (!spec.is_whole && spec.image.is_none()).then_some(Obstacle::UnknownImage)
        }
    }

    /// Whether a lease has room reserved for this instance to run in now.
    pub fn runs_in_lease(&self, lease_id: &str, instance: &str) -> bool {
        self.leases.has_room_to_run(lease_id, instance)
    }

    /// Whether a lease's instance that was once lost has no host, and will never have one again.
    pub fn has_ended_with_lease(&self, instance: &Name) -> bool {
        let lease_id = self.failed.get(instance).and_then(|failed| failed.spec.as_ref()?.lease_id.as_ref());
        let is_over =
            |record: &LeaseRecord| record.has_ended() || !record.status.instances.contains(instance);
        lease_id.and_then(|id| self.leases.get(id)).is_some_and(is_over)
            && self.fleet.homes(instance).is_empty()
    }

    /// Evacuates all that a host which is down has lost, and whatever its moves turn out to have lost.
    pub(super) fn evacuate(&mut self, host_name: &str) {
        for id in self.hosts_named(host_name).to_vec() {
            self.fleet.note_evacuation(id);
        }
        let lost = self.evacuees_of(host_name).map(|(failed, _)| failed.id.clone()).collect();
        self.queue_evacuees(lost);
    }

    /// Follows the loss of an instance, whose move may have ended after its host was evacuated.
    pub(super) fn evacuate_latecomer(&mut self, instance: &Name) {
        let lost = self.failed.get(instance).filter(|failed| failed.is_lost());
        let from = lost.and_then(|failed| self.compute_host(&failed.evacuation.as_ref()?.from));
        if from.and_then(|host| host.declared_down).is_some_and(|down| down.evacuates && !down.has_returned) {
            self.queue_evacuees(vec![instance.clone()]);
        }
    }

    /// The largest go first, while there is most room. An affinity group's members follow each other, at the
    /// highest of their priorities.
    fn queue_evacuees(&mut self, instances: Vec<Name>) {
        let mut requests: Vec<_> = instances.iter().filter_map(|id| self.request_to_evacuate(id)).collect();
        let named: HashSet<Name> = requests.iter().flat_map(|it| it.spec.named()).cloned().collect();
        let mut units: HashMap<Option<GroupKey>, (i32, i64)> = HashMap::default();
        for request in &requests {
            let (priority, memory_mb) = units.entry(self.affinity_group(request)).or_insert((i32::MIN, 0));
            *priority = request.priority.max(*priority);
            *memory_mb = memory_mb.saturating_add(request.spec.size.memory_mb);
        }
        let unit_of = |request: &WaitingRequest| match self.affinity_group(request) {
            None => ((request.priority, request.spec.size.memory_mb), None),
            group => (units[&group], group),
        };
        requests.iter_mut().for_each(|request| request.priority = unit_of(request).0.0);
        requests.sort_by_cached_key(|request| (Reverse(unit_of(request).0), unit_of(request).1));
        for (mut request, rank) in requests.into_iter().zip(0..) {
            request.rank = rank;
            if named.contains(&request.instances[0]) {
                request.class = request.key();
            }
            self.failed.begin_evacuation(&request.instances[0]);
            self.join_queue(request);
        }
    }

    fn request_to_evacuate(&self, id: &Name) -> Option<WaitingRequest> {
        let failed = self.failed_instance(id).filter(|failed| !failed.is_evacuating)?;
        let evacuation = failed.evacuation.as_ref().filter(|it| self.obstacle_to(failed, it).is_none())?;
        let reason = "its host was declared down, and it is to be built again";
        let (spec, labels) = (failed.spec.clone()?, failed.labels.clone());
        Some(self.request_to_rebuild(id, spec, labels, Some(evacuation.clone()), reason))
    }

    fn affinity_group(&self, request: &WaitingRequest) -> Option<GroupKey> {
        request.spec.group_key().filter(|key| self.group_policy(key) == Some(GroupPolicy::Affinity))
    }

    /// What an evacuation would start from, for a guest that is about to end with this failure.
    pub(super) fn evacuation_after(
        &self,
        host: HostId,
        guest: &Guest,
        failure: &Failure,
    ) -> Option<Evacuation> {
        let unfinished = self.unfinished_evacuation(&guest.id);
        if failure.class != FailureClass::HostLost {
            return unfinished;
        }
        let moved =
            self.moves.latest(&guest.id).into_iter().flat_map(|it| it.source.iter().chain([&it.destination]));
        let mut ends = [self.host(host)].into_iter().chain(moved.filter_map(|name| self.compute_host(name)));
        let dead = ends.find(|it| it.is_declared_down())?;
        let has_disk = !guest.is_unbuilt() || guest.claim.is_some_and(|claim| claim.is_move);
        let own = Evacuation {
            from: dead.name.clone(),
            storage: self.host(host).profile.shared_storage.clone().filter(|_| has_disk),
            is_stopped: guest.status.as_ref().and_then(Status::state) == Some("stopped"),
        };
        Some(unfinished.map_or(own, |earlier| Evacuation { from: dead.name.clone(), ..earlier }))
    }

    pub(super) fn unfinished_evacuation(&self, instance: &str) -> Option<Evacuation> {
        self.failed.get(instance).filter(|failed| failed.is_evacuating)?.evacuation.clone()
    }

    /// Follows the refusal of an evacuee that no host has failed.
    pub(super) fn give_up_evacuation(&mut self, request: &WaitingRequest, reason: &str) {
        let words = format!("its host was declared down, and it could not be built again: {reason}");
        if self.is_evacuating(&request.instances[0]) {
            self.tell_of_wait(EventKind::GivenUp, request, &request.instances, &words);
            self.failed
                .give_up_evacuation(&request.instances[0], Failure::new(FailureClass::HostLost, &words));
        }
    }

    /// A host that returns may list a guest before it has learnt that this is to be built again. Were the entry
    /// adopted, it would pass for the instance's home.
    pub(super) fn is_evacuated_from(&self, host: HostId, instance: &str) -> bool {
        self.evacuee(instance).is_some()
            && self.is_superseded(instance, &self.host(host).name)
            && self.fleet.homes(instance).is_empty()
    }
}
