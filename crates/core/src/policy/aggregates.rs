//! What the aggregates say about each host.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use foldhash::{HashMap, HashSet};

use super::settings::{Aggregate, Settings};
use crate::model::{Name, lower_case};

/// The metadata key that puts an aggregate's hosts on shared storage.
const SHARED_DISK: &str = "shared_disk";

/// Names a combination of aggregates, within one policy.
pub type MembershipId = usize;

#[derive(Debug)]
pub struct Aggregates {
    /// Each host's membership, by its name in lower case. Any other host has the first membership.
    by_host: HashMap<Box<str>, MembershipId>,
    /// One for each combination of aggregates that occurs, so there are few.
    memberships: Vec<Membership>,
}

/// The merged metadata of the aggregates that a host is in.
#[derive(Debug, Default)]
pub struct Membership {
    pub id: MembershipId,
    pub shared_disk: bool,
    /// The aggregates' names, sorted.
    pub names: Vec<Name>,
    /// Each aggregate's value for a key, whole.
    pub values: BTreeMap<Name, Vec<Name>>,
}

impl Aggregates {
    pub fn new(settings: &Settings) -> Self {
        let mut joined: BTreeMap<Box<str>, (BTreeSet<usize>, bool)> = BTreeMap::new();
        for (at, aggregate) in settings.aggregates.iter().enumerate() {
            for host in &aggregate.hosts {
                joined.entry(lower_case(host.trim()).into()).or_default().0.insert(at);
            }
        }
        for host in &settings.general.shared_disk_hosts {
            joined.entry(lower_case(host.trim()).into()).or_default().1 = true;
        }

        let mut all = Self { by_host: HashMap::default(), memberships: vec![Membership::default()] };
        let mut ids = BTreeMap::new();
        for (host, combination) in joined {
            let id = *ids.entry(combination).or_insert_with_key(|(aggregates, shared_disk)| {
                let joined = aggregates.iter().map(|&at| &settings.aggregates[at]);
                all.memberships.push(Membership::new(all.memberships.len(), joined, *shared_disk));
                all.memberships.len() - 1
            });
            all.by_host.insert(host, id);
        }
        all
    }

    pub fn find(&self, host: &str) -> MembershipId {
        self.by_host.get(&*lower_case(host)).copied().unwrap_or(0)
    }

    pub fn membership(&self, id: MembershipId) -> &Membership {
        &self.memberships[id]
    }

    /// How many values the hosts have for this key between them.
    pub fn count_values(&self, key: &str) -> u32 {
        let values = self.memberships.iter().flat_map(|membership| membership.values(key));
        values.filter(|value| !value.is_empty()).collect::<HashSet<_>>().len() as u32
    }

    /// The hosts that have different values for this key, in order.
    pub fn hosts_with_several(&self, key: &str) -> BTreeSet<&str> {
        let has_several = |id: MembershipId| {
            let mut values = self.memberships[id].values(key);
            values.next().is_some_and(|first| values.any(|other| other != first))
        };
        self.by_host.iter().filter(|(_, id)| has_several(**id)).map(|(host, _)| &**host).collect()
    }

    /// Whether any host's metadata has this key.
    pub fn mention(&self, key: &str) -> bool {
        self.memberships.iter().any(|membership| membership.values.contains_key(key))
    }
}

impl Membership {
    fn new<'a>(id: usize, joined: impl Iterator<Item = &'a Aggregate> + Clone, shared_disk: bool) -> Self {
        let names: BTreeSet<Name> = joined.clone().map(|aggregate| aggregate.name.trim().into()).collect();
        let mut membership = Self { id, shared_disk, names: Vec::from_iter(names), values: BTreeMap::new() };
        for (key, value) in joined.flat_map(|aggregate| &aggregate.metadata) {
            membership.values.entry(key.as_str().into()).or_default().push(value.as_str().into());
        }
        let is_true =
            |value: &str| ["true", "yes", "on", "1"].iter().any(|word| value.eq_ignore_ascii_case(word));
        let marked = membership.values(SHARED_DISK).any(is_true);
        membership.shared_disk |= marked;
        membership
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(|key| &**key)
    }

    /// The values of a key, each split at commas.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.values.get(key).into_iter().flatten().flat_map(|value| value.split(',')).map(str::trim)
    }

    /// The lowest of a key's values. As in Nova, there is none if any value is not a number.
    pub fn lowest<T: FromStr + PartialOrd>(&self, key: &str) -> Option<T> {
        let mut lowest = None;
        for value in self.values.get(key)? {
            let number = value.trim().parse().ok()?;
            if lowest.as_ref().is_none_or(|lowest| number < *lowest) {
                lowest = Some(number);
            }
        }
        lowest
    }
}
