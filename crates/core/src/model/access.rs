//! Whose instances a message may act on.

use serde::{Deserialize, Serialize};

use super::Name;

/// What a message's context allows. Nothing proves a context.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// An admin may act on any instance.
    #[default]
    All,
    /// The message has no context. Leaving it out must not open every project.
    Unowned,
    Tenant {
        project: Option<Name>,
    },
}

impl Access {
    /// An instance of no known project is no tenant's.
    pub fn covers(&self, owner: Option<&Name>) -> bool {
        match self {
            Self::All => true,
            Self::Unowned => owner.is_none(),
            Self::Tenant { project } => owner.is_some() && owner == project.as_ref(),
        }
    }
}
