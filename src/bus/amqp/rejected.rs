//! The properties of a message that is turned away to the rejected queue.

use std::time::UNIX_EPOCH;

use lapin::{
    BasicProperties,
    types::{FieldTable, generation::gen_field_table},
};

use super::{PERSISTENT, declarer::text};

pub const CAUSE_HEADER: &str = "x-zonecast-error";
const MAX_CAUSE_CHARS: usize = 500;

/// The original's properties and the cause, made persistent.
///
/// `expiration` goes, or the message would vanish from the queue; so does `user_id`, which the
/// broker accepts only from that user. All properties must fit one frame, so headers that leave no
/// room for the cause go too: failing to send would bring the message back for ever.
pub fn properties(original: &BasicProperties, cause: &str, frame_bytes: usize) -> BasicProperties {
    let leave_room = |headers: &FieldTable| {
        gen_field_table(headers)(Vec::new().into())
            .is_ok_and(|encoded| encoded.write.len() <= frame_bytes / 2)
    };
    let mut headers = original.headers().clone().filter(leave_room).unwrap_or_default();
    let cause: String = cause.chars().take(MAX_CAUSE_CHARS).collect();
    headers.insert(CAUSE_HEADER.into(), text(&cause));

    let mut kept = BasicProperties::default().with_headers(headers).with_delivery_mode(PERSISTENT);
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
    fn all_is_kept_but_the_expiration_and_the_user() {
        let kept = BasicProperties::default().with_message_id("m".into()).with_priority(3).with_timestamp(9);
        let original = kept
            .clone()
            .with_expiration("60000".into())
            .with_user_id("api".into())
            .with_headers(headers(&[("trace", "t")]));
        let expected = kept
            .with_delivery_mode(PERSISTENT)
            .with_headers(headers(&[("trace", "t"), (CAUSE_HEADER, "why")]));
        assert_eq!(properties(&original, "why", 8192), expected);
    }

    #[test]
    fn the_result_fits_a_frame_however_large_the_headers_and_the_cause() {
        let original = BasicProperties::default().with_headers(headers(&[("bulk", &"x".repeat(8000))]));
        let rejected = properties(&original, &"é".repeat(9000), 8192);
        assert_eq!(rejected.headers(), &Some(headers(&[(CAUSE_HEADER, &"é".repeat(MAX_CAUSE_CHARS))])));
    }
}
