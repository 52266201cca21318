//! All that was asked for an instance. It is kept for as long as the instance holds room.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hardware::Needs;
use super::{COMPUTE, Flavor, Group, GroupKey, Image, Name, Properties, Request, Resources, is_default};

/// The hints that bind an instance to the instances that they name.
const TYING_HINTS: [&str; 4] = ["same_host", "different_host", "same_rack", "different_rack"];

/// What every later step of an instance is planned from. Like instances share a copy. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceSpec {
    pub size: Resources,
    /// Its nodes and devices, with each alias as it was defined when the flavor was given.
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Option<Arc<Needs>>,
    /// Its root disk takes no local disk, whatever its flavor.
    #[serde(skip_serializing_if = "is_default")]
    pub root_on_volume: bool,
    /// The availability zone that it asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<Name>,
    /// The id of its server group.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub image_properties: Properties,
    /// The lease whose reservations hold its room.
    #[serde(skip_serializing_if = "is_default")]
    pub lease_id: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub flavor: Option<Arc<Flavor>>,
    #[serde(skip_serializing_if = "is_default")]
    pub hints: BTreeMap<Name, Vec<Name>>,
    /// The class that generation A names for the host-filter driver.
    #[serde(skip_serializing_if = "is_default")]
    pub host_filter: Option<Name>,
    /// Names the instances that it is spread among, if it has `spread_by` and no server group.
    #[serde(skip_serializing_if = "is_default")]
    pub batch: Option<Name>,
    /// The highest starts first, is evacuated first and is evicted last.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    /// It gives way to ordinary instances.
    #[serde(skip_serializing_if = "is_default")]
    pub is_preemptible: bool,
    /// For how long it waits for room again after an eviction; 0 if it does not.
    #[serde(skip_serializing_if = "is_default")]
    pub requeue_seconds: u32,
    /// It comes from the instance's own request. Otherwise it has only what a host, or format 1, kept.
    #[serde(skip_serializing_if = "is_default", rename = "whole")]
    pub is_whole: bool,
}

/// A hash of a spec, by which a record names one that the ledger has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpecId(u64);

/// Something whose move could break a rule of other instances.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tie {
    /// An instance that a hint names.
    Instance(Name),
    /// A server group that is spread.
    Group(GroupKey),
    /// The instances of one boot that are spread.
    Batch(Name),
}

impl InstanceSpec {
    pub fn of(request: &Request) -> Self {
        Self {
            size: request.size.clone(),
            needs: request.needs.clone(),
            root_on_volume: request.is_root_on_volume(),
            zone: request.availability_zone.clone(),
            project: request.project_id.clone(),
            group: request.group.as_ref().map(|group| group.id.clone()),
            image: request.image.id.clone(),
            image_properties: request.image.properties.clone(),
            lease_id: request.lease_id.clone(),
            flavor: Some(Arc::new(request.flavor.clone())),
            hints: request.hints.clone(),
            host_filter: request.host_filter.clone(),
            batch: request.spread_batch(),
            priority: request.priority,
            is_preemptible: request.is_preemptible,
            requeue_seconds: request.requeue_seconds,
            is_whole: true,
        }
    }

    /// A request for no instances, from which a host would take this spec's size.
    pub fn to_request(&self) -> Request {
        let Resources { memory_mb, vcpus, disk_gb, swap_gb, custom, .. } = &self.size;
        let resources =
            custom.iter().map(|(name, it)| (format!("resources:{name}").into(), it.to_string().into()));
        let bare = Flavor {
            root_gb: *disk_gb,
            swap_mb: swap_gb * 1024,
            extra_specs: resources.collect(),
            ..Flavor::default()
        };
        Request {
            topic: COMPUTE.into(),
            flavor: Flavor {
                memory_mb: *memory_mb,
                vcpus: *vcpus,
                ..self.flavor.as_deref().cloned().unwrap_or(bare)
            },
            size: self.size.clone(),
            image: Image { id: self.image.clone(), properties: self.image_properties.clone() },
            project_id: self.project.clone(),
            availability_zone: self.zone.clone(),
            hints: self.hints.clone(),
            group: self.server_group(),
            host_filter: self.host_filter.clone(),
            priority: self.priority,
            is_preemptible: self.is_preemptible,
            requeue_seconds: self.requeue_seconds,
            ..Request::default()
        }
    }

    /// Ids are stored, so a field that is added must be left out of the JSON while it has its default.
    pub fn id(&self) -> SpecId {
        SpecId(xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(self).expect("a spec is plain JSON")))
    }

    /// The values of a scheduler hint; empty if it was not given.
    pub fn hint(&self, name: &str) -> &[Name] {
        self.hints.get(name).map_or(&[], Vec::as_slice)
    }

    /// The owner of its server group, as [`Group::owner`] gives it.
    pub fn group_owner(&self) -> Option<Name> {
        self.project.clone().or_else(|| self.is_whole.then(Name::default))
    }

    /// Its server group, without the policy, which the ledger keeps.
    pub fn server_group(&self) -> Option<Group> {
        Some(Group { id: self.group.clone()?, owner: self.group_owner(), ..Group::default() })
    }

    /// Two instances can have to share a host only if they have one of these in common.
    pub fn bonds(&self, id: &Name) -> Vec<Tie> {
        let named = self.hint("same_host").iter().chain([id]).cloned().map(Tie::Instance);
        named.chain(self.group_key().map(Tie::Group)).collect()
    }

    pub fn group_key(&self) -> Option<GroupKey> {
        Some(GroupKey::new(self.group.as_ref()?, self.group_owner().as_deref()))
    }

    /// Whether its group [overlaps](GroupKey::overlaps) this one. It spares making a key.
    pub fn is_in(&self, group: &GroupKey) -> bool {
        let own = self.project.as_deref().or(self.is_whole.then_some(""));
        self.group.as_deref() == Some(group.id())
            && own.zip(group.owner()).is_none_or(|(own, other)| own == other)
    }

    /// The instances that its binding hints name.
    pub fn named(&self) -> impl Iterator<Item = &Name> {
        TYING_HINTS.iter().flat_map(|hint| self.hint(hint))
    }

    /// All that its rules bind it to, each once.
    pub fn ties(&self) -> Vec<Tie> {
        if self.hints.is_empty() {
            return Vec::new();
        }
        let mut named: Vec<&Name> = self.named().collect();
        named.sort_unstable();
        named.dedup();
        let mut ties: Vec<Tie> = named.into_iter().cloned().map(Tie::Instance).collect();
        if !self.hint("spread_by").is_empty() {
            ties.extend(self.group_key().map(Tie::Group).or(self.batch.clone().map(Tie::Batch)));
        }
        ties
    }
}
