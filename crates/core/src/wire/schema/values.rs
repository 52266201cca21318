//! The schemas of the types that read a value leniently, and so cannot derive one.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::wire::display_text::{Addresses, DisplayText};
use crate::wire::json::{Members, Object, OneOrMany};
use crate::wire::limits::{MAX_AMOUNT, MAX_FIXED_IPS, MAX_NAME_BYTES, MAX_TABLE_ENTRIES};
use crate::wire::scalar::{Amount, Flag, Id, Label, Number, Ratio, Signed, Word};

const DECIMAL: &str = r"^\s*([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?\s*$";
const CONTROL: &str = r"[\u0000-\u001f\u007f-\u009f]";

macro_rules! schemas {
    ($($type:ty as $name:literal = $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Amount as "Amount" = {
        "description": "A size or a count, in quotes or not. Null and \"\" are as if it were absent.",
        "type": ["integer", "string", "null"],
        "minimum": 0,
        "maximum": MAX_AMOUNT,
        "pattern": r"^\s*(\+?\d+(\.0*)?)?\s*$",
    }
    Signed as "Signed" = {
        "type": ["integer", "string", "null"],
        "minimum": -MAX_AMOUNT,
        "maximum": MAX_AMOUNT,
        "pattern": r"^\s*([+-]?\d+(\.0*)?)?\s*$",
    }
    Number as "Number" = { "type": ["number", "string", "null"], "pattern": DECIMAL }
    Ratio as "Ratio" = {
        "description": "An allocation ratio. 0 leaves it to the settings.",
        "type": ["number", "string", "null"],
        "minimum": 0,
        "pattern": DECIMAL,
    }
    Flag as "Flag" = {
        "type": ["boolean", "integer", "string", "null"],
        "minimum": 0,
        "maximum": 1,
        "pattern": r"^\s*([01]|[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy][Ee][Ss]|[Nn][Oo]|[Oo]([Nn]|[Ff]{2}))?\s*$",
    }
    Label as "Label" = {
        "description": "A name on one line. Null and \"\" are as if it were absent.",
        "type": ["string", "integer", "null"],
        "maxLength": MAX_NAME_BYTES,
        "not": { "type": "string", "pattern": CONTROL },
    }
    Id as "Id" = { "type": "string", "minLength": 1, "maxLength": MAX_NAME_BYTES, "not": { "pattern": CONTROL } }
    DisplayText<'_> as "Caption" = { "description": "Text for people. Any other value is ignored." }
    Addresses<'_> as "Addresses" = {
        "description": format!("An IP address, or a list. The first {MAX_FIXED_IPS} count, and anything else is ignored."),
    }
    Members<'_> as "Table" = { "type": ["object", "null"], "maxProperties": MAX_TABLE_ENTRIES }
}

/// For a type whose schema is made of others', and needs no name of its own.
macro_rules! inline {
    ($(impl<$($parameter:ident)?> $type:ty = $schema:expr;)*) => {$(
        impl<$($parameter: JsonSchema)?> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }
            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    )*};
}

inline! {
    impl<> Word<'_> = SchemaGenerator::subschema_for::<Label>;
    impl<T> Object<T> = SchemaGenerator::subschema_for::<Option<T>>;
    impl<T> OneOrMany<T> = |generator| {
        json_schema!({ "anyOf": [generator.subschema_for::<Option<Vec<T>>>(), generator.subschema_for::<T>()] })
    };
}
