//! Finds rules by the names that settings give them.

use super::{BadSetting, Filter, Rule, Settings, Weigher, Weighing, weighers};

/// The filters and weighers that a program adds to the built-in ones.
#[derive(Clone, Default)]
pub struct Registry {
    filters: Vec<Rule>,
    weighings: Vec<Weighing>,
}

impl Registry {
    /// Adds a filter.
    #[must_use]
    pub fn filter(mut self, name: &str, filter: impl Filter) -> Self {
        self.filters.push(Rule::new(name, filter));
        self
    }

    /// Adds a weigher that `weight_classes` can name. It is among `all_weighers`, the default.
    #[must_use]
    pub fn weigher(mut self, name: &str, weigher: impl Weigher, multiplier: f64) -> Self {
        self.weighings.push(Weighing::new(name, weigher, multiplier));
        self
    }

    pub(super) fn filters(&self) -> Vec<Rule> {
        self.filters.clone()
    }

    pub(super) fn weighings(&self, settings: &Settings) -> Result<Vec<Weighing>, BadSetting> {
        let mut known = weighers::built_in(settings);
        known.extend(self.weighings.iter().cloned());
        let mut chosen = Vec::new();
        for path in &settings.filter_scheduler.weight_classes {
            if class_name(path) == "all_weighers" {
                chosen.extend(known.iter().cloned());
            } else {
                let found = find(&known, |weighing| &weighing.name, path);
                chosen.push(
                    found.map_err(|problem| BadSetting::new("filter_scheduler.weight_classes", problem))?,
                );
            }
        }
        Ok(chosen)
    }
}

/// The last part of one of Nova's dotted paths.
fn class_name(path: &str) -> &str {
    path.trim().rsplit('.').next().unwrap_or_default()
}

fn find<T: Clone>(known: &[T], name: impl Fn(&T) -> &str, path: &str) -> Result<T, String> {
    let wanted = class_name(path).to_lowercase();
    let distance = |rule: &T| strsim::damerau_levenshtein(&name(rule).to_lowercase(), &wanted);
    // From the end, so that a program's own rule replaces a built-in one of the same name.
    match known.iter().rev().min_by_key(|rule| distance(rule)) {
        Some(rule) if distance(rule) == 0 => Ok(rule.clone()),
        Some(rule) => Err(format!("{path:?} is unknown; the nearest name is {}", name(rule))),
        None => Err(format!("{path:?} is unknown")),
    }
}
