//! Nova's rules, for each host and each alternate that a call is given.

use super::{Audit, Exchange, Outcome, Promise};
use crate::nova::cloud::{Call, Cloud, Group, Kind};
use crate::nova::messages::Selection;

/// Each rule that reads no room, with whether the node passes it.
pub fn rules(call: &Call, cloud: &Cloud, at: usize) -> [(&'static str, bool); 6] {
    let node = &cloud.nodes[at];
    [
        ("disabled", !node.is_disabled),
        ("down", !node.is_forced_down && !node.is_silent),
        ("without the trait", node.is_fast || !call.spec.wants_fast),
        ("in another zone", call.spec.zone.is_none() || node.zone == call.spec.zone),
        ("not the requested one", call.target.is_none_or(|target| target == at)),
        (
            "the source, or in another cell",
            call.source.is_none_or(|it| it != at && cloud.nodes[it].cell == node.cell),
        ),
    ]
}

/// What Placement has free of a class, if the call's own servers held nothing.
pub fn free(call: &Call, cloud: &Cloud, at: usize, class: &'static str) -> i64 {
    let own: i64 =
        call.servers.iter().filter_map(|&server| cloud.held(server).get(&(at, class)).copied()).sum();
    cloud.nodes[at].capacity(class) - cloud.used(at, class) + own
}

fn rules_of_room(call: &Call, cloud: &Cloud, at: usize) -> [(&'static str, bool); 3] {
    let (node, spec) = (&cloud.nodes[at], call.spec);
    let taken = node.saved.iter().filter(|guest| guest.spec.kind == spec.kind).count();
    let others = cloud.servers.iter().enumerate().filter(|(it, _)| !call.servers.contains(it));
    let peers =
        Vec::from_iter(others.filter(|(_, it)| it.spec.group == spec.group).filter_map(|(_, it)| it.host()));
    let suits_group = match spec.group {
        None => true,
        Some(Group::Apart) => !peers.contains(&at),
        Some(Group::Together) => peers.is_empty() || peers.contains(&at),
    };
    [
        (
            "full",
            spec.shares_on(at).into_iter().all(|((_, class), amount)| amount <= free(call, cloud, at, class)),
        ),
        (
            "without the hardware",
            node.slots_for(spec.kind).is_none_or(|[first, second]| taken < first + second),
        ),
        ("against its group", suits_group),
    ]
}

impl Audit<'_> {
    pub(super) fn check_hosts(&mut self, exchange: &Exchange, hosts: &[Vec<Selection>]) {
        let (call, end, nodes) = (exchange.call, exchange.moments.end, &exchange.states[0].nodes);
        self.count_if(Outcome::Batch, hosts.len() > 1);
        self.count_if(Outcome::InGroup, call.spec.group.is_some());
        self.count_if(Outcome::WithHardware, Kind::HARDWARE.contains(&call.spec.kind));
        self.count_if(Outcome::OnNested, call.spec.kind == Kind::Gpu);
        self.count_if(Outcome::OnTarget, call.target.is_some());
        for (first, (at, shares)) in hosts.iter().flat_map(|list| list.iter().map(move |it| (list[0].0, it)))
        {
            let verdicts = |cloud| rules(call, cloud, *at).into_iter().chain(rules_of_room(call, cloud, *at));
            let mut broken = Vec::from_iter(verdicts(exchange.states[0]).map(|(rule, _)| rule));
            for cloud in &exchange.states {
                verdicts(cloud)
                    .filter(|(_, passes)| *passes)
                    .for_each(|(rule, _)| broken.retain(|it| *it != rule));
                if broken.is_empty() {
                    break;
                }
            }
            broken.extend((nodes[*at].cell != nodes[first].cell).then_some("an alternate in another cell"));
            broken
                .extend((*shares != call.spec.shares_on(*at)).then_some("given with the wrong allocations"));
            if let Some(rule) = broken.first() {
                let detail = format!("call {} is given node {at}, which is {rule}", call.id);
                self.fail_unless(self.starvation(exchange), Promise::AllowedHost, end, detail);
            }
        }
    }
}
