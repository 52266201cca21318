//! The races that Placement cannot see, among the servers that went where zonecast chose.

use super::{Audit, Excuse, Fact, Promise, states};
use crate::nova::cloud::{Cloud, Group};

/// The nodes that zonecast has chosen for a group's members, once for each.
fn chosen(cloud: &Cloud, group: Group) -> Vec<usize> {
    let members = cloud.servers.iter().filter(|server| server.spec.group == Some(group));
    let mut nodes = Vec::from_iter(members.flat_map(|server| server.chosen.iter().copied()));
    nodes.sort_unstable();
    nodes
}

/// Whether a member of an affinity group is on a node that zonecast did not choose, which the next may join.
fn has_stray_member(cloud: &Cloud) -> bool {
    let mut members = cloud.servers.iter().filter(|server| server.spec.group == Some(Group::Together));
    members.any(|server| server.host().is_some() && server.chosen.is_empty())
}

impl Audit<'_> {
    pub(super) fn check_clashes(&mut self) {
        let (mut has_strayed, mut has_clashed) = (false, false);
        for (moment, (_, fact)) in self.facts.iter().enumerate() {
            match *fact {
                Fact::State(ref cloud) if !has_clashed => {
                    has_strayed |= has_stray_member(cloud);
                    let (apart, together) = (chosen(cloud, Group::Apart), chosen(cloud, Group::Together));
                    has_clashed = apart.windows(2).any(|pair| pair[0] == pair[1])
                        || (!has_strayed && together.first() != together.last());
                    if has_clashed {
                        let detail =
                            format!("those apart are on {apart:?}, and those together on {together:?}");
                        self.fail(Promise::NoGroupClash, moment, detail);
                    }
                }
                Fact::Bounced { server, node, kind } => {
                    let cloud = self.state_at(moment);
                    let rivals = cloud.nodes[node].claimed.iter().filter(|guest| guest.spec.kind == kind);
                    let mut all = rivals.map(|guest| guest.server).chain([server]);
                    if all.all(|server| cloud.servers[server].chosen.contains(&node)) {
                        let detail =
                            format!("node {node} has no room for server {server}, of the kind {kind:?}");
                        self.fail_unless(
                            self.live_claim(server, node),
                            Promise::NoHardwareClash,
                            moment,
                            detail,
                        );
                    }
                }
                _ => {}
            }
        }
    }

    /// Nothing in its row tells when a live migration's destination has saved its figures.
    fn live_claim(&self, server: usize, node: usize) -> Option<Excuse> {
        let is_unsaved = |cloud: &Cloud| {
            let node = &cloud.nodes[node];
            let mut unsaved = node.claimed.iter().filter(|guest| !node.saved.contains(guest));
            unsaved.any(|guest| {
                let row = cloud.servers[guest.server].row.unwrap_or_default();
                row.has_migration_context
                    && row.task == Some("migrating")
                    && guest.spec.kind == cloud.servers[server].spec.kind
            })
        };
        let mut known = states(self.facts).filter(|cloud| server < cloud.servers.len());
        known.any(is_unsaved).then_some(Excuse::LiveClaim)
    }
}
