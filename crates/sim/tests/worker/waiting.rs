//! Requests that wait for room.

use super::*;

pub fn queued(mut request: Value, seconds: u32, priority: i32) -> Value {
    request["args"]["filter_properties"]["zonecast_queue"] = seconds.into();
    request["args"]["filter_properties"]["zonecast_priority"] = priority.into();
    with(request, "_context_is_admin", json!(true))
}

fn patient(instance: &str, memory_mb: i64) -> Value {
    queued(run_instance(&[instance], memory_mb), 50, 0)
}

fn delete(instance: &str) -> Value {
    admin("delete", json!({"instance_uuid": instance}))
}

impl Cloud {
    fn built(&self) -> Vec<&str> {
        self.casts().into_iter().map(|(_, cast)| cast["args"]["instance"]["uuid"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn enqueue(&mut self, request: &Value) {
        let result = self.ask(request, false);
        let ids = &request["args"]["request_spec"]["instance_uuids"];
        assert_eq!(
            (&result["waiting"], &result["unplaced"], &result["error"]),
            (ids, &json!([]), &json!(null))
        );
    }

    fn free(&mut self, instance: &str) {
        self.serve(0, &with(release(instance), "_context_is_admin", json!(true)), false);
        self.wait(2);
    }

    fn waiting(&self) -> usize {
        self.workers[0].status().waiting
    }

    pub fn reply_of(&mut self, message: Value) -> Value {
        self.serve(0, &with(with(message, "_msg_id", json!("m")), "_timeout", json!(null)), false);
        self.sent.last().unwrap().1["result"].clone()
    }
}

#[test]
fn a_request_waits_only_if_it_must_and_starts_once_there_is_room() {
    let mut cloud = Cloud::new(2, &[("h", 2048)]);
    assert_eq!(cloud.ask(&patient("a", 2048), false)["placements"][0]["host"], "h");
    cloud.enqueue(&patient("b", 2048));
    let first = cloud.results().pop().unwrap();
    cloud.wait(5);
    assert_eq!((cloud.built(), cloud.acknowledged.len(), cloud.results().len()), (vec!["a"], 2, 2));
    cloud.free("a");
    let last = cloud.results().pop().unwrap();
    assert_eq!(
        (&last["placements"][0]["instance"], &last["request_id"]),
        (&json!("b"), &first["request_id"])
    );
    assert_eq!((cloud.built(), cloud.waiting(), cloud.acknowledged.len()), (vec!["a", "b"], 0, 3));
}

#[test]
fn they_start_by_priority_and_then_by_age() {
    let mut cloud = full_zone(2);
    for (instance, priority) in [("low", -1), ("old", 0), ("new", 0), ("high", 5)] {
        cloud.enqueue(&queued(run_instance(&[instance], 2048), 50, priority));
    }
    let view = cloud.reply_of(admin("get", json!({"instance_uuid": "new"})))["server"]["waiting"].clone();
    assert!(view["place"] == 3 && view["lacks"].as_str().unwrap().contains("short of RAM"), "{view}");
    ["a", "high", "old", "new"].into_iter().for_each(|instance| cloud.free(instance));
    assert_eq!(cloud.built(), ["a", "high", "old", "new", "low"]);
}

#[test]
fn a_large_request_keeps_its_hosts_from_small_ones_and_no_others() {
    let mut cloud = Cloud::new(1, &[("large", 4096)]);
    cloud.ask(&run_instance(&["a", "b"], 2048), false);
    cloud.enqueue(&patient("big", 4096));
    cloud.free("a");
    cloud.enqueue(&patient("small", 1024));
    cloud.enqueue(&patient("later", 1024));
    cloud.wait(2);
    assert_eq!(cloud.built(), ["a", "b"]);
    cloud.report("little", 1024);
    cloud.wait(2);
    assert_eq!(cloud.built(), ["a", "b", "small"]);
    cloud.free("b");
    assert_eq!((cloud.built(), cloud.waiting()), (vec!["a", "b", "small", "big"], 1));
}

#[test]
fn one_that_waits_for_quota_holds_nobody_back() {
    let mut cloud = Cloud::new(1, &[("h", 8192)]).under(json!({"quota": {"instances": 1}}));
    let of = |project, instance| with(patient(instance, 1024), "_context_project_id", json!(project));
    cloud.ask(&of("red", "a"), false);
    cloud.enqueue(&of("red", "b"));
    cloud.ask(&of("blue", "c"), false);
    cloud.wait(2);
    assert_eq!(cloud.built(), ["a", "c"]);
    cloud.free("a");
    assert_eq!(cloud.built(), ["a", "c", "b"]);
}

#[test]
fn one_that_could_never_fit_is_refused_at_once() {
    let mut cloud = full_zone(1).under(json!({"quota": {"projects": {"poor": {"ram": 512}}}}));
    let needy = in_flavor(run_instance(&["b"], 512), "extra_specs", json!({"trait:CUSTOM_X": "required"}));
    let poor = with(run_instance(&["b"], 1024), "_context_project_id", json!("poor"));
    let apart = in_group(run_instance(&["b", "c"], 512), "anti-affinity");
    for request in [run_instance(&["b"], 4096), run_instance(&["b", "c"], 2048), needy, poor, apart] {
        let reason = cloud.ask(&queued(request, 50, 0), false)["reason"].to_string();
        assert!(reason.contains("even in an empty zone") && cloud.waiting() == 0, "{reason}");
    }
}

#[test]
fn one_that_runs_out_of_time_is_refused_with_its_reason() {
    let mut cloud = full_zone(2);
    cloud.enqueue(&queued(run_instance(&["b"], 2048), 5, 0));
    cloud.wait(5);
    assert_eq!(cloud.waiting(), 1);
    cloud.wait(3);
    let result = cloud.results().pop().unwrap();
    assert_eq!(
        (&result["error"], &result["unplaced"], cloud.waiting()),
        (&json!("NoValidHost"), &json!(["b"]), 0)
    );
    assert!(result["reason"].as_str().unwrap().starts_with("it waited 5 s in vain: 1 host: 1 short of RAM"));
    cloud.free("a");
    assert_eq!(cloud.built(), ["a"]);
}

#[test]
fn a_delete_cancels_its_owners_instance_and_leaves_the_rest_of_the_request() {
    let mut cloud = full_zone(2);
    let of = |project, message| {
        with(with(message, "_context_project_id", json!(project)), "_context_is_admin", json!(false))
    };
    cloud.enqueue(&of("red", queued(run_instance(&["b", "c"], 1024), 50, 0)));
    cloud.enqueue(&patient("d", 1024));
    assert_eq!(cloud.ask(&of("blue", delete("b")), false)["error"], "InstanceNotFound");
    assert_eq!(cloud.ask(&of("red", delete("b")), false)["error"], json!(null));
    cloud.serve(0, &delete("d"), false);
    cloud.wait(2);
    assert_eq!((cloud.refused().pop(), cloud.waiting()), (Some(json!("d")), 1));
    cloud.free("a");
    assert_eq!(cloud.built(), ["a", "c"]);
}

#[test]
fn a_delete_that_lands_before_an_attempt_defeats_it() {
    for ids in [&["b"][..], &["b", "c"]] {
        let mut cloud = full_zone(2);
        cloud.enqueue(&queued(run_instance(ids, 1024), 50, 0));
        cloud.wait(2);
        let leader = cloud.workers[0].ledger().leader().unwrap() as usize;
        cloud.serve(0, &release("a"), false);
        cloud.deliver(1 - leader, &delete("b"), false);
        while cloud.read[1 - leader] < cloud.journal.len() {
            cloud.read_entry(1 - leader);
        }
        cloud.now += Duration::from_millis(500);
        cloud.advance(leader);
        assert!(cloud.workers[leader].has_claims_in_flight());
        cloud.wait(3);
        assert_eq!((&cloud.built()[1..], cloud.waiting()), (&ids[1..], 0));
    }
}

#[test]
fn a_copy_joins_once_and_another_request_cannot_take_the_id() {
    let mut cloud = full_zone(1);
    let request = patient("b", 2048);
    cloud.enqueue(&request);
    let first = cloud.results().pop().unwrap();
    assert_eq!([true, false].map(|redelivered| cloud.ask(&request, redelivered)), [first.clone(), first]);
    assert_eq!(cloud.ask(&run_instance(&["b"], 512), false)["error"], "InstanceExists");
    cloud.free("a");
    assert_eq!((cloud.built(), cloud.waiting()), (vec!["a", "b"], 0));
}

#[test]
fn it_outlasts_the_workers_and_the_journal() {
    let mut cloud = full_zone(1);
    cloud.enqueue(&patient("b", 2048));
    cloud.restart_from_snapshot(0);
    cloud.wait(5);
    cloud.trimmed = 0;
    cloud.lose_journal();
    cloud.wait(5);
    assert_eq!((cloud.workers[0].ledger().epoch(), cloud.waiting()), (1, 1));
    cloud.report("k", 2048);
    cloud.wait(2);
    assert_eq!(cloud.built(), ["a", "b"]);
}

#[test]
fn the_next_leader_sends_what_the_last_had_only_claimed() {
    let mut cloud = full_zone(1);
    cloud.enqueue(&patient("b", 2048));
    cloud.serve(0, &release("a"), false);
    cloud.now += TICK;
    cloud.advance(0);
    cloud.read_journal();
    assert!(cloud.workers[0].ledger().guest_on("b", "h").is_some() && cloud.built() == ["a"]);
    cloud.replace(0, Rules::default());
    cloud.wait(8);
    assert_eq!((cloud.built(), cloud.waiting()), (vec!["a", "b"], 0));
}

#[test]
fn a_priority_is_raised_only_by_an_admin_or_a_project_that_may() {
    let mut cloud = full_zone(1).under(json!({"DEFAULT": {"priority_projects": ["red"]}}));
    for (project, priority, error) in
        [("blue", 1, json!("Forbidden")), ("blue", -1, json!(null)), ("red", 1, json!(null))]
    {
        let request = queued(run_instance(&[&format!("{project}{priority}")], 512), 50, priority);
        let request =
            with(with(request, "_context_project_id", json!(project)), "_context_is_admin", json!(false));
        assert_eq!(cloud.ask(&request, false)["error"], error);
    }
}

#[test]
fn its_secrets_are_sealed_or_refused() {
    let mut cloud = full_zone(1);
    let request = in_spec(patient("b", 2048), "instance_properties", json!({"user_data": "hunter2"}));
    assert!(cloud.ask(&request, false)["reason"].as_str().unwrap().contains("build_plan_encryption_key"));
    cloud.workers[0].set_zones(zones::Config { keys: vec![zones::Key([7; 32])], ..<_>::default() });
    cloud.enqueue(&with(request, "_unique_id", json!("again")));
    cloud.free("a");
    assert!(cloud.casts()[1].1.to_string().contains("hunter2"));
    assert!(cloud.journal.iter().all(|entry| !String::from_utf8_lossy(&entry.body).contains("hunter2")));
}

#[test]
fn a_listing_has_those_that_wait_among_the_others() {
    let mut cloud = full_zone(1);
    cloud.enqueue(&queued(run_instance(&["0", "b"], 1024), 50, 0));
    let mut page = |marker| {
        let page = cloud.reply_of(admin("get_all", json!({"limit": 2, "marker": marker})));
        Vec::from_iter(
            page["servers"].as_array().unwrap().iter().map(|it| format!("{} {}", it["id"], it["state"])),
        )
    };
    assert_eq!(page(None), [r#""0" "waiting""#, r#""a" null"#]);
    assert_eq!(page(Some("a")), [r#""b" "waiting""#]);
}
