//! Says what the host has: when it changes, and at least once an interval.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Agent;
use super::observing::Sighting;
use super::state::{Entry, Stage};
use crate::model::Resources;
use crate::node::drivers::{Guest, Power};
use crate::node::machine::DiskUse;
use crate::wire;

/// Changes within this time of a report share the next.
const QUIET_TIME: Duration = Duration::from_millis(100);

/// How long a reschedule is left to reach the journal before a report drops its instance, which
/// would otherwise seem to have gone.
const RESCHEDULE_LEAD: Duration = Duration::from_secs(1);

/// How many sequence numbers are stored ahead, so that a report needs no write.
const SEQUENCE_BLOCK: u64 = 1 << 20;

#[derive(Default)]
pub struct Reports {
    /// Something has happened since the last was compared with the host.
    pub may_be_stale: bool,
    /// The broker has confirmed one since the agent was last out of touch.
    pub is_heard: bool,
    sequence: u64,
    /// Without its sequence and load.
    last: Value,
    due: Duration,
    quiet_until: Duration,
}

impl Reports {
    /// The clock keeps the sequence rising even if the state has been lost.
    pub fn new(sequence_ceiling: u64, now: Duration) -> Self {
        Self { sequence: sequence_ceiling.max(now.as_micros() as u64), ..Self::default() }
    }

    pub fn begin_anew(&mut self) {
        (self.due, self.is_heard) = (Duration::ZERO, false);
    }

    pub fn hasten(&mut self) {
        self.due = self.due.min(self.quiet_until);
    }

    pub fn give_way(&mut self, now: Duration) {
        self.quiet_until = now + RESCHEDULE_LEAD;
    }
}

impl Agent {
    pub(super) fn next_report(&self) -> Option<Duration> {
        let Reports { may_be_stale, due, quiet_until, .. } = self.reports;
        self.vetting.allows_reports().then(|| if may_be_stale { due.min(quiet_until) } else { due })
    }

    pub(super) fn report(&mut self, now: Duration) -> Option<Bytes> {
        if self.next_report()? > now && !self.is_stopping {
            return None;
        }
        self.reports.may_be_stale = false;
        let mut capabilities = self.capabilities()?;
        if capabilities == self.reports.last && now < self.reports.due {
            return None;
        }
        self.reports.last = capabilities.clone();
        (self.reports.due, self.reports.quiet_until) = (now + self.report_interval(), now + QUIET_TIME);
        self.vetting.reported(now);
        capabilities["sequence"] = self.next_sequence().into();
        if self.surveys.platform.as_ref()?.capacity.is_none() {
            capabilities["metrics"] = json!({"cpu.load": self.surveys.load});
        }
        Some(wire::node::report(&self.config.host, &capabilities))
    }

    pub(super) fn next_sequence(&mut self) -> u64 {
        self.reports.sequence += 1;
        if self.reports.sequence > self.state.sequence_ceiling {
            self.state.sequence_ceiling = self.reports.sequence + SEQUENCE_BLOCK;
        }
        self.reports.sequence
    }

    /// A guest is charged its size for as long as it is listed. A superseded one keeps only its disks,
    /// and one that `is_asleep` all but its memory and CPUs.
    pub(super) fn used(&self, is_asleep: impl Fn(&Entry) -> bool) -> Resources {
        let mut used = Resources::default();
        for entry in self.state.guests.values() {
            let size @ &Resources { disk_gb, swap_gb, .. } = &entry.room();
            if entry.is_superseded() {
                used.add(&Resources { disk_gb, swap_gb, ..Resources::default() }, 1);
            } else if is_asleep(entry) {
                used.add(&Resources { memory_mb: 0, vcpus: 0, ..size.clone() }, 1);
            } else {
                used.add(size, 1);
            }
        }
        used
    }

    pub fn disk_use(&self) -> DiskUse {
        let Resources { disk_gb, swap_gb, .. } = self.used(|_| false);
        DiskUse { used_gb: disk_gb + swap_gb, is_heard: self.is_ready() }
    }

    fn capabilities(&self) -> Option<Value> {
        let (config, platform) = (&self.config, self.surveys.platform.as_ref()?);
        let used = self.used(|entry| {
            entry.guest.lease_id.is_some()
                && self.listing(entry).is_some_and(|listed| listed["state"] == "suspended")
        });
        let total = platform.capacity.as_ref().unwrap_or(&config.machine.capacity);
        let configured = config.node.resources.iter().map(|(name, &total)| (&**name, i64::from(total)));
        let resources = total.custom.iter().map(|(name, &total)| (&**name, total)).chain(configured);
        let resources = resources.map(|(name, total)| {
            (name, json!({"total": total, "used": used.custom.get(name).unwrap_or(&0)}))
        });
        let instances: Vec<_> = self.state.guests.values().filter_map(|entry| self.listing(entry)).collect();
        let mut capabilities = json!({
            "memory_mb": total.memory_mb, "memory_mb_used": used.memory_mb,
            "vcpus": total.vcpus, "vcpus_used": used.vcpus,
            "local_gb": platform.disk_gb.unwrap_or(total.disk_gb), "local_gb_used": used.disk_gb + used.swap_gb,
            "resources": Value::from_iter(resources),
            "traits": config.node.traits,
            "cpu_info": platform.cpu.as_ref().unwrap_or(&config.machine.cpu),
            "hypervisor_type": platform.hypervisor_type, "hypervisor_version": platform.hypervisor_version,
            "running_vms": instances.len(),
            "num_io_ops": self.state.guests.values().filter(|entry| entry.is_busy()).count(),
            "forced_down": self.is_stopping,
        });
        if !platform.supported_instances.is_empty() {
            capabilities["supported_instances"] = json!(platform.supported_instances);
        } else if let Some(kind) = &platform.hypervisor_type {
            capabilities["supported_instances"] =
                json!([[config.machine.cpu.arch, kind.to_lowercase(), "hvm"]]);
        }
        let handicap = if config.is_driverless {
            // It cannot see the guests either, and an empty list would say that there are none.
            Some("the node has no driver, so it cannot build")
        } else {
            (capabilities["instances"], capabilities["confirms_deletes"]) = (instances.into(), true.into());
            self.surveys.failure.as_ref().map(|_| "the node cannot list its guests; see its log")
        };
        if let Some(reason) = handicap {
            (capabilities["disabled"], capabilities["disabled_reason"]) = (true.into(), reason.into());
        }
        Some(capabilities)
    }

    fn listing(&self, entry: &Entry) -> Option<Value> {
        let sighting = self.sightings.get(&entry.guest.uuid);
        let guest = &Guest { size: entry.present_size()?.clone(), ..entry.guest.clone() };
        match entry.stage {
            Stage::Superseded => None,
            // It is known only by its delete.
            _ if entry.since.is_none() && sighting.is_none() => None,
            Stage::Building { .. } | Stage::Failed { .. } => Some(listed(guest, None)),
            // With or without its memory, it awaits its lease's next run.
            Stage::Built if self.is_aside(entry) => {
                Some(listed(guest, Some(&Sighting { power: Power::Suspended, fixed_ips: Vec::new() })))
            }
            Stage::Built | Stage::Deleting { .. } => {
                let mut listed = listed(guest, sighting);
                if entry.has_old_size {
                    listed["resize_failed"] = true.into();
                }
                Some(listed)
            }
        }
    }
}

/// An entry of `instances`. A guest that has not been sighted is building.
pub fn listed(guest: &Guest, sighting: Option<&Sighting>) -> Value {
    let size = &guest.size;
    let mut entry = json!({
        "uuid": guest.uuid,
        "state": sighting.map_or(json!("building"), |sighting| json!(sighting.power)),
        "fixed_ips": sighting.map(|sighting| &sighting.fixed_ips),
        "memory_mb": size.memory_mb, "vcpus": size.vcpus, "root_gb": size.disk_gb,
        "swap": size.swap_gb.saturating_mul(1024), "resources": size.custom,
        "project_id": guest.project_id, "user_id": guest.user_id, "group": guest.group,
        "reservation_id": guest.reservation_id, "flavor": guest.flavor, "display_name": guest.display_name,
        "image_ref": guest.image_ref, "image_properties": guest.image_properties, "lease_id": guest.lease_id,
    });
    let says_nothing = [Value::Null, json!(0), json!([]), json!({})];
    entry.as_object_mut().expect("it is an object").retain(|_, value| !says_nothing.contains(value));
    entry
}
