//! The disks on shared storage. Each is named after its instance alone, so any host can harm another's.

use std::collections::BTreeMap;

use super::trace::{DiskChange, Fact};
use super::world::World;
use zonecast_core::agent::driver::Launch;
use zonecast_core::model::Name;

/// By storage and instance, the host that was last given each disk.
#[derive(Default)]
pub struct SharedDisks(BTreeMap<(String, Name), usize>);

impl World {
    /// Makes or finds the disk for a build, and returns whether there is one.
    pub fn attach_disk(&mut self, node: usize, instance: &Name, launch: &Launch) -> bool {
        let key = self.disk_key(node, instance);
        if launch.storage().is_some_and(|wanted| key.as_ref().is_none_or(|(own, _)| **own != **wanted)) {
            let alarm =
                format!("{} builds {instance}, whose disk is on other storage", self.nodes[node].name);
            self.note(self.nodes[node].zone, Fact::Alarm(alarm));
            return false;
        }
        let Some(key) = key else { return true };
        let is_evacuee = launch.storage().is_some();
        if is_evacuee && !self.disks.0.contains_key(&key) {
            return false;
        }
        self.disks.0.insert(key, node);
        self.note_disk(node, instance, if is_evacuee { DiskChange::Taken } else { DiskChange::Made });
        true
    }

    /// A migration hands the disk over, or copies it and removes the original.
    pub fn move_disk(&mut self, from: usize, to: usize, instance: &Name) {
        self.disk_key(from, instance).and_then(|key| self.disks.0.remove(&key));
        self.disks.0.extend(self.disk_key(to, instance).map(|key| (key, to)));
    }

    pub fn destroy_disk(&mut self, node: usize, instance: &Name) {
        if let Some(user) = self.disk_key(node, instance).and_then(|key| self.disks.0.remove(&key)) {
            self.note_disk(node, instance, DiskChange::Destroyed { user: self.nodes[user].name.to_string() });
        }
    }

    fn disk_key(&self, node: usize, instance: &Name) -> Option<(String, Name)> {
        Some((self.layout.hosts[node].storage.clone()?, instance.clone()))
    }

    fn note_disk(&mut self, node: usize, instance: &Name, change: DiskChange) {
        let (host, instance) = (self.nodes[node].name.to_string(), instance.to_string());
        self.note(self.nodes[node].zone, Fact::Disk { host, instance, change });
    }
}
