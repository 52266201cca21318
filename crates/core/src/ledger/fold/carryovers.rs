//! Writes what the next epoch must not forget, and folds in what an earlier one knew.

use crate::ledger::epoch::{CarriedClaim, HostName};
use crate::ledger::fleet::Claim;
use crate::ledger::fleet_config::ConfigEntry;
use crate::ledger::leases::{CarriedLeases, HostCommand};
use crate::ledger::{Carryover, Epoch, Guest, Host, HostId, Ledger, Outcome, Position, Tick, Verdict};
use crate::model::{Profile, Report, RequestKey};

/// Nothing is decided until this many ticks have passed without a carryover.
const RECOVERY_TICKS: Tick = 3;

impl Ledger {
    /// The ledger with which an epoch begins.
    pub fn begin(epoch: &Epoch) -> Self {
        let position = epoch.first_position();
        Self { rules: epoch.rules.clone(), position, recovered_at: RECOVERY_TICKS, ..Self::default() }
    }

    /// All that the next epoch must not forget.
    pub fn carryovers(&self) -> impl Iterator<Item = Carryover> + '_ {
        let config_entries = self.fleet_config.config_entries().map(Carryover::ConfigEntry);
        let hosts = self.known_ids().map(|id| Carryover::Host(HostName::of(self.host(id))));
        let groups =
            self.fleet.groups().policies().into_iter().map(|(id, policy)| Carryover::Group(id, policy));
        let requests = self
            .outcomes
            .oldest_first()
            .into_iter()
            .map(|(request, outcome)| self.carryover(request, outcome));
        let heard = self.known_ids().map(|id| self.heard(id));
        let carried_delegations = self.tree.carried_delegations().map(Carryover::CarriedDelegation);
        let firsts = config_entries.chain(self.unpublished.carryovers());
        firsts
            .chain(hosts)
            .chain(heard)
            .chain(groups)
            .chain(requests)
            .chain(self.moves.under_way().map(|(id, it)| Carryover::Move(id.clone(), Box::new(it.clone()))))
            .chain(carried_delegations)
            .chain(self.waiting_carryovers())
            .chain(self.failed.carryovers())
            .chain(self.launches.carryovers())
            .chain(self.actions.carryovers())
            .chain(self.unreleased.carryovers())
            .chain(self.leases.carryovers(&self.fleet))
            // A lease's evacuee may wait for victims, and its claim comes with its lease.
            .chain(self.eviction_carryovers())
    }

    fn heard(&self, id: HostId) -> Carryover {
        let host = self.host(id);
        Carryover::Heard {
            host: HostName::of(host),
            sequence: host.last_sequence(&self.rules, self.now()),
            readings: Box::new(host.readings.clone()),
            accepts_node: host.profile.accepts_node,
            confirms_moves: host.profile.confirms_moves,
            confirms_deletes: host.profile.confirms_deletes,
            sends_heartbeats: host.profile.sends_heartbeats,
            shared_storage: host.profile.shared_storage.clone(),
            deletions: host.deletions().map(|(id, position)| (id.clone(), position)).collect(),
            declared_down: host.declared_down,
        }
    }

    fn carryover(&self, request: RequestKey, outcome: &Outcome) -> Carryover {
        let mut last = None;
        let carried_claim = |(at, slot)| {
            let guest = self.fleet.claimed(slot)?;
            let shared = (&guest.spec, &guest.labels);
            let is_news = last.replace(shared) != Some(shared);
            Some(CarriedClaim {
                slot: at,
                spec: guest.spec.clone().filter(|_| is_news),
                labels: guest.labels.clone().filter(|_| is_news),
                assignment: guest.assignment.clone(),
                confirmed: guest.is_listed(),
                is_built: !guest.is_unbuilt(),
                status: guest.status.clone(),
            })
        };
        let claims = outcome.slots.iter().enumerate().filter_map(carried_claim).collect();
        let (mut outcome, mut hosts) = (outcome.clone(), Vec::new());
        for choice in outcome.slots.iter_mut().chain(&mut outcome.returned).flat_map(|slot| &mut slot.choice)
        {
            choice.runner_up.take_if(|id| self.host(*id).is_forgotten());
        }
        for host in outcome.hosts_mut() {
            hosts.push(HostName::of(self.host(*host)));
            *host = HostId::from_index(hosts.len() - 1);
        }
        Carryover::Request { request, outcome, hosts, claims }
    }

    pub(in crate::ledger) fn inherit(&mut self, carryover: &Carryover) -> Verdict {
        if self.is_recovering() {
            self.recovered_at = self.tick + RECOVERY_TICKS;
        }
        self.outcomes.distrust_counts();
        match carryover {
            Carryover::Host(name) => _ = self.find_or_close(name),
            Carryover::Heard {
                host,
                sequence,
                readings,
                accepts_node,
                confirms_moves,
                confirms_deletes,
                sends_heartbeats,
                shared_storage,
                deletions,
                declared_down,
            } => {
                let id = self.find_or_close(host);
                deletions.iter().for_each(|(instance, position)| {
                    self.fleet.note_deletion(id, instance, *position, self.tick)
                });
                let profile = Profile {
                    accepts_node: *accepts_node,
                    confirms_moves: *confirms_moves,
                    confirms_deletes: *confirms_deletes,
                    sends_heartbeats: *sends_heartbeats,
                    shared_storage: shared_storage.clone(),
                    ..self.host(id).profile.clone()
                };
                self.fleet.inherit_figures(id, *sequence, readings, profile);
                self.fleet.inherit_declared_down(id, *declared_down);
            }
            Carryover::Report { topic, host, platform, report } => {
                let found = self.fleet.find(topic, host, report.node.as_deref());
                // Whatever this epoch has heard of the host is newer.
                if !self.is_recovering() || found.is_some_and(|id| !self.host(id).closed) {
                    return Verdict::Lost;
                }
                let mut node = (**report).clone();
                node.profile.platform = platform.clone();
                let report = Report { topic: topic.clone(), host: host.clone(), nodes: vec![node] };
                if self.apply_report(report).is_err() {
                    return Verdict::Lost;
                }
            }
            Carryover::ConfigEntry(entry) => {
                self.fleet_config.merge(entry.clone(), self.position);
                if let ConfigEntry::Disabled(host, _) = entry {
                    self.fleet.set_disabled(host, self.fleet_config.disabled_for(host));
                }
                self.loosen();
            }
            Carryover::CarriedDelegation(carried) => self.tree.inherit(carried, self.position),
            Carryover::Leases { carried_leases, revised_at, hosts } => {
                let hosts: Vec<_> = hosts.iter().map(|name| self.find_or_close(name)).collect();
                return self.inherit_leases(carried_leases, *revised_at, &hosts);
            }
            Carryover::Waiting(request) => self.inherit_waiting(request),
            Carryover::Eviction(host, eviction) => {
                let host = self.find_or_close(host);
                self.inherit_eviction(host, eviction);
            }
            Carryover::Unreleased(entries) => self.unreleased.inherit(entries),
            Carryover::FailedInstances(group) => self.failed.inherit(group),
            Carryover::Launches(group) => self.launches.inherit(group),
            Carryover::Actions(instance, results) => {
                results.iter().for_each(|result| _ = self.note_action(instance, result));
            }
            Carryover::Move(instance, theirs) => self.inherit_move(instance, theirs),
            Carryover::Events(events) => self.unpublished.inherit(events),
            Carryover::Group(key, policy) => self.fleet.inherit_group_policy(key, *policy),
            Carryover::Request { request, outcome, hosts, claims } => {
                let mut outcome = outcome.clone();
                for host in outcome.hosts_mut() {
                    let Some(name) = hosts.get(host.index()) else { return Verdict::Lost };
                    *host = self.find_or_close(name);
                }
                self.inherit_outcome(*request, outcome, claims);
            }
        }
        Verdict::Held
    }

    /// Of two accounts of one request, the later stands. Where they are of the same decision, a
    /// claim that either saw end has ended, and one that either saw listed is confirmed.
    fn inherit_outcome(&mut self, request: RequestKey, theirs: Outcome, claims: &[CarriedClaim]) {
        if let Some(ours) = self.outcome(request).cloned() {
            if ours.progress() > theirs.progress() {
                return;
            }
            let is_same = ours.progress() == theirs.progress();
            let mut stands = vec![false; ours.slots.len().max(theirs.slots.len())];
            for claim in claims.iter().filter(|claim| claim.slot < theirs.slots.len()) {
                stands[claim.slot] = is_same;
            }
            for (slot, _) in ours.slots.iter().zip(stands).filter(|(_, stands)| !stands) {
                if self.fleet.claimed(slot).is_some() {
                    self.remove_guest(slot.host, &slot.instance);
                }
            }
            if is_same {
                let listed = claims.iter().filter(|claim| claim.confirmed);
                for slot in listed.filter_map(|claim| ours.slots.get(claim.slot)) {
                    if self.fleet.claimed(slot).is_some() {
                        self.fleet.confirm(slot.host, &slot.instance);
                    }
                }
                return;
            }
        }
        let (mut live, mut spec, mut labels) = (0, None, None);
        for claim in claims {
            (spec, labels) = (claim.spec.as_ref().or(spec), claim.labels.as_ref().or(labels));
            let Some(slot) = theirs.slots.get(claim.slot) else { continue };
            let there = self.host(slot.host).guest(&slot.instance);
            if there.is_some_and(|guest| guest.claim.is_some()) {
                continue;
            }
            let status = there.map_or(&claim.status, |guest| &guest.status).clone();
            let restored = Claim::of_slot(request, theirs.intent, slot, self.tick);
            let mut guest = Guest::new(slot.instance.clone(), spec.cloned(), Some(restored), claim.confirmed);
            if claim.is_built {
                guest.note_built();
            }
            self.inherit_guest(
                slot.host,
                guest.labelled(labels.cloned(), status).assigned(claim.assignment.clone()),
            );
            live += 1;
        }
        let ours = self.outcomes.get(request).and_then(|ours| ours.delegated.as_deref());
        self.tree.replace(ours, theirs.delegated.as_deref());
        self.outcomes.inherit(request, theirs, live);
    }

    fn inherit_leases(&mut self, carried: &CarriedLeases, revised_at: Position, hosts: &[HostId]) -> Verdict {
        match carried.clone().renumbered(|place| hosts.get(place.index()).copied()) {
            None => return Verdict::Lost,
            Some(CarriedLeases::Calendar(calendar)) if revised_at > self.leases.revised_at() => {
                for host in self.fleet.ids() {
                    let ids: Vec<_> =
                        self.host(host).leased_guests().map(|(guest, _)| guest.id.clone()).collect();
                    ids.iter().for_each(|id| self.remove_guest(host, id));
                }
                self.leases.inherit_calendar(*calendar, revised_at, hosts, &mut self.fleet);
            }
            Some(CarriedLeases::Lease { lease_record, carried_guests, host_commands })
                if revised_at == self.leases.revised_at()
                    && self.leases.get(&lease_record.spec.id).is_none() =>
            {
                for carried in carried_guests {
                    let (host, guest) = carried.into_guest(&lease_record, self.tick);
                    self.inherit_guest(host, guest);
                }
                self.leases.inherit_lease(*lease_record, host_commands, self.tick);
            }
            Some(CarriedLeases::Merged {
                plan,
                planned_at,
                mut lease_record,
                carried_guests,
                host_commands,
            }) => {
                let old = self.leases.get(&lease_record.spec.id).map(|old| old.status.instances.clone());
                if !self.leases.merge_plan(*plan, planned_at, &mut lease_record, &mut self.fleet) {
                    return Verdict::Lost;
                }
                for id in old.iter().flatten() {
                    if self.lease_of(id) == Some(&lease_record.spec.id) {
                        self.fleet
                            .homes(id)
                            .to_vec()
                            .into_iter()
                            .for_each(|host| self.remove_guest(host, id));
                    }
                }
                for carried in carried_guests {
                    let (host, guest) = carried.into_guest(&lease_record, self.tick);
                    self.inherit_guest(host, guest);
                }
                let commands = host_commands.into_iter().map(|it| self.reposition(it)).collect();
                self.leases.inherit_lease(*lease_record, commands, self.tick);
            }
            Some(_) => {}
        }
        Verdict::Held
    }

    /// Gives a command of another zone a position that none of this zone's has, and its claim with it.
    fn reposition(&mut self, (old, command): (Position, HostCommand)) -> (Position, HostCommand) {
        self.position += 1;
        let position = self.position;
        for host in self.fleet.homes(&command.instance).to_vec() {
            self.fleet.edit_guest(host, &command.instance, |guest| {
                guest.claim.iter_mut().filter(|it| it.position == old).for_each(|it| it.position = position);
            });
        }
        (position, command)
    }

    /// The host may have listed the guest already in this epoch, so that it was adopted.
    fn inherit_guest(&mut self, host: HostId, mut guest: Guest) {
        if self.host(host).guest(&guest.id).is_some() {
            guest.note_listed();
        }
        self.remove_guest(host, &guest.id);
        self.fleet.add_guest(host, guest);
    }

    fn find_or_close(&mut self, HostName { topic, name, node }: &HostName) -> HostId {
        self.fleet.find(topic, name, node.as_deref()).unwrap_or_else(|| {
            let mut host = Host::unheard(topic, name);
            (host.node, host.closed) = (node.clone(), true);
            self.add_host(host)
        })
    }
}
