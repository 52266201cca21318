//! Keeps a message in the ledger, for the casts that are written from it later.

use std::borrow::Cow;

use super::context::Context;
use crate::ledger::leases::Launch;
use crate::model::ApiError;
use crate::wire::lease::without_secrets;
use crate::zones::Sealer;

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
