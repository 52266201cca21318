//! The instances that have finally failed or were lost with their hosts, so that they can still be shown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Carryover, Position};
use crate::model::{
    Evacuation, Failure, FailureClass, GroupKey, InstanceSpec, Labels, Name, RequestId, is_default,
};

/// So many lost instances are kept, and as many failed ones. That is the most that one host can list.
const MAX_KEPT: usize = 20_000;

/// A carryover of this many stays far below a message's limit.
const PER_GROUP: usize = 256;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedInstance {
    pub id: Name,
    /// The last host that had it.
    pub host: Name,
    pub failure: Failure,
    /// Where it ended.
    pub position: Position,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_id: Option<RequestId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Option<Labels>,
    /// Its id has had a later life, so it is kept only for `superseded_on`, or for its evacuation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_replaced: bool,
    /// The hosts that were lost with a guest of this id, which has been placed again since. They must not run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded_on: BTreeSet<Name>,
    /// What an evacuation starts from, if it was lost with a host that is down.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evacuation: Option<Evacuation>,
    /// Its evacuation has been ordered, and it is neither built nor given up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_evacuating: bool,
    /// It was evacuated to a host that had a leftover of it, whose disk it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_old_disk: bool,
    /// Its last guest was released, or vanished. Nobody has asked for its disk to go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_abandoned: bool,
    /// It is stored once for a [`FailedGroup`].
    #[serde(skip)]
    pub spec: Option<Arc<InstanceSpec>>,
}

impl FailedInstance {
    pub fn project(&self) -> Option<&Name> {
        self.spec.as_ref()?.project.as_ref()
    }

    pub fn is_lost(&self) -> bool {
        self.failure.class == FailureClass::HostLost
    }

    fn group_and_id(&self) -> Option<(Name, Name)> {
        Some((self.spec.as_ref()?.group.clone()?, self.id.clone()))
    }

    fn was_ever_lost(&self) -> bool {
        self.is_lost() || self.evacuation.is_some()
    }

    /// If it was lost in a move, either end may still have its guest.
    fn supersede(&mut self) {
        let dead = self.evacuation.as_ref().map(|evacuation| &evacuation.from);
        self.superseded_on.extend([&self.host].into_iter().chain(dead).cloned());
    }
}

/// Like instances, as snapshots and carryovers store them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedGroup {
    spec: Option<Arc<InstanceSpec>>,
    instances: Vec<FailedInstance>,
}

#[derive(Debug, Clone, Default)]
pub struct FailedInstances {
    by_id: BTreeMap<Name, FailedInstance>,
    /// The failed and the lost have a queue each, so that a flood of bad builds pushes out no lost instance.
    oldest_first: [BTreeSet<(Position, Name)>; 2],
    /// Each one's server group, if it has one, and then its id.
    by_group: BTreeSet<(Name, Name)>,
}

impl FailedInstances {
    pub fn get(&self, id: &str) -> Option<&FailedInstance> {
        self.by_id.get(id)
    }

    /// By id.
    pub fn iter(&self) -> impl Iterator<Item = &FailedInstance> {
        self.by_id.values()
    }

    pub fn in_group<'a>(&'a self, group: &'a GroupKey) -> impl Iterator<Item = &'a FailedInstance> {
        let from_id = self.by_group.range((Name::from(group.id()), Name::default())..);
        let namesakes = from_id.take_while(|(id, _)| **id == *group.id()).map(|(_, id)| &self.by_id[id]);
        namesakes.filter(|it| it.spec.as_ref().is_some_and(|spec| spec.is_in(group)))
    }

    /// Of two accounts of one id, the later stands.
    pub fn insert(&mut self, mut instance: FailedInstance) {
        match self.get(&instance.id) {
            Some(known) if known.position > instance.position => return,
            Some(known) => {
                instance.superseded_on.extend(known.superseded_on.iter().cloned());
                instance.is_replaced |= known.position == instance.position && known.is_replaced;
            }
            None => {}
        }
        self.remove(&instance.id);
        let queue = &mut self.oldest_first[usize::from(instance.was_ever_lost())];
        queue.insert((instance.position, instance.id.clone()));
        let oldest = queue.first().filter(|_| queue.len() > MAX_KEPT).map(|(_, id)| id.clone());
        self.by_group.extend(instance.group_and_id());
        self.by_id.insert(instance.id.clone(), instance);
        oldest.into_iter().for_each(|id| self.remove(&id));
    }

    /// Notes that the id was placed again: on `host`, or else in another zone. Only a lost instance can still
    /// have a guest on its old host.
    pub fn note_replacement(&mut self, id: &str, host: Option<&Name>) {
        let Some(instance) = self.by_id.get_mut(id) else { return };
        if instance.is_lost() && !instance.is_replaced {
            instance.supersede();
        }
        instance.superseded_on.retain(|old| Some(old) != host);
        self.forget(id);
    }

    /// Notes that a host which is down must not run an instance that was not lost with it.
    pub fn supersede_on(&mut self, id: &str, host: &Name, position: Position) {
        if let Some(instance) = self.by_id.get_mut(id) {
            instance.superseded_on.insert(host.clone());
            return;
        }
        self.insert(FailedInstance {
            id: id.into(),
            host: host.clone(),
            failure: Failure::new(FailureClass::HostLost, "its host was declared down"),
            position,
            request_id: None,
            labels: None,
            is_replaced: true,
            superseded_on: [host.clone()].into(),
            evacuation: None,
            is_evacuating: false,
            has_old_disk: false,
            was_abandoned: false,
            spec: None,
        });
    }

    /// Ceases to show an instance.
    pub fn forget(&mut self, id: &str) {
        match self.by_id.get_mut(id) {
            Some(instance) if !instance.superseded_on.is_empty() || instance.is_evacuating => {
                instance.is_replaced = true
            }
            _ => self.remove(id),
        }
    }

    /// From now on its old host may not run it, since another may be given it at any moment.
    pub fn begin_evacuation(&mut self, id: &str) {
        let Some(instance) = self.by_id.get_mut(id) else { return };
        instance.is_evacuating = true;
        instance.supersede();
    }

    /// Notes that the instance runs again.
    pub fn end_evacuation(&mut self, id: &str) {
        self.by_id.get_mut(id).into_iter().for_each(|instance| instance.is_evacuating = false);
    }

    /// It is shown as lost again, and another evacuation may try once more.
    pub fn give_up_evacuation(&mut self, id: &str, failure: Failure) {
        if let Some(instance) = self.by_id.get(id).cloned() {
            self.remove(id);
            self.insert(FailedInstance { failure, is_evacuating: false, is_replaced: false, ..instance });
        }
    }

    /// Notes that the instance has ended, so that no evacuation brings it back.
    pub fn forget_evacuation(&mut self, id: &str) {
        if let Some(instance) = self.by_id.get(id).filter(|it| it.evacuation.is_some()).cloned() {
            self.remove(id);
            self.insert(FailedInstance { evacuation: None, is_evacuating: false, ..instance });
        }
    }

    pub fn note_disk(&mut self, id: &str, is_old: bool) {
        self.by_id.get_mut(id).into_iter().for_each(|instance| instance.has_old_disk = is_old);
    }

    pub fn note_end(&mut self, id: &str, is_deleted: bool) {
        self.by_id.get_mut(id).into_iter().for_each(|instance| instance.was_abandoned = !is_deleted);
        self.forget_evacuation(id);
    }

    /// Forgets which hosts have failed an evacuee.
    pub fn pardon_hosts(&mut self, id: &str) {
        let evacuation = self.by_id.get_mut(id).and_then(|instance| instance.evacuation.as_mut());
        evacuation.into_iter().for_each(|evacuation| evacuation.failed_on.clear());
    }

    /// Notes that a new request for the id waits. It may never be built, so a lost instance stays lost.
    pub fn note_wait(&mut self, id: &str) {
        match self.by_id.get_mut(id) {
            Some(instance) if instance.evacuation.is_some() && !instance.is_replaced => instance.supersede(),
            _ => self.note_replacement(id, None),
        }
    }

    fn remove(&mut self, id: &str) {
        if let Some(instance) = self.by_id.remove(id) {
            instance.group_and_id().into_iter().for_each(|entry| _ = self.by_group.remove(&entry));
            self.oldest_first[usize::from(instance.was_ever_lost())]
                .remove(&(instance.position, instance.id));
        }
    }

    pub fn to_stored(&self) -> Vec<FailedGroup> {
        let mut groups: Vec<FailedGroup> = Vec::new();
        let mut places = HashMap::default();
        for instance in self.iter() {
            let place = places.entry(&instance.spec).or_insert(usize::MAX);
            if groups.get(*place).is_none_or(|group| group.instances.len() == PER_GROUP) {
                *place = groups.len();
                groups.push(FailedGroup { spec: instance.spec.clone(), instances: Vec::new() });
            }
            groups[*place].instances.push(instance.clone());
        }
        groups
    }

    pub fn carryovers(&self) -> impl Iterator<Item = Carryover> {
        self.to_stored().into_iter().map(Carryover::FailedInstances)
    }

    pub fn inherit(&mut self, group: &FailedGroup) {
        for instance in &group.instances {
            self.insert(FailedInstance { spec: group.spec.clone(), ..instance.clone() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_failed_builds_pushes_out_the_oldest_and_no_lost_instance() {
        let ended = |position: usize, class| FailedInstance {
            is_replaced: false,
            evacuation: None,
            is_evacuating: false,
            has_old_disk: false,
            was_abandoned: false,
            superseded_on: Default::default(),
            id: position.to_string().into(),
            host: "h".into(),
            failure: Failure::new(class, ""),
            position: position as Position,
            request_id: None,
            labels: None,
            spec: None,
        };
        let mut failed = FailedInstances::default();
        failed.insert(ended(0, FailureClass::HostLost));
        (1..=MAX_KEPT + 1).for_each(|position| failed.insert(ended(position, FailureClass::DriverError)));
        assert_eq!(["0", "1", "2"].map(|id| failed.get(id).is_some()), [true, false, true]);

        let mut restored = FailedInstances::default();
        failed.to_stored().iter().for_each(|group| restored.inherit(group));
        assert!(restored.iter().eq(failed.iter()) && restored.iter().count() == MAX_KEPT + 1);
    }
}
