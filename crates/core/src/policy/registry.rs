//! Finds rules by the names that settings give them.

use super::filters::CONSTRAINTS;
use super::pipeline::Multiplier;
use super::{BadSetting, Filter, Rule, Weigher, Weighing};
use crate::model::{Tolerance, suggest};

/// The filters and weighers that a program adds to the built-in ones.
#[derive(Clone, Default)]
pub struct Registry {
    pub(super) filters: Vec<Rule>,
    pub(super) weighings: Vec<Weighing>,
    /// The built-in weighers that are not among `all_weighers`.
    costs: Vec<Weighing>,
}

impl Registry {
    /// Adds a filter that `enabled_filters` can name. It replaces a built-in one of the same name.
    #[must_use]
    pub fn filter(mut self, name: &str, filter: impl Filter) -> Self {
        self.filters.retain(|rule| *rule.name != *name);
        self.filters.push(Rule::new(name, filter));
        self
    }

    /// Adds a weigher that `weight_classes` can name. It is among `all_weighers`, the default, and
    /// replaces a built-in one of the same name.
    #[must_use]
    pub fn weigher(mut self, name: &str, weigher: impl Weigher, multiplier: f64) -> Self {
        self.weighings.retain(|weighing| *weighing.name != *name);
        self.weighings.push(Weighing::new(name, weigher, Multiplier::fixed(multiplier)));
        self
    }

    /// Whether the program has added a rule under the last part of this dotted path.
    #[doc(hidden)]
    pub fn has(&self, path: &str) -> bool {
        let weighers = self.weighings.iter().map(|weighing| &weighing.name);
        self.filters.iter().map(|rule| &rule.name).chain(weighers).any(|name| **name == *class_name(path))
    }

    /// These rules, after the built-in ones that they do not replace.
    pub(super) fn over(
        &self,
        mut filters: Vec<Rule>,
        mut weighings: Vec<Weighing>,
        mut costs: Vec<Weighing>,
    ) -> Self {
        filters.retain(|rule| self.filters.iter().all(|own| own.name != rule.name));
        filters.extend(self.filters.iter().cloned());
        weighings.retain(|weighing| self.weighings.iter().all(|own| own.name != weighing.name));
        weighings.extend(self.weighings.iter().cloned());
        costs.retain(|cost| self.weighings.iter().all(|own| own.name != cost.name));
        Self { filters, weighings, costs }
    }

    /// The filters that an option names.
    pub(super) fn filters_in(
        &self,
        option: &str,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Rule>, BadSetting> {
        let named = |name: &str| self.filters.iter().find(|rule| *rule.name == *name);
        let constraints = CONSTRAINTS.iter().filter_map(|&(name, filter)| Some((name, named(filter)?)));
        // Of two with one name the last is found, so a program's own filter comes after the constraints.
        let known: Vec<_> = constraints.chain(self.filters.iter().map(|rule| (&*rule.name, rule))).collect();
        paths.iter().map(|path| Ok(find(&known, |it| it.0, option, path.as_ref())?.1.clone())).collect()
    }

    /// The weighers that an option names.
    pub(super) fn weighings_in(
        &self,
        option: &str,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Weighing>, BadSetting> {
        let known: Vec<_> = self.weighings.iter().chain(&self.costs).collect();
        let mut chosen = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            if means_all(path) {
                chosen.extend(self.weighings.iter().cloned());
            } else {
                chosen.push(Weighing::clone(find(&known, |weighing| &weighing.name, option, path)?));
            }
        }
        Ok(chosen)
    }
}

/// The last part of one of Nova's dotted paths.
pub(super) fn class_name(path: &str) -> &str {
    path.trim().rsplit('.').find(|part| !part.is_empty()).unwrap_or_default()
}

pub(super) fn means_all(path: &str) -> bool {
    class_name(path).eq_ignore_ascii_case("all_weighers")
}

/// Finds what a dotted path names, in any letter case, or else suggests the nearest name.
pub(super) fn find<'a, T>(
    known: &'a [T],
    name: impl Fn(&T) -> &str,
    option: &str,
    path: &str,
) -> Result<&'a T, BadSetting> {
    let wanted = class_name(path).to_lowercase();
    if let Some(found) = known.iter().rfind(|item| name(item).eq_ignore_ascii_case(&wanted)) {
        return Ok(found);
    }
    // A name that is far from all is a plug-in of Nova's or of the operator's, and no misspelling.
    let problem = match meant_by(&wanted, known.iter().map(name)) {
        Some(nearest) => format!("{path:?} is unknown; the nearest name is {nearest}"),
        None => format!(
            "zonecast has no {path:?} for this option, and loads no Python; remove it, or see docs/placement.md"
        ),
    };
    Err(BadSetting { entry: Some(path.into()), ..BadSetting::new(option, problem) })
}

/// The name that `typed` is a typo of, or else the shortest that starts with it. Underscores do not count.
fn meant_by<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace('_', "");
    let typed = plain(typed);
    let names: Vec<_> = names.map(|name| (name, plain(name))).collect();
    let completions = names.iter().filter(|(_, plain)| typed.len() >= 3 && plain.starts_with(&typed));
    suggest(&typed, names.iter().cloned(), Tolerance::Typo)
        .or_else(|| suggest(&typed, completions.cloned(), Tolerance::Any))
}
