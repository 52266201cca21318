//! What is remembered of an instance for as long as it holds room.

use serde::{Deserialize, Serialize};

use super::{Name, Properties, Request, Resources, is_default};

/// An instance's size and ties. Like instances share a copy. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub size: Resources,
    /// Its root disk takes no local disk, whatever its flavor.
    #[serde(skip_serializing_if = "is_default")]
    pub root_on_volume: bool,
    /// The availability zone that it asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<Name>,
    /// The id of its server group.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub image_properties: Properties,
    /// The lease whose reservations hold its room.
    #[serde(skip_serializing_if = "is_default")]
    pub lease_id: Option<Name>,
}

impl Details {
    pub fn of(request: &Request) -> Self {
        Self {
            size: request.size.clone(),
            root_on_volume: request.is_root_on_volume(),
            zone: request.availability_zone.clone(),
            project: request.project_id.clone(),
            group: request.group.as_ref().map(|group| group.id.clone()),
            image: request.image.id.clone(),
            image_properties: request.image.properties.clone(),
            lease_id: request.lease_id.clone(),
        }
    }
}
