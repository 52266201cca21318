//! The casts that carry a lease out: ordinary ones, with `lease_id` beside `method`.

use bytes::Bytes;

use super::Moment;
use crate::wire::fields::Fields;
use crate::wire::forward::{child, context, with_members};
use crate::wire::node::Notice;
use crate::wire::{Cast, Forwarder};

pub const CACHE_IMAGE: &str = "cache_image";
/// Names the lease within `filter_properties`, which a node sends back with a build that failed.
pub const MARK: &str = "zonecast_lease";

/// What a host is to do for one instance of a lease.
#[derive(Debug, Clone, Copy)]
pub enum HostCommand<'a> {
    Fetch { image: &'a str },
    Start,
    Suspend,
    Resume,
    Migrate { destination: &'a str },
    Stop,
    SetEnd { ends_at: Moment },
    PowerOff,
}

/// Writes a lease's cast. The same inputs give the same bytes. Only a start needs `launch`, which is the
/// `create_lease` message.
pub fn cast(lease_id: &str, launch: &[u8], command: HostCommand<'_>, cast: &Cast<'_>) -> Bytes {
    let instance = Fields::default().with("instance_uuid", cast.instance);
    let (method, args) = match command {
        HostCommand::Start => return start(lease_id, launch, cast),
        HostCommand::Fetch { image } => (CACHE_IMAGE, Fields::default().with("image_id", image)),
        HostCommand::Suspend => ("suspend_instance", instance),
        HostCommand::Resume => ("resume_instance", instance),
        HostCommand::Migrate { destination } => {
            ("live_migration", instance.with("dest", destination).with("block_migration", &true))
        }
        HostCommand::Stop => ("terminate_instance", instance),
        HostCommand::SetEnd { ends_at } => {
            return Notice::SetLeaseEnd { instance_uuid: cast.instance.into(), ends_at }.cast_at(cast.place);
        }
        HostCommand::PowerOff => ("stop_instance", instance),
    };
    (Fields::default().with("method", method).with("lease_id", lease_id))
        .with("zonecast", &cast.place)
        .with("_context_is_admin", &true)
        .with_unique_id(cast.unique_id)
        .with_object("args", &args)
        .into_body()
}

/// Whatever the caller's generation, it is cast as generation B, which can be sent back.
fn start(lease_id: &str, launch: &[u8], cast: &Cast<'_>) -> Bytes {
    let request = with_members(launch, |message| {
        let args = child(message, "args");
        let spec = Fields::without(&child(&args, "request_spec"), &["instance_uuids", "max_count"])
            .with("instance_uuids", &[cast.instance]);
        let properties = Fields::without(&child(&args, "filter_properties"), &[MARK]).with(MARK, lease_id);
        let args = Fields::without(&args, &["request_spec", "filter_properties"])
            .with_object("request_spec", &spec)
            .with_object("filter_properties", &properties);
        context(message).with_object("args", &args).into_body()
    });
    with_lease_id(&Forwarder::new(&request).run_instance(cast), lease_id)
}

/// Marks a build's cast as a lease's.
pub fn with_lease_id(cast: &[u8], lease_id: &str) -> Bytes {
    with_members(cast, |cast| Fields::without(cast, &[]).with("lease_id", lease_id).into_body())
}
