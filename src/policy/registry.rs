//! Finds rules by the names that settings give them.

use super::pipeline::Multiplier;
use super::{BadSetting, Filter, Rule, Weigher, Weighing};

/// The filters and weighers that a program adds to the built-in ones.
#[derive(Clone, Default)]
pub struct Registry {
    pub(super) filters: Vec<Rule>,
    pub(super) weighings: Vec<Weighing>,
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

    /// These rules, after the built-in ones that they do not replace.
    pub(super) fn over(&self, mut filters: Vec<Rule>, mut weighings: Vec<Weighing>) -> Self {
        filters.retain(|rule| self.filters.iter().all(|own| own.name != rule.name));
        filters.extend(self.filters.iter().cloned());
        weighings.retain(|weighing| self.weighings.iter().all(|own| own.name != weighing.name));
        weighings.extend(self.weighings.iter().cloned());
        Self { filters, weighings }
    }

    /// The filters that an option names.
    pub(super) fn filters_in(
        &self,
        option: &str,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Rule>, BadSetting> {
        paths
            .iter()
            .map(|path| find(&self.filters, |rule| &rule.name, option, path.as_ref()).cloned())
            .collect()
    }

    /// The weighers that an option names.
    pub(super) fn weighings_in(
        &self,
        option: &str,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Weighing>, BadSetting> {
        let mut chosen = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            if means_all(path) {
                chosen.extend(self.weighings.iter().cloned());
            } else {
                chosen.push(find(&self.weighings, |weighing| &weighing.name, option, path)?.clone());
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
    let likeness = |item: &T| strsim::jaro_winkler(&name(item).to_lowercase(), &wanted);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("some are built in");
    if name(nearest).eq_ignore_ascii_case(&wanted) {
        return Ok(nearest);
    }
    Err(BadSetting::new(option, format!("{path:?} is unknown; the nearest name is {}", name(nearest))))
}
