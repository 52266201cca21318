//! The schema of the calls about leases.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{message, when};
use crate::api::{GetLease, LeaseArgs, ListLeases, UpdateLease};
use crate::wire::lease::{METHODS, Moment, Start};
use crate::wire::request::Args;

const TIME: &str = r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(:\d\d(\.\d+)?)?([Zz]|[+-]\d\d:\d\d)$";

pub fn call(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = message::<serde_json::Map<String, Value>>(generator, &METHODS);
    let cases = [
        when::<Args<'_>>(generator, &["create_lease"]),
        when::<Creation>(generator, &["create_lease"]),
        when::<UpdateLease>(generator, &["update_lease"]),
        when::<GetLease>(generator, &["cancel_lease", "get_lease"]),
        when::<ListLeases>(generator, &["list_leases"]),
    ];
    schema.insert("allOf".into(), json!(cases));
    schema
}

impl JsonSchema for Moment {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Time".into()
    }
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "description": "As in RFC 3339. Parts of a second are dropped.", "type": "string", "pattern": TIME })
    }
}

impl JsonSchema for Start {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Start".into()
    }
    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string", "const": "now" }, generator.subschema_for::<Moment>()] })
    }
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Creation {
    lease: LeaseArgs,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_schema_has_the_keys_that_are_read() {
        let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
        let cases = [
            (schemars::schema_for!(LeaseArgs), json!(LeaseArgs::default())),
            (schemars::schema_for!(UpdateLease), json!(UpdateLease::default())),
            (schemars::schema_for!(ListLeases), json!(ListLeases::default())),
        ];
        for (schema, read) in cases {
            assert_eq!(keys(schema.get("properties").unwrap()), keys(&read));
        }
    }
}
