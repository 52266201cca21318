//! The filters of `get_all`, the states that it gives, and `list_quotas`.

use super::evacuations::doomed;
use super::*;

impl Cloud {
    fn ids_where(&mut self, filters: Value) -> String {
        let page = self.reply_of(admin("get_all", filters));
        let ids = page["servers"].as_array().unwrap().iter().map(|server| server["id"].as_str().unwrap());
        ids.collect::<Vec<_>>().join(" ")
    }

    /// The state and the task of the first guest of `h`, on which all the calls must agree.
    fn state_and_task(&mut self) -> Value {
        let views = [
            self.reply_of(admin("get", json!({"instance_uuid": "a"})))["server"].take(),
            self.reply_of(admin("get_all", json!({})))["servers"][0].take(),
            self.reply_of(admin("show", json!({"id": "a"})))["instances"][0].take(),
            self.reply_of(admin("show_host", json!({"host": "h"})))[0]["guests"][0].take(),
        ];
        let views = views.map(|view| json!([view["state"], view["task"]]));
        assert!(views.iter().all(|view| *view == views[0]), "{views:?}");
        views[0].clone()
    }
}

#[test]
fn every_view_tells_of_a_silent_host_a_move_and_a_delete() {
    let mut cloud = full_zone(1);
    let running = json!([{"uuid": "a", "state": "active"}]);
    cloud.list("h", 2048, running.clone());
    assert_eq!(cloud.state_and_task(), json!(["active", null]));
    cloud.wait(61);
    assert_eq!(cloud.state_and_task(), json!(["unknown", null]));
    assert_eq!(
        [cloud.ids_where(json!({"state": "unknown"})), cloud.ids_where(json!({"state": "active"}))],
        ["a", ""]
    );

    cloud.list("h", 2048, running);
    cloud.report("k", 2048);
    cloud.serve(0, &admin("live_migration", json!({"instance": {"uuid": "a"}, "dest": "k"})), false);
    assert_eq!(cloud.state_and_task(), json!(["active", "moving"]));
    assert_eq!(cloud.ids_where(json!({"state": "moving"})), "a");
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "a"})), false);
    assert_eq!(cloud.state_and_task(), json!(["active", "deleting"]));
}

#[test]
fn a_listing_obeys_each_filter() {
    let small = in_flavor(run_instance(&["small"], 512), "name", json!("m1.small"));
    let mut cloud = doomed(1, &[run_instance(&["lost"], 512)], &[("h", 8192)]);
    cloud.serve(0, &admin("host_down", json!({"host": "dead"})), false);
    cloud.ask(&small, false);
    cloud.ask(&in_group(run_instance(&["member"], 512), "affinity"), false);
    let cases = [
        (json!({}), "member small"),
        (json!({"flavor": "M1.Small"}), "small"),
        (json!({"group": "g"}), "member"),
        (json!({"group": "other"}), ""),
        (json!({"in_any_group": true}), "member"),
        (json!({"state": "scheduled", "include_failed": true}), "member small"),
        (json!({"state": "lost", "include_failed": true, "host": "dead"}), "lost"),
        (json!({"instance_uuids": ["lost", "small"], "include_failed": true}), "lost small"),
        (json!({"include_failed": true, "limit": 1, "marker": "lost"}), "member"),
    ];
    for (filters, expected) in cases {
        assert_eq!(cloud.ids_where(filters.clone()), expected, "{filters}");
    }
}

#[test]
fn only_an_admin_is_told_that_a_host_is_unknown() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    let on = |host| admin("get_all", json!({"host": host}));
    assert_eq!(cloud.reply_of(on("h"))["unknown_host"], json!(null));
    assert!(cloud.reply_of(on("x"))["unknown_host"].as_str().unwrap().contains("has not reported"));
    let tenants = with(call("get_all", json!({"host": "x"})), "_context_project_id", json!("p"));
    assert_eq!(cloud.reply_of(tenants), json!({"servers": [], "next_marker": null, "unanswered": []}));
}

#[test]
fn quotas_come_in_pages_with_each_projects_use() {
    let settings = json!({"quota": {"instances": 5, "projects": {"idle": {"ram": 1024}}}});
    let mut cloud = Cloud::new(1, &[("h", 65536)]).under(settings);
    for number in 10..40 {
        let project = format!("p{number}");
        cloud.ask(&with(run_instance(&[&project], 512), "_context_project_id", json!(project)), false);
    }
    let (mut rows, mut marker, mut pages) = (Vec::new(), json!(null), 0);
    while pages == 0 || !marker.is_null() {
        let mut page = cloud.reply_of(admin("list_quotas", json!({"marker": marker})));
        rows.append(page["items"].as_array_mut().unwrap());
        (marker, pages) = (page["next_marker"].take(), pages + 1);
    }
    assert!(pages > 1 && rows.len() == 31, "{pages} pages, {} rows", rows.len());
    assert_eq!(rows[0]["limits"], json!({"instances": 5, "cores": null, "ram_mb": 1024}));
    assert_eq!(json!([rows[1]["project_id"], rows[1]["used"]["ram_mb"]]), json!(["p10", 512]));
}
