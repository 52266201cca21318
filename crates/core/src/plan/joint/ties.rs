//! Turns the rules that tie instances to one another, such as a group's or a rack's, into constraints.
//!
//! Ties to instances that have hosts already are met by the filters. Only those within the batch are here.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::problem::BatchMember;
use crate::ledger::HostId;
use crate::model::{Name, Request};
use crate::plan::ClusterView;
use crate::plan::context::Context;
use crate::policy::{Domain, Limit, Relation, Selector};
use crate::solve::{self, Constraint, Domains};

pub struct Ties<'a> {
    cluster_view: ClusterView<'a>,
    ties: Vec<Tie<'a>>,
    /// For each instance of the batch, its request, and that request's place in the batch.
    owners: HashMap<&'a Name, (usize, &'a Request)>,
    /// By place in the batch, the numbers of the ties that a request is subject to.
    by_subject: HashMap<usize, Vec<usize>>,
}

/// One relation, and the requests that are subject to it.
struct Tie<'a> {
    relation: Relation<'a>,
    rule: &'a str,
    /// Places in the batch.
    subjects: Vec<usize>,
    /// How many of the related instances each domain has already.
    census: BTreeMap<Domain<'a>, i64>,
}

/// The domains of the problem's hosts, with their numbers.
struct Layout<'a> {
    domains: Domains,
    numbers: HashMap<Domain<'a>, usize>,
}

impl<'a> Ties<'a> {
    pub fn new(cluster_view: ClusterView<'a>, members: &[BatchMember<'a>]) -> Self {
        let (mut ties, mut numbers, mut owners) = (Vec::new(), HashMap::default(), HashMap::default());
        for &BatchMember { at, request, .. } in members {
            owners.extend(request.instances.iter().map(|id| (id, (at, request))));
            let context = Context::new(cluster_view, request, &request.instances[0], &[], None);
            for (_, rule) in context.rules() {
                let Some(relation) = rule.filter.relation(&context.instance) else { continue };
                let number = *numbers.entry(relation).or_insert_with(|| {
                    let census = relation.census(&context.instance);
                    ties.push(Tie { relation, rule: &rule.name, subjects: Vec::new(), census });
                    ties.len() - 1
                });
                let subjects = &mut ties[number].subjects;
                subjects.extend((subjects.last() != Some(&at)).then_some(at));
            }
        }
        let mut by_subject: HashMap<usize, Vec<usize>> = HashMap::default();
        for (number, tie) in ties.iter().enumerate() {
            tie.subjects.iter().for_each(|&at| by_subject.entry(at).or_default().push(number));
        }
        Self { cluster_view, ties, owners, by_subject }
    }

    /// A request without the hints that no host can meet until others of the batch are placed.
    pub fn loosen(&self, member: &BatchMember<'a>) -> Cow<'a, Request> {
        let mut request = Cow::Borrowed(member.request);
        let own = self.by_subject.get(&member.at).into_iter().flatten().map(|&number| &self.ties[number]);
        for tie in own.filter(|tie| self.awaits_related(tie)) {
            let is_its_hint = |values: &&Vec<Name>| tie.relation.selector == Selector::Named(values);
            for (hint, _) in member.request.hints.iter().filter(|(_, values)| is_its_hint(values)) {
                request.to_mut().hints.remove(hint);
            }
        }
        request
    }

    /// Whether the constraints ask no more than the rules. They bind whole requests, in any order,
    /// while a hint names instances, and a rule sees only those that came before.
    pub fn is_complete(&self) -> bool {
        self.ties.iter().all(|tie| {
            let mut named = self.named(tie).peekable();
            match tie.relation {
                Relation {
                    limit: Limit::PerDomain(_) | Limit::Evenly { .. } | Limit::Domains(_), ..
                } => true,
                _ if named.peek().is_none() => true,
                Relation { limit: Limit::Beside, key, selector }
                    if key.is_some() || !matches!(selector, Selector::Named([_])) =>
                {
                    false
                }
                _ => named.all(|(at, request)| request.instances.len() == 1 && at < tie.subjects[0]),
            }
        })
    }

    /// `members` and `hosts` are the problem's, in its order.
    pub fn constraints(&self, members: &[BatchMember], hosts: &[HostId]) -> Vec<Constraint> {
        let number = |at: usize| members.binary_search_by_key(&at, |member| member.at).ok();
        let (mut layouts, mut constraints) = (HashMap::default(), Vec::new());
        for tie in &self.ties {
            let Relation { key, limit, .. } = tie.relation;
            let subjects: Vec<usize> = tie.subjects.iter().copied().filter_map(number).collect();
            let mut named: Vec<usize> = self.named(tie).filter_map(|(at, _)| number(at)).collect();
            named.sort_unstable();
            named.dedup();
            let is_by_hint = matches!(limit, Limit::Apart | Limit::Beside);
            let instances: usize = subjects.iter().map(|&at| members[at].request.instances.len()).sum();
            if if is_by_hint { named.is_empty() } else { instances < 2 } {
                continue;
            }

            let layout =
                layouts.entry((key, is_by_hint)).or_insert_with(|| self.layout(&tie.relation, hosts));
            let counted =
                |(domain, &count): (&Domain, &i64)| Some((*layout.numbers.get(domain)?, count as u32));
            let taken: Vec<(usize, u32)> = tie.census.iter().filter_map(counted).collect();
            let mut add = |requests, limit| {
                constraints.push(Constraint {
                    name: tie.name(),
                    requests,
                    domains: layout.domains.clone(),
                    limit,
                });
            };
            match limit {
                Limit::PerDomain(_) | Limit::Evenly { .. } => {
                    let each = limit.per_domain(&tie.census, || instances).unwrap_or(u32::MAX);
                    add(subjects, solve::Limit::AtMost { each, taken });
                }
                Limit::Domains(most) => {
                    // Domains without a candidate are unknown to the problem, but count all the same.
                    let most = most.saturating_sub((tie.census.len() - taken.len()) as u32);
                    let in_use = taken.iter().map(|&(domain, _)| domain).collect();
                    add(subjects, solve::Limit::Within { most, in_use });
                }
                Limit::Apart => {
                    for subject in subjects {
                        let others = named.iter().copied().filter(|&other| other != subject).collect();
                        add(vec![subject], solve::Limit::Apart { others });
                    }
                }
                Limit::Beside if self.awaits_related(tie) => {
                    let followers = subjects.into_iter().filter(|&subject| subject != named[0]);
                    add(
                        followers.chain([named[0]]).collect(),
                        solve::Limit::Within { most: 1, in_use: Vec::new() },
                    );
                }
                Limit::Beside => {}
            }
        }
        constraints
    }

    /// The owners of the batch's instances that a tie names.
    fn named(&self, tie: &Tie<'a>) -> impl Iterator<Item = (usize, &'a Request)> {
        let ids = if let Selector::Named(ids) = tie.relation.selector { ids } else { &[] };
        ids.iter().filter_map(|id| self.owners.get(id).copied())
    }

    fn awaits_related(&self, tie: &Tie<'a>) -> bool {
        tie.relation.limit == Limit::Beside && tie.census.is_empty() && self.named(tie).next().is_some()
    }

    fn layout(&self, relation: &Relation<'a>, hosts: &[HostId]) -> Layout<'a> {
        let mut numbers = HashMap::default();
        let mut number = |domain| {
            let next = numbers.len();
            *numbers.entry(domain).or_insert(next)
        };
        let sets = hosts.iter().map(|&id| {
            relation.domains_of(&self.cluster_view.host(id)).into_iter().map(&mut number).collect()
        });
        let sets: Arc<[Vec<usize>]> = sets.collect();
        Layout { domains: if relation.key.is_some() { Domains::Sets(sets) } else { Domains::Hosts }, numbers }
    }
}

impl Tie<'_> {
    fn name(&self) -> String {
        match self.relation.selector {
            Selector::Group(id, _) => format!("{} for group {id}", self.rule),
            Selector::Project(id) => format!("{} for project {id}", self.rule),
            Selector::Named(_) | Selector::Batch(_) => self.rule.into(),
        }
    }
}
