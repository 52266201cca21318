//! Why one host cannot take an instance.

use std::borrow::Cow;
use std::fmt;

use super::Resource;

/// A rule's verdict against one host, with its numbers.
///
/// Refusals are counted into the reason that a caller receives, so their text names no host and
/// no other tenant.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Refusal {
    /// Too little of a resource is left.
    #[non_exhaustive]
    Short {
        /// What ran out.
        resource: Resource,
        /// What the instance needs.
        wanted: i64,
        /// The most that the host could give to one instance.
        free: i64,
    },
    /// Any other cause.
    #[non_exhaustive]
    Other {
        /// Words that can follow a count of hosts: "3 *without the trait SSD*".
        cause: Cow<'static, str>,
    },
}

impl Refusal {
    /// A refusal in the rule's own words, which should read well after a count of hosts, as in
    /// "3 *not in the zone east*". Hosts that are refused in the same words are counted together.
    pub fn because(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::Other { cause: cause.into() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short { resource, wanted, free } => {
                write!(f, "short of {resource} (wanted {wanted}{}, free {free})", resource.unit())
            }
            Self::Other { cause } => f.write_str(cause),
        }
    }
}
