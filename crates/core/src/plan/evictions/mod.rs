//! Plans an ordinary build that fits only once spot instances have left.
//!
//! It is the usual plan. Whenever an instance finds no host, the [`clearing`] takes the [`fewest`] victims out of the
//! draft, and the instance is tried again. So every rule has its say, and the fold can follow the same steps.

mod clearing;
mod fewest;
mod for_leases;
mod shares;

use serde::{Deserialize, Serialize};

use super::headroom::first_failing;
use super::offers::Offered;
use super::together::Mover;
use super::{ClusterView, Pick, Plan, Planner, Purpose};
use crate::ledger::{Change, Draft, Guest, Host, Ledger};
use crate::model::{COMPUTE, GroupPolicy, LabelsRef, Name, Request};
use crate::policy::{HostPartition, Rule};
use clearing::Clearing;
use fewest::Price;

/// What one more instance would cost a zone in spot instances.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EvictionOffer {
    pub victims: u32,
    pub highest_priority: Option<i32>,
}

/// A spot instance that a plan would evict.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Victim {
    pub instance: Name,
    pub name: Option<Name>,
    pub host: Name,
    pub project_id: Option<Name>,
    pub priority: i32,
}

impl Victim {
    fn of(host: &Host, guest: &Guest) -> Self {
        Self {
            instance: guest.id.clone(),
            name: LabelsRef::of(guest.labels.as_ref()).name.map(Name::from),
            host: host.name.clone(),
            project_id: guest.project().cloned(),
            priority: guest.spec.as_ref().map_or(0, |spec| spec.priority),
        }
    }
}

impl Planner {
    /// Plans a build. If fewer than `needed` of its instances fit, and evictions would let that many, it evicts.
    pub fn plan_or_evict(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        needed: usize,
        share: Option<HostPartition>,
    ) -> Plan {
        let plan = self.plan(ledger, request, Purpose::Build, share);
        if plan.picks.len() >= needed || !may_evict_for(request, ledger) {
            return plan;
        }
        let evicting = match request.is_rebuild() {
            true => self.plan_rebuild(ledger, request, true).unwrap_or_else(Plan::refused),
            false => {
                let request = self.view(ledger).with_defaults(request);
                self.plan_evicting(ledger, &request, Purpose::Build, needed)
            }
        };
        if evicting.picks.len() >= needed { evicting } else { plan }
    }

    /// What each instance would cost that `plan`, which has as many as fit, leaves out.
    pub fn eviction_offers(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        purpose: Purpose,
        plan: &Plan,
    ) -> Vec<EvictionOffer> {
        if plan.shortfall.is_none() || !may_evict_for(request, ledger) {
            return Vec::new();
        }
        let any = Request { min_count: 0, ..self.view(ledger).with_defaults(request).into_owned() };
        let evicting = self.plan_evicting(ledger, &any, purpose, request.instances.len());
        let offer = |pick: &Pick| {
            let Price { victims, highest_priority, .. } = Price::of(&self.view(ledger).new_victims(pick));
            EvictionOffer { victims, highest_priority }
        };
        evicting.new_picks().skip(plan.new_picks().count()).map(offer).collect()
    }

    /// Evicts until `needed` instances have a host, or no eviction helps. The rest get only what is left over.
    /// The request must be complete.
    pub(super) fn plan_evicting(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        purpose: Purpose,
        needed: usize,
    ) -> Plan {
        self.follow_admin_changes(ledger);
        let view = self.view(ledger);
        let is_present = |id: &&Name| purpose == Purpose::Build && view.where_present(request, id).is_some();
        let mut missing = needed.saturating_sub(request.instances.iter().filter(is_present).count());
        let is_affine = request.group.as_ref().is_some_and(|it| it.policy == Some(GroupPolicy::Affinity));
        let founds_group =
            is_affine && missing > 1 && !view.has_group_of(request) && view.vet(request).is_ok();

        let before = self.draft.clone();
        let mut clearing = Clearing::new(self, ledger, request);
        if founds_group && clearing.has_host_for_all(self, missing) {
            // An eviction would be needless, so the group fares as it does in a zone without spot instances.
            return self.plan_within(ledger, request, purpose, None);
        }
        // Its first instance would otherwise choose a host that has too little for the others.
        let home = founds_group.then(|| clearing.clear_one_host(self, missing)).flatten();
        let only = home
            .map(|home| ledger.host(home))
            .map(|home| [Rule::new("cleared", Offered::of([(&*home.name, &**home.node_name())]))]);
        let only = only.as_ref().map(|rules| &rules[..]);
        let plan = self.plan_by(ledger, request, purpose, |planner, id, taken| {
            let mut pick = planner.pick(ledger, request, id, taken, only);
            if pick.is_err() && missing > 0 && clearing.clear(planner, missing, taken) {
                pick = planner.pick(ledger, request, id, taken, only);
            }
            missing = missing.saturating_sub(1);
            pick.map(|pick| Pick { victims: clearing.take_victims(pick.host), ..pick })
        });
        self.draft = before;
        clearing.cleared_hosts().for_each(|host| self.stale.push(host, Change::Usage));
        plan
    }

    /// Clears one host for instances that must share it. The first takes all the victims, so that the others find
    /// them leaving.
    pub(super) fn plan_together_evicting(&mut self, ledger: &Ledger, movers: &[Mover]) -> Plan {
        let mut all = movers[0].request.clone();
        movers[1..].iter().for_each(|mover| all.size.add(&mover.request.size, 1));
        let before = self.draft.clone();
        let mut clearing = Clearing::new(self, ledger, &all);
        let home = clearing.clear_one_host(self, 1);
        let mut plan = self.plan_together(ledger, movers, None);
        if let Some(first) = plan.picks.first_mut() {
            first.victims = clearing.take_victims(first.host);
        }
        self.draft = before;
        home.into_iter().for_each(|host| self.stale.push(host, Change::Usage));
        plan
    }

    /// Lets `work` see the hosts as they would be without a plan's victims.
    pub(super) fn without_victims<T>(
        &mut self,
        ledger: &Ledger,
        plan: &Plan,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.draft.clone();
        for pick in &plan.picks {
            let victims = pick.victims.iter().filter_map(|id| ledger.host(pick.host).guest(id));
            victims.for_each(|victim| _ = self.draft.evict(pick.host, victim));
        }
        let cleared = plan.picks.iter().filter(|pick| !pick.victims.is_empty());
        let changes = cleared.map(|pick| (pick.host, Change::Usage));
        self.note_changes(changes.clone());
        let done = work(self);
        self.draft = before;
        self.note_changes(changes);
        done
    }

    /// How many more like instances the hosts would take by evictions, up to `most`, and each host's fewest victims.
    pub(super) fn room_by_eviction(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        most: i64,
    ) -> (i64, Vec<Victim>) {
        let (mut more, mut victims) = (0, Vec::new());
        if !may_evict_for(request, ledger) {
            return (more, victims);
        }
        let before = std::mem::replace(&mut self.draft, Draft::settled());
        let clearing = Clearing::new(self, ledger, request);
        for &host in ledger.spot_hosts() {
            let free = self.view(ledger).fit_on(request, host);
            let cleared = first_failing(|count| clearing.could_take(self, host, count as usize + 1));
            if let gain @ 1.. = (cleared - free).min(most - more) {
                more += gain;
                let guests = clearing.victims_for(self, host, (free + gain) as usize, &[]);
                victims.extend(guests.iter().flatten().map(|guest| Victim::of(ledger.host(host), guest)));
            }
        }
        self.draft = before;
        (more, victims)
    }

    /// Lets `plan` see the room that leases have reserved for later as free, if `is_spot`.
    pub(super) fn as_spot<T>(&mut self, is_spot: bool, plan: impl FnOnce(&mut Self) -> T) -> T {
        if !is_spot || self.draft.is_for_spot {
            return plan(self);
        }
        self.draft.is_for_spot = true;
        let planned = plan(self);
        self.draft.is_for_spot = false;
        planned
    }
}

impl<'a> ClusterView<'a> {
    /// The instances that a plan would evict, without those that are leaving already.
    pub fn victims(self, plan: &Plan) -> Vec<Victim> {
        let guests =
            plan.picks.iter().flat_map(|pick| self.new_victims(pick).into_iter().map(|it| (pick.host, it)));
        guests.map(|(host, guest)| Victim::of(self.ledger().host(host), guest)).collect()
    }

    fn new_victims(self, pick: &Pick) -> Vec<&'a Guest> {
        let guests = pick.victims.iter().filter_map(|id| self.ledger().host(pick.host).guest(id));
        guests.filter(|guest| !self.ledger().is_leaving(pick.host, guest)).collect()
    }
}

pub(super) fn may_evict_for(request: &Request, ledger: &Ledger) -> bool {
    !request.is_preemptible
        && !ledger.spot_hosts().is_empty()
        && *request.topic == *COMPUTE
        && request.journey.is_none()
}
