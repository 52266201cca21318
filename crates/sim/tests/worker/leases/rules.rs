//! Leases beside the policies of server groups, and beside changes to availability zones.

use super::*;

#[test]
fn a_lease_neither_changes_its_groups_policy_nor_lets_it_change() {
    let mut site = Site::new(2, &[("h", 4096), ("k", 4096)]);
    site.book(in_group(reserve("first", 512, 100, 200), "anti-affinity"));
    for rival in [reserve("second", 512, 100, 200), run_instance(&["a"], 512)] {
        let refusal = site.refusal(in_group(rival, "affinity"));
        assert!(
            refusal.starts_with("InvalidRequest: its server group has the policy anti-affinity"),
            "{refusal}"
        );
    }
}

#[test]
fn a_lease_that_waits_for_room_loses_a_race_for_its_groups_policy() {
    let mut site = Site::new(2, &[("h", 4096), ("k", 1024)]);
    site.book(create("filler", 1, 4096, json!({"start": "now", "duration": 500})));
    let [plain, lease] = site.race([
        in_group(run_instance(&["a"], 512), "anti-affinity"),
        in_group(best_effort("late", 4096, 10), "affinity"),
    ]);
    assert!(plain.is_ok(), "{plain:?}");
    assert!(lease.as_ref().is_err_and(|why| why.starts_with("InvalidRequest")), "{lease:?}");
}

#[test]
fn a_zone_is_not_renamed_under_a_lease_that_is_booked_in_it() {
    let mut site = Site::new(1, &[("h", 4096)]);
    let zone = |name| json!({"name": "hall", "hosts": ["h"], "metadata": {"availability_zone": name}});
    site.book(admin("create_aggregate", zone("east")));
    let mut lease = reserve("exam", 512, 100, 200);
    lease["args"]["availability_zone"] = json!("east");
    site.book(lease);
    assert!(site.refusal(admin("update_aggregate", zone("west"))).contains("would lose its hosts"));
    site.book(about("cancel_lease", "exam"));
    site.book(admin("update_aggregate", zone("west")));
}
