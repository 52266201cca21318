//! `--id`: makes a boot or a lease safe to ask for again.
//!
//! The instances' ids follow from the id, so the workers never build them twice. The reservation id follows
//! from the id and the terms, so whatever a command finds shows whether it was asked for on the same terms.

use serde::Serialize;
use serde_json::json;

use super::ExitReason;
use super::launch::uuid_of;
use crate::api::RunInstance;
use crate::model::{Name, RequestKey};

const MAX_ID_BYTES: usize = 64;

/// Reads the value of `--id`. An instance's id goes into the names of domains and files.
pub fn read_id(text: &str) -> Result<Name, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.len() <= MAX_ID_BYTES {
        return Ok(text.into());
    }
    Err(format!(
        "must be up to {MAX_ID_BYTES} letters, digits, `-`, `_` and `.`, and begin with a letter or a digit"
    ))
}

/// The id of an instance of a boot or a lease, which is the `kind`. Retries rely on it, so it may never change.
pub fn instance_id(kind: &str, id: &str, index: usize) -> Name {
    uuid_of(RequestKey::of(format!("{kind} {id} {index}").as_bytes()).as_u128())
}

/// Gives a call whose instances have their ids the reservation id that stands for its terms.
pub fn set_reservation(call: &mut RunInstance, other_terms: impl Serialize) {
    let properties = &mut call.request_spec.instance_properties;
    properties.reservation_id = None;
    // A reservation id is no secret, so it may say too little of the user data to confirm a guess at that.
    let user_data = properties.user_data.take();
    let checksum = user_data.as_ref().map(|data| RequestKey::of(data.as_bytes()).as_u128() as u16);
    let terms = json!([call, checksum, other_terms]).to_string();
    let properties = &mut call.request_spec.instance_properties;
    properties.user_data = user_data;
    properties.reservation_id =
        Some(format!("r-{:016x}", RequestKey::of(terms.as_bytes()).as_u128() as u64).into());
}

/// What a command has found under its id.
pub struct Earlier<'a> {
    /// Such as "a lease".
    pub what: &'a str,
    pub project_id: &'a Option<Name>,
    pub reservation_id: &'a Option<Name>,
}

impl Earlier<'_> {
    /// Refuses a call that is no repeat of it.
    pub fn check(&self, id: &str, call: &RunInstance) -> Result<(), ExitReason> {
        let (what, asked) = (self.what, &call.request_spec.instance_properties);
        let difference = if *self.project_id != asked.project_id {
            "belongs to another project"
        } else if *self.reservation_id != asked.reservation_id {
            "was asked for on other terms"
        } else {
            return Ok(());
        };
        Err(ExitReason::RefusedFor(format!(
            "the id {id:?} is taken by {what} that {difference}; give another --id"
        )))
    }
}
