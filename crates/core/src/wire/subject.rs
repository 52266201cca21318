//! What a message is about, for an operator who must decide what to do with it.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::caller::name_in;
use super::forward::{child, with_members};
use super::{ZoneMessage, json};
use crate::model::Name;

/// The instances, hosts, lease or aggregate that a message names. The message may be unreadable and may hold
/// secrets, so only the keys that name something are read.
pub fn subjects_of(body: &[u8]) -> Vec<Name> {
    let body = Bytes::copy_from_slice(body);
    let message = ZoneMessage::open(&body).map_or(body, |(_, message)| message);
    with_members(&message, |message| {
        let args = child(message, "args");
        let (spec, lease) = (child(&args, "request_spec"), child(&args, "lease"));
        let candidates = [
            lease.get("name"),
            lease.get("id"),
            args.get("lease_id"),
            args.get("instance_uuid"),
            child(&args, "instance").get("uuid"),
            child(&spec, "instance_properties").get("display_name"),
            spec.get("instance_uuids"),
            args.get("instance_id"),
            args.get("volume_id"),
            args.get("name"),
            args.get("host"),
            args.get("hosts"),
        ];
        candidates.into_iter().flatten().map(names_in).find(|names| !names.is_empty()).unwrap_or_default()
    })
}

fn names_in(value: &RawValue) -> Vec<Name> {
    let items: Vec<&RawValue> = json::parse(value.get()).unwrap_or_else(|_| vec![value]);
    items.into_iter().filter_map(|item| name_in(Some(item))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_subject_is_the_first_thing_that_a_message_names() {
        let named = json!({"instance_uuids": ["a"], "instance_properties": {"display_name": "web"}});
        let cases = [
            (json!({"request_spec": named}), "web"),
            (json!({"request_spec": {"instance_uuids": ["a", {}, "b"]}}), "a b"),
            (json!({"instance_uuid": "a", "host": "h"}), "a"),
            (json!({"name": "rack", "hosts": ["h"]}), "rack"),
            (json!({"hosts": ["h", "k"]}), "h k"),
            (json!({"admin_password": "hunter2", "request_spec": 7}), ""),
        ];
        for (args, expected) in cases {
            assert_eq!(subjects_of(json!({"args": args}).to_string().as_bytes()).join(" "), expected);
        }
        assert!(subjects_of(b"\xff{").is_empty());
    }
}
