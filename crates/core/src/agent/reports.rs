//! Reports what the host has, when that changes or the zone asks. Otherwise a heartbeat says so once an interval.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::driver::{Guest, Power};
use super::state::{Entry, Stage, State};
use super::surveys::{Status, Surveys};
use super::{Config, NO_DRIVER, hardware, usage};
use crate::ledger::sabotage::Sabotage;
use crate::model::Resource;
use crate::model::hardware::Topology;
use crate::wire::limits::MAX_LISTED;
use crate::wire::{self, Place};

/// Changes within this time of a report share the next.
const QUIET_TIME: Duration = Duration::from_millis(100);

/// How long a reschedule is left to reach the journal before a report drops its instance, which
/// would otherwise seem to have gone.
const RESCHEDULE_LEAD: Duration = Duration::from_secs(1);

/// How many sequence numbers are stored ahead, so that a report needs no write.
const SEQUENCE_BLOCK: u64 = 1 << 20;

#[derive(Default)]
pub struct Reports {
    /// Something has happened since the last report was compared with the host.
    may_be_stale: bool,
    /// The broker has confirmed a report since the agent was last out of touch.
    is_confirmed: bool,
    sequence: u64,
    /// The greatest position of any cast since the agent started.
    cast_position: u64,
    /// The last report, without its sequence, position and load.
    last: Value,
    /// The sequence of that report, unless the zone may lack it.
    last_sequence: Option<u64>,
    due: Duration,
    quiet_until: Duration,
}

impl Reports {
    /// The clock keeps the sequence rising even if the state has been lost.
    pub fn new(state: &State, now: Duration) -> Self {
        Self { sequence: state.sequence_ceiling.max(now.as_micros() as u64), ..Self::default() }
    }

    pub fn restart(&mut self) {
        (self.due, self.last_sequence) = (Duration::ZERO, None);
        self.is_confirmed = false;
    }

    pub fn note_cast(&mut self, place: Place) {
        self.cast_position = self.cast_position.max(place.position);
    }

    pub fn mark_stale(&mut self) {
        self.may_be_stale = true;
    }

    /// Sends the next report soon, even if nothing has changed.
    pub fn request(&mut self) {
        (self.due, self.last_sequence) = (self.due.min(self.quiet_until), None);
    }

    pub fn wait_for_reschedule(&mut self, now: Duration) {
        self.quiet_until = now + RESCHEDULE_LEAD;
    }

    pub fn on_confirm(&mut self) {
        self.is_confirmed = true;
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn deadline(&self) -> Duration {
        if self.may_be_stale { self.due.min(self.quiet_until) } else { self.due }
    }

    /// The report to send now, if one is due or the host has changed.
    pub fn next(
        &mut self,
        config: &Config,
        state: &mut State,
        surveys: &Surveys,
        is_stopping: bool,
        now: Duration,
    ) -> Option<Bytes> {
        if now < self.deadline() && !is_stopping {
            return None;
        }
        self.may_be_stale = false;
        let mut capabilities = capabilities(config, state, surveys, is_stopping)?;
        let is_unchanged = capabilities == self.last;
        if is_unchanged && now < self.due {
            return None;
        }
        self.due = now + config.report_interval;
        let metrics = surveys.platform()?.capacity.is_none().then(|| json!({"cpu.load": surveys.load()}));
        let sequence = self.next_sequence(state);
        if is_unchanged && let Some(since) = self.last_sequence {
            return Some(wire::node::heartbeat(&config.host, sequence, since, metrics));
        }
        (self.last, self.last_sequence) = (capabilities.clone(), Some(sequence));
        self.quiet_until = now + QUIET_TIME;
        capabilities["sequence"] = sequence.into();
        let position = self.cast_position.max(state.newest_place().position);
        if position > 0 {
            capabilities["zonecast_position"] = position.into();
        }
        if let Some(metrics) = metrics {
            capabilities["metrics"] = metrics;
        }
        Some(wire::node::report(&config.host, &capabilities))
    }

    pub fn next_sequence(&mut self, state: &mut State) -> u64 {
        self.sequence += 1;
        if self.sequence > state.sequence_ceiling {
            state.sequence_ceiling = self.sequence + SEQUENCE_BLOCK;
        }
        self.sequence
    }
}

/// A longer `driver_error` would make the report unreadable.
const MAX_ERROR_BYTES: usize = 200;

fn capabilities(config: &Config, state: &State, surveys: &Surveys, is_stopping: bool) -> Option<Value> {
    let platform = surveys.platform()?;
    let used = usage::used(state, surveys, |entry| {
        entry.guest.lease_id.is_some()
            && listing(entry, surveys).is_some_and(|listed| listed["state"] == "suspended")
    });
    let total = platform.capacity.as_ref().unwrap_or(&config.capacity);
    let configured = config.resources.iter().map(|(name, &total)| (&**name, i64::from(total)));
    let resources = total.custom.iter().map(|(name, &total)| (&**name, total)).chain(configured);
    let resources = resources
        .map(|(name, total)| (name, json!({"total": total, "used": used.custom.get(name).unwrap_or(&0)})));
    let instances: Vec<_> = state.guests.values().filter_map(|entry| listing(entry, surveys)).collect();
    let mut capabilities = json!({
        "memory_mb": total.memory_mb, "memory_mb_used": used.memory_mb,
        "vcpus": total.vcpus, "vcpus_used": used.vcpus,
        "local_gb": platform.disk_gb.unwrap_or(total.disk_gb), "local_gb_used": used.disk_gb + used.swap_gb,
        "resources": Value::from_iter(resources),
        "traits": config.traits,
        "cpu_info": platform.cpu.as_ref().unwrap_or(&config.cpu),
        "hypervisor_type": platform.hypervisor_type, "hypervisor_version": platform.hypervisor_version,
        "running_vms": instances.len(),
        "num_io_ops": state.guests.values().filter(|entry| entry.is_doing_io()).count(),
        "forced_down": is_stopping, "sends_heartbeats": true,
    });
    hardware::report(&mut capabilities, state, surveys);
    if let Some(huge_mb @ 1..) = surveys.topology().map(Topology::huge_mb)
        && !Sabotage::OrdinaryMemory.is_on()
    {
        capabilities["memory_mb"] = (total.memory_mb - huge_mb).max(0).into();
        capabilities["memory_excludes_huge_pages"] = true.into();
    }
    if platform.moves_devices_cold {
        capabilities["moves_devices_cold"] = true.into();
    }
    let ids_of = |is_meant: &dyn Fn(&Entry) -> bool| -> Vec<_> {
        state.guests.values().filter(|it| is_meant(it)).map(|it| &it.guest.uuid).take(MAX_LISTED).collect()
    };
    let is_to_start =
        |it: &Entry| surveys.power(&it.guest.uuid) == Some(Power::Stopped) && it.is_meant_to_run();
    for (key, ids) in [("leftovers", ids_of(&Entry::is_superseded)), ("to_start", ids_of(&is_to_start))] {
        if !ids.is_empty() {
            capabilities[key] = json!(ids);
        }
    }
    if let Some(storage) = &platform.shared_storage {
        capabilities["shared_storage"] = json!(storage);
    }
    if let Some(count) = hardware::shared_cpu_count(config, surveys) {
        capabilities["vcpus"] = count.into();
        capabilities["vcpus_used"] = used.amount(&Resource::Vcpu).into();
        capabilities["vcpus_pinned"] = used.pinned_vcpus.into();
    }
    if !platform.supported_instances.is_empty() {
        capabilities["supported_instances"] = json!(platform.supported_instances);
    } else if let Some(kind) = &platform.hypervisor_type {
        capabilities["supported_instances"] = json!([[config.cpu.arch, kind.to_lowercase(), "hvm"]]);
    }
    let disabled_reason = if config.is_driverless {
        // The agent cannot see the guests either, and an empty list would say that there are none.
        Some(NO_DRIVER)
    } else {
        capabilities["instances"] = instances.into();
        capabilities["confirms_deletes"] = true.into();
        capabilities["keeps_lease_ends"] = true.into();
        capabilities["confirms_commands"] = true.into();
        capabilities["confirms_moves"] = true.into();
        if let Some(error) = surveys.failure() {
            let words = error.to_string().replace(char::is_control, " ");
            let start = words.char_indices().take_while(|(at, it)| at + it.len_utf8() <= MAX_ERROR_BYTES);
            capabilities["driver_error"] = String::from_iter(start.map(|(_, it)| it)).trim().into();
        }
        surveys.has_failed().then_some("the node cannot list its guests; see its log")
    };
    if let Some(reason) = disabled_reason {
        capabilities["disabled"] = true.into();
        capabilities["disabled_reason"] = reason.into();
    }
    Some(capabilities)
}

fn listing(entry: &Entry, surveys: &Surveys) -> Option<Value> {
    let status = surveys.status(&entry.guest.uuid);
    let (size, assignment) = (entry.present_size()?.clone(), entry.present_assignment().cloned());
    let guest = &Guest { size, assignment, ..entry.guest.clone() };
    let mut listed = match entry.stage {
        Stage::Superseded => None,
        // The guest is known only by its delete.
        _ if entry.since.is_none() && status.is_none() => None,
        Stage::Building { .. } | Stage::Failed { .. } => Some(listed(guest, None)),
        // With or without its memory, the guest awaits its lease's next run.
        Stage::Built if usage::is_parked_and_off(entry, surveys) => {
            Some(listed(guest, Some(&Status { power: Power::Suspended, fixed_ips: Vec::new() })))
        }
        Stage::Built | Stage::Deleting { .. } => {
            let mut listed = listed(guest, status);
            if entry.has_old_size {
                listed["resize_failed"] = true.into();
            }
            Some(listed)
        }
    }?;
    if let Some(ends_at) = entry.lease_ends_at {
        listed["lease_ends_at"] = json!(ends_at);
    }
    Some(listed)
}

/// An entry of `instances`. A guest without a status is building.
pub fn listed(guest: &Guest, status: Option<&Status>) -> Value {
    let size = &guest.size;
    let mut entry = json!({
        "uuid": guest.uuid,
        "state": status.map_or(json!("building"), |status| json!(status.power)),
        "fixed_ips": status.map(|status| &status.fixed_ips),
        "memory_mb": size.memory_mb, "vcpus": size.vcpus, "root_gb": size.disk_gb,
        "swap": size.swap_gb.saturating_mul(1024), "resources": size.custom,
        "project_id": guest.project_id, "user_id": guest.user_id, "group": guest.group,
        "reservation_id": guest.reservation_id, "flavor": guest.flavor, "display_name": guest.display_name,
        "image_ref": guest.image_ref, "image_properties": guest.image_properties, "lease_id": guest.lease_id,
    });
    if let Some(assignment) = &guest.assignment {
        (entry["numa"], entry["pci"]) = (json!(assignment.numa), json!(assignment.pci));
        entry["emulator_threads"] = json!(assignment.emulator_threads);
    }
    let says_nothing = [Value::Null, json!(0), json!([]), json!({})];
    entry.as_object_mut().expect("it is an object").retain(|_, value| !says_nothing.contains(value));
    entry
}
