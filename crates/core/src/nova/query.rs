//! A query for Placement's allocation candidates.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Name;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Query {
    /// By suffix. One provider must meet each group, except the one without a suffix.
    pub groups: BTreeMap<Name, Group>,
    pub group_policy: Option<Name>,
    pub root_traits: Traits,
    pub same_subtree: Vec<Vec<Name>>,
    /// What to ask of the hosts that count their pinned CPUs as VCPU.
    pub fallback: Option<Box<Query>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Group {
    pub resources: BTreeMap<Name, i64>,
    pub traits: Traits,
    /// The uuids of aggregates. A provider must be in one of each set.
    pub member_of: Vec<BTreeSet<Name>>,
    pub not_member_of: BTreeSet<Name>,
    pub in_tree: Option<Name>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Traits {
    pub required: BTreeSet<Name>,
    pub forbidden: BTreeSet<Name>,
}

type Parameters = Vec<(String, String)>;

impl Query {
    /// It has a candidate on every node with memory to spare, whose summaries describe those nodes.
    pub fn of_any_node() -> Self {
        let mut query = Self::default();
        query.main_group().resources.insert("MEMORY_MB".into(), 1);
        query
    }

    pub fn main_group(&mut self) -> &mut Group {
        self.groups.entry(Name::default()).or_default()
    }

    /// The sum of a class over its groups, if any names it.
    pub fn amount(&self, class: &str) -> Option<i64> {
        self.groups
            .values()
            .filter_map(|group| group.resources.get(class).copied())
            .reduce(i64::saturating_add)
    }

    /// The same query, in the tree of one provider.
    #[must_use]
    pub fn within(&self, root: &Name) -> Self {
        let fallback = self.fallback.as_ref().map(|fallback| Box::new(fallback.within(root)));
        let mut query = Self { fallback, ..self.clone() };
        if let Some(group) = query.groups.values_mut().find(|group| !group.resources.is_empty()) {
            group.in_tree.get_or_insert_with(|| root.clone());
        }
        query
    }

    pub fn parameters(&self) -> Parameters {
        let mut parameters = Vec::new();
        parameters.extend(self.group_policy.iter().map(|policy| ("group_policy".into(), policy.to_string())));
        parameters.extend(self.root_traits.list().map(|list| ("root_required".into(), list)));
        parameters
            .extend(self.same_subtree.iter().map(|suffixes| ("same_subtree".into(), suffixes.join(","))));
        parameters.extend(self.groups.iter().flat_map(|(suffix, group)| group.parameters(suffix)));
        parameters
    }
}

impl Group {
    fn parameters(&self, suffix: &str) -> Parameters {
        let any_of =
            |uuids: &BTreeSet<Name>| format!("in:{}", Vec::from_iter(uuids.iter().cloned()).join(","));
        let amounts =
            Vec::from_iter(self.resources.iter().map(|(class, amount)| format!("{class}:{amount}")));
        let mut parameters = Vec::new();
        if !amounts.is_empty() {
            parameters.push(("resources", amounts.join(",")));
        }
        parameters.extend(self.traits.list().map(|list| ("required", list)));
        parameters.extend(self.member_of.iter().map(|uuids| ("member_of", any_of(uuids))));
        if !self.not_member_of.is_empty() {
            parameters.push(("member_of", format!("!{}", any_of(&self.not_member_of))));
        }
        parameters.extend(self.in_tree.iter().map(|root| ("in_tree", root.to_string())));
        parameters.into_iter().map(|(name, value)| (format!("{name}{suffix}"), value)).collect()
    }
}

impl Traits {
    pub fn add(&mut self, more: &Self) {
        self.required.extend(more.required.iter().cloned());
        self.forbidden.extend(more.forbidden.iter().cloned());
    }

    pub fn require(&mut self, name: &str) {
        self.required.insert(name.into());
    }

    fn list(&self) -> Option<String> {
        let forbidden = self.forbidden.iter().map(|name| format!("!{name}"));
        let all = Vec::from_iter(self.required.iter().map(Name::to_string).chain(forbidden));
        (!all.is_empty()).then(|| all.join(","))
    }
}
