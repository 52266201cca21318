//! Readers for `deserialize_with`, which give a plain field the leniency of the types in `scalar`.

use serde::{Deserialize, Deserializer};

use super::scalar::{self, Id, LegacyFlag};
pub use super::scalar::{Amount, Flag, Label, Signed};
use crate::model::Name;

/// A name that is absent reads as empty.
pub fn name<'de, D: Deserializer<'de>>(value: D) -> Result<Name, D::Error> {
    optional_name(value).map(Option::unwrap_or_default)
}

pub fn optional_name<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Name>, D::Error> {
    Ok(Label::deserialize(value)?.0)
}

pub fn names<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Name>, D::Error> {
    Ok(scalar::names(Option::<Vec<Id>>::deserialize(value)?.unwrap_or_default()))
}

pub fn amount<'de, D: Deserializer<'de>>(value: D) -> Result<Option<i64>, D::Error> {
    Ok(Amount::deserialize(value)?.0)
}

pub fn signed<'de, D: Deserializer<'de>>(value: D) -> Result<Option<i64>, D::Error> {
    Ok(Signed::deserialize(value)?.0)
}

pub fn flag<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    optional_flag(value).map(Option::unwrap_or_default)
}

pub fn optional_flag<'de, D: Deserializer<'de>>(value: D) -> Result<Option<bool>, D::Error> {
    Ok(Flag::deserialize(value)?.0)
}

pub fn legacy_flag<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    Ok(LegacyFlag::deserialize(value)?.0)
}
