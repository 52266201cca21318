//! Finds which requests the rules cannot tell apart, and what each host offers to such a kind.

use std::mem::discriminant;
use std::sync::Arc;

use crate::ledger::{Draft, HostId, View};
use crate::model::{InstanceSpec, Name, Request};
use crate::plan::ClusterView;
use crate::plan::context::Context;
use crate::plan::scale::{Scale, Span};
use crate::plan::tally::Tally;
use crate::policy::{ClassKey, Host, Instance, Scope};

/// What a host charges for an instance of one kind, in weights negated.
pub struct HostCost {
    pub host: HostId,
    pub cost: f64,
    /// How much the instance adds to the cost of the next.
    pub step: f64,
}

/// A key that is equal for requests that get the same verdict and weight from every host. It rests on what the
/// rules tell the index, so requests of many projects and groups can be of one kind.
pub fn likeness(context: &Context) -> Vec<u8> {
    let (request, mut key) = (context.instance.request(), ClassKey::default());
    key.push((&request.topic, &request.size, request.flavor.swap_mb, request.is_forced()));

    let mut scopes: Vec<Scope> = Vec::new();
    for (stage, rule) in context.rules() {
        key.push(stage);
        scopes.push(rule.filter.scope(&context.instance, &mut key));
    }
    scopes
        .extend(context.pipeline.weighings.iter().map(|weighing| weighing.weigher.scope(&context.instance)));
    let mut is_particular = false;
    for scope in scopes {
        match scope {
            Scope::Except(hosts) if hosts.is_empty() => key.push(discriminant(&Scope::Except(hosts))),
            Scope::Except(_) | Scope::Only(_) | Scope::PeersBelow(_) | Scope::Anything => {
                is_particular = true
            }
            scope => key.push(discriminant(&scope)),
        }
    }
    if is_particular {
        let (instances, min_count, reservation_id, labels, numbers) = Default::default();
        let nameless = Request { instances, min_count, reservation_id, labels, numbers, ..request.clone() };
        key.push(serde_json::to_vec(&nameless).expect("a request is plain JSON"));
    }
    key.as_bytes().to_vec()
}

/// The price on each of `hosts` that passes the filters, in their order. `draft` is a copy of the
/// context's to work on, and is left as it was.
pub fn prices(context: &Context, hosts: &[HostId], draft: &mut Draft) -> Vec<HostCost> {
    let (request, cluster_view) = (context.instance.request(), context.cluster_view);
    let of_topic =
        hosts.iter().copied().filter(|&id| cluster_view.view.ledger.host(id).topic == request.topic);
    let hosts = context.filter(of_topic, &mut Tally::default());
    if hosts.is_empty() {
        return Vec::new();
    }

    // Weighing them all again, each with one such instance more, gives the steps.
    let (id, spec) = (Name::from(context.instance.id()), Arc::new(InstanceSpec::of(request)));
    let assigned = |host: &Host| (host.view.id, cluster_view.assign(request.needs.as_deref(), host.view.id));
    let added: Vec<_> = hosts.iter().map(assigned).collect();
    added.iter().for_each(|(host, assignment)| {
        draft.add(cluster_view.ledger(), *host, &id, &spec, assignment.as_ref())
    });
    let later = ClusterView { view: View { draft, ..cluster_view.view }, ..cluster_view };
    let loaded: Vec<Host> = hosts.iter().map(|host| later.host(host.view.id)).collect();
    let next = Instance::new(context.instance.id(), request, later.view, later.policy);

    let mut prices: Vec<_> =
        hosts.iter().map(|host| HostCost { host: host.view.id, cost: 0.0, step: 0.0 }).collect();
    for weighing in &context.pipeline.weighings {
        let (before, after) = (weighing.raws(&hosts, &context.instance), weighing.raws(&loaded, &next));
        let mut scale = Scale::new(weighing, Span::of(&before));
        if scale.factor == 0.0 {
            // Hosts that are level now are set apart by the batch itself.
            scale = Scale::new(weighing, Span::of(&before).join(Span::of(&after)));
        }
        for (at, price) in prices.iter_mut().enumerate() {
            let multiplier = weighing.multiplier.on(&hosts[at]);
            price.cost -= multiplier * scale.apply(before[at]);
            price.step -= multiplier * (scale.apply(after[at]) - scale.apply(before[at]));
        }
    }
    added.iter().rev().for_each(|(host, assignment)| draft.remove(*host, &id, assignment.as_ref()));
    favour_few_hosts(&mut prices);
    prices
}

/// Weights that pack would fill the smallest gaps, however many hosts that touches. So there, two
/// instances gain more by sharing a host than any choice of hosts can cost them.
fn favour_few_hosts(prices: &mut [HostCost]) {
    let Span { lo, hi } = Span::of(&prices.iter().map(|price| price.cost).collect::<Vec<_>>());
    prices.iter_mut().filter(|price| price.step < 0.0).for_each(|price| price.step -= 2.0 * (hi - lo));
}
