//! Turns the spec that the ledger keeps back into a request, so that each later step of an instance is
//! planned as its boot was.

use std::sync::Arc;

use super::ClusterView;
use crate::ledger::Guest;
use crate::ledger::sabotage::Sabotage;
use crate::model::hardware::Needs;
use crate::model::{ApiError, ErrorClass, Flavor, Group, InstanceSpec, Journey, Name, Request};

/// A later step of an instance that exists.
#[derive(Clone)]
pub(super) struct Replan {
    /// What to plan. It may ask for more than the spec, or at an operator's word for less.
    pub request: Request,
    /// What to keep of the instance once the step is taken.
    pub spec: Arc<InstanceSpec>,
}

impl<'a> ClusterView<'a> {
    /// The spec of an instance that holds room.
    pub fn kept_spec(self, instance: &str) -> Option<&'a InstanceSpec> {
        self.view.host(self.view.home(instance, &[])?).spec_of(instance)
    }

    /// Completes the request of a move from `kept`, which outranks whatever the caller says of the instance.
    pub(super) fn replan(
        self,
        request: &Request,
        journey: &Journey,
        kept: Option<&InstanceSpec>,
    ) -> Result<Replan, ApiError> {
        let (mut request, kept) = (request.clone(), kept.cloned().unwrap_or_default());
        let keeps_flavor = !journey.has_size || (journey.is_live && kept.is_whole);
        match keeps_flavor {
            true => keep_flavor(&mut request, &kept)?,
            false => change_flavor(&mut request, journey, &kept),
        }
        take_rules(&mut request, &kept);
        request.add_implied_resources();
        request.set_needs(self.needs_after(&request, journey, &kept)?);
        let mut spec = InstanceSpec::of(&request);
        // The mover's own hints and zone are for this step alone.
        (spec.hints, spec.batch, spec.is_whole) = (kept.hints, kept.batch, kept.is_whole);
        (spec.lease_id, spec.root_on_volume) = (kept.lease_id, kept.root_on_volume || spec.root_on_volume);
        if kept.is_whole {
            spec.zone = kept.zone.clone();
        }
        if keeps_flavor {
            spec.flavor = kept.flavor;
        }
        if let Some(group) = &mut request.group {
            group.owner = spec.group_owner();
        }
        if journey.is_live {
            self.carry_hardware(&mut request)?;
        }
        self.follow_renamed_zone(&mut request, kept.zone.as_ref());
        self.drop_spent_hints(&mut request, &journey.companions);
        if journey.ignores_spec || Sabotage::KeptSpec.is_on() {
            drop_rules(&mut request);
        }
        Ok(Replan { request: self.with_group_policy(&request).into_owned(), spec: Arc::new(spec) })
    }

    /// Only a new flavor changes what an instance needs, whatever has become of its aliases since.
    fn needs_after(
        self,
        request: &Request,
        journey: &Journey,
        kept: &InstanceSpec,
    ) -> Result<Option<Arc<Needs>>, ApiError> {
        if !journey.has_size || (journey.is_live && (kept.is_whole || kept.needs.is_some())) {
            return Ok(kept.needs.clone());
        }
        let needs = self.read_needs(request)?;
        if needs.is_none() && kept.needs.is_some() && kept.flavor.is_none() && request.flavor.name.is_none() {
            let reason = "it was adopted with NUMA nodes or PCI devices, which bare sizes would take away; give a flavor";
            return Err(ApiError::new(ErrorClass::MigrationError, reason));
        }
        Ok(needs)
    }

    /// A migration keeps the size of a guest's pages, and few devices bear one while their guest runs.
    fn carry_hardware(self, request: &mut Request) -> Result<(), ApiError> {
        let id = &request.instances[0];
        let Some(host) = self.ledger().view().home(id, &[]).map(|home| self.ledger().host(home)) else {
            return Ok(());
        };
        let Some((needs, guest)) = request.needs.as_mut().zip(host.guest(id)) else { return Ok(()) };
        if let Some(device) = guest.fixed_device(host) {
            let why = match host.profile.moves_devices_cold {
                true => "its host cannot move with a running guest",
                false => "is not live_migratable",
            };
            let reason =
                format!("{id} has the PCI device {}, which {why}; stop the instance first", device.alias);
            return Err(ApiError::new(ErrorClass::MigrationError, reason));
        }
        guest.assignment.iter().for_each(|assignment| *needs = Arc::new(needs.keeping_pages(assignment)));
        Ok(())
    }

    /// Gives a reschedule all that its failed claim was booted with, whatever its node has sent back.
    pub fn restore_spec(self, request: &mut Request) {
        let ([id], Some(tried)) = (&request.instances[..], request.retry.hosts.last()) else { return };
        if request.evacuation.is_some() {
            request.kept = self.ledger().evacuee(id).and_then(|failed| failed.spec.clone());
        }
        let mut hosts =
            self.view.homes(id).map(|home| self.ledger().host(home)).filter(|host| host.was(tried));
        let is_failed = |guest: &&Guest| {
            guest.claim.is_some_and(|claim| {
                claim.attempt == request.retry.attempts
                    && request.failed_position.is_none_or(|at| at == claim.position)
            })
        };
        let kept = hosts.find_map(|host| host.guest(id).filter(is_failed)?.spec.as_deref());
        let Some(kept) = kept.filter(|kept| kept.is_whole && kept.project == request.project_id) else {
            return;
        };
        request.size.raise_to(&kept.size);
        request.flavor.extra_specs.extend(kept.flavor.iter().flat_map(|flavor| flavor.extra_specs.clone()));
        take_rules(request, kept);
        request.group.iter_mut().for_each(|group| group.owner = kept.group_owner());
    }

    /// A zone that the settings have since renamed would leave an instance nowhere to go, so it keeps to
    /// that of its host.
    fn follow_renamed_zone(self, request: &mut Request, kept_zone: Option<&Name>) {
        let zones = &self.policy.zones;
        let dead = request.evacuation.iter().flat_map(|it| self.ledger().hosts_named(&it.from)).copied();
        let home = self.view.homes(&request.instances[0]).chain(dead).next();
        if let Some(home) = home
            && request.availability_zone.as_ref() == kept_zone
            && kept_zone.is_some_and(|zone| !zones.exists(zone))
        {
            request.availability_zone = zones.of(&self.host(home)).map(Name::from);
        }
    }

    /// An instance need not stay beside one that is gone, and does stay beside one that goes with it.
    pub(super) fn drop_spent_hints(self, request: &mut Request, companions: &[Name]) {
        for hint in ["same_host", "same_rack"] {
            let Some(named) = request.hints.get_mut(hint) else { continue };
            named.retain(|id| !request.instances.contains(id) && self.view.homes(id).next().is_some());
            if named.is_empty() || named.iter().any(|id| companions.contains(id)) {
                request.hints.remove(hint);
            }
        }
    }
}

/// Extra specs that the caller gives count too, for this step.
fn keep_flavor(request: &mut Request, kept: &InstanceSpec) -> Result<(), ApiError> {
    let size = &kept.size;
    if size.memory_mb == 0 {
        let reason = "the instance's size is unknown: neither the request nor a report gives it";
        return Err(ApiError::new(ErrorClass::MigrationError, reason));
    }
    let (memory_mb, vcpus, root_gb) = (size.memory_mb, size.vcpus, size.disk_gb);
    let bare = Flavor { memory_mb, vcpus, root_gb, ..Flavor::default() };
    let given = std::mem::replace(&mut request.flavor, kept.flavor.as_deref().cloned().unwrap_or(bare));
    for (key, value) in given.extra_specs {
        request.flavor.extra_specs.entry(key).or_insert(value);
    }
    request.size = size.clone();
    Ok(())
}

/// A resize that gives bare sizes, or names the extra specs to drop, keeps the rest of them.
fn change_flavor(request: &mut Request, journey: &Journey, kept: &InstanceSpec) {
    let (flavor, size) = (&mut request.flavor, &mut request.size);
    if kept.root_on_volume {
        size.disk_gb = size.disk_gb.min(flavor.ephemeral_gb);
    }
    if journey.is_live {
        // An instance's record leaves out swap, and whatever its extra specs added.
        size.raise_to(&kept.size);
    }
    let is_bare = flavor.name.is_none() && flavor.extra_specs.is_empty();
    let dropped = journey.dropped_specs.as_deref().or((journey.is_live || is_bare).then_some(&[]));
    if let Some((old, dropped)) = kept.flavor.as_ref().zip(dropped) {
        for (key, value) in &old.extra_specs {
            let resource = key.strip_prefix("resources").and_then(|rest| Some(rest.split_once(':')?.1));
            if dropped.contains(key) || flavor.extra_specs.contains_key(key) {
                continue;
            }
            if resource == Some("PCPU") && kept.needs.is_some() {
                let emulator_cpus =
                    kept.needs.iter().map(|needs| needs.dedicated_cpus() - needs.pinned_vcpus());
                let count = flavor.vcpus + emulator_cpus.sum::<i64>();
                flavor.extra_specs.insert("resources:PCPU".into(), count.to_string().into());
                continue;
            }
            if let Some(resource) = resource {
                // The new sizes replace those that `resources:VCPU` and the like gave.
                let Some((name, amount)) = kept.size.custom.get_key_value(resource) else { continue };
                size.custom.entry(name.clone()).or_insert(*amount);
            }
            flavor.extra_specs.insert(key.clone(), value.clone());
        }
    }
}

/// An instance keeps its owner, group, zone, image and hints. Its mover may only add to them.
fn take_rules(request: &mut Request, kept: &InstanceSpec) {
    request.project_id = kept.project.clone().or(request.project_id.take().filter(|_| !kept.is_whole));
    request.availability_zone = kept.zone.clone().or(request.availability_zone.take());
    request.host_filter = kept.host_filter.clone().or(request.host_filter.take());
    request.batch = kept.batch.clone();
    request.priority = kept.priority;
    request.is_preemptible = kept.is_preemptible;
    request.requeue_seconds = kept.requeue_seconds;
    if let Some(id) = &kept.group {
        let stated = request.group.take().filter(|group| group.id == *id);
        request.group = Some(stated.unwrap_or(Group { id: id.clone(), ..Group::default() }));
    }
    request.image.id = kept.image.clone().or(request.image.id.take());
    request.image.properties.extend(kept.image_properties.clone());
    for (hint, values) in &kept.hints {
        let given = request.hints.entry(hint.clone()).or_default();
        let is_additive = matches!(&**hint, "different_host" | "different_rack");
        given.retain(|value| is_additive && !values.contains(value));
        given.extend(values.iter().cloned());
    }
}

/// Leaves what a guest needs in order to run at all: its size, its nodes and devices, and its image's hypervisor and architecture.
fn drop_rules(request: &mut Request) {
    request.flavor.extra_specs.clear();
    request.image.properties.retain(|key, _| !key.starts_with("trait:"));
    request.hints.clear();
    (request.group, request.availability_zone, request.host_filter) = (None, None, None);
}
