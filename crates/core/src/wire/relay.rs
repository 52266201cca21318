//! Moves and routed calls: what they consume, and the casts that pass them on.

use bytes::Bytes;

use super::field_error::FieldError;
use super::fields::Fields;
use super::forward::{Cast, child, context, with_members, with_retry};
use super::json::{self, Members};
use super::message::Method;
use super::scalar::Amount;
use crate::model::{Consumption, Measure, Resources};

/// The cast for a move or a routed call, from a body that was read as `method`. `cast.host` is the
/// host that was chosen, also where the cast goes to the source.
pub fn relay(body: &[u8], method: &Method, cast: &Cast<'_>) -> Bytes {
    with_members(body, |message| {
        let args = child(message, "args");
        if let Method::Route { cast_as: Some(method), .. } = method {
            // However the caller named the instance, the host reads the id whose owner was checked.
            let args =
                Fields::without(&args, &["topic", "instance_uuid"]).with("instance_uuid", cast.instance);
            let head = context(message).with("method", method).with("zonecast", &cast.place);
            return head.with_unique_id(cast.unique_id).with_object("args", &args).into_body();
        }
        let head = cast.head(context(message).with("method", &message.get("method")));
        let copied =
            |keys: &[&str]| keys.iter().fold(Fields::default(), |all, key| all.with(key, &args.get(key)));
        let is_live = method.placing().and_then(|(request, _)| Some(request.journey.as_ref()?.is_live));
        let is_companion =
            method.placing().is_some_and(|(request, _)| *request.instances[0] != *cast.instance);
        // Only generation B sends the instance's record.
        let (version, args) = match (is_live, args.get("instance").is_some()) {
            (Some(true), _) if is_companion => {
                let instance = Fields::default().with("uuid", cast.instance);
                let passed_on = copied(&["block_migration"]).with_object("instance", &instance);
                (Some("2.0"), passed_on.with("dest", cast.host).with("migrate_data", &()))
            }
            (None, _) | (Some(false), false) => (None, Fields::without(&args, &["topic"])),
            (Some(true), false) => (None, Fields::without(&args, &["topic", "dest"]).with("dest", cast.host)),
            (Some(true), true) => {
                let passed_on = copied(&["instance", "block_migration"]);
                (Some("2.0"), passed_on.with("dest", cast.host).with("migrate_data", &()))
            }
            (Some(false), true) => {
                let passed_on = copied(&["instance", "instance_type", "image", "reservations"]);
                match cast.node {
                    Some(node) => (Some("2.20"), reschedulable(passed_on, &args, cast).with("node", node)),
                    None => (Some("2.0"), passed_on),
                }
            }
        };
        let head = match version {
            Some(version) => head.with("version", version).with_unique_id(cast.unique_id),
            None => head,
        };
        head.with_object("args", &args).into_body()
    })
}

/// Adds what a node needs in order to send a resize back.
fn reschedulable(passed_on: Fields, args: &Members<'_>, cast: &Cast<'_>) -> Fields {
    let properties =
        Fields::without(&child(args, "filter_properties"), &["retry", "limits", "zonecast_position"]);
    let properties = with_retry(properties.with("limits", &cast.limits), cast, true);
    passed_on.with("request_spec", &args.get("request_spec")).with_object("filter_properties", &properties)
}

/// What a routed call takes from its host, by its topic's rule.
pub(super) fn consumed(body: &[u8], rule: &Consumption) -> Result<Resources, FieldError> {
    with_members(body, |message| {
        let mut size = Resources::default();
        for (resource, measure) in &rule.amounts {
            let amount = match measure {
                Measure::Constant(amount) => *amount,
                Measure::Arguments(paths) => {
                    let mut found = paths.iter().filter_map(|path| amount_at(message, path).transpose());
                    found.next().transpose()?.unwrap_or(0)
                }
            };
            size.set(resource, amount);
        }
        Ok(size)
    })
}

fn amount_at(message: &Members<'_>, path: &str) -> Result<Option<i64>, FieldError> {
    let value = path.split('.').try_fold(message.get("args"), |object, key| {
        Some(json::parse::<Members<'_>>(object?.get()).ok()?.get(key))
    });
    let Some(value) = value.flatten() else { return Ok(None) };
    json::parse(value.get())
        .map(|Amount(amount)| amount)
        .map_err(|error| error.under(&format!("args.{path}")))
}
