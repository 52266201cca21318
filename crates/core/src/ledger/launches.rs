//! The launch arguments of instances, kept so that they can be built again. These types are a stored format.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Carryover;
use super::leases::Launch;
use crate::model::{Name, is_default};

const MAX_BYTES: usize = 128 << 20;

/// A carryover with this many ids stays far below a message's limit.
const PER_GROUP: usize = 256;

/// What a build gave its host beyond its spec.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptLaunch {
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Option<Launch>,
    /// The names of those in `arguments`.
    #[serde(skip_serializing_if = "is_default")]
    pub kept: Vec<Name>,
    /// The names of those that could not be kept.
    #[serde(skip_serializing_if = "is_default")]
    pub missing: Vec<Name>,
}

impl KeptLaunch {
    pub fn without_arguments(&self) -> Self {
        Self { missing: [&self.missing[..], &self.kept].concat(), ..Self::default() }
    }

    fn bytes(&self) -> usize {
        self.arguments.as_ref().map_or(0, Launch::bytes)
    }
}

/// Instances with the same arguments, as snapshots and carryovers store them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchGroup {
    launch: Arc<KeptLaunch>,
    instances: Vec<Name>,
}

#[derive(Debug, Clone, Default)]
pub struct Launches {
    by_instance: HashMap<Name, Arc<KeptLaunch>>,
    /// How many instances share each.
    counts: HashMap<Arc<KeptLaunch>, usize>,
    bytes: usize,
}

impl Launches {
    pub fn get(&self, instance: &str) -> Option<&KeptLaunch> {
        self.by_instance.get(instance).map(Arc::as_ref)
    }

    /// Replaces what an earlier instance with this id had. Past the limit, only the names are kept.
    pub fn set(&mut self, instance: &Name, launch: Option<&Arc<KeptLaunch>>) {
        self.remove(instance);
        let Some(launch) = launch else { return };
        let fits = self.bytes + launch.bytes() <= MAX_BYTES || self.counts.contains_key(launch);
        let launch = if fits { launch.clone() } else { Arc::new(launch.without_arguments()) };
        let entry = self.counts.entry(launch);
        self.by_instance.insert(instance.clone(), entry.key().clone());
        if let Entry::Vacant(new) = &entry {
            self.bytes += new.key().bytes();
        }
        *entry.or_default() += 1;
    }

    pub fn retain(&mut self, is_needed: impl Fn(&str) -> bool) {
        let ended: Vec<Name> = self.by_instance.keys().filter(|id| !is_needed(id)).cloned().collect();
        ended.iter().for_each(|id| self.remove(id));
    }

    fn remove(&mut self, instance: &str) {
        let Some(launch) = self.by_instance.remove(instance) else { return };
        let Entry::Occupied(mut count) = self.counts.entry(launch) else { unreachable!("each is counted") };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            self.bytes -= count.remove_entry().0.bytes();
        }
    }

    pub fn to_stored(&self) -> Vec<LaunchGroup> {
        let mut groups: Vec<LaunchGroup> = Vec::new();
        let mut places = HashMap::default();
        for (id, launch) in BTreeMap::from_iter(&self.by_instance) {
            let place = places.entry(Arc::as_ptr(launch)).or_insert(usize::MAX);
            if groups.get(*place).is_none_or(|group| group.instances.len() == PER_GROUP) {
                *place = groups.len();
                groups.push(LaunchGroup { launch: launch.clone(), instances: Vec::new() });
            }
            groups[*place].instances.push(id.clone());
        }
        groups
    }

    pub fn carryovers(&self) -> impl Iterator<Item = Carryover> {
        self.to_stored().into_iter().map(Carryover::Launches)
    }

    pub fn inherit(&mut self, group: &LaunchGroup) {
        group.instances.iter().for_each(|id| self.set(id, Some(&group.launch)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(letter: &str, bytes: usize) -> Arc<KeptLaunch> {
        let arguments = Some(Launch::Open(letter.repeat(bytes).into()));
        Arc::new(KeptLaunch { arguments, kept: vec!["key_data".into()], missing: Vec::new() })
    }

    #[test]
    fn like_arguments_count_once_and_past_the_limit_only_names_are_kept() {
        let (large, small) = (launch("a", MAX_BYTES), launch("b", 1));
        let mut launches = Launches::default();
        [("1", &large), ("2", &large), ("3", &small)]
            .into_iter()
            .for_each(|(id, launch)| launches.set(&id.into(), Some(launch)));
        assert!(launches.get("2") == Some(&large));
        assert_eq!(launches.get("3").unwrap().missing, [Name::from("key_data")]);

        launches.retain(|id| id == "3");
        launches.set(&"4".into(), Some(&small));
        assert_eq!((launches.get("1"), launches.get("4")), (None, Some(&*small)));
    }
}
