//! `get` and `get_all`: what a record holds, who may see it, and how pages cross zones.

use super::*;
use zonecast_core::api::Server;
use zonecast_core::wire::limits::MAX_PAGE_INSTANCES;

const THREE_LEVELS: &[Plot] = &[("root", "", &[4096]), ("mid", "root", &[4096]), ("leaf", "mid", &[4096])];

fn boot(instances: &[&str], project: &str) -> Value {
    let properties = json!({"reservation_id": "r-1", "project_id": project, "display_name": "web"});
    let mut request = in_spec(run_instance(instances, 1024), "instance_properties", properties);
    request["args"]["request_spec"]["instance_type"]["name"] = json!("small");
    with(request, "_context_user_id", json!(format!("{project}-user")))
}

fn get_all(args: Value) -> Value {
    json!({"method": "get_all", "args": args})
}

fn ids(page: &Value) -> Vec<&str> {
    page["servers"].as_array().unwrap().iter().map(|server| server["id"].as_str().unwrap()).collect()
}

impl Tree {
    /// The zone's first host lists these instances.
    fn run(&mut self, zone: &str, instances: Value) {
        let capabilities = json!({"memory_mb": 4096, "memory_mb_used": 0, "instances": instances});
        self.report(zone, &format!("{zone}1"), capabilities);
        self.settle();
    }

    /// Calls the root as an admin.
    fn list(&mut self, args: Value) -> Value {
        self.call("root", &with(get_all(args), "_context_is_admin", json!(true))).unwrap()
    }
}

#[test]
fn a_record_has_its_requests_names_and_its_hosts_last_word() {
    let mut tree = Tree::new(&[("root", "", &[]), ("leaf", "root", &[4096])]);
    tree.ask(&boot(&["a"], "ours"));
    assert_eq!(tree.list(json!({"recurse_zones": true}))["servers"][0]["confirmed"], false);
    tree.run("leaf", json!([{"uuid": "a", "state": "building"}]));
    tree.run(
        "leaf",
        json!([{"uuid": "a", "vm_state": "active", "fixed_ips": ["10.0.0.7"], "display_name": "x"}]),
    );

    let listed = tree.list(json!({"recurse_zones": true}))["servers"][0].take();

    let expected = json!({
        "id": "a", "name": "web", "zone": "leaf", "zone_path": ["leaf"], "host": "leaf1", "project_id": "ours",
        "user_id": "ours-user", "reservation_id": "r-1", "flavor": "small", "size": listed["size"],
        "confirmed": true, "state": "active", "fixed_ips": ["10.0.0.7"],
        "position": tree.casts()["leaf1"][0]["zonecast"]["position"],
    });
    assert_eq!((&listed, &listed["size"]["memory_mb"]), (&expected, &json!(1024)));
    let get = json!({"method": "get", "args": {"instance_uuid": "a"}, "_context_project_id": "ours"});
    assert_eq!(tree.call("root", &get).unwrap()["server"], expected);
}

#[test]
fn records_survive_a_snapshot_and_a_carryover() {
    let mut tree = Tree::new(&[("root", "", &[4096])]);
    tree.ask(&boot(&["a", "b"], "ours"));
    let stranger = json!({"uuid": "c", "display_name": "old", "flavor": "tiny", "state": "stopped"});
    tree.run("root", json!([{"uuid": "a", "state": "active", "fixed_ips": "fd00::1"}, "b", stranger]));
    let records = |ledger: &Ledger| {
        let host = &ledger.hosts()[0];
        ["a", "b", "c"].map(|id| Some(Server::of(&"root".into(), host, host.guest(id)?)))
    };
    let ledger = tree.ledger("root");
    let [a, b, c] = records(ledger);
    assert_eq!([&b, &c].map(|it| it.as_ref().unwrap().name.as_deref()), [Some("web"), Some("old")]);

    let loaded = Ledger::load(&ledger.snapshot(Anchor::default())).unwrap();
    let mut heir = Ledger::default();
    for carryover in ledger.carryovers() {
        let stored = serde_json::to_vec(&Op::Carryover(Box::new(carryover))).unwrap();
        heir.apply(&serde_json::from_slice(&stored).unwrap());
    }

    assert_eq!(records(&loaded), records(ledger));
    // An adopted instance returns with its host's next report.
    assert_eq!(records(&heir), [a, b, None]);
}

#[test]
fn a_change_of_state_voids_no_refusal() {
    let mut tree = Tree::new(&[("root", "", &[4096])]);
    tree.run("root", json!([{"uuid": "a", "state": "active"}]));
    let before = tree.ledger("root").position();
    tree.run("root", json!([{"uuid": "a", "state": "paused"}]));
    assert!(tree.ledger("root").has_no_new_room_since(before));
    assert_eq!(tree.list(json!({}))["servers"][0]["state"], "paused");
}

#[test]
fn an_instance_that_is_resized_is_listed_once_and_keeps_its_names() {
    let mut tree = Tree::new(&[("root", "", &[8192, 4096])]);
    tree.ask(&boot(&["a"], "ours"));
    let args = json!({"instance": {"uuid": "a"}, "instance_type": {"name": "large", "memory_mb": 2048}});
    let resize = json!({"method": "prep_resize", "version": "2.0", "args": args, "_context_is_admin": true});
    tree.ask(&with(resize, "_context_user_id", json!("operator")));
    let seen = |tree: &mut Tree| {
        let page = tree.list(json!({}));
        assert_eq!(ids(&page), ["a"]);
        json!(["host", "flavor", "name", "user_id"].map(|key| &page["servers"][0][key]))
    };
    assert_eq!((tree.claims(), seen(&mut tree)), (2, json!(["root1", "small", "web", "ours-user"])));
    tree.report("root", "root2", json!({"memory_mb": 4096, "memory_mb_used": 2048, "instances": ["a"]}));
    assert_eq!(seen(&mut tree), json!(["root2", "large", "web", "ours-user"]));
}

#[test]
fn filters_combine_and_only_a_reservation_or_the_flag_recurses() {
    let mut tree = Tree::new(THREE_LEVELS);
    let entry = |id, project, boot| json!({"uuid": id, "project_id": project, "reservation_id": boot});
    tree.run("root", json!([entry("c", "p", "r-1"), entry("d", "q", "r-2")]));
    tree.run("leaf", json!([entry("a", "p", "r-1"), entry("b", "q", "r-1")]));
    let cases: [(Value, &[&str]); 8] = [
        (json!(null), &["c", "d"]),
        (json!({"recurse_zones": "yes"}), &["c", "d"]),
        (json!({"recurse_zones": "1"}), &["a", "b", "c", "d"]),
        (json!({"project_id": "p"}), &["c"]),
        (json!({"reservation_id": "r-1", "recurse_zones": false}), &["a", "b", "c"]),
        (json!({"reservation_id": "r-1", "project_id": "q"}), &["b"]),
        (json!({"host": "LEAF1", "recurse_zones": true}), &["a", "b"]),
        (json!({"host": "leaf1"}), &[]),
    ];
    for (args, expected) in cases {
        assert_eq!(ids(&tree.list(args.clone())), expected, "{args}");
    }
}

/// B15: the original asked its children as their admin.
#[test]
fn a_caller_sees_only_its_own_at_every_depth() {
    let mut tree = Tree::new(THREE_LEVELS);
    let entry = |id, project| json!({"uuid": id, "project_id": project, "user_id": id, "reservation_id": "r", "fixed_ips": ["10.0.0.1"]});
    tree.run("root", json!([entry("a", "ours"), entry("b", "theirs"), "nobodys"]));
    tree.run("leaf", json!([entry("c", "ours"), entry("d", "theirs")]));
    let mut list = |args, key: &str, who| tree.call("root", &with(get_all(args), key, json!(who)));
    let everywhere = || json!({"recurse_zones": true});

    for args in
        [everywhere(), json!({"reservation_id": "r"}), with(everywhere(), "fixed_ip", json!("10.0.0.1"))]
    {
        assert_eq!(ids(&list(args, "_context_project_id", "ours").unwrap()), ["a", "c"]);
    }
    assert_eq!(ids(&list(everywhere(), "_context_user_id", "d").unwrap()), ["d"]);
    let prying = list(json!({"project_id": "theirs"}), "_context_project_id", "ours");
    assert_eq!(prying.unwrap_err()["class"], "AdminRequired");
    assert_eq!(list(everywhere(), "_context_user_id", "").unwrap_err()["class"], "AdminRequired");
}

/// B16: in the original, a miss raised an error before any child was asked.
#[test]
fn an_address_that_this_zone_lacks_is_sought_below() {
    let mut tree = Tree::new(THREE_LEVELS);
    tree.run("leaf", json!([{"uuid": "a", "fixed_ips": ["10.0.0.7", "fd00::7"]}, "b"]));

    for (address, expected) in [("10.0.0.7", &["a"][..]), ("FD00:0::7", &["a"]), ("10.0.0.70", &[])] {
        assert_eq!(ids(&tree.list(json!({"fixed_ip": address, "recurse_zones": true}))), expected);
    }
    let mut failure = |address| {
        let call = with(get_all(json!({"fixed_ip": address})), "_context_is_admin", json!(true));
        tree.call("root", &call).unwrap_err()
    };
    assert_eq!(failure("10.0.0.7")["class"], "FixedIpNotFound");
    assert_says(&failure("10.0.0")["message"], "args.fixed_ip: must be an IP address");
}

#[test]
fn pages_of_any_size_give_every_instance_once_and_in_order() {
    let mut tree = Tree::new(THREE_LEVELS);
    let all: Vec<_> = (10..40).map(|number| format!("vm-{number}")).collect();
    let mut rng = fastrand::Rng::with_seed(5);
    let homes: Vec<_> = all.iter().map(|_| rng.usize(..3)).collect();
    for (at, (zone, ..)) in THREE_LEVELS.iter().enumerate() {
        tree.run(
            zone,
            all.iter().zip(&homes).filter(|(_, home)| **home == at).map(|(id, _)| json!(id)).collect(),
        );
    }
    for limit in [1, 4, 10, 29, 30, 31] {
        let mut marker = Value::Null;
        for expected in all.chunks(limit) {
            let page = tree.list(json!({"recurse_zones": true, "limit": limit, "marker": marker}));
            assert_eq!(ids(&page), expected, "limit {limit}");
            marker = page["next_marker"].clone();
        }
        assert_eq!(marker, Value::Null, "limit {limit}");
    }
}

#[test]
fn no_page_exceeds_the_maximum() {
    let mut tree = Tree::new(&[("root", "", &[4096])]);
    tree.run("root", (0..=MAX_PAGE_INSTANCES).map(|number| json!(format!("vm-{number}"))).collect());
    for limit in [json!(null), json!(0), json!("5000")] {
        let page = tree.list(json!({"limit": limit}));
        assert_eq!((ids(&page).len(), page["next_marker"].is_string()), (MAX_PAGE_INSTANCES, true));
    }
}

#[test]
fn a_silent_zone_is_named_at_any_depth_and_a_cycle_hides_nothing() {
    let mut tree = Tree::new(THREE_LEVELS);
    THREE_LEVELS.iter().for_each(|(zone, ..)| tree.run(zone, json!([zone])));
    tree.link("leaf", "root");
    tree.wait(1);
    let whole = tree.list(json!({"recurse_zones": true}));
    assert_eq!((ids(&whole), &whole["unanswered"]), (vec!["leaf", "mid", "root"], &json!([])));

    tree.kill("leaf");
    tree.wait(10);

    let partial = tree.list(json!({"recurse_zones": true}));
    assert_eq!(ids(&partial), ["mid", "root"]);
    assert_eq!(partial["unanswered"], json!([{"zone_path": ["mid", "leaf"], "problem": "offline"}]));
}

#[test]
fn an_instance_that_two_zones_know_is_listed_where_it_was_handed() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[512]), ("west", "root", &[4096])]);
    tree.ask(&boot(&["a"], "ours"));
    // As after a failed build. The two instances 7 never passed through the root.
    tree.run("east", json!(["a", 7]));
    tree.run("west", json!([7]));

    let page = tree.list(json!({"recurse_zones": true, "limit": 1}));
    assert_eq!((ids(&page), &page["next_marker"]), (vec!["7", "7"], &json!("7")));
    let page = tree.list(json!({"recurse_zones": true, "marker": "7"}));
    assert_eq!((ids(&page), &page["servers"][0]["zone"]), (vec!["a"], &json!("west")));
}
