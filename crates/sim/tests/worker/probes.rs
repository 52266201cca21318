//! Asking a host whether it is alive.

use super::*;

/// The reply to a probe of `h`, which sends this report some seconds after it has been asked.
fn probe(report: Option<Value>, after_s: u32) -> Value {
    let mut cloud = Cloud::new(1, &[("h", 4096), ("k", 4096)]);
    cloud.wait(2);
    // It was on its way before the question, and so is no answer.
    cloud.report("h", 4096);
    let call =
        json!({"method": "probe_host", "args": {"host": "h"}, "_context_is_admin": true, "_msg_id": "m"});
    cloud.deliver(0, &call, false);
    cloud.wait(after_s);
    assert_eq!((cloud.keys(), cloud.sent.len()), (vec!["compute.h".into()], 1));
    assert_eq!(cloud.sent[0].1["method"], "publish_service_capabilities");
    cloud.report("k", 4096);
    report.into_iter().for_each(|report| cloud.describe("compute", "h", report));
    cloud.wait(15);
    cloud.sent[1].1["result"]["answered"].clone()
}

#[test]
fn only_a_new_report_of_a_host_that_is_up_is_an_answer() {
    let report = |is_down| json!({"memory_mb": 4096, "memory_mb_used": 0, "forced_down": is_down});
    assert_eq!([Some(report(false)), Some(report(true)), None].map(|it| probe(it, 2)), [true, false, false]);
    assert_eq!(
        probe(Some(report(false)), 10),
        json!(true),
        "a node that only reports by itself is alive too"
    );
}
