//! What a plan took for granted about where other instances are.
//!
//! Racks come from a worker's settings, so the fold cannot know them. It checks instead that the
//! instances which a rule counted are still as the planner saw them. That may cost a harmless rival
//! a second plan, but a claim need not carry the fleet's layout.

use serde::{Deserialize, Serialize};

use super::fit::Newcomer;
use super::{HostId, Peers};
use crate::model::{Name, Tie};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precondition {
    /// No host has more members of the newcomer's group than this.
    PeersAtMost(Peers),
    /// The members of the newcomer's group are on just these hosts.
    PeersAre(Peers),
    /// The project has no instance but on these hosts, which are sorted.
    ProjectWithin(Name, Vec<HostId>),
    /// These instances are on just these hosts.
    Homes(Vec<Name>, Peers),
    /// No host has more instances with this tie than this.
    TiedAtMost(Tie, Peers),
    All(Vec<Precondition>),
}

impl Precondition {
    pub fn holds(&self, newcomer: Newcomer) -> bool {
        let view = newcomer.view;
        match self {
            Self::PeersAtMost(seen) => {
                newcomer.peers.possible_hosts().all(|host| newcomer.peers.on(host) <= seen.on(host))
            }
            Self::PeersAre(seen) => newcomer.peers.to_peers() == *seen,
            Self::ProjectWithin(project, hosts) => {
                view.hosts_of_project(project).hosts().all(|host| hosts.binary_search(&host).is_ok())
            }
            Self::Homes(ids, seen) => ids.iter().flat_map(|id| view.homes(id)).collect::<Peers>() == *seen,
            Self::TiedAtMost(tie, seen) => {
                view.hosts_tied(tie).counts().all(|(host, count)| count <= seen.on(host))
            }
            Self::All(parts) => parts.iter().all(|part| part.holds(newcomer)),
        }
    }
}
