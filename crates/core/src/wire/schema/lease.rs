//! The calls about leases. Their readers are lenient field by field, so these types only describe them.
#![expect(dead_code, reason = "only their schemas are used")]

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{given, message, when};
use crate::wire::lease::Moment;
use crate::wire::request::Args;
use crate::wire::scalar::{Amount, Flag, Label, Signed};

const TIME: &str = r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(:\d\d(\.\d+)?)?([Zz]|[+-]\d\d:\d\d)$";

pub fn call(generator: &mut SchemaGenerator) -> Schema {
    let methods = ["create_lease", "update_lease", "cancel_lease", "get_lease", "list_leases"];
    let mut schema = message::<serde_json::Map<String, Value>>(generator, &methods);
    let cases = [
        when::<Args<'_>>(generator, &["create_lease"]),
        when::<Creation>(generator, &["create_lease"]),
        when::<Change>(generator, &["update_lease"]),
        when::<Named>(generator, &["cancel_lease", "get_lease"]),
        when::<Query>(generator, &["list_leases"]),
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

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Start {
    Now(#[schemars(extend("const" = "now"))] String),
    At(Moment),
}

#[derive(JsonSchema)]
struct Creation {
    lease: Terms,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, transform = given(&[]))]
#[schemars(extend("anyOf" = [{ "required": ["duration"] }, { "required": ["end", "start"] }]))]
struct Terms {
    name: Label,
    /// With neither this nor a deadline, the lease is best-effort.
    start: Option<Start>,
    /// In seconds.
    duration: Amount,
    end: Option<Moment>,
    deadline: Option<Moment>,
    preemptible: Flag,
    /// With it, the hosts fetch the image ahead of the start.
    image_size_mb: Amount,
}

/// What is left out stays. At most one of `duration`, `end` and `extend_by` is given.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, transform = given(&["lease_id"]))]
struct Change {
    lease_id: Label,
    name: Label,
    start: Option<Start>,
    duration: Amount,
    end: Option<Moment>,
    /// In seconds; a negative number shortens the lease.
    extend_by: Signed,
    deadline: Option<Moment>,
}

#[derive(JsonSchema)]
#[schemars(transform = given(&["lease_id"]))]
struct Named {
    /// Or its name, if no other lease has that.
    lease_id: Label,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, transform = given(&[]))]
struct Query {
    project_id: Label,
    host: Label,
    /// Also those that have ended.
    all: Flag,
    marker: Label,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::lease::{Asked, LeaseChange, LeaseQuery};

    #[test]
    fn each_schema_has_the_keys_that_are_read() {
        let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
        let cases = [
            (schemars::schema_for!(Terms), json!(Asked::default())),
            (schemars::schema_for!(Change), json!(LeaseChange::default())),
            (schemars::schema_for!(Query), json!(LeaseQuery::default())),
        ];
        for (schema, read) in cases {
            assert_eq!(keys(schema.get("properties").unwrap()), keys(&read));
        }
    }
}
