//! Every later step of an instance is planned from what it was booted with.

use super::*;
use crate::model::ErrorClass;

/// Three racks of two hosts.
fn racked() -> Sandbox {
    let filters = ["SameHostFilter", "DifferentHostFilter", "SameRackFilter", "DifferentRackFilter"];
    let settings = patched(enabling(&filters), &racks(&[&["h1", "h2"], &["h3", "h4"], &["h5", "h6"]]));
    fleet(settings, &vec![json!({}); 6])
}

fn request(ids: &str, args: &Value) -> Request {
    small(&patched(json!({"request_spec": {"instance_uuids": Vec::from_iter(ids.split(' '))}}), args))
}

/// Has a host list all that is claimed on it.
fn confirm(zone: &mut Sandbox, host: &str) {
    let account = zone.ledger.host(zone.ledger.hosts_named(host)[0]);
    let ids: Vec<_> = account.guests().iter().map(|guest| guest.id.clone()).collect();
    let traits = &account.profile.platform.traits;
    zone.hear(
        host,
        &json!({"memory_mb": 8192, "vcpus": 8, "local_gb": 100, "instances": ids, "traits": traits}),
    );
}

fn boot(zone: &mut Sandbox, id: &str, host: &str, args: &Value) {
    let others = zone.ledger.hosts().iter().map(|it| it.name.clone()).filter(|name| **name != *host);
    let request = Request { ignore_hosts: others.collect(), ..request(id, args) };
    let plan = zone.plan(&request, Purpose::Build, None);
    assert_eq!((plan.picks.len(), zone.commit(&request, &plan)), (1, Verdict::Held), "{plan:?}");
    confirm(zone, host);
}

pub fn call(method: &str, args: &Value) -> Request {
    let body = json!({"method": method, "args": args, "_context_is_admin": true}).to_string();
    wire::read_request(body.as_bytes()).unwrap().method.placing().unwrap().0.clone()
}

fn migration(id: &str, host: &str, more: &Value) -> Request {
    call("live_migration", &patched(json!({"instance": {"uuid": id}, "dest": host}), more))
}

fn destinations(zone: &mut Sandbox, id: &str, more: &Value) -> String {
    let mut hosts: Vec<_> = zone.ledger.hosts().iter().map(|host| host.name.clone()).collect();
    hosts.retain(|host| !zone.plan(&migration(id, host, more), Purpose::Move, None).picks.is_empty());
    hosts.join(" ")
}

fn submit(zone: &mut Sandbox, key: &str, request: &Request, plan: &Plan) -> Verdict {
    assert!(!plan.picks.is_empty(), "{plan:?}");
    let decision = zone.view().decision(RequestKey::of(key.as_bytes()), request, plan);
    zone.ledger.apply(&Op::Decide(Box::new(decision)))
}

fn with_nvme() -> Sandbox {
    let nvme = json!({"traits": ["CUSTOM_NVME"]});
    let mut zone = fleet(json!({}), &[nvme.clone(), json!({}), nvme]);
    boot(&mut zone, "a", "h1", &specs(json!({"trait:CUSTOM_NVME": "required"})));
    zone
}

#[test]
fn a_move_keeps_to_the_extra_specs_unless_an_admin_overrides_them_and_the_spec_survives_that() {
    let mut zone = with_nvme();
    assert_eq!(destinations(&mut zone, "a", &json!({})), "h3");
    let overriding = json!({"ignore_spec": true});
    assert_eq!(destinations(&mut zone, "a", &overriding), "h2 h3");

    let request = migration("a", "h2", &overriding);
    let tenants = Request { access: crate::model::Access::Unowned, ..request.clone() };
    assert_eq!(zone.plan(&tenants, Purpose::Move, None).shortfall.unwrap().class, ErrorClass::InvalidRequest);
    assert_eq!(Some(&*zone.plan(&request, Purpose::Move, None).spec), zone.view().kept_spec("a"));
}

#[test]
fn a_resize_keeps_the_extra_specs_unless_a_flavor_replaces_them_or_they_are_dropped() {
    let mut zone = with_nvme();
    let sizes = json!({"memory_mb": 1024, "root_gb": 10});
    let named = patched(sizes.clone(), &json!({"name": "big"}));
    for (args, is_kept) in [
        (json!({"instance_type": sizes}), true),
        (json!({"instance_type": named}), false),
        (json!({"instance_type": named, "drop_extra_specs": []}), true),
        (json!({"instance_type": sizes, "drop_extra_specs": ["trait:CUSTOM_NVME"]}), false),
    ] {
        let resize = call("prep_resize", &patched(json!({"instance": {"uuid": "a"}}), &args));
        let spec = zone.plan(&resize, Purpose::Move, None).spec;
        assert_eq!(
            (spec.size.memory_mb, spec.flavor.as_ref().unwrap().extra_specs.len()),
            (1024, is_kept.into())
        );
    }
}

#[test]
fn a_loss_strands_what_no_other_host_suits() {
    let mut zone = with_nvme();
    let [first, _, third] = [0, 1, 2].map(HostId::from_index);
    assert_eq!([&[first][..], &[first, third]].map(|lost| zone.try_loss(lost).stranded), [0, 1]);
}

#[test]
fn a_hint_binds_the_instance_that_has_it_and_the_one_that_it_names() {
    for (hint, host, for_a, for_b) in [
        ("different_host", "h2", "h3 h4 h5 h6", "h3 h4 h5 h6"),
        ("different_rack", "h3", "h2 h5 h6", "h4 h5 h6"),
        ("same_rack", "h1", "h2", "h2"),
    ] {
        let mut zone = racked();
        boot(&mut zone, "a", "h1", &json!({}));
        boot(&mut zone, "b", host, &hints(json!({hint: "a"})));
        let found = ["a", "b"].map(|id| destinations(&mut zone, id, &json!({})));
        assert_eq!(found, [for_a, for_b], "{hint}");
        assert_eq!(destinations(&mut zone, "a", &json!({"ignore_spec": true})), "h2 h3 h4 h5 h6");
    }
}

#[test]
fn an_instance_need_not_stay_beside_one_that_is_gone() {
    let mut zone = racked();
    boot(&mut zone, "a", "h1", &json!({}));
    boot(&mut zone, "b", "h2", &hints(json!({"same_rack": "a"})));
    assert_eq!(destinations(&mut zone, "b", &json!({})), "h1");
    zone.ledger.release("a", None);
    assert_eq!(destinations(&mut zone, "b", &json!({})), "h1 h3 h4 h5 h6");
}

#[test]
fn of_a_move_and_a_boot_that_would_break_a_hint_together_the_second_loses() {
    for (hint, host) in [("different_host", "h3"), ("same_rack", "h2"), ("same_host", "h1")] {
        for move_is_first in [true, false] {
            let mut zone = racked();
            boot(&mut zone, "a", "h1", &json!({}));
            let others = (1..=6).map(|at| Name::from(format!("h{at}"))).filter(|other| **other != *host);
            let boot = Request { ignore_hosts: others.collect(), ..request("b", &hints(json!({hint: "a"}))) };
            let mut rivals = [(migration("a", "h3", &json!({})), Purpose::Move), (boot, Purpose::Build)]
                .map(|(request, purpose)| (zone.plan(&request, purpose, None), request));
            if !move_is_first {
                rivals.reverse();
            }
            let verdicts = [0, 1].map(|at| submit(&mut zone, &at.to_string(), &rivals[at].1, &rivals[at].0));
            assert_eq!(verdicts, [Verdict::Held, Verdict::Lost], "{hint} {move_is_first}");
        }
    }
}

#[test]
fn a_boot_that_was_spread_stays_spread_through_moves_and_reschedules() {
    let mut zone = racked();
    let spread = patched(
        hints(json!({"spread_by": "rack"})),
        &json!({"request_spec": {"instance_properties": {"reservation_id": "r"}}}),
    );
    let boot =
        Request { ignore_hosts: ["h2", "h4", "h6"].map(Name::from).into(), ..request("a b c", &spread) };
    let plan = zone.plan(&boot, Purpose::Build, None);
    assert_eq!(zone.commit(&boot, &plan), Verdict::Held);
    ["h1", "h3", "h5"].iter().for_each(|host| confirm(&mut zone, host));
    let on_h1 = zone.ledger.hosts()[0].guests()[0].id.clone();
    assert_eq!(destinations(&mut zone, &on_h1, &json!({})), "h2");

    zone.ledger.release(&on_h1, None);
    let retry = json!({"filter_properties": {"retry": {"num_attempts": 1, "hosts": ["h1"]}}});
    let again = request(&on_h1, &patched(spread, &retry));
    assert_eq!(zone.ranking(&again).iter().map(|(host, _)| *host).collect::<Vec<_>>(), ["h2"]);
}

#[test]
fn a_decision_names_a_spec_that_the_ledger_has_and_loses_if_it_has_gone() {
    let mut zone = with_nvme();
    let boot = request("b", &specs(json!({"trait:CUSTOM_NVME": "required"})));
    let plan = zone.plan(&boot, Purpose::Build, None);
    let op = Op::Decide(Box::new(zone.view().decision(RequestKey::default(), &boot, &plan)));
    assert!(!serde_json::to_string(&op).unwrap().contains("NVME"));

    let mut copy = zone.ledger.clone();
    assert_eq!(copy.apply(&op), Verdict::Held);
    let specs: Vec<_> = copy.hosts().iter().flat_map(|host| host.guests()).flat_map(|it| &it.spec).collect();
    assert!(Arc::ptr_eq(specs[0], specs[1]));
    zone.ledger.release("a", None);
    assert_eq!(zone.ledger.apply(&op), Verdict::Lost);
}

#[test]
fn two_projects_groups_of_one_name_neither_block_nor_steer_each_other() {
    let member = |project: &str, group: Value| json!({"request_spec": {"instance_properties": {"project_id": project}}, "filter_properties": {"instance_group": group}});
    for (policy, for_own) in [("affinity", 1), ("anti-affinity", 2)] {
        let mut zone = fleet(json!({}), &vec![json!({}); 3]);
        boot(&mut zone, "a", "h1", &member("p", json!({"uuid": "db", "policy": policy})));
        let count = |project, group| zone.ranking(&request("b", &member(project, group))).len();
        assert_eq!(count("p", json!({"uuid": "db"})), for_own);
        for group in [json!({}), json!({"policy": "affinity"}), json!({"policy": "anti-affinity"})] {
            assert_eq!(count("q", patched(group, &json!({"uuid": "db"}))), 3);
        }
    }
}

fn in_affinity_group(memory_mb: i64) -> Value {
    json!({"request_spec": {"instance_type": {"memory_mb": memory_mb}}, "filter_properties": {"instance_group": {"uuid": "g", "policy": "affinity"}}})
}

/// A group of two on `h1`. Only `h3` has room for both.
fn with_pair() -> Sandbox {
    let mut zone =
        fleet(json!({}), &[json!({}), json!({"memory_mb": 4096}), json!({"memory_mb_used": 2048})]);
    boot(&mut zone, "a", "h1", &in_affinity_group(2048));
    boot(&mut zone, "b", "h1", &in_affinity_group(3072));
    zone
}

#[test]
fn an_affinity_group_moves_whole_to_a_host_with_room_for_all_and_each_keeps_its_size() {
    let (mut zone, together) = (with_pair(), json!({"together": true}));
    assert_eq!([&json!({}), &together].map(|more| destinations(&mut zone, "a", more)), ["", "h3"]);
    let request = call("live_migration", &json!({"instance": {"uuid": "a"}, "together": true}));
    let plan = zone.plan(&request, Purpose::Move, None);
    assert_eq!(submit(&mut zone, "move", &request, &plan), Verdict::Held);
    let arriving = zone.ledger.hosts()[2].guests().iter();
    let sizes: Vec<_> = arriving.map(|it| (&*it.id, it.spec.as_ref().unwrap().size.memory_mb)).collect();
    assert_eq!(sizes, [("a", 2048), ("b", 3072)]);

    let third = self::request("c", &in_affinity_group(512));
    assert!(zone.shortfall(&third).reason.contains("affinity group is moving"));
    confirm(&mut zone, "h3");
    assert_eq!(zone.hosts_for(&third), ["h3"]);
}

#[test]
fn of_a_groups_move_and_a_new_member_the_second_loses() {
    for first in [0, 1] {
        let mut zone = with_pair();
        let rivals = [
            (migration("a", "h3", &json!({"together": true})), Purpose::Move),
            (request("c", &in_affinity_group(512)), Purpose::Build),
        ];
        let rivals = rivals.map(|(request, purpose)| (zone.plan(&request, purpose, None), request));
        let verdicts =
            [first, 1 - first].map(|at| submit(&mut zone, &at.to_string(), &rivals[at].1, &rivals[at].0));
        assert_eq!(verdicts, [Verdict::Held, Verdict::Lost], "{first}");
    }
}

#[test]
fn a_member_that_was_left_behind_can_move_only_to_the_others() {
    let mut zone = with_pair();
    zone.hear("h2", &json!({"memory_mb": 8192, "instances": []}));
    let request = migration("a", "h3", &json!({"ignore_spec": true}));
    let plan = zone.plan(&request, Purpose::Move, None);
    assert_eq!(submit(&mut zone, "move", &request, &plan), Verdict::Held);
    confirm(&mut zone, "h3");
    assert_eq!(destinations(&mut zone, "b", &json!({"together": true})), "h3");
}

#[test]
fn instances_that_same_host_ties_move_together_or_not_at_all() {
    let mut zone = racked();
    boot(&mut zone, "a", "h1", &json!({}));
    boot(&mut zone, "b", "h1", &hints(json!({"same_host": "a"})));
    for id in ["a", "b"] {
        assert_eq!(destinations(&mut zone, id, &json!({})), "");
        assert_eq!(
            zone.plan(&migration(id, "h5", &json!({"together": true})), Purpose::Move, None).picks.len(),
            2
        );
    }
}

#[test]
fn another_projects_hint_binds_an_admins_move_and_not_the_owners() {
    let of = |project: &str| json!({"request_spec": {"instance_properties": {"project_id": project}}});
    let mut zone = racked();
    boot(&mut zone, "a", "h1", &of("p"));
    boot(&mut zone, "b", "h2", &patched(of("q"), &hints(json!({"different_host": "a"}))));
    let by_admin = migration("a", "h2", &json!({}));
    let by_owner =
        Request { access: crate::model::Access::Tenant { project: Some("p".into()) }, ..by_admin.clone() };
    assert_eq!([by_admin, by_owner].map(|it| zone.plan(&it, Purpose::Move, None).picks.len()), [0, 1]);
}

#[test]
fn an_instance_that_has_lost_its_host_goes_back_to_the_rack_of_one_that_names_it() {
    let mut zone = racked();
    boot(&mut zone, "a", "h1", &json!({}));
    boot(&mut zone, "b", "h2", &hints(json!({"same_rack": "a"})));
    zone.ledger.release("a", None);
    let again = request("a", &json!({"filter_properties": {"retry": {"num_attempts": 1, "hosts": ["h1"]}}}));
    assert_eq!(zone.ranking(&again).iter().map(|(host, _)| *host).collect::<Vec<_>>(), ["h2"]);
}

#[test]
fn a_caller_cannot_move_an_instance_out_of_its_zone_by_naming_another() {
    let aggregate =
        |zone, hosts| json!({"name": zone, "hosts": hosts, "metadata": {"availability_zone": zone}});
    let aggregates = [aggregate("east", json!(["h1", "h2"])), aggregate("west", json!(["h3"]))];
    let mut zone = fleet(json!({"aggregates": aggregates}), &vec![json!({}); 3]);
    boot(&mut zone, "a", "h1", &json!({"availability_zone": "east"}));
    assert_eq!(destinations(&mut zone, "a", &json!({"instance": {"availability_zone": "west"}})), "h2");
}
