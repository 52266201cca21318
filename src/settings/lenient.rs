//! Converts a value to the type that an option has, and refuses one that would lose its meaning.
//!
//! The `config` crate's own conversion will not do: it rounds 2.5 to a whole number, takes "yes"
//! for 1, ignores unknown fields, and quotes values, which may be secrets, in its errors.

use std::collections::BTreeMap;

use config::{Map, Value, ValueKind};
use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};

use super::error::{advice, quoted};

/// A struct that serde knows by this name may be given as just the text of its field `name`.
const NAME_OR_TABLE: &str = "NameOrTable";

/// Takes text for a number, a boolean or a comma-separated list, and names in any letter case.
/// The keys of a free-form table keep their case.
pub struct Lenient(ValueKind);

impl From<Value> for Lenient {
    fn from(value: Value) -> Self {
        Self(value.kind)
    }
}

impl IntoDeserializer<'_, Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Lenient {
    /// A single value as text.
    pub fn text(&self) -> Option<String> {
        match &self.0 {
            ValueKind::Nil | ValueKind::Table(_) | ValueKind::Array(_) => None,
            // Keeps the fraction of 1.0, which matters where values are compared as text.
            ValueKind::Float(number) => Some(format!("{number:?}")),
            scalar => Some(scalar.to_string()),
        }
    }

    fn word(&self) -> Option<String> {
        self.text().map(|text| text.trim().to_owned())
    }

    fn is_not(&self, expected: &str) -> Error {
        let found = match &self.0 {
            ValueKind::Nil => "null".to_owned(),
            ValueKind::Table(_) => "a table".to_owned(),
            ValueKind::Array(_) => "a list".to_owned(),
            scalar => quoted(&scalar.to_string()),
        };
        Error::custom(format!("expected {expected}, found {found}"))
    }

    fn into_table(self) -> Result<Map<String, Value>, Error> {
        match self.0 {
            ValueKind::Table(table) => Ok(table),
            _ => Err(self.is_not("a table")),
        }
    }
}

/// Sorted, so that the same file always gives the same first error.
fn entries<'de>(
    table: Map<String, Value>,
) -> MapDeserializer<'de, impl Iterator<Item = (String, Lenient)>, Error> {
    let sorted: BTreeMap<_, _> = table.into_iter().map(|(key, value)| (key, Lenient::from(value))).collect();
    MapDeserializer::new(sorted.into_iter())
}

fn spelling(kind: &str, typed: &str, known: &[&'static str]) -> Result<&'static str, Error> {
    let found = known.iter().copied().find(|name| name.eq_ignore_ascii_case(typed));
    found.ok_or_else(|| Error::custom(format!("unknown {kind} {}; {}", quoted(typed), advice(typed, known))))
}

macro_rules! whole_numbers {
    ($($deserialize:ident $visit:ident $type:ty;)*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let word = self.word().unwrap_or_default();
            // Spreadsheets and templates write 60 as 60.0.
            match word.strip_suffix(".0").unwrap_or(&word).parse::<i128>().map(<$type>::try_from) {
                Ok(Ok(number)) => visitor.$visit(number),
                Ok(Err(_)) if <$type>::MIN == 0 && word.starts_with('-') => {
                    Err(self.is_not("a whole number that is not negative"))
                }
                Ok(Err(_)) => Err(self.is_not(&format!("a number from {} to {}", <$type>::MIN, <$type>::MAX))),
                Err(_) => Err(self.is_not("a whole number")),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            ValueKind::Nil => visitor.visit_unit(),
            ValueKind::Boolean(_) => self.deserialize_bool(visitor),
            ValueKind::I64(_) | ValueKind::I128(_) => self.deserialize_i64(visitor),
            ValueKind::U64(_) | ValueKind::U128(_) => self.deserialize_u64(visitor),
            ValueKind::Float(_) => self.deserialize_f64(visitor),
            ValueKind::String(_) => self.deserialize_string(visitor),
            ValueKind::Array(_) => self.deserialize_seq(visitor),
            ValueKind::Table(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.word().unwrap_or_default().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    whole_numbers! {
        deserialize_u8 visit_u8 u8;
        deserialize_u16 visit_u16 u16;
        deserialize_u32 visit_u32 u32;
        deserialize_u64 visit_u64 u64;
        deserialize_i8 visit_i8 i8;
        deserialize_i16 visit_i16 i16;
        deserialize_i32 visit_i32 i32;
        deserialize_i64 visit_i64 i64;
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.word().and_then(|word| word.parse::<f64>().ok()) {
            Some(number) if number.is_finite() => visitor.visit_f64(number),
            _ => Err(self.is_not("a finite number such as 1.5")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.text().ok_or_else(|| self.is_not("text"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0 {
            ValueKind::Nil => visitor.visit_none(),
            ValueKind::String(text) if text.is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.0 {
            ValueKind::Array(items) => items,
            _ => {
                let text = self.word().ok_or_else(|| self.is_not("a list"))?;
                text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Value::from).collect()
            }
        };
        SeqDeserializer::new(items.into_iter().map(Lenient::from)).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        entries(self.into_table()?).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let table = match self.word().filter(|_| name == NAME_OR_TABLE) {
            Some(word) => BTreeMap::from([("name".to_owned(), word.into())]),
            None => BTreeMap::from_iter(self.into_table()?),
        };
        let spelt =
            |(key, value): (String, Value)| Ok((spelling("key", &key, fields)?, Lenient::from(value)));
        let table = table.into_iter().map(spelt).collect::<Result<Vec<_>, Error>>()?;
        MapDeserializer::new(table.into_iter()).deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (self.word(), self.0) {
            (Some(word), _) => visitor.visit_enum(spelling("value", &word, variants)?.into_deserializer()),
            (None, ValueKind::Table(table)) => visitor.visit_enum(MapAccessDeserializer::new(entries(table))),
            (None, other) => Err(Self(other).is_not(&format!("one of {}", variants.join(", ")))),
        }
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}
