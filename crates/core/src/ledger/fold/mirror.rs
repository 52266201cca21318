//! Folds in what a worker has read of Nova, and what Placement has done with a claim.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ledger::fleet::HostIds;
use crate::ledger::{ClaimRef, EventKind, Guest, Host, HostId, Ledger, MirrorOp, MirroredNode, NodeUpdates};
use crate::ledger::{Position, Verdict};
use crate::model::{
    COMPUTE, InstanceSpec, Name, NodeReport, Platform, Profile, RequestKey, Resources, Status,
};
use crate::nova::move_id;

/// For each server, a spec that has nothing but its group.
type Memberships = BTreeMap<Name, Arc<InstanceSpec>>;

impl Ledger {
    pub(in crate::ledger) fn mirror(&mut self, op: &MirrorOp) -> Verdict {
        self.loosen();
        match op {
            MirrorOp::Nodes(updates) => return self.update_nodes(updates),
            MirrorOp::Allocated { request, position, selections } => {
                return self.note_allocated(*request, *position, selections);
            }
            MirrorOp::Aggregates(changes) => {
                for (name, aggregate) in changes {
                    self.fleet_config.set_aggregate(name, aggregate.clone(), self.position);
                }
            }
            MirrorOp::Withdraw { request, claims, is_abandoned } => {
                let allocated = self.outcome(*request).filter(|it| it.is_allocated && !is_abandoned);
                if allocated.is_some_and(|it| claims.iter().any(|claim| claim.position == Some(it.position)))
                {
                    return Verdict::Lost;
                }
                for claim in claims {
                    for host in HostIds::from_slice(self.fleet.homes(&claim.instance)) {
                        self.end_mirrored(host, claim);
                    }
                }
            }
        }
        Verdict::Held
    }

    /// Finds one of Nova's nodes.
    pub fn node(&self, host: &str, node: &str) -> Option<HostId> {
        self.fleet.find(COMPUTE, host, Some(node))
    }

    fn note_allocated(&mut self, request: RequestKey, position: Position, selections: &Name) -> Verdict {
        let Some(outcome) = self.outcome(request).filter(|outcome| outcome.position == position) else {
            return Verdict::Lost;
        };
        if outcome.is_allocated || outcome.slots.iter().any(|slot| self.fleet.claimed(slot).is_none()) {
            return Verdict::Lost;
        }
        self.outcomes.update(request, |outcome| {
            (outcome.is_allocated, outcome.selections) = (true, Some(selections.clone()));
            Verdict::Held
        })
    }

    fn update_nodes(&mut self, updates: &NodeUpdates) -> Verdict {
        let mut verdict = Verdict::Held;
        let memberships = self.memberships(updates);
        for (host, node) in &updates.gone {
            match self.node(host, node) {
                Some(id) if self.host(id).mirrored_at() > updates.read_at => verdict = Verdict::Lost,
                Some(id) => self.forget_node(id),
                None => {}
            }
        }
        for node in &updates.nodes {
            let found = self.node(&node.host, &node.node);
            let is_overtaken = found.is_some_and(|id| self.host(id).mirrored_at() > updates.read_at);
            let Some(platform) = updates.platforms.get(node.platform).filter(|_| !is_overtaken) else {
                verdict = Verdict::Lost;
                continue;
            };
            let id = found.unwrap_or_else(|| self.add_host(Host::unheard(&COMPUTE.into(), &node.host)));
            self.update_node(id, node, platform, &memberships);
            self.reassign_claims(id, updates.packs_cells);
        }
        if let Some(cell) = &updates.whole_cell {
            for id in self.fleet.ids() {
                if self.host(id).profile.mirrored.as_ref().is_some_and(|it| it.cell == *cell) {
                    self.fleet.note_heard(id, self.tick);
                }
            }
        }
        verdict
    }

    /// A call lists only the members that are older than itself, so a server keeps its group as its claim ends.
    fn memberships(&self, updates: &NodeUpdates) -> Memberships {
        let group_of = |id: &Name| {
            let mut guests = self.fleet.homes(id).iter().filter_map(|&host| self.host(host).guest(id));
            guests.find_map(|guest| guest.spec.as_ref()?.group.clone())
        };
        let membership = |id: &Name| {
            let group = Some(group_of(id).or_else(|| group_of(&move_id(id)))?);
            Some((id.clone(), Arc::new(InstanceSpec { group, ..InstanceSpec::default() })))
        };
        updates.nodes.iter().flat_map(|node| &node.arrived).filter_map(membership).collect()
    }

    fn forget_node(&mut self, id: HostId) {
        let guests: Vec<Name> = self.host(id).guests().iter().map(|guest| guest.id.clone()).collect();
        self.owing_no_release(|ledger| guests.iter().for_each(|guest| ledger.remove_guest(id, guest)));
        self.fleet.forget(id);
    }

    fn update_node(
        &mut self,
        id: HostId,
        node: &MirroredNode,
        platform: &Arc<Platform>,
        memberships: &Memberships,
    ) {
        let (host, now) = (self.host(id), self.now());
        let is_news = host.profile.mirrored.is_some() && host.silent != node.is_silent;
        let platform = if host.profile.platform == *platform { &host.profile.platform } else { platform };
        let mut report = NodeReport {
            node: Some(node.node.clone()),
            sequence: Some(self.position),
            profile: Profile { platform: platform.clone(), ..node.profile.clone() },
            readings: node.readings.clone(),
            instances: Some(Vec::new()),
            ..NodeReport::default()
        };
        self.fleet.take_figures(id, &mut report, &self.rules, now);
        self.fleet.set_silent(id, node.is_silent);
        match (is_news, node.is_silent) {
            (false, _) => {}
            (true, true) => {
                self.tell_of_host(EventKind::HostSilent, id, "its heartbeats to Nova have stopped")
            }
            (true, false) => self.tell_of_host(EventKind::HostUp, id, "Nova has heard from it"),
        }

        node.ended.iter().for_each(|claim| self.end_mirrored(id, claim));
        for instance in &node.arrived {
            if self.host(id).guest(instance).is_none() {
                let spec = memberships.get(instance).cloned();
                self.fleet.add_guest(id, Guest::new(instance.clone(), spec, None, true));
            }
        }
        for claim in &node.counted {
            self.edit_claim(id, claim, |guest| {
                (guest.assignment, guest.status) = (None, None);
                if let Some(spec) = guest.spec.as_mut().map(Arc::make_mut) {
                    (spec.size, spec.needs) = (Resources::default(), None);
                }
            });
        }
        for claim in &node.landing {
            self.edit_claim(id, claim, |guest| guest.status = Status::new(Some("building"), []));
        }
    }

    fn has_claim(&self, host: HostId, claim: &ClaimRef) -> bool {
        let guest = self.host(host).guest(&claim.instance);
        guest.is_some_and(|guest| guest.claim.map(|own| own.position) == claim.position)
    }

    fn edit_claim(&mut self, host: HostId, claim: &ClaimRef, edit: impl FnOnce(&mut Guest)) {
        if self.has_claim(host, claim) {
            self.fleet.edit_guest(host, &claim.instance, edit);
        }
    }

    fn end_mirrored(&mut self, host: HostId, claim: &ClaimRef) {
        if self.has_claim(host, claim) {
            self.owing_no_release(|ledger| ledger.remove_guest(host, &claim.instance));
        }
    }

    /// Nova's nodes fit each guest anew, and may give it what another was assigned here. That other will
    /// then take something else, which must not pass for free.
    fn reassign_claims(&mut self, id: HostId, packs_cells: bool) {
        let mut assigned: Vec<Guest> =
            self.host(id).guests().iter().filter(|guest| guest.assignment.is_some()).cloned().collect();
        assigned.sort_by_key(|guest| (guest.claim.map(|claim| claim.position), guest.id.clone()));
        for guest in &assigned {
            self.fleet.edit_guest(id, &guest.id, |guest| guest.assignment = None);
        }
        for Guest { id: instance, spec, mut assignment, .. } in assigned {
            let vacancy = self.view().host(id).vacancy();
            if let Some((needs, old)) =
                spec.as_ref().and_then(|it| it.needs.as_ref()).zip(assignment.as_ref())
                && !vacancy.is_free(needs, old)
                && let Ok(new) = vacancy.assign(needs, packs_cells)
            {
                assignment = Some(Arc::new(new));
            }
            self.fleet.edit_guest(id, &instance, |guest| guest.assignment = assignment);
        }
    }
}
