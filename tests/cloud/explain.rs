//! `zonecast explain` on a live zone.

use serde_json::Value;

use crate::harness::{Zone, assert_mentions, boot, report, wait_until};

#[test]
fn it_sees_earlier_claims_and_makes_none() {
    let (zone, _worker) = Zone::with_hosts([report("large", 4), report("small", 2)]);
    assert_eq!(zone.ask(&boot(&["first"])).hosts(), ["large"]);

    let text = zone.says(0, "explain --memory 3G --json");
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["hosts"][0], "large");
    let text = zone.says(3, "explain --memory 2G --count 3 --host small");
    assert_mentions(&text, &["instance 3 of 3", "needs 1024 MB more RAM", "Why not small?"]);
    let text = zone.says(2, "explain --memory 1G --host lrage");
    assert_mentions(&text, &["the nearest name is large"]);

    assert_eq!(zone.fill().len(), 5);
}

#[test]
fn only_an_admin_is_answered() {
    let (zone, _worker) = Zone::with_hosts([report("hidden", 1)]);
    let call = || boot(&["vm"]).with("method", "explain");

    let failure = zone.call(call()).unwrap_err();

    assert_eq!(failure["class"], "AdminRequired");
    assert_eq!(zone.call(call().with("_context_is_admin", true)).unwrap()["hosts"][0], "hidden");
}

#[test]
fn without_a_worker_it_gives_up_and_leaves_nothing_behind() {
    let zone = Zone::new();
    // Had the first declared the zone, the second would find it.
    for _ in 0..2 {
        let text = zone.says(1, "explain --memory 1G");
        assert_mentions(&text, &["the broker has no zone", &zone.topic]);
    }

    zone.worker().terminate();
    wait_until("the call to be sent in time and go unanswered", || {
        let (code, text) = zone.operate(&["explain", "--timeout", "1", "--memory", "1G"]);
        assert_eq!(code, Some(1), "{text}");
        text.contains("no worker of zone")
    });
    wait_until("the call to expire", || zone.unfinished_requests() == 0);
}

#[test]
fn every_command_obeys_a_rule_or_names_it_and_the_wire_is_told_what_was_ignored() {
    let mut zone = Zone::with_settings("[filter_scheduler]\nenabled_filters = ['DifferentHostFilter']");
    let mut worker = zone.worker();
    // The rules that count are the worker's, and not those of the commands' settings.
    let own = std::fs::read_to_string(zone.config.path()).unwrap().replace("DifferentHost", "SameHost");
    zone.config = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    std::fs::write(&zone.config, own).unwrap();
    zone.report([report("large", 30), report("small", 10)]);
    let run = |line: &str, code, words: &[&str]| assert_mentions(&zone.says(code, line), words);
    run("boot web --memory 1G --no-wait", 0, &["large"]);
    run("boot db --memory 1G --no-wait --hint different_host=web --hint mine=1", 0, &["small"]);

    let asking = ["boot --no-wait", "explain", "lease create --duration 1h"];
    for command in asking {
        run(
            &format!("{command} --memory 1G --hint same_host=web"),
            2,
            &["SameHostFilter", "enabled_filters"],
        );
        run(&format!("{command} --memory 1G --hint different_host=wbe"), 2, &["no instance has", "wbe"]);
        run(&format!("{command} --memory 1G --group g"), 2, &["--policy"]);
    }
    run("boot --memory 1G --hint different_host=", 2, &["is empty"]);
    for command in asking.into_iter().chain(["capacity", "rebalance"]) {
        run(&format!("{command} --memory 1G --zone mars"), 2, &["mars does not exist"]);
    }
    for command in asking.into_iter().chain(["capacity", "rebalance", "instance resize web"]) {
        run(&format!("{command} --memory 1G --spec resource:VGPU=1"), 2, &["did you mean `resources:VGPU`"]);
    }
    run("explain --memory 1G --hint same_host=db --allow-ignored", 0, &["Would go to large", "is ignored"]);
    run("aggregate create a large --set availabilty_zone=east", 2, &["did you mean `availability_zone`"]);
    run("aggregate create a large --set filter_tenant_id=p", 0, &["AggregateMultiTenancyIsolation is not"]);

    let hinted = boot(&["plain"]).with("args.filter_properties.scheduler_hints.query", "[\"=\", 1, 2]");
    zone.cast([&hinted]);
    worker.logged(&["the hint `query` is ignored", &hinted.request_id()]);
    worker.logged(&["placed", &hinted.request_id()]);
}
