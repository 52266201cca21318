//! The instance being placed, as a rule sees it.

use std::sync::LazyLock;

use super::aggregates::{Aggregates, Membership};
use super::{Host, Policy};
use crate::ledger::fit::Newcomer;
use crate::ledger::{GroupView, HostId, View};
use crate::model::hardware::Needs;
use crate::model::{GroupPolicy, Name, Request};

/// The instance of a request that is being placed.
#[derive(Debug, Clone)]
pub struct Instance<'a> {
    id: &'a str,
    request: &'a Request,
    peers: GroupView<'a>,
    pub(super) view: View<'a>,
    pub(super) aggregates: &'a Aggregates,
}

impl<'a> Instance<'a> {
    pub(crate) fn new(id: &'a str, request: &'a Request, view: View<'a>, policy: &'a Policy) -> Self {
        let peers = request.group.as_ref().map(|group| view.group(group)).unwrap_or_default();
        Self { id, request, peers, view, aggregates: &policy.aggregates }
    }

    /// A stand-in, for asking the rules that read only the host.
    pub(crate) fn blank(view: View<'a>) -> Self {
        static BLANK: LazyLock<Request> = LazyLock::new(Request::default);
        static NONE: LazyLock<Aggregates> = LazyLock::new(|| Aggregates::new(&Default::default()));
        Self { id: "", request: &BLANK, peers: GroupView::default(), view, aggregates: &NONE }
    }

    /// Its uuid.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// The request that it belongs to.
    pub fn request(&self) -> &'a Request {
        self.request
    }

    /// How many members of its server group are on a host.
    pub fn peers_on(&self, host: &Host) -> i64 {
        self.peers.on(host.view.id)
    }

    pub(super) fn needs(&self) -> Option<&'a Needs> {
        self.request.needs.as_deref()
    }

    pub(super) fn may_have_huge_pages(&self) -> bool {
        self.needs().is_some_and(Needs::may_have_huge_pages)
    }

    pub(crate) fn newcomer(&self) -> Newcomer<'_> {
        Newcomer {
            id: self.id,
            size: &self.request.size,
            needs: self.needs(),
            peers: &self.peers,
            apart_from: self.request.apart_from(),
            view: self.view,
        }
    }

    pub(super) fn membership_of(&self, host: HostId) -> &'a Membership {
        self.aggregates.membership(self.aggregates.find(&self.view.ledger.host(host).name))
    }

    pub(super) fn group_policy(&self) -> Option<GroupPolicy> {
        self.request.group.as_ref()?.policy
    }

    /// The hosts of its server group's members, if the group's policy is of this kind.
    pub(super) fn peer_hosts_if(&self, kind: impl FnOnce(GroupPolicy) -> bool) -> Vec<HostId> {
        if self.group_policy().is_some_and(kind) {
            self.peers.to_peers().hosts().collect()
        } else {
            Vec::new()
        }
    }

    /// The hosts of these instances.
    pub(super) fn hosts_of(&self, instances: &[Name]) -> Vec<HostId> {
        instances.iter().flat_map(|instance| self.view.homes(instance)).collect()
    }

    /// The hosts that go by any of these names, in any letter case.
    pub(crate) fn hosts_named<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Vec<HostId> {
        names.into_iter().flat_map(|name| self.view.ledger.hosts_named(name)).copied().collect()
    }
}
