//! Placement holds what each caller was told when it is told, and no worker changes that afterwards.

use super::{Audit, Exchange, Excuse, Fact, Promise, Reply};
use crate::nova::cloud::MIGRATION;

impl Audit<'_> {
    pub(super) fn check_allocations(&mut self, exchange: &Exchange) {
        let (call, end) = (exchange.call, exchange.moments.end);
        let hosts = match exchange.replies.first() {
            None => return,
            Some((_, Reply::Hosts(hosts))) => Some(hosts),
            _ => None,
        };
        if hosts.is_some_and(|hosts| hosts.len() != call.servers.len() || hosts.iter().any(Vec::is_empty)) {
            return self.fail(Promise::Allocations, end, format!("call {} is placed in part", call.id));
        }
        for (at, &server) in call.servers.iter().enumerate() {
            // Only an evacuated server holds anything as it is called for.
            let mut expected = exchange.states[0].held(server);
            expected.extend(hosts.into_iter().flat_map(|hosts| call.spec.shares_on(hosts[at][0].0)));
            let held = self.state_at(end).held(server);
            if held != expected {
                let excuse = (hosts.is_none() && self.has_stray_write(server)).then_some(Excuse::LateWrite);
                let detail = format!("server {server} holds {held:?}, and not {expected:?}");
                self.fail_unless(excuse, Promise::Allocations, end, detail);
            }
        }
    }

    /// Whether the last write for a server had outlived its session.
    fn has_stray_write(&self, server: usize) -> bool {
        let mut writes = self.facts.iter().filter_map(|(_, fact)| match fact {
            Fact::Wrote { servers, is_stray } if servers.contains(&server) => Some(*is_stray),
            _ => None,
        });
        writes.next_back() == Some(true)
    }

    /// At the end each server holds its own size on its own node, and nothing else is held.
    pub(super) fn check_writes(&mut self) {
        let end = self.facts.len() - 1;
        let cloud = self.state_at(end + 1);
        for (at, server) in cloud.servers.iter().enumerate() {
            let expected = server.host().map(|node| server.spec.shares_on(node)).unwrap_or_default();
            let held = cloud.held(at);
            if held == expected && cloud.held(MIGRATION + at).is_empty() {
                continue;
            }
            // As under Nova, a call that no worker had before its caller gave up is served all the same.
            let excuse_of = |it: &Exchange| {
                let is_new = self.facts.iter().all(|(_, fact)| *fact != Fact::Redelivered(it.call.id));
                let is_told = matches!(it.replies[..], [(_, Reply::Hosts(_)), ..]);
                let starved = self.starvation(it).filter(|_| it.has_given_up && is_told);
                it.set_aside.or(starved).or((it.has_given_up && is_new && is_told).then_some(Excuse::GaveUp))
            };
            let mut own = self.exchanges.iter().filter(|it| it.call.servers.contains(&at));
            let excuse = own.find_map(excuse_of).or(self.has_stray_write(at).then_some(Excuse::LateWrite));
            let detail = format!("server {at} ends with {held:?}, and not {expected:?}");
            self.fail_unless(excuse, Promise::Allocations, end, detail);
        }
    }
}
