//! Finds what a request or an aggregate asks for that no rule in force obeys.
//!
//! A key that is unknown, and like no known one, is the user's own: a custom rule or a host may read it.

mod metadata;
mod request;

use std::fmt;

use super::filters::quote;
use crate::model::{Name, Tolerance, lower_case, suggest};
pub use metadata::misspelt_metadata;

/// A key that was given, and that has no effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ignored {
    pub source: Source,
    pub key: Name,
    pub cause: Cause,
}

/// Where a key was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Hint,
    ExtraSpec,
    ImageProperty,
    Group,
    AvailabilityZone,
    Metadata,
}

/// Why it has no effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    /// The filter or weigher that reads it is not in force.
    NotEnabled(&'static str),
    /// This filter reads it, but the request forces a host.
    Forced(&'static str),
    /// It is nearly this key.
    Misspelt(String),
    /// It means something only in another place.
    Misplaced(Source),
    /// It counts only beside this.
    Needs(&'static str),
    /// Its value must be this.
    BadValue(&'static str),
    NoPolicy,
    NoSuchInstance(Name),
    /// It is a preference, and the hosts of leases are not weighed.
    NotForLeases,
    /// The scheduler driver knows no availability zones.
    NotByDriver,
    /// It is a key of the user's own, and no filter that matches such keys is in force.
    Unread,
}

/// Whether a built-in rule of this name is a filter, and not a weigher.
fn is_filter(rule: &str) -> bool {
    !rule.ends_with("Weigher") && !rule.ends_with("Cost")
}

/// The known key that `typed` was probably meant to be, unless it is one.
fn near_miss(typed: &str, known: impl Iterator<Item = &'static str> + Clone) -> Option<&'static str> {
    if known.clone().any(|key| key == typed) {
        return None;
    }
    // A short key is one edit away from many real words, so only its plural counts as a typo.
    let lower = lower_case(typed);
    let known = known.filter(|&key| key.len() > 4 || lower == key || lower.strip_suffix('s') == Some(key));
    suggest(&lower, known.map(|key| (key, key)), Tolerance::Typo)
}

impl Ignored {
    pub(crate) fn new(source: Source, key: &str, cause: Cause) -> Self {
        Self { source, key: key.into(), cause }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hint => "hint",
            Self::ExtraSpec => "extra spec",
            Self::ImageProperty => "image property",
            Self::Group => "server group",
            Self::AvailabilityZone => "availability zone",
            Self::Metadata => "aggregate key",
        })
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The hint's other instances still count.
        let verb = if matches!(self.cause, Cause::NoSuchInstance(_)) {
            "has an ignored value"
        } else {
            "is ignored"
        };
        write!(f, "the {} `{}` {verb}: ", self.source, quote([&self.key]))?;
        match &self.cause {
            Cause::NotEnabled(rule) if is_filter(rule) => {
                write!(f, "{rule} is not enabled; add it to the workers' enabled_filters")
            }
            Cause::NotEnabled(rule) => {
                write!(f, "{rule} is not enabled; add it to the workers' weight_classes, with a multiplier")
            }
            Cause::Forced(rule) => write!(f, "a forced host skips {rule}; leave out the host"),
            Cause::Misspelt(known) => write!(f, "no rule reads it; did you mean `{}`?", quote([known])),
            Cause::Misplaced(place) => write!(f, "no rule reads it there; give it as the request's {place}"),
            Cause::Needs(other) => write!(f, "it needs {other}"),
            Cause::BadValue(expected) => write!(f, "it must be {expected}"),
            Cause::NoPolicy => f.write_str("it has no policy; give it one, as with --policy anti-affinity"),
            Cause::NoSuchInstance(id) => write!(f, "no instance here has the id `{}`", quote([id])),
            Cause::NotForLeases => f.write_str("leases heed no soft rule; use a hard one"),
            Cause::NotByDriver => f.write_str("the workers' scheduler_driver knows no zones; use `filter`"),
            Cause::Unread => f.write_str(
                "no enabled filter reads it, and only the hint spread_by can; to match extra specs against it, \
                 add AggregateInstanceExtraSpecsFilter to the workers' enabled_filters",
            ),
        }
    }
}
