//! Puts the instances that were lost with a host in the queue, to be built again on others.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use crate::ledger::leases::LeaseRecord;
use crate::ledger::{EventKind, FailedInstance, Guest, Host, HostId, Ledger, Tick, WaitingRequest};
use crate::model::{Evacuation, Failure, FailureClass, GroupKey, GroupPolicy, Name, Request, Tie};

/// After this long, an evacuee that waits may again try the hosts that have failed it.
const PARDON_TICKS: Tick = 600;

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

    /// The members of a group that were lost with a host which is still down, and that an evacuation would bring back.
    pub fn lost_members<'a>(&'a self, group: &'a GroupKey) -> impl Iterator<Item = &'a Name> {
        let may_return = |failed: &&FailedInstance| {
            let evacuation = self.evacuee(&failed.id).and_then(|it| it.evacuation.as_ref());
            let down = evacuation.and_then(|it| self.compute_host(&it.from)?.declared_down);
            down.is_some_and(|down| !down.has_returned && failed.position >= down.since)
                && evacuation.is_some_and(|it| self.obstacle_to(failed, it).is_none())
        };
        self.failed.in_group(group).filter(may_return).map(|failed| &failed.id)
    }

    /// Whether an evacuation has been ordered for an instance, and it is neither built nor given up.
    pub fn is_evacuating(&self, instance: &str) -> bool {
        self.failed.get(instance).is_some_and(|failed| failed.is_evacuating)
    }

    /// Whether an instance was once lost with a host, and nothing has shown that it has been deleted since.
    pub fn may_outlive_its_host(&self, instance: &str) -> bool {
        self.failed.get(instance).is_some_and(|failed| failed.evacuation.is_some())
    }

    /// Whether an instance that was once lost with a host has ended without a delete.
    pub fn was_abandoned(&self, instance: &str) -> bool {
        self.failed.get(instance).is_some_and(|failed| failed.was_abandoned)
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
        let lost: Vec<Name> = self.evacuees_of(host_name).map(|(failed, _)| failed.id.clone()).collect();
        lost.iter().for_each(|id| self.pardon_failed_hosts(id));
        self.queue_evacuees(lost);
    }

    /// The hosts that failed an evacuee may have been mended since.
    pub(super) fn pardon_failed_hosts(&mut self, instance: &Name) {
        self.failed.pardon_hosts(instance);
        let Some(mut request) = self.waiting_for(instance).filter(|it| it.has_failed()).cloned() else {
            return;
        };
        request.evacuation.iter_mut().for_each(|evacuation| evacuation.failed_on.clear());
        self.outcomes.record_stay(request.key(), self.position);
        self.wait_queue.insert(WaitingRequest { is_untried: true, ..request });
    }

    /// Follows the end of an instance. Its move may have ended after its host was evacuated, or it may be an evacuee
    /// whose build has failed, and whose old host may no longer run it.
    pub(super) fn evacuate_if_due(&mut self, instance: &Name) {
        let Some(failed) = self.failed.get(instance) else { return };
        let Some(evacuation) = &failed.evacuation else { return };
        let down = self.compute_host(&evacuation.from).and_then(|host| host.declared_down);
        let is_due = match failed.is_lost() {
            true => down.is_some_and(|down| down.evacuates && !down.has_returned),
            false => evacuation.has_hosts_to_try(),
        };
        if is_due {
            self.queue_evacuees(vec![instance.clone()]);
        }
    }

    /// The largest go first, while there is most room. Those that may have to share a host follow each other, at
    /// the highest of their priorities.
    fn queue_evacuees(&mut self, instances: Vec<Name>) {
        let requests = instances.iter().filter_map(|id| self.request_to_evacuate(id)).collect();
        let mut units = self.units_of(requests);
        for unit in &mut units {
            let priority = unit.iter().map(|request| request.priority).max().unwrap_or(0);
            unit.iter_mut().for_each(|request| request.priority = priority);
        }
        let memory_mb =
            |unit: &[WaitingRequest]| unit.iter().map(|it| i128::from(it.spec.size.memory_mb)).sum::<i128>();
        units.sort_by_cached_key(|unit| Reverse((unit[0].priority, memory_mb(unit))));
        let requests = units.concat();
        let named: HashSet<Name> = requests.iter().flat_map(|it| it.spec.named()).cloned().collect();
        for (mut request, rank) in requests.into_iter().zip(0..) {
            request.rank = rank;
            if request.has_failed() {
                request.queue_seconds = PARDON_TICKS;
            }
            // Hosts that would do for its like may not do for it.
            if request.has_failed() || named.contains(&request.instances[0]) {
                request.class = request.key();
            }
            self.failed.begin_evacuation(&request.instances[0]);
            self.join_queue(request);
        }
    }

    /// Puts together the evacuees that an affinity group or `same_host` connects.
    fn units_of(&self, requests: Vec<WaitingRequest>) -> Vec<Vec<WaitingRequest>> {
        let ties = |request: &WaitingRequest| {
            let mut ties = request.spec.bonds(&request.instances[0]);
            ties.retain(|tie| !matches!(tie, Tie::Group(key) if self.group_policy(key) != Some(GroupPolicy::Affinity)));
            ties
        };
        let mut holders: HashMap<Tie, Vec<usize>> = HashMap::default();
        for (at, request) in requests.iter().enumerate() {
            ties(request).into_iter().for_each(|tie| holders.entry(tie).or_default().push(at));
        }
        let count = requests.len();
        let mut left: Vec<_> = requests.into_iter().map(Some).collect();
        let unit_from = |first: usize| {
            let (mut unit, mut next) = (Vec::new(), VecDeque::from([first]));
            while let Some(at) = next.pop_front() {
                let Some(request) = left[at].take() else { continue };
                next.extend(ties(&request).iter().filter_map(|tie| holders.remove(tie)).flatten());
                unit.push(request);
            }
            unit
        };
        (0..count).map(unit_from).filter(|unit| !unit.is_empty()).collect()
    }

    fn request_to_evacuate(&self, id: &Name) -> Option<WaitingRequest> {
        let failed = self.failed_instance(id).filter(|failed| !failed.is_evacuating)?;
        let evacuation = failed.evacuation.as_ref().filter(|it| self.obstacle_to(failed, it).is_none())?;
        let reason = match failed.is_lost() {
            true => "its host was declared down, and it is to be built again",
            false => "its host was declared down, and another has failed to build it",
        };
        let (spec, labels) = (failed.spec.clone()?, failed.labels.clone());
        Some(self.request_to_rebuild(id, spec, labels, Some(evacuation.clone()), reason))
    }

    /// What an evacuation would start from, for a guest that is about to end with this failure.
    pub(super) fn evacuation_after(
        &self,
        host: HostId,
        guest: &Guest,
        failure: &Failure,
    ) -> Option<Evacuation> {
        if failure.class != FailureClass::HostLost {
            return self.evacuation_failed_on(&guest.id, [&self.host(host).name]);
        }
        // The request that holds it places it again.
        if self.is_held(guest) {
            return None;
        }
        let moved = self.moves.latest(&guest.id);
        let ends = moved.into_iter().flat_map(|it| it.source.iter().chain([&it.destination]));
        let mut ends = [self.host(host)].into_iter().chain(ends.filter_map(|name| self.compute_host(name)));
        let dead = ends.find(|it| it.is_declared_down())?;
        let from = dead.name.clone();
        if let Some(earlier) = self.evacuation_failed_on(&guest.id, []) {
            return Some(Evacuation { from, failed_on: Default::default(), ..earlier });
        }
        let arrival = moved.filter(|_| guest.is_unbuilt() && guest.claim.is_some_and(|claim| claim.is_move));
        let has_disk = arrival.map_or(!guest.is_unbuilt(), |it| !it.left_unbuilt);
        Some(Evacuation {
            from,
            storage: if has_disk { dead.profile.shared_storage.clone() } else { None },
            is_stopped: arrival.map_or(self.host(host).keeps_off(guest), |it| it.was_stopped),
            failed_on: Default::default(),
        })
    }

    /// The evacuation that is under way for an instance, once these hosts have failed to build it.
    pub(super) fn evacuation_failed_on<'a>(
        &self,
        instance: &str,
        hosts: impl IntoIterator<Item = &'a Name>,
    ) -> Option<Evacuation> {
        let mut evacuation =
            self.failed.get(instance).filter(|failed| failed.is_evacuating)?.evacuation.clone()?;
        evacuation.failed_on.extend(hosts.into_iter().cloned());
        Some(evacuation)
    }

    /// Follows the refusal of an evacuee that no host has failed.
    pub(super) fn give_up_evacuation(&mut self, request: &WaitingRequest, reason: &str) {
        let words = format!("its host was declared down, and it could not be built again: {reason}");
        let latest = self.wait_queue.of_instance(&request.instances[0]);
        if self.is_evacuating(&request.instances[0]) && latest.is_some_and(|it| it.key() == request.key()) {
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
