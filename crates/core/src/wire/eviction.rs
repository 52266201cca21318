//! The cast that deletes an evicted instance.

use bytes::Bytes;

use super::Place;
use super::fields::Fields;

/// No request stands behind it, so it has no caller's context. Every leader writes the same bytes.
pub fn delete(instance: &str, place: Place, unique_id: u128) -> Bytes {
    (Fields::default().with("method", "terminate_instance"))
        .with("zonecast", &place)
        .with("_context_is_admin", &true)
        .with_unique_id(unique_id)
        .with_object("args", &Fields::default().with("instance_uuid", instance))
        .into_body()
}
