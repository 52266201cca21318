use std::time::Duration;

use super::*;
use crate::model::{ApiError, ErrorClass};
use crate::wire::Caller;

/// A call that nothing marks as later than generation A, unless `changes` do.
fn call(changes: &[(&str, Value)]) -> Value {
    changed(boot(&[("args.request_spec.instance_uuids", json!(null)), ("_msg_id", json!("m"))]), changes)
}

fn caller(body: &Value) -> Caller {
    message(body).caller.unwrap()
}

#[test]
fn a_cast_has_no_caller() {
    assert_eq!(message(&boot(&[("_reply_q", json!("q"))])).caller, None);
}

#[test]
fn old_callers_get_the_result_and_then_the_ending() {
    let replies: Vec<Value> =
        caller(&call(&[])).success(&["h1"], 7).iter().map(|body| decode(body)).collect();
    let [result, ending] = &replies[..] else { panic!("{replies:?}") };
    assert_eq!(
        *result,
        json!({"result": ["h1"], "failure": null, "_msg_id": "m", "_unique_id": format!("{:032x}", 7)})
    );
    assert_eq!((&ending["result"], &ending["ending"]), (&json!(null), &json!(true)));
    assert_ne!(ending["_unique_id"], result["_unique_id"]);
}

#[test]
fn a_null_result_is_never_mistaken_for_a_heartbeat() {
    let replies = caller(&call(&[])).success(&(), 7);
    assert_eq!((replies.len(), &decode(&replies[0])["ending"]), (1, &json!(true)));
}

#[test]
fn oslo_gets_one_wrapped_reply_on_its_queue() {
    let caller = caller(&enveloped(&call(&[("_reply_q", json!("q")), ("_timeout", json!(null))])));
    let replies = caller.success(&1, 7);
    assert_eq!((&**caller.queue(), replies.len()), ("q", 1));
    let reply = decode(decode(&replies[0])["oslo.message"].as_str().unwrap().as_bytes());
    assert_eq!(
        (&reply["result"], &reply["ending"], &reply["_msg_id"]),
        (&json!(1), &json!(true), &json!("m"))
    );
}

#[test]
fn heartbeats_come_only_when_asked_for() {
    for (timeout, millis) in [
        (json!(null), None),
        (json!(-1), None),
        (json!(60), Some(30_000)),
        (json!(1e-9), Some(250)),
        (json!(1e300), Some(3_600_000)),
    ] {
        let caller = caller(&call(&[("_timeout", timeout)]));
        assert_eq!(caller.heartbeat_every(), millis.map(Duration::from_millis));
        assert_eq!(decode(&caller.heartbeat(1))["ending"], json!(false));
    }
}

#[test]
fn each_generation_gets_its_form_of_failure() {
    let failure = ApiError::new(ErrorClass::NoValidHost, "zoné 🦀");
    let text = "No valid host was found. zoné 🦀";
    let sent = |changes: &[(&str, Value)]| decode(&caller(&call(changes)).failure(&failure, 1));
    assert_eq!(sent(&[])["failure"], json!(["NoValidHost", text, []]));
    for later in [
        ("version", json!("2.0")),
        ("_context_user_id", json!(null)),
        ("args.request_spec.instance_uuids", json!(["a"])),
    ] {
        let reply = sent(&[later]);
        let serialized = reply["failure"].as_str().unwrap();
        assert!(serialized.is_ascii() && reply["ending"] == true);
        assert_eq!(
            decode(serialized.as_bytes()),
            json!({"class": "NoValidHost", "module": "nova.exception", "message": text, "tb": [], "args": [text], "kwargs": {"reason": "zoné 🦀"}})
        );
    }
}
