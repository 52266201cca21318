//! The history that every worker keeps, and `show`.

use zonecast_core::api::{HistoryLine, ShowReply, Subject};

use super::*;
use zonecast_core::model::ErrorClass;
use zonecast_core::worker::HistoryKind;

fn boot(instance: &str, name: &str, memory_mb: i64) -> Value {
    let mut request = run_instance(&[instance], memory_mb);
    request["args"]["request_spec"]["instance_properties"] =
        json!({"display_name": name, "reservation_id": format!("r-{instance}")});
    with(request, "_context_request_id", json!(format!("req-{instance}")))
}

impl Cloud {
    /// The error is the worker's failure, as text.
    fn show(&mut self, id: &str) -> Result<ShowReply, String> {
        let call = wire::admin_call("show", &json!({"id": id}), "reply");
        self.serve(0, &serde_json::from_slice(&call).unwrap(), false);
        wire::read_reply(self.sent.pop().unwrap().1.to_string().as_bytes()).map_err(|error| error.to_string())
    }
}

fn kinds(story: &ShowReply) -> Vec<&str> {
    story.history.iter().map(|line| &*line.kind).collect()
}

#[test]
fn every_worker_has_what_all_decided_with_the_reasons_and_the_ages() {
    let mut cloud = Cloud::new(2, &[("big", 3072), ("small", 2048)]);
    cloud.deliver(0, &boot("a", "web", 2048), false);
    cloud.serve(1, &boot("b", "web", 2048), false);
    cloud.wait(3);
    cloud.ask(&boot("c", "web", 2048), false);
    let lines: Vec<_> = cloud.workers[1].history().of_kinds(cloud.workers[1].view(), |_| true).collect();
    assert_eq!(
        lines,
        cloud.workers[0].history().of_kinds(cloud.workers[0].view(), |_| true).collect::<Vec<_>>()
    );
    let brief = |line: &HistoryLine| {
        let request_id = line.request_id.as_ref().unwrap();
        format!("{} s {} {request_id}: {}", line.age_seconds, line.kind, line.explanation)
    };
    let briefs: Vec<_> = lines.iter().map(brief).collect();
    assert!(
        briefs[0].starts_with("3 s placed req-a: 2 hosts passed; it was ahead of small by "),
        "{briefs:?}"
    );
    let rest = [
        "3 s lost_race req-b: the room was taken first; it is planned again",
        "3 s placed req-b: it was the only host that passed",
        "0 s refused req-c: 2 hosts: 2 short of RAM (wanted 2048 MB, most free 1024)",
    ];
    assert_eq!(briefs[1..], rest);
    assert_eq!(cloud.workers[1].history().total(HistoryKind::Placed), 2);
}

#[test]
fn why_an_instance_is_there_outlasts_the_history_and_the_journal() {
    const WHY: &str = "3 hosts passed; it was ahead of middle by 0.250, through RAMWeigher";
    let mut cloud = Cloud::new(1, &[("tiny", 512), ("small", 2048), ("middle", 3072), ("big", 4096)]);
    cloud.ask(&boot("a", "web", 2048), false);
    assert_eq!(cloud.show("web").unwrap().why_there().unwrap(), WHY);
    cloud.restart_from_snapshot(0);
    assert_eq!(cloud.show("web").unwrap().why_there().unwrap(), WHY);

    // The hosts get other numbers there.
    let mut next = Cloud::new(2, &[("middle", 3072)]);
    next.import(7, cloud.workers[0].ledger().clone());
    next.wait(5);
    assert_eq!(next.show("web").unwrap().why_there().unwrap(), WHY);
}

#[test]
fn a_refusal_names_the_instance_the_action_and_the_host() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.ask(&boot("a", "web", 1024), false);
    cloud.list_states("h", &[("a", "active")]);
    cloud.serve(0, &super::moves::migrate("a", None), false);
    let HistoryLine { kind, name, action, host, .. } = cloud.show("a").unwrap().history.pop().unwrap();
    assert_eq!(json!([kind, name, action, host]), json!(["refused", "web", "migrate", "h"]));
}

#[test]
fn a_refusal_counts_under_what_ruled_out_the_live_hosts() {
    let flavor = |key, value| in_flavor(run_instance(&["x"], 1), key, value);
    let asking = |properties| filtered(run_instance(&["x"], 1), properties);
    let quota = json!({"quota": {"instances": 0}});
    let cases = [
        ("ram", json!({}), flavor("memory_mb", json!(99_999))),
        ("vcpus", json!({}), flavor("vcpus", json!(999))),
        ("disk", json!({}), flavor("root_gb", json!(999))),
        ("quota", quota, with(run_instance(&["x"], 1), "_context_project_id", json!("p"))),
        ("group", json!({}), in_group(run_instance(&["x", "y"], 1), "anti-affinity")),
        ("attempts", json!({}), asking(json!({"retry": {"num_attempts": 3, "hosts": ["old"]}}))),
        ("filter", json!({}), asking(json!({"ignore_hosts": ["h"]}))),
        ("other", json!({}), json!({"method": "stop", "args": {"instance_uuid": "x"}})),
    ];
    let counted = |cloud: &Cloud| -> Vec<_> {
        let refusals = cloud.workers[0].history().refusals();
        refusals.filter(|(_, count)| *count > 0).map(|(cause, count)| (cause.name(), count)).collect()
    };
    for (cause, settings, request) in cases {
        let mut cloud = Cloud::new(1, &[("old", 4096), ("older", 4096)]).under(settings);
        cloud.wait(61);
        let host = json!({"memory_mb": 4096, "memory_mb_used": 0, "vcpus": 2, "vcpus_used": 0, "local_gb": 9, "local_gb_used": 0});
        cloud.describe("compute", "h", host);
        let result = cloud.ask(&request, false);
        assert_eq!(counted(&cloud), [(cause, 1)], "{result}");
    }

    let unavailable = |key: &str| with(json!({"memory_mb": 4096, "memory_mb_used": 0}), key, json!(true));
    let mut cloud = Cloud::new(1, &[]);
    cloud.ask(&run_instance(&["x"], 1), false);
    cloud.report("silent", 4096);
    cloud.wait(61);
    cloud.report("closed", 4096);
    cloud.order("host_down", json!({"host": "closed"}));
    ["disabled", "forced_down"].into_iter().for_each(|key| cloud.describe("compute", key, unavailable(key)));
    let result = cloud.ask(&run_instance(&["y"], 1), false);
    assert_eq!(counted(&cloud), [("no_live_host", 2)], "{result}");
}

#[test]
fn a_full_host_is_the_cause_however_many_a_filter_ruled_out() {
    let mut cloud = Cloud::new(1, &[("a", 4096), ("b", 4096), ("full", 1024)]);
    cloud.ask(&filtered(run_instance(&["x"], 2048), json!({"ignore_hosts": ["a", "b"]})), false);
    let refusal = cloud.workers[0]
        .history()
        .of_kinds(cloud.workers[0].view(), |kind| kind == HistoryKind::Refused)
        .next()
        .unwrap();
    assert_eq!(refusal.cause.as_deref(), Some("ram"), "{}", refusal.explanation);
}

#[test]
fn an_instance_is_shown_by_its_id_its_name_its_request_or_its_reservation() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.ask(&boot("a", "web", 1024), false);
    cloud.ask(&boot("b", "db", 1024), false);
    cloud.list_states("h", &[("a", "active")]);
    let subjects = [
        ("a", Subject::Instance),
        ("web", Subject::Instance),
        ("req-a", Subject::Request),
        ("r-a", Subject::Reservation),
    ];
    for (id, subject) in subjects {
        let story = cloud.show(id).unwrap();
        assert_eq!((story.subject, kinds(&story)), (subject, vec!["placed", "active"]), "{id}");
        assert_eq!((story.instance_count, story.instances[0].state.as_deref()), (1, Some("active")), "{id}");
    }

    cloud.order("delete", json!({"instance_uuid": "a"}));
    cloud.list_states("h", &[]);
    let story = cloud.show("web").unwrap();
    assert_eq!((story.instance_count, kinds(&story)), (0, vec!["placed", "active", "command", "gone"]));
    assert_eq!(story.history[2].explanation, "sent terminate_instance");
}

#[test]
fn a_refusal_is_shown_for_each_of_its_instances_and_outlasts_the_history() {
    let mut cloud = Cloud::new(1, &[("h", 1024)]);
    cloud.ask(&with(run_instance(&["a", "b"], 2048), "_context_request_id", json!("req-1")), false);
    assert_eq!(kinds(&cloud.show("b").unwrap()), ["refused"]);
    cloud.restart_from_snapshot(0);
    assert!(cloud.show("req-1").unwrap().refusal.unwrap().contains("short of RAM"));
    assert!(cloud.show("b").unwrap_err().contains("NotFound"));
}

#[test]
fn a_shared_name_is_ambiguous_until_one_instance_is_left() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    ["a", "b"].into_iter().for_each(|id| _ = cloud.ask(&boot(id, "web", 1024), false));
    assert!(
        cloud.show("web").unwrap_err().contains("2 instances have that name; give an id, such as a or b")
    );
    cloud.order("release_instance", json!({"instance_uuid": "a"}));
    assert_eq!(&*cloud.show("web").unwrap().id, "b");
}

#[test]
fn only_an_operator_may_ask() {
    let call = json!({"method": "show", "args": {"id": "a"}, "_context_project_id": "shop"});
    assert_eq!(
        wire::read_request(call.to_string().as_bytes()).unwrap_err().failure.class,
        ErrorClass::AdminRequired
    );
}
