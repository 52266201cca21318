//! Hosts, resources and requests: plain types that carry their units.

mod access;
mod availability;
mod error;
mod evacuation;
mod failure;
mod features;
mod group;
pub mod hardware;
mod labels;
pub mod lease;
mod markup;
mod narrowing;
mod refusal;
mod refusal_cause;
mod report;
mod request;
mod request_id;
mod resources;
mod role;
mod secrets;
mod spec;
mod spelling;
mod suggest;
mod topics;
mod units;

pub use access::Access;
pub use availability::{AVAILABILITY_ZONE, check_zone_name};
pub use error::{ApiError, ErrorClass};
pub use evacuation::Evacuation;
pub use failure::{ActionResult, Failure, FailureClass, RestartCause};
pub use features::{feature_properties, feature_specs};
pub use group::{Group, GroupKey, GroupPolicy};
pub use labels::{Labels, LabelsRef, Numbers, Status, numbered_name};
pub use markup::{Markup, fits_xml};
pub use narrowing::{Confinement, Narrowing, Offered};
pub use refusal::Refusal;
pub use refusal_cause::RefusalCause;
pub use report::{Gauge, Heartbeat, Listed, Mirrored, NodeReport, Platform, Profile, Readings, Report};
pub use request::{
    Blob, Flavor, INSTANCE_HINTS, Image, Journey, Queueing, Request, RequestKey, Retry, SOFT_DIFFERENT_HOST,
    SOFT_SAME_HOST, Tried,
};
pub use request_id::RequestId;
pub use resources::{Resource, Resources, stored_amount};
pub use role::Role;
pub use secrets::{conceal, mask_credentials};
pub use spec::{InstanceSpec, SpecId, Tie};
pub use spelling::{canonical_image_property, flag, lower_case};
pub use suggest::{Tolerance, nearest, nearest_hint, suggest};
pub use topics::{Consumption, Measure, plain_id, scoped_id};
pub use units::{Unit, UnitOverride};

/// The name or id of a host, an instance, a project or the like. Cheap to clone.
pub type Name = std::sync::Arc<str>;

/// Extra specs, image properties and other tables of text.
pub type Properties = std::collections::BTreeMap<Name, Name>;

/// The topic of the hosts that run instances.
pub const COMPUTE: &str = "compute";

/// Keeps default values out of what is stored: `#[serde(skip_serializing_if = "is_default")]`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
