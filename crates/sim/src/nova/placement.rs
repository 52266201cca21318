//! Placement's answers, in the form that the service's client gives them to a worker.

use std::collections::BTreeMap;

use super::cloud::{Cloud, Node, Shares};
use super::messages::{CLASSES, FAST, Uuid, number_in};
use zonecast_core::model::Name;
use zonecast_core::nova::{
    Allocated, Allocation, Candidates, Consumer, Held, Inventory, Provider, Query, Share,
};

fn provider_of(node: usize, class: &str) -> Name {
    if class == "VGPU" { Uuid::Nested.of(node) } else { Uuid::Node.of(node) }
}

fn known_class(name: &str) -> Option<&'static str> {
    CLASSES.into_iter().find(|class| *class == name)
}

pub fn shares_of(allocations: &BTreeMap<Name, Share>) -> Shares {
    let mut shares = Shares::new();
    for (provider, share) in allocations {
        for (class, &amount) in &share.resources {
            assert_eq!(*provider, provider_of(number_in(provider), class), "the wrong provider of {class}");
            shares.insert((number_in(provider), known_class(class).expect("it was offered")), amount);
        }
    }
    shares
}

fn allocations_of(shares: &Shares) -> BTreeMap<Name, Share> {
    let mut allocations = BTreeMap::<Name, Share>::new();
    for (&(node, class), &amount) in shares {
        allocations.entry(provider_of(node, class)).or_default().resources.insert(class.into(), amount);
    }
    allocations
}

fn traits(node: &Node) -> Vec<Name> {
    let all = [("OWNER_NOVA", true), (FAST, node.is_fast), ("COMPUTE_STATUS_DISABLED", node.is_disabled)];
    all.into_iter().filter(|(_, has_it)| *has_it).map(|(name, _)| name.into()).collect()
}

/// The simulator's flavors make queries of one group.
fn candidate(cloud: &Cloud, query: &Query, at: usize) -> Option<Allocation> {
    let (node, group) = (&cloud.nodes[at], query.groups.get("")?);
    let (own, aggregate) = (traits(node), node.zone.map(|zone| Uuid::Aggregate.of(zone)));
    let has_traits = [&group.traits, &query.root_traits].iter().all(|traits| {
        traits.required.iter().all(|name| own.contains(name))
            && !own.iter().any(|name| traits.forbidden.contains(name))
    });
    let is_member =
        group.member_of.iter().all(|uuids| aggregate.as_ref().is_some_and(|it| uuids.contains(it)));
    let is_in_tree = group.in_tree.as_ref().is_none_or(|root| number_in(root) == at);
    let amounts = group.resources.iter().map(|(class, &amount)| Some(((at, known_class(class)?), amount)));
    let shares = amounts.collect::<Option<Shares>>()?;
    if !(has_traits && is_member && is_in_tree && cloud.has_room(&shares)) {
        return None;
    }
    let allocations = allocations_of(&shares);
    Some(Allocation {
        mappings: [(Name::default(), allocations.keys().cloned().collect())].into(),
        allocations,
    })
}

fn search(cloud: &Cloud, query: &Query) -> Candidates {
    let (mut found, mut providers) = (Vec::new(), BTreeMap::<Name, Provider>::new());
    for (at, node) in cloud.nodes.iter().enumerate() {
        let Some(allocation) = candidate(cloud, query, at) else { continue };
        found.push(allocation);
        for class in CLASSES.into_iter().filter(|class| node.capacity(class) > 0) {
            let provider = providers.entry(provider_of(at, class)).or_default();
            provider.root_provider_uuid = Uuid::Node.of(at);
            let inventory = Inventory { capacity: node.capacity(class), used: cloud.used(at, class) };
            provider.resources.insert(class.into(), inventory);
        }
        providers.entry(Uuid::Node.of(at)).or_default().traits = traits(node);
    }
    let mut candidates = Candidates::new(found, providers.into_iter().collect());
    if let Some(fallback) = &query.fallback {
        candidates.append_fallback(search(cloud, fallback));
    }
    candidates
}

/// A root that meets a query by itself comes with no summary, since the client asks a cheaper question of it.
pub fn candidates(cloud: &Cloud, query: &Query, only: Option<&[Name]>) -> Candidates {
    let Some(roots) = only else { return search(cloud, query) };
    let mut candidates = Candidates::default();
    for root in roots {
        candidates.append(match candidate(cloud, query, number_in(root)) {
            Some(it) if it.allocations.len() == 1 => Candidates::new(vec![it], Default::default()),
            _ => search(cloud, &query.within(root)),
        });
    }
    candidates
}

pub fn held(cloud: &Cloud, server: &str, without: &[Name]) -> Held {
    let (consumer, mut shares) = (number_in(server), cloud.held(number_in(server)));
    let allocations = allocations_of(&shares);
    shares.retain(|&(node, _), _| without.iter().all(|root| number_in(root) != node));
    let consumer_generation = cloud.consumers.get(&consumer).map(|(generation, _)| *generation);
    Held { allocations, consumer_generation, kept: allocations_of(&shares) }
}

pub fn allocate(cloud: &mut Cloud, consumers: &BTreeMap<Name, Consumer>) -> Allocated {
    let mut after = cloud.clone();
    for (server, consumer) in consumers {
        if held(cloud, server, &[]).consumer_generation != consumer.consumer_generation {
            return Allocated::Conflict;
        }
        after.hold(number_in(server), shares_of(&consumer.allocations));
    }
    let mut touched = consumers.values().flat_map(|consumer| shares_of(&consumer.allocations).into_keys());
    if touched.any(|(node, class)| after.used(node, class) > after.nodes[node].capacity(class)) {
        return Allocated::NoRoom;
    }
    *cloud = after;
    Allocated::Done
}
