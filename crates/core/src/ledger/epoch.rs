//! Mends a break in the journal.
//!
//! When entries that a worker has folded are gone, no new worker can arrive at its ledger. So a new
//! epoch begins, in which every ledger is empty, and each survivor bequeaths what it knew through
//! the journal. The union keeps every claim that anyone knew of. Some reports were lost, so
//! each host is closed until it reports again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::delegations::CarriedDelegation;
use super::fleet_config::ConfigEntry;
use super::host::{Claim, Guest};
use super::leases::CarriedLeases;
use super::{Change, Event, Host, HostId, Ledger, Outcome, Position, Rules, Slot, Tick, Verdict};
use crate::model::{Booking, Details, GroupPolicy, Name, Readings, RequestKey, Status, is_default};

/// A position's bits below its epoch. With the epoch on top, positions never repeat or go back.
const EPOCH_SHIFT: u32 = 40;

/// Nothing is decided until this many ticks have passed without a carryover.
const RECOVERY_TICKS: Tick = 3;

/// The start of an epoch. Of several with one number, the first wins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u32,
    pub rules: Rules,
}

impl Epoch {
    pub fn of(position: Position) -> u32 {
        (position >> EPOCH_SHIFT) as u32
    }
}

/// One thing that a ledger of an earlier epoch knew.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carryover {
    Host(HostName),
    /// Enough of a host's last report to know an older one, and to repeat a cast as it was.
    Heard {
        host: HostName,
        sequence: Option<u64>,
        readings: Box<Readings>,
        accepts_node: bool,
        /// The instances that it was told to delete, and where.
        #[serde(default, skip_serializing_if = "is_default")]
        deletions: Vec<(Name, Position)>,
    },
    Group(Name, GroupPolicy),
    #[serde(rename = "article")]
    ConfigEntry(ConfigEntry),
    #[serde(rename = "emigrant")]
    CarriedDelegation(CarriedDelegation),
    /// Its host ids are places in `hosts`.
    Leases {
        #[serde(rename = "legacy")]
        carried_leases: CarriedLeases,
        revised_at: Position,
        hosts: Vec<HostName>,
    },
    /// Some that may not have been published.
    #[serde(rename = "happenings")]
    Events(Vec<Event>),
    /// An outcome, whose host ids are places in `hosts`, and those of its claims that had not ended.
    Request {
        request: RequestKey,
        outcome: Outcome,
        hosts: Vec<HostName>,
        claims: Vec<CarriedClaim>,
    },
}

/// Host ids mean nothing in another epoch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostName {
    topic: Name,
    name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    node: Option<Name>,
}

/// The claim behind one slot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CarriedClaim {
    /// The slot's place in the outcome.
    slot: usize,
    /// `None` if they are those of the claim before. A batch would otherwise outgrow a message.
    details: Option<Arc<Details>>,
    /// Likewise.
    #[serde(default, skip_serializing_if = "is_default")]
    booking: Option<Booking>,
    confirmed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_built: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    status: Option<Status>,
}

impl Ledger {
    /// The ledger with which an epoch begins.
    pub fn begin(epoch: &Epoch) -> Self {
        let position = Position::from(epoch.number) << EPOCH_SHIFT;
        Self { rules: epoch.rules.clone(), position, recovered_at: RECOVERY_TICKS, ..Self::default() }
    }

    pub fn epoch(&self) -> u32 {
        Epoch::of(self.position)
    }

    /// Whether carryovers may still be on their way, so that no decision can hold.
    pub fn is_recovering(&self) -> bool {
        self.tick < self.recovered_at
    }

    /// Whether a host that the break closed still has time to report again.
    pub fn awaits_report(&self, host: &Host) -> bool {
        self.is_in_reporting_period() && host.closed && host.heard_at == 0
    }

    /// Whether any host does, so that a refusal would rest on hosts that are about to be back.
    pub fn awaits_reports(&self) -> bool {
        self.is_in_reporting_period() && self.known_ids().any(|id| self.awaits_report(self.host(id)))
    }

    fn is_in_reporting_period(&self) -> bool {
        self.epoch() > 0 && self.tick <= self.rules.service_down_time
    }

    /// Whether the last tick ended the mending.
    pub fn is_newly_recovered(&self) -> bool {
        self.recovered_at > 0 && self.tick == self.recovered_at
    }

    /// All that the next epoch must not forget.
    pub fn carryovers(&self) -> impl Iterator<Item = Carryover> + '_ {
        let config_entries = self.fleet_config.config_entries().map(Carryover::ConfigEntry);
        let hosts = self.known_ids().map(|id| Carryover::Host(HostName::of(self.host(id))));
        let groups = self.groups.policies().into_iter().map(|(id, policy)| Carryover::Group(id, policy));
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
            .chain(carried_delegations)
            .chain(self.lease_carryovers())
    }

    fn heard(&self, id: HostId) -> Carryover {
        let host = self.host(id);
        Carryover::Heard {
            host: HostName::of(host),
            sequence: self.last_sequence(id),
            readings: Box::new(host.readings.clone()),
            accepts_node: host.profile.accepts_node,
            deletions: host.deletions.iter().map(|(id, deletion)| (id.clone(), deletion.position)).collect(),
        }
    }

    fn carryover(&self, request: RequestKey, outcome: &Outcome) -> Carryover {
        let mut last = None;
        let carried_claim = |(at, slot)| {
            let guest = self.claimed(slot)?;
            let shared = (&guest.details, &guest.booking);
            let is_news = last.replace(shared) != Some(shared);
            Some(CarriedClaim {
                slot: at,
                details: guest.details.clone().filter(|_| is_news),
                booking: guest.booking.clone().filter(|_| is_news),
                confirmed: guest.confirmed,
                is_built: !guest.is_unbuilt(),
                status: guest.status.clone(),
            })
        };
        let claims = outcome.slots.iter().enumerate().filter_map(carried_claim).collect();
        let (mut outcome, mut hosts) = (outcome.clone(), Vec::new());
        for host in outcome.hosts_mut() {
            hosts.push(HostName::of(self.host(*host)));
            *host = HostId::from_index(hosts.len() - 1);
        }
        Carryover::Request { request, outcome, hosts, claims }
    }

    pub(super) fn inherit(&mut self, carryover: &Carryover) -> Verdict {
        if self.is_recovering() {
            self.recovered_at = self.tick + RECOVERY_TICKS;
        }
        match carryover {
            Carryover::Host(name) => _ = self.find_or_close(name),
            Carryover::Heard { host, sequence, readings, accepts_node, deletions } => {
                let id = self.find_or_close(host);
                deletions.iter().for_each(|(instance, position)| self.note_deletion(id, instance, *position));
                let host = self.fleet.host_mut(id);
                host.sequence = host.sequence.max(*sequence);
                if host.closed && host.readings == Readings::default() {
                    (host.readings, host.profile.accepts_node) = ((**readings).clone(), *accepts_node);
                    self.fleet.touch(id, Change::Profile);
                }
            }
            Carryover::ConfigEntry(config_entry) => self.enact(config_entry.clone()),
            Carryover::CarriedDelegation(carried_delegation) => {
                self.tree.inherit(carried_delegation, self.position)
            }
            Carryover::Leases { carried_leases, revised_at, hosts } => {
                let hosts: Vec<_> = hosts.iter().map(|name| self.find_or_close(name)).collect();
                return self
                    .inherit_leases(carried_leases, *revised_at, &hosts)
                    .map_or(Verdict::Lost, |()| Verdict::Held);
            }
            Carryover::Events(events) => self.unpublished.inherit(events),
            Carryover::Group(id, _) if self.groups.policy(id).is_some() => {}
            Carryover::Group(id, policy) => self.groups.define(id, *policy),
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
        let progress = |outcome: &Outcome| {
            let answers = outcome.delegated.as_ref().map_or(0, |delegated| delegated.answers);
            (outcome.position, outcome.returned.len(), answers)
        };
        if let Some(ours) = self.outcome(request).cloned() {
            if progress(&ours) > progress(&theirs) {
                return;
            }
            let is_same = progress(&ours) == progress(&theirs);
            let mut stands = vec![false; ours.slots.len().max(theirs.slots.len())];
            for claim in claims.iter().filter(|claim| claim.slot < theirs.slots.len()) {
                stands[claim.slot] = is_same;
            }
            for (slot, _) in ours.slots.iter().zip(stands).filter(|(_, stands)| !stands) {
                if self.claimed(slot).is_some() {
                    self.remove_guest(slot.host, &slot.instance);
                }
            }
            if is_same {
                let listed = claims.iter().filter(|claim| claim.confirmed);
                for slot in listed.filter_map(|claim| ours.slots.get(claim.slot)) {
                    if self.claimed(slot).is_some() {
                        self.fleet.host_mut(slot.host).confirm(&slot.instance);
                        self.fleet.touch(slot.host, Change::Usage);
                    }
                }
                return;
            }
        }
        let (mut live, mut details, mut booking) = (0, None, None);
        for claim in claims {
            (details, booking) = (claim.details.as_ref().or(details), claim.booking.as_ref().or(booking));
            if let Some(slot) = theirs.slots.get(claim.slot) {
                let claim =
                    CarriedClaim { details: details.cloned(), booking: booking.cloned(), ..claim.clone() };
                live += u32::from(self.inherit_claim(request, &theirs, slot, &claim));
            }
        }
        let ours = self.outcomes.get(request).and_then(|ours| ours.delegated.as_deref());
        self.tree.replace(ours, theirs.delegated.as_deref());
        self.outcomes.record(request, |outcome| {
            *outcome = Outcome { live, ..theirs };
            // Whether a cast was sent before the break, nobody can say now.
            outcome.slots.iter_mut().for_each(|slot| slot.repeated = true);
        });
    }

    fn inherit_claim(
        &mut self,
        request: RequestKey,
        outcome: &Outcome,
        slot: &Slot,
        carried_claim: &CarriedClaim,
    ) -> bool {
        let there = self.host(slot.host).guest(&slot.instance);
        if there.is_some_and(|guest| guest.claim.is_some()) {
            return false;
        }
        // The host may have reported it already in this epoch, as a stranger.
        let confirmed = carried_claim.confirmed || there.is_some();
        let status = there.map_or(&carried_claim.status, |guest| &guest.status).clone();
        self.remove_guest(slot.host, &slot.instance);
        let claim = Claim {
            is_built: carried_claim.is_built,
            ..Claim::behind(request, outcome.intent, slot, self.tick)
        };
        let guest = Guest::new(slot.instance.clone(), carried_claim.details.clone(), Some(claim), confirmed);
        self.add_guest(slot.host, guest.labelled(carried_claim.booking.clone(), status));
        true
    }

    fn find_or_close(&mut self, HostName { topic, name, node }: &HostName) -> HostId {
        self.fleet.find(topic, name, node.as_deref()).unwrap_or_else(|| {
            self.add_host(Host { node: node.clone(), closed: true, ..Host::unheard(topic, name) })
        })
    }
}

impl HostName {
    pub(super) fn of(host: &Host) -> Self {
        Self { topic: host.topic.clone(), name: host.name.clone(), node: host.node.clone() }
    }
}
