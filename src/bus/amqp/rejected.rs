//! The properties of a message that is turned away to the rejected queue.

use std::time::UNIX_EPOCH;

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable, generation::gen_field_table},
};

use super::{PERSISTENT, declarer::text};

pub const CAUSE_HEADER: &str = "x-zonecast-error";
const MAX_CAUSE_CHARS: usize = 500;

/// Marks a message whose sender gave it an `expiration`.
pub const DEADLINE_HEADER: &str = "x-zonecast-had-deadline";

/// Marks a message that its sender's account may not send.
pub const FORBIDDEN_HEADER: &str = "x-zonecast-forbidden";

/// The broker takes these for further routing keys, by which a sender could steer the copy to any queue.
const ROUTING_HEADERS: [&str; 2] = ["CC", "BCC"];

/// Why and when the broker last made a dead letter of a message.
pub struct Death {
    pub reason: String,
    pub unix_seconds: Option<u64>,
}

impl Death {
    pub fn of(properties: &BasicProperties) -> Option<Self> {
        let last = header(properties, "x-death")?.as_array()?.as_slice().first()?.as_field_table()?.inner();
        let unix_seconds = last.get("time").and_then(AMQPValue::as_timestamp);
        Some(Self { reason: text_of(last.get("reason")?)?, unix_seconds })
    }

    pub fn is_expiry(&self) -> bool {
        self.reason == "expired"
    }
}

pub fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

pub fn text_of(value: &AMQPValue) -> Option<String> {
    Some(String::from_utf8_lossy(value.as_long_string()?.as_bytes()).into_owned())
}

pub fn marked_forbidden(properties: BasicProperties) -> BasicProperties {
    let mut headers = properties.headers().clone().unwrap_or_default();
    headers.insert(FORBIDDEN_HEADER.into(), AMQPValue::Boolean(true));
    properties.with_headers(headers)
}

/// Like [`properties`], with the broker's reason for the cause, and the time of death for that of rejection.
pub fn properties_of_dead_letter(
    original: &BasicProperties,
    death: Option<Death>,
    frame_bytes: usize,
) -> BasicProperties {
    let Some(death) = death else {
        let cause = header(original, CAUSE_HEADER).and_then(text_of);
        return properties(original, cause.as_deref().unwrap_or("unknown"), frame_bytes);
    };
    let mut original = original.clone();
    if let Some(seconds) = original.timestamp().or(death.unix_seconds) {
        original = original.with_timestamp(seconds);
    }
    copy(&original, &death.reason, death.is_expiry(), frame_bytes)
}

/// The original's properties and the cause, made persistent.
///
/// `expiration` goes, or the message would vanish from the queue; so does `user_id`, which the
/// broker accepts only from that user. All properties must fit one frame, so headers that leave no
/// room for the cause go too: failing to send would bring the message back for ever.
pub fn properties(original: &BasicProperties, cause: &str, frame_bytes: usize) -> BasicProperties {
    copy(original, cause, original.expiration().is_some(), frame_bytes)
}

fn copy(original: &BasicProperties, cause: &str, had_deadline: bool, frame_bytes: usize) -> BasicProperties {
    let leave_room = |headers: &FieldTable| {
        gen_field_table(headers)(Vec::new().into())
            .is_ok_and(|encoded| encoded.write.len() <= frame_bytes / 2)
    };
    let mut headers = original.headers().clone().filter(leave_room).unwrap_or_default().inner().clone();
    headers.retain(|name, _| !ROUTING_HEADERS.contains(&name.as_str()));
    if had_deadline {
        headers.insert(DEADLINE_HEADER.into(), text("true"));
    }
    let cause: String = cause.chars().take(MAX_CAUSE_CHARS).collect();
    headers.insert(CAUSE_HEADER.into(), text(&cause));

    let mut kept = BasicProperties::default().with_headers(headers.into()).with_delivery_mode(PERSISTENT);
    // So that an operator can see its age, even if its sender gave it no time.
    kept = kept.with_timestamp(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    macro_rules! keep {
        ($($get:ident => $set:ident),*) => {
            $(if let Some(value) = original.$get() {
                kept = kept.$set(value.to_owned());
            })*
        };
    }
    keep!(
        content_type => with_content_type,
        content_encoding => with_content_encoding,
        priority => with_priority,
        correlation_id => with_correlation_id,
        reply_to => with_reply_to,
        message_id => with_message_id,
        timestamp => with_timestamp,
        kind => with_type,
        app_id => with_app_id,
        cluster_id => with_cluster_id
    );
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> FieldTable {
        let mut table = FieldTable::default();
        for &(key, value) in pairs {
            table.insert(key.into(), text(value));
        }
        table
    }

    #[test]
    fn all_is_kept_but_the_expiration_the_user_and_further_routing_keys() {
        let kept = BasicProperties::default().with_message_id("m".into()).with_priority(3).with_timestamp(9);
        let original = kept
            .clone()
            .with_expiration("60000".into())
            .with_user_id("api".into())
            .with_headers(headers(&[("trace", "t"), ("CC", "compute.h1")]));
        let expected = kept.with_delivery_mode(PERSISTENT).with_headers(headers(&[
            ("trace", "t"),
            (CAUSE_HEADER, "why"),
            (DEADLINE_HEADER, "true"),
        ]));
        assert_eq!(properties(&original, "why", 8192), expected);
    }

    #[test]
    fn the_result_fits_a_frame_however_large_the_headers_and_the_cause() {
        let original = BasicProperties::default().with_headers(headers(&[("bulk", &"x".repeat(8000))]));
        let rejected = properties(&original, &"é".repeat(9000), 8192);
        assert_eq!(rejected.headers(), &Some(headers(&[(CAUSE_HEADER, &"é".repeat(MAX_CAUSE_CHARS))])));
    }
}
