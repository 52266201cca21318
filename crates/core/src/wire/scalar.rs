//! Numbers, flags and names as senders really write them: quoted, as floats, null or empty.

use std::borrow::Cow;
use std::fmt;
use std::hash::Hash;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use super::limits::{MAX_AMOUNT, MAX_NAME_BYTES};
use crate::model::Name;

/// A value that is neither a list nor an object.
#[derive(Debug, Default)]
pub enum Scalar<'a> {
    /// Null, or the empty string.
    #[default]
    Missing,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Cow<'a, str>),
}

impl<'a> Scalar<'a> {
    /// Takes a number out of its quotes.
    pub fn unquoted(self) -> Self {
        let Self::Text(text) = &self else { return self };
        let text = text.trim();
        let number = text.parse().map(Self::Integer).or_else(|_| text.parse().map(Self::Float));
        if text.is_empty() { Self::Missing } else { number.unwrap_or(self) }
    }

    /// A finite number.
    pub fn number(self) -> Result<Option<f64>, String> {
        match self.unquoted() {
            Self::Missing => Ok(None),
            Self::Integer(number) => Ok(Some(number as f64)),
            Self::Float(number) if number.is_finite() => Ok(Some(number)),
            _ => Err("must be a number".into()),
        }
    }

    fn whole_number(self, least: i64) -> Result<Option<i64>, String> {
        let number = match self.unquoted() {
            Self::Missing => return Ok(None),
            Self::Integer(number) => number,
            Self::Float(number) if number.fract() == 0.0 => number as i128,
            _ => return Err("must be a whole number".into()),
        };
        match i64::try_from(number) {
            Ok(number) if (least..=MAX_AMOUNT).contains(&number) => Ok(Some(number)),
            _ => Err(format!("must be between {least} and {MAX_AMOUNT}")),
        }
    }

    fn name(self) -> Result<Option<Cow<'a, str>>, String> {
        match self {
            Self::Missing => Ok(None),
            Self::Integer(number) => Ok(Some(number.to_string().into())),
            Self::Text(text) => check_name(&text, MAX_NAME_BYTES).map(|()| Some(text)),
            Self::Bool(_) | Self::Float(_) => Err("must be a string".into()),
        }
    }
}

/// Names go into routing keys and logs, so they are short and on one line.
pub fn check_name(name: &str, max_bytes: usize) -> Result<(), String> {
    // Without an early exit this vectorises, and few names need the look at their characters.
    let plain = |name: &str| name.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if name.len() > max_bytes {
        Err(format!("is longer than {max_bytes} bytes"))
    } else if !plain(name) && name.contains(char::is_control) {
        Err("has a control character".into())
    } else {
        Ok(())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = Scalar<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a single value, not a list or an object")
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Scalar::Missing)
            }
            fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
                Ok(Scalar::Bool(flag))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
                Ok(Scalar::Integer(number.into()))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
                Ok(Scalar::Integer(number.into()))
            }
            fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
                Ok(Scalar::Float(number))
            }
            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
                Ok(if text.is_empty() { Scalar::Missing } else { Scalar::Text(text.into()) })
            }
            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(if text.is_empty() { Scalar::Missing } else { Scalar::Text(text.to_owned().into()) })
            }
        }
        deserializer.deserialize_any(Shape)
    }
}

/// Defines a type that is read from a [`Scalar`]. Checking it while parsing lets an error name its field.
macro_rules! from_scalar {
    ($(#[$meta:meta])* $name:ident($inner:ty) = $convert:expr) => {
        $(#[$meta])*
        pub struct $name(pub $inner);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let convert: fn(Scalar<'_>) -> Result<$inner, String> = $convert;
                let scalar = serde::Deserialize::deserialize(deserializer)?;
                convert(scalar).map(Self).map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use from_scalar;

from_scalar! {
    /// A size or a count.
    #[derive(Default, Clone, Copy, PartialEq)]
    Amount(Option<i64>) = |scalar| scalar.whole_number(0)
}

from_scalar! {
    /// A whole number that may be negative, such as what is free on an overcommitted host.
    #[derive(Default)]
    Signed(Option<i64>) = |scalar| scalar.whole_number(-MAX_AMOUNT)
}

from_scalar! {
    /// Any finite number.
    #[derive(Default)]
    Number(Option<f64>) = |scalar| scalar.number()
}

from_scalar! {
    /// An allocation ratio.
    #[derive(Default)]
    Ratio(Option<f64>) = |scalar| match scalar.number()? {
        Some(ratio) if ratio < 0.0 => Err("must not be negative".into()),
        // In Nova's records, zero leaves the ratio to the settings.
        ratio => Ok(ratio.filter(|ratio| *ratio != 0.0)),
    }
}

from_scalar! {
    /// True or false, in any of the usual spellings.
    #[derive(Default)]
    Flag(Option<bool>) = |scalar| {
        let is = |text: &str, words: [&str; 3]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
        match scalar.unquoted() {
            Scalar::Missing => Ok(None),
            Scalar::Bool(flag) => Ok(Some(flag)),
            Scalar::Integer(number @ (0 | 1)) => Ok(Some(number == 1)),
            Scalar::Text(text) if is(&text, ["true", "yes", "on"]) => Ok(Some(true)),
            Scalar::Text(text) if is(&text, ["false", "no", "off"]) => Ok(Some(false)),
            _ => Err("must be true or false".into()),
        }
    }
}

from_scalar! {
    /// A boolean argument of generation A, whose reader refused nothing: an integer is true unless it
    /// is zero, and other text only if it is `true`. Too lax for anything that grants a right.
    #[derive(Default, Clone, Copy)]
    LegacyFlag(bool) = |scalar| Ok(match scalar {
        Scalar::Missing | Scalar::Float(_) => false,
        Scalar::Bool(flag) => flag,
        Scalar::Integer(number) => number != 0,
        Scalar::Text(text) => {
            // By its digits, since Python's integers have no bound.
            let digits = text.trim().strip_prefix(['+', '-']).unwrap_or(text.trim());
            let is_integer = digits.bytes().all(|byte| byte.is_ascii_digit());
            (is_integer && digits.contains(|digit| digit != '0')) || text.eq_ignore_ascii_case("true")
        }
    })
}

from_scalar! {
    /// A name that may be missing. The oldest ids are integers.
    #[derive(Default, PartialEq)]
    Label(Option<Name>) = |scalar| Ok(scalar.name()?.map(Name::from))
}

from_scalar! {
    /// A string that names something, as an item of a list.
    Id(Name) = |scalar| match scalar {
        Scalar::Text(text) => check_name(&text, MAX_NAME_BYTES).map(|()| text.into()),
        _ => Err("must be a string that is not empty".into()),
    }
}

impl Amount {
    pub fn or_zero(self) -> i64 {
        self.0.unwrap_or(0)
    }
}

/// The names in a list of ids.
pub fn names(ids: Vec<Id>) -> Vec<Name> {
    ids.into_iter().map(|Id(name)| name).collect()
}

/// The index of the first item that equals an earlier one.
pub fn first_repeat<T: Eq + Hash>(mut items: impl ExactSizeIterator<Item = T>) -> Option<usize> {
    let mut seen = foldhash::HashSet::default();
    // Most lists have one item, which needs no allocation.
    if items.len() > 1 { items.position(|item| !seen.insert(item)) } else { None }
}

/// A [`Label`] that is only looked at, and so is not copied.
#[derive(Default)]
pub struct Word<'a>(Option<Cow<'a, str>>);

impl Word<'_> {
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Word<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::deserialize(deserializer)?.name().map(Self).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_legacy_flag_is_true_for_the_word_and_for_any_integer_but_zero() {
        let on = json!([true, 1, -1, "1", "-1", " 2 ", "true", "TRUE", "9".repeat(50)]);
        let off = json!([null, false, 0, 1.0, "", " ", "-", "00", "+0", "1.0", "yes", " true", "false"]);
        for (values, expected) in [(on, true), (off, false)] {
            for value in values.as_array().unwrap() {
                assert_eq!(LegacyFlag::deserialize(value).unwrap().0, expected, "{value}");
            }
        }
    }
}
