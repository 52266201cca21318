//! How a zone reaches its children.

use super::{Names, TransportUrl};
use crate::model::Name;

/// A zone's links, with every default filled in and every name checked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Links {
    /// What the children call this zone when they answer.
    pub address: Name,
    pub children: Vec<Link>,
}

/// The way to one child.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub name: Name,
    pub names: Names,
    /// Its broker and virtual host, unless they are the parent's own.
    pub far: Option<TransportUrl>,
}
