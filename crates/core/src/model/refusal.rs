//! Why one host cannot take an instance.

use std::borrow::Cow;
use std::fmt;

use super::hardware::Misfit;
use super::{RefusalCause, Resource};

/// A rule's verdict against one host, with its numbers.
///
/// A caller's reason counts the hosts that were refused for each cause, so a cause names no host
/// and no other tenant. What is particular to a host goes in the detail, which only an operator sees.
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
    /// The guest does not fit the host's cells or devices.
    #[doc(hidden)]
    Misfit(Misfit),
    /// Any other cause.
    #[non_exhaustive]
    Other {
        /// Words that can follow a count of hosts: "3 *without the trait SSD*".
        cause: Cow<'static, str>,
        /// This host's own figures.
        detail: Option<String>,
        #[doc(hidden)]
        counted_as: RefusalCause,
    },
}

impl Refusal {
    /// A refusal in the rule's own words, which should read well after a count of hosts, as in
    /// "3 *outside the zone east*".
    pub fn because(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::Other { cause: cause.into(), detail: None, counted_as: RefusalCause::Filter }
    }

    /// Like [`Self::because`], with figures that are particular to this host.
    pub fn with_detail(cause: impl Into<Cow<'static, str>>, detail: impl Into<String>) -> Self {
        Self::Other { cause: cause.into(), detail: Some(detail.into()), counted_as: RefusalCause::Filter }
    }

    /// Makes it count under another cause than [`RefusalCause::Filter`].
    pub(crate) fn counted_as(mut self, cause: RefusalCause) -> Self {
        if let Self::Other { counted_as, .. } = &mut self {
            *counted_as = cause;
        }
        self
    }

    pub(crate) fn refusal_cause(&self) -> RefusalCause {
        match self {
            Self::Short { resource: Resource::Ram, .. } => RefusalCause::Ram,
            Self::Short { resource: Resource::Vcpu, .. } => RefusalCause::Vcpus,
            Self::Short { resource: Resource::Disk, .. } => RefusalCause::Disk,
            Self::Short { .. } => RefusalCause::Filter,
            Self::Misfit(misfit) if misfit.lack.is_of_devices() => RefusalCause::Devices,
            Self::Misfit(_) => RefusalCause::Cells,
            Self::Other { counted_as, .. } => *counted_as,
        }
    }

    /// Whether it differs from `other` only in a host's own figures.
    pub(crate) fn has_cause_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Other { cause, .. }, Self::Other { cause: other, .. }) => cause == other,
            (Self::Misfit(own), Self::Misfit(other)) => own.lack == other.lack,
            (Self::Short { resource, .. }, _) => Some(resource) == other.resource(),
            _ => false,
        }
    }

    /// Whether it has figures by which one host comes closer than another.
    pub(crate) fn is_measured(&self) -> bool {
        !matches!(self, Self::Other { .. })
    }

    /// The resource that ran out, if that is the cause.
    pub(crate) fn resource(&self) -> Option<&Resource> {
        match self {
            Self::Short { resource, .. } => Some(resource),
            Self::Misfit(_) | Self::Other { .. } => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short { resource, wanted, free } => {
                write!(f, "short of {resource} (wanted {wanted}{}, free {free})", resource.unit())
            }
            Self::Misfit(misfit) => match misfit.figures() {
                Some(figures) => write!(f, "{} ({figures})", misfit.lack),
                None => misfit.lack.fmt(f),
            },
            Self::Other { cause, detail: None, .. } => f.write_str(cause),
            Self::Other { cause, detail: Some(detail), .. } => write!(f, "{cause} ({detail})"),
        }
    }
}
