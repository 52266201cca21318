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

/// Keeps a build's launch arguments, if it has any. Without a key, the sensitive ones are left out.
pub fn keep_arguments(body: &[u8], cx: &mut Context) -> Option<Arc<KeptLaunch>> {
    let mut arguments = LaunchArguments::of_message(body);
    if arguments.is_empty() {
        return None;
    }
    let seal = |text: &[u8], cx: &mut Context| {
        cx.sealer.seal_text(text, &cx.config.zones, cx.ledger).map(Launch::Sealed)
    };
    let text = arguments.to_text();
    if text.len() <= MAX_ARGUMENT_BYTES
        && let Some(sealed) = seal(&text, cx)
    {
        return Some(Arc::new(KeptLaunch {
            arguments: Some(sealed),
            kept: arguments.names(),
            missing: Vec::new(),
        }));
    }
    let missing = arguments.take_sensitive().names();
    let (text, kept) = (arguments.to_text(), arguments.names());
    if arguments.is_empty() || text.len() > MAX_ARGUMENT_BYTES {
        return Some(Arc::new(KeptLaunch { arguments: None, kept, missing }.without_arguments()));
    }
    let rest = seal(&text, cx).unwrap_or_else(|| Launch::Open(String::from_utf8_lossy(&text).into()));
    Some(Arc::new(KeptLaunch { arguments: Some(rest), kept, missing }))
}

/// The arguments that an instance can be built with again.
pub fn recall(instance: &str, spec: &InstanceSpec, cx: &Context) -> LaunchArguments {
    let arguments = match &spec.lease_id {
        Some(lease_id) => {
            let message = cx.ledger.leases().get(lease_id).and_then(|it| open(it.spec.launch.as_ref()?, cx));
            message.map(|it| LaunchArguments::of_message(&it))
        }
        None => {
            let text = cx.ledger.launch_of(instance).and_then(|it| open(it.arguments.as_ref()?, cx));
            text.map(|it| LaunchArguments::of_text(&it))
        }
    };
    arguments.unwrap_or_default()
}

/// The names of those that it lacks. A lease keeps all, or is refused.
pub fn missing(instance: &str, spec: &InstanceSpec, cx: &Context) -> Vec<Name> {
    match cx.ledger.launch_of(instance).filter(|_| spec.lease_id.is_none()) {
        Some(launch) if launch.arguments.as_ref().is_some_and(|it| open(it, cx).is_some()) => {
            launch.missing.clone()
        }
        Some(launch) => launch.without_arguments().missing,
        None => Vec::new(),
    }
}
