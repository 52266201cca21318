//! Server groups, which belong to a project.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Name, is_default};

/// A server group, as a request describes it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Group {
    /// Its uuid or name.
    pub id: Name,
    /// `None` if the request names only the id.
    pub policy: Option<GroupPolicy>,
    /// Instances known to be members, beyond those that were placed under this id.
    #[serde(skip_serializing_if = "is_default")]
    pub members: Vec<Name>,
    /// The project whose group it is, and empty for a request without one. `None` stands for an owner
    /// that is not known, and so for every project's group of this id.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub owner: Option<Name>,
}

impl Group {
    #[doc(hidden)]
    pub fn key(&self) -> GroupKey {
        GroupKey::new(&self.id, self.owner.as_deref())
    }
}

/// A server group's id, and on a second line its owner, if that is known. It is one text so that it
/// can be a key in JSON. Neither name may hold a line break.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKey(Name);

impl GroupKey {
    pub fn new(id: &Name, owner: Option<&str>) -> Self {
        Self(owner.map_or_else(|| id.clone(), |owner| [id, "\n", owner].concat().into()))
    }

    pub fn id(&self) -> &str {
        self.0.split_once('\n').map_or(&self.0, |(id, _)| id)
    }

    pub fn owner(&self) -> Option<&str> {
        self.0.split_once('\n').map(|(_, owner)| owner)
    }

    pub fn has_owner(&self) -> bool {
        self.0.contains('\n')
    }

    /// Whether the two may be one group: they are equal, or differ only in that one's owner is not known.
    pub fn overlaps(&self, other: &Self) -> bool {
        self == other || (self.id() == other.id() && !(self.has_owner() && other.has_owner()))
    }

    pub fn as_name(&self) -> &Name {
        &self.0
    }
}

/// A table of keys can be searched by an id alone, for the entry whose owner is not known.
impl Borrow<str> for GroupKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// How a server group's members lie in relation to one another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GroupPolicy {
    /// All on one host.
    Affinity,
    /// Apart.
    AntiAffinity {
        /// How many may share a host; usually 1.
        max_server_per_host: u32,
    },
    /// Together if possible.
    SoftAffinity,
    /// Apart if possible.
    SoftAntiAffinity,
}

impl GroupPolicy {
    /// The error for a name that is no policy.
    #[doc(hidden)]
    pub const CHOICES: &str = "must be affinity, anti-affinity, soft-affinity or soft-anti-affinity";

    /// The policy of this name, with one member to a host for anti-affinity.
    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        match &*name.trim().to_ascii_lowercase().replace('_', "-") {
            "affinity" => Some(Self::Affinity),
            "anti-affinity" => Some(Self::AntiAffinity { max_server_per_host: 1 }),
            "soft-affinity" => Some(Self::SoftAffinity),
            "soft-anti-affinity" => Some(Self::SoftAntiAffinity),
            _ => None,
        }
    }

    /// The filter or weigher that keeps it.
    #[doc(hidden)]
    pub fn rule(self) -> &'static str {
        match self {
            Self::Affinity => "ServerGroupAffinityFilter",
            Self::AntiAffinity { .. } => "ServerGroupAntiAffinityFilter",
            Self::SoftAffinity => "ServerGroupSoftAffinityWeigher",
            Self::SoftAntiAffinity => "ServerGroupSoftAntiAffinityWeigher",
        }
    }
}

impl fmt::Display for GroupPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Affinity => f.write_str("affinity"),
            Self::AntiAffinity { max_server_per_host: 1 } => f.write_str("anti-affinity"),
            Self::AntiAffinity { max_server_per_host } => {
                write!(f, "anti-affinity with max_server_per_host {max_server_per_host}")
            }
            Self::SoftAffinity => f.write_str("soft-affinity"),
            Self::SoftAntiAffinity => f.write_str("soft-anti-affinity"),
        }
    }
}
