//! `show`: an operator's question about an instance, a request or a reservation.

use serde::Deserialize;

use super::Origin;
use crate::model::{ApiError, ErrorClass};
use crate::wire::fault::Fault;
use crate::wire::json::{self, Object};
use crate::wire::message::Method;
use crate::wire::scalar::Label;

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    args: Object<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    id: Label,
}

pub(in crate::wire) fn read(origin: &Origin<'_>) -> Result<Method, ApiError> {
    if !origin.is_admin {
        return Err(ApiError::new(ErrorClass::AdminRequired, "_context_is_admin: show is for operators"));
    }
    let id = json::parse::<Call>(origin.text)?.args.or_empty().id.0;
    Ok(Method::Show { id: id.ok_or_else(|| Fault::at("args.id", "is missing"))? })
}
