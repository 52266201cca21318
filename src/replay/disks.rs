//! Follows how much of each host's disk the images take: its cache, and a copy for each VM.

use std::collections::HashMap;

use crate::lease::{Action, Step};
use crate::ledger::calendar::{Calendar, Hosts};
use crate::model::lease::LeaseId;

pub struct Disks {
    copies_mb: Vec<i64>,
    /// Where each lease's VMs are, running or suspended.
    homes: HashMap<LeaseId, Hosts>,
    pub peak_mb: i64,
}

impl Disks {
    pub fn new(hosts: usize) -> Self {
        Self { copies_mb: vec![0; hosts], homes: HashMap::new(), peak_mb: 0 }
    }

    pub fn record(&mut self, step: &Step, image_mb: i64, calendar: &Calendar) {
        let home = match &step.action {
            Action::Start { hosts, .. } | Action::Resumed { hosts, .. } => Some(hosts),
            Action::Kill { .. } | Action::End(_) => None,
            _ => return,
        };
        for &host in self.homes.remove(&step.lease).unwrap_or_default().iter() {
            self.copies_mb[host as usize] -= image_mb;
        }
        let Some(home) = home else { return };
        for &host in home.iter() {
            self.copies_mb[host as usize] += image_mb;
            let cached_mb: i64 = calendar.cache(host).iter().map(|cached| cached.image.size_mb).sum();
            self.peak_mb = self.peak_mb.max(self.copies_mb[host as usize] + cached_mb);
        }
        self.homes.insert(step.lease, home.clone());
    }
}
