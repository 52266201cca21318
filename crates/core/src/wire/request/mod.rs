//! The arguments of the scheduler's methods.

mod counts;
mod explain;
mod filter_properties;
pub mod listing;
pub mod offers;
mod other_methods;
mod size;

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use self::counts::Counts;
use self::filter_properties::FilterProperties;
pub use self::other_methods::host;
pub use self::size::size;
use self::size::{BlockDevice, InstanceType};
use super::display_text::DisplayText;
use super::field_error::FieldError;
use super::image;
use super::json::{self, Members, Object};
use super::limits::{MAX_FAN_OUT_BYTES, MAX_INSTANCES, MAX_TOPIC_BYTES, MAX_WAITING_REQUEST_BYTES};
use super::scalar::{Amount, Flag, Id, Label, Word, check_name};
use super::schema::given;
use crate::model::{
    Access, Blob, COMPUTE, ErrorClass, Flavor, Image, LabelsRef, Name, Request, RequestKey, scoped_id,
};

/// What the arguments take from the message around them.
pub struct Origin<'a> {
    pub method: &'a str,
    pub key: RequestKey,
    /// The context's project.
    pub project: Option<&'a str>,
    /// The context's user.
    pub user: Option<&'a str>,
    /// The context says that the caller is an admin. Nothing proves it.
    pub is_admin: bool,
    /// Whose instances the context lets it act on.
    pub access: &'a Access,
    /// The whole body, out of its envelope.
    pub text: &'a str,
}

impl<'a> Origin<'a> {
    /// Reads the body again for a method's own arguments, so that a build pays nothing for them.
    pub fn args<T: Default + Deserialize<'a>>(&self) -> Result<T, FieldError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Body<T> {
            args: Object<T>,
        }
        Ok(json::parse::<Body<T>>(self.text)?.args.or_empty())
    }

    pub fn require_admin(&self, method: &str) -> Result<(), FieldError> {
        if self.is_admin {
            return Ok(());
        }
        Err(FieldError::at("_context_is_admin", format!("{method} is for operators"))
            .with_class(ErrorClass::AdminRequired))
    }
}

/// Fails if the argument `key` was absent, and so was read as empty.
pub fn required(value: Name, key: &str) -> Result<Name, FieldError> {
    if value.is_empty() { Err(FieldError::missing(key).under("args")) } else { Ok(value) }
}

/// The arguments that any method reads. The rest, secrets among them, are skipped unseen.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "Other arguments are passed on.", transform = given(&["request_spec"]))]
pub struct Args<'a> {
    // Boxed, since each level of parsing would copy it several times.
    #[serde(borrow)]
    request_spec: Object<Box<RequestSpec<'a>>>,
    filter_properties: Object<Box<FilterProperties<'a>>>,
    topic: Word<'a>,
    availability_zone: Label,
    instance_id: Label,
    #[schemars(skip)]
    instance_uuid: Label,
    min_count: Amount,
    max_count: Amount,
    #[schemars(skip)]
    arg: Option<&'a RawValue>,
    #[schemars(skip)]
    why_not: Label,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = given(&["instance_type"]))]
struct RequestSpec<'a> {
    #[serde(borrow)]
    instance_type: Object<InstanceType<'a>>,
    instance_properties: Object<InstanceProperties<'a>>,
    image: Object<ImageSpec<'a>>,
    /// Without it there are `num_instances`, and their ids derive from the request.
    #[schemars(length(max = MAX_INSTANCES), extend("uniqueItems" = true))]
    instance_uuids: Option<Vec<Id>>,
    num_instances: Amount,
    /// The fewest worth placing.
    min_count: Amount,
    max_count: Amount,
    block_device_mapping: Option<Vec<Object<BlockDevice<'a>>>>,
    /// The root device is on a volume, and takes no local disk.
    is_bfv: Flag,
    /// An offer from `select`.
    #[schemars(with = "Value")]
    blob: Option<&'a RawValue>,
    filter: Label,
    #[schemars(skip)]
    numa_topology: Option<&'a RawValue>,
    #[schemars(skip)]
    pci_requests: Option<&'a RawValue>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct InstanceProperties<'a> {
    project_id: Label,
    reservation_id: Label,
    availability_zone: Label,
    image_ref: Label,
    #[serde(borrow)]
    root_device_name: Word<'a>,
    user_id: DisplayText<'a>,
    display_name: DisplayText<'a>,
    #[schemars(skip)]
    numa_topology: Option<&'a RawValue>,
    #[schemars(skip)]
    pci_requests: Option<&'a RawValue>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ImageSpec<'a> {
    id: Label,
    #[serde(borrow)]
    properties: Members<'a>,
}

impl Args<'_> {
    pub fn run_instance(self, origin: &Origin<'_>) -> Result<Request, FieldError> {
        let listed = self.request_spec.0.as_ref().and_then(|spec| spec.instance_uuids.as_deref());
        if listed.is_some_and(<[Id]>::is_empty) {
            return Err(FieldError::at("args.request_spec.instance_uuids", "is empty"));
        }
        // Each id comes with two quotes and a comma.
        let list_bytes = listed.into_iter().flatten().map(|Id(id)| id.len() + 3).sum();
        let cast_bytes = origin.text.len().saturating_sub(list_bytes);
        let is_batch = listed.is_some_and(|ids| ids.len() > 1);
        let is_listed = listed.is_some();
        let blob = self.request_spec.0.as_ref().and_then(|spec| spec.blob);
        let mut request = self.request(origin, usize::MAX)?;
        // A node that sends a build back may send its blob too.
        if let Some(blob) = blob.filter(|_| request.retry.attempts == 0) {
            if is_batch {
                let problem = "builds one instance, and instance_uuids names several";
                return Err(
                    FieldError::at("args.request_spec.blob", problem).with_class(ErrorClass::InvalidBlob)
                );
            }
            request.blob = Some(Blob(json::text_of(blob)?.unwrap_or_default().into()));
            // The count is that of the `select` whose request_spec this is.
            request.instances.truncate(1);
            request.min_count = 1;
        }
        // A node that sends a build back repeats its filter properties, but only a first attempt waits.
        if request.retry.attempts > 0 || request.lease_id.is_some() {
            request.queueing = None;
        }
        if request.queueing.is_some() {
            let in_queue = |problem| Err(FieldError::at("args.filter_properties.zonecast_queue", problem));
            if !is_listed || request.blob.is_some() || *request.topic != *COMPUTE {
                return in_queue(
                    "needs request_spec.instance_uuids, no blob and the topic compute".to_owned(),
                );
            }
            if origin.text.len() > MAX_WAITING_REQUEST_BYTES {
                return in_queue(format!("a request of over {MAX_WAITING_REQUEST_BYTES} bytes cannot wait"));
            }
        }
        let count = request.instances.len();
        // No cast has the list of numbers either.
        let cast_bytes = cast_bytes.saturating_sub(request.numbers.count() * "1000,".len());
        if count.saturating_mul(cast_bytes) > MAX_FAN_OUT_BYTES {
            let problem = format!(
                "too large: {count} casts of {cast_bytes} bytes exceed {MAX_FAN_OUT_BYTES}; send smaller batches"
            );
            return Err(FieldError::at("args.request_spec", problem));
        }
        Ok(request)
    }

    /// Nova answers with as many hosts as it finds, so one is enough.
    pub fn select_hosts(self, origin: &Origin<'_>) -> Result<Request, FieldError> {
        self.request(origin, 1)
    }

    /// The one instance that the method is about.
    fn instance(self) -> Result<Name, FieldError> {
        self.instance_uuid.0.or(self.instance_id.0).ok_or_else(|| FieldError::missing("args.instance_uuid"))
    }

    pub fn ping_arg(self) -> Result<Value, FieldError> {
        json::parse(self.arg.map_or("null", RawValue::get)).map_err(|error| error.under("args.arg"))
    }

    fn request(self, origin: &Origin<'_>, default_min_count: usize) -> Result<Request, FieldError> {
        let in_spec = |error: FieldError| error.under("args.request_spec");
        let spec = *self.request_spec.0.ok_or_else(|| in_spec(FieldError::new("is missing")))?;
        let properties = spec.instance_properties.or_empty();
        let on_volume = spec.is_bfv.0.unwrap_or_else(|| {
            let mut devices = spec.block_device_mapping.iter().flatten().flat_map(|device| &device.0);
            devices.any(|device| device.is_root_volume(properties.root_device_name.get()))
        });
        let (flavor, size) = (spec.instance_type.0.ok_or_else(|| FieldError::new("is missing")))
            .and_then(|instance_type| instance_type.read(on_volume))
            .map_err(|error| in_spec(error.under("instance_type")))?;
        let counts = Counts {
            instance_uuids: spec.instance_uuids,
            num_instances: spec.num_instances,
            min_count: counts::bound(spec.min_count, self.min_count),
            max_count: counts::bound(spec.max_count, self.max_count),
            instance_id: self.instance_id.0,
        };
        let (instances, min_count) = counts.read(origin.key, default_min_count).map_err(in_spec)?;
        let image = spec.image.or_empty();
        let (user, name) = (properties.user_id.get(), properties.display_name.get());
        let booked = LabelsRef {
            reservation: properties.reservation_id.0.as_deref(),
            user: user.as_deref().or(origin.user),
            flavor: flavor.name.as_deref(),
            name: name.as_deref(),
            base_name: None,
        };
        let has_pci_requests = [spec.pci_requests, properties.pci_requests]
            .into_iter()
            .any(|value| asks_for_devices(value, &flavor));
        let mut request = Request {
            labels: booked.pack(),
            topic: topic(self.topic.get()).map_err(|error| error.under("args.topic"))?,
            min_count,
            instances,
            flavor,
            size,
            image: Image {
                id: image.id.0.or(properties.image_ref.0),
                properties: image::properties(&image.properties)
                    .map_err(|error| in_spec(error.under("image.properties")))?,
            },
            project_id: properties.project_id.0.or_else(|| origin.project.map(Name::from)),
            reservation_id: properties.reservation_id.0,
            availability_zone: properties.availability_zone.0.or(self.availability_zone.0),
            host_filter: spec.filter.0,
            has_numa_topology: [spec.numa_topology, properties.numa_topology]
                .into_iter()
                .any(|value| !items(value, "cells").is_empty()),
            has_pci_requests,
            ..Request::default()
        };
        request.add_implied_resources();
        if let Some(filter_properties) = self.filter_properties.0 {
            filter_properties
                .add_to(&mut request, origin.text)
                .map_err(|error| error.under("args.filter_properties"))?;
        }
        if *request.topic != *COMPUTE {
            request.instances.iter_mut().for_each(|id| *id = scoped_id(&request.topic, id.clone()));
        }
        if origin.is_admin {
            force_host_in_zone(&mut request);
        }
        Ok(request)
    }
}

/// An admin may write `zone:host` or `zone:host:node` for an availability zone, with any part empty.
fn force_host_in_zone(request: &mut Request) {
    let Some(given) = request.availability_zone.take_if(|zone| zone.contains(':')) else { return };
    let mut parts = given.split(':').map(|part| (!part.is_empty()).then(|| Name::from(part)));
    request.availability_zone = parts.next().flatten();
    request.force_hosts.extend(parts.flatten().next());
}

/// The items of a list, which is bare or under `key` in one of Nova's objects.
fn items(value: Option<&RawValue>, key: &str) -> Vec<Value> {
    fn find(value: Value, key: &str) -> Option<Vec<Value>> {
        match value {
            Value::Array(items) => Some(items),
            Value::Object(mut members) => {
                find(members.remove(key).or(members.remove("nova_object.data"))?, key)
            }
            Value::String(text) => find(serde_json::from_str(&text).ok()?, key),
            _ => None,
        }
    }
    value.and_then(|value| find(json::parse(value.get()).ok()?, key)).unwrap_or_default()
}

/// Whether `pci_requests` has more than Nova's API makes of the flavor's aliases.
fn asks_for_devices(value: Option<&RawValue>, flavor: &Flavor) -> bool {
    let is_of_alias =
        |request: &Value| request.get("nova_object.data").unwrap_or(request)["alias_name"].is_string();
    let has_aliases = || flavor.extra_specs.contains_key("pci_passthrough:alias");
    items(value, "requests").iter().any(|request| !is_of_alias(request) || !has_aliases())
}

/// The topic of a request or a report; `compute` unless it says otherwise.
pub fn topic(given: Option<&str>) -> Result<Name, FieldError> {
    static SHARED: LazyLock<Name> = LazyLock::new(|| COMPUTE.into());
    match given.map(str::trim) {
        None => Ok(SHARED.clone()),
        Some(name) if name.eq_ignore_ascii_case(COMPUTE) => Ok(SHARED.clone()),
        Some(other) => check_name(other, MAX_TOPIC_BYTES).map(|()| other.into()).map_err(FieldError::new),
    }
}

/// Every worker must give a redelivered request the same ids, so this may never change.
fn derived_id(key: RequestKey, index: i64) -> Name {
    let hash = xxhash_rust::xxh3::xxh3_128_with_seed(&key.as_u128().to_be_bytes(), index.cast_unsigned());
    uuid::Builder::from_random_bytes(hash.to_be_bytes()).into_uuid().to_string().into()
}
