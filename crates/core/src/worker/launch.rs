//! Keeps a message or its launch arguments in the ledger, for the casts that are written from it later.

use std::borrow::Cow;
use std::sync::Arc;

use super::context::Context;
use crate::ledger::KeptLaunch;
use crate::ledger::leases::Launch;
use crate::model::{ApiError, InstanceSpec, Name};
use crate::wire::launch::{LaunchArguments, without_secrets};
use crate::zones::Sealer;

/// Of a build with larger arguments, only their names are kept.
const MAX_ARGUMENT_BYTES: usize = 256 << 10;

/// `keeper` words what keeps it, such as "a lease".
pub fn keep(body: &[u8], keeper: &str, cx: &mut Context) -> Result<Launch, ApiError> {
    if let Some(sealed) = cx.sealer.seal_text(body, &cx.config.zones, cx.ledger) {
        return Ok(Launch::Sealed(sealed));
    }
    let open = without_secrets(body).map_err(|field| {
        let cure = "set build_plan_encryption_key for the zone's workers, or leave it out";
        ApiError::invalid(format!("{field}: {keeper} can keep it only if it is sealed; {cure}"))
    })?;
    Ok(Launch::Open(String::from_utf8_lossy(&open).into()))
}

/// `None` if no key of this worker opens it.
pub fn open<'a>(launch: &'a Launch, cx: &Context) -> Option<Cow<'a, [u8]>> {
    match launch {
        Launch::Open(text) => Some(Cow::Borrowed(text.as_bytes())),
        Launch::Sealed(text) => Some(Cow::Owned(Sealer::open_text(text, &cx.config.zones)?.0)),
    }
}

/// Keeps a build's launch arguments, if it has any. Without a key, those that may be secret are left out.
pub fn keep_arguments(body: &[u8], cx: &mut Context) -> Option<Arc<KeptLaunch>> {
    let mut arguments = LaunchArguments::of_message(body);
    if arguments.is_empty() {
        return None;
    }
    let text = arguments.to_text();
    if text.len() <= MAX_ARGUMENT_BYTES
        && let Some(sealed) = cx.sealer.seal_text(&text, &cx.config.zones, cx.ledger)
    {
        let (arguments, kept) = (Some(Launch::Sealed(sealed)), arguments.names());
        return Some(Arc::new(KeptLaunch { arguments, kept, missing: Vec::new() }));
    }
    let missing = arguments.take_secrets().names();
    let text = Launch::Open(String::from_utf8_lossy(&arguments.to_text()).into());
    let is_kept = !arguments.is_empty() && text.bytes() <= MAX_ARGUMENT_BYTES;
    let launch = KeptLaunch { arguments: Some(text), kept: arguments.names(), missing };
    Some(Arc::new(if is_kept { launch } else { launch.without_arguments() }))
}

/// The arguments that an instance can be built with again, and the names of those that it lacks.
pub fn recall(instance: &str, spec: &InstanceSpec, cx: &Context) -> (LaunchArguments, Vec<Name>) {
    if let Some(lease_id) = &spec.lease_id {
        let message = cx.ledger.leases().get(lease_id).and_then(|it| open(it.spec.launch.as_ref()?, cx));
        return (message.map(|it| LaunchArguments::of_message(&it)).unwrap_or_default(), Vec::new());
    }
    let Some(launch) = cx.ledger.launch_of(instance) else { return Default::default() };
    match launch.arguments.as_ref().and_then(|it| open(it, cx)) {
        Some(text) => (LaunchArguments::of_text(&text), launch.missing.clone()),
        None => (LaunchArguments::default(), launch.without_arguments().missing),
    }
}
