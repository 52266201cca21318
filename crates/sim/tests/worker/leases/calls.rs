//! The five calls.

use super::*;

#[test]
fn a_reservation_is_extended_shortened_moved_renamed_and_cancelled() {
    let mut site = Site::new(2, &[("h", 4096)]);
    let lease = site.book(reserve("a", 4096, 100, 200));
    assert_eq!((&lease["kind"], &lease["instances"][0]["host"]), (&json!("reservation"), &json!("h")));
    let changes = [
        (json!({"extend_by": "50"}), 100, 250),
        (json!({"extend_by": -100}), 100, 150),
        (json!({"end": at(180)}), 100, 180),
        (json!({"start": at(300)}), 300, 380),
        (json!({"start": at(20), "duration": 5}), 20, 25),
        (json!({"name": "b"}), 20, 25),
    ];
    for (change, start, end) in changes {
        let lease = site.book(update("a", change.clone()));
        assert_eq!((&lease["start"], &lease["end"]), (&at(start), &at(end)), "{change}");
    }
    for _ in 0..2 {
        assert_eq!(site.book(about("cancel_lease", lease["id"].as_str().unwrap()))["state"], "cancelled");
    }
    site.run_to(30);
    assert_eq!((site.casts(), site.told("b")), (vec![], vec!["ended"]));
}

#[test]
fn a_refusal_says_when_it_could_start_and_changes_nothing() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("a", 4096, 100, 200));
    site.refuses(
        reserve("b", 1024, 150, 250),
        "LeaseRefused: the hosts have no room for it at that time; it could start at 1970-01-01T00:03:20Z",
    );
    site.book(reserve("b", 1024, 200, 300));
    site.refuses(update("a", json!({"extend_by": 1, "name": "c"})), "LeaseRefused");
    assert_eq!(site.lease("a")["end"], at(200));
    site.refuses(reserve("huge", 8192, 500, 600), "1 host: 1 short of RAM (wanted 8192 MB, most free 4096)");
}

#[test]
fn a_queued_lease_shows_its_expected_start_and_starts_then() {
    let mut site = Site::new(1, &[("h", 4096)]);
    for name in ["a", "b", "c"] {
        site.book(best_effort(name, 4096, 10));
    }
    let queued = site.lease("c");
    assert_eq!(
        (&queued["state"], &queued["start"], &queued["expected_start"]),
        (&json!("queued"), &json!(null), &at(21))
    );
    site.run_to(22);
    assert_eq!(site.lease("c")["start"], at(21));
}

#[test]
fn a_redelivered_call_is_answered_again_and_done_once() {
    let mut site = Site::new(2, &[("h", 8192)]);
    let messages = [
        reserve("a", 1024, 100, 200),
        update("a", json!({"extend_by": 10})),
        update("a", json!({"name": "b"})),
        reserve("refused", 8192, 100, 200),
        about("cancel_lease", "b"),
    ];
    let calls = messages.map(|message| {
        let call = site.as_call(message);
        let replies = [(0, false), (1, true)].map(|(worker, redelivered)| {
            site.cloud.sent.clear();
            site.cloud.serve(worker, &call, redelivered);
            site.reply_to(&call)
        });
        assert_eq!(replies[0], replies[1], "{call}");
        call
    });
    // Neither comes to life, though there is room now.
    for call in [&calls[0], &calls[3]] {
        site.cloud.serve(0, call, true);
    }
    let leases = site.book(admin("list_leases", json!({"all": true})))["items"].clone();
    let leases: Vec<zonecast_core::api::LeaseView> = serde_json::from_value(leases).unwrap();
    assert_eq!((leases.len(), leases[0].duration, &*leases[0].state), (1, 110, "cancelled"));
}

#[test]
fn a_body_with_no_id_books_again_only_once_its_lease_has_ended() {
    let mut site = Site::new(1, &[("h", 8192)]);
    let starts = [0, 2, 10].map(|second| {
        site.run_to(second);
        site.cloud.deliver(0, &best_effort("a", 1024, 5), false);
        site.settle();
        site.lease("a")["start"].clone()
    });
    assert_eq!(
        (starts, site.cloud.workers[0].ledger().leases().calendar().leases().count()),
        ([at(1), at(1), at(11)], 1)
    );
}

#[test]
fn a_tenant_sees_and_changes_only_its_own() {
    let mut site = Site::new(1, &[("h", 8192)]);
    let id = site.book(of("red", reserve("a", 1024, 100, 200)))["id"].clone();
    site.book(of("blue", reserve("a", 1024, 100, 200)));
    let id = id.as_str().unwrap();
    for message in [about("get_lease", id), about("cancel_lease", id), update(id, json!({"duration": 1}))] {
        site.refuses(of("blue", message), "LeaseNotFound");
    }
    let list = |args| json!({"method": "list_leases", "args": args});
    let counts = [
        of("red", list(json!({}))),
        of("red", list(json!({"project_id": "blue"}))),
        list(json!({})),
        admin("list_leases", json!({})),
    ]
    .map(|message| site.book(message)["items"].as_array().unwrap().len());
    assert_eq!((counts, &site.book(of("red", about("get_lease", "a")))["id"]), ([1, 0, 0, 2], &json!(id)));
    site.refuses(json!({"method": "cancel_lease", "args": {"lease_id": id}}), "LeaseNotFound");
    site.refuses(about("get_lease", "a"), "several leases have that name");

    let mut foreign = of("blue", reserve("b", 1024, 100, 200));
    foreign["args"]["request_spec"]["instance_properties"] = json!({"project_id": "red"});
    site.refuses(foreign, "must be the caller's project");
}

#[test]
fn a_list_comes_in_pages_and_by_host() {
    let mut site = Site::new(1, &[("h", 8192), ("k", 8192)]);
    for number in 0..7 {
        let host = if number < 2 { "k" } else { "h" };
        site.book(filtered(reserve(&number.to_string(), 512, 100, 200), json!({"force_hosts": [host]})));
    }
    site.book(about("cancel_lease", "6"));
    let mut pages = |mut args: Value| {
        let mut sizes = Vec::new();
        while sizes.is_empty() || !args["marker"].is_null() {
            let page = site.book(json!({"method": "list_leases", "args": args}));
            sizes.push(page["items"].as_array().unwrap().len());
            args["marker"] = page["next_marker"].clone();
        }
        sizes
    };
    assert_eq!(
        [json!({}), json!({"all": "true"}), json!({"host": "K"})].map(&mut pages),
        [vec![4, 2], vec![4, 3], vec![2]]
    );
}

#[test]
fn bad_terms_and_limits_are_named() {
    let limits = LeaseSettings {
        max_duration: 1000,
        max_advance: 2000,
        max_leases: 2,
        max_leases_per_project: 1,
        ..settings()
    };
    let mut site = Site::new(1, &[("h", 8192)]).with(limits);
    let lease = |terms| create("a", 1, 1, terms);
    let cases = [
        (lease(json!({})), "args.lease.duration: is missing"),
        (lease(json!({"duration": 0})), "must be at least 1"),
        (lease(json!({"duration": "1h"})), "args.lease.duration: must be a whole number"),
        (lease(json!({"duration": 5, "strat": "now"})), "args.lease.strat"),
        (
            lease(json!({"duration": 5, "start": "2027-03-01 09:00"})),
            "args.lease.start: must be a time with its offset",
        ),
        (lease(json!({"end": at(5)})), "needs a start"),
        (lease(json!({"duration": 5, "image_size_mb": 1})), "there is no image"),
        (reserve("a", 1, 20, 10), "would not end after it starts"),
        (reserve("a", 1, -20, 10), "out of range"),
        (reserve("a", 1, 20, 1021), "leases.max_duration"),
        (reserve("a", 1, 2001, 2002), "leases.max_advance"),
        (create("a", 1001, 1, json!({"duration": 5})), "at most 1000 instances"),
        (update("a", json!({})), "give a name"),
        (update("a", json!({"duration": 1, "extend_by": 1})), "give only one"),
        (json!({"method": "cancel_lease"}), "args.lease_id: is missing"),
        (
            filtered(run_instance(&["vm"], 1), json!({"zonecast_lease": "x"})),
            "only for a build that a host sends back",
        ),
    ];
    for (message, expected) in cases {
        site.refuses(message, expected);
    }
    site.book(of("red", best_effort("a", 1, 5)));
    site.refuses(of("red", best_effort("b", 1, 5)), "leases.max_leases_per_project");
    site.book(of("blue", best_effort("c", 1, 5)));
    site.refuses(of("green", best_effort("d", 1, 5)), "LeaseLimitExceeded");
}

#[test]
fn secrets_reach_the_host_and_never_the_journal() {
    let mut site = Site::new(2, &[("h", 8192)]);
    let mut message = with(reserve("a", 1024, 5, 10), "_context_auth_token", "the-token".into());
    site.book(message.clone());
    message["args"]["admin_password"] = "the-password".into();
    site.refuses(message.clone(), "admin_password: a lease can keep it only if it is sealed");

    let keyed = |byte| zones::Config { keys: vec![zones::Key([byte; 32])], ..zones::Config::default() };
    site.cloud.workers.iter_mut().for_each(|worker| worker.set_zones(keyed(1)));
    site.book(message.clone());
    message["args"]["lease"] = json!({"name": "late", "start": at(8), "duration": 5});
    site.book(message);
    site.run_to(6);
    let mut secrets: Vec<_> = (site.cloud.sent.iter().filter(|(_, cast)| cast["method"] == "run_instance"))
        .map(|(_, cast)| (cast["args"]["admin_password"].as_str(), cast["_context_auth_token"].as_str()))
        .collect();
    secrets.sort();
    assert_eq!(secrets, [(None, None), (Some("the-password"), Some("the-token"))]);
    assert!(!site.cloud.journal.iter().any(|entry| str::from_utf8(&entry.body).unwrap().contains("the-")));

    site.cloud.workers[0].set_zones(keyed(2));
    site.run_to(11);
    assert_says(site.lease("late")["reason"].as_str().unwrap(), "no key of the leading worker opens");
    assert!(site.cloud.workers[0].ledger().leases().all().values().all(|it| it.spec.launch.is_none()));
}

#[test]
fn a_call_with_no_context_books_no_lease_for_a_project() {
    let mut site = Site::new(1, &[("h", 4096)]);
    let mut lease = reserve("a", 1024, 10, 20);
    lease["args"]["request_spec"]["instance_properties"] = json!({"project_id": "p"});
    site.refuses(lease, "must be the caller's project");
    assert!(site.cloud.workers[0].ledger().leases().all().is_empty());
}

#[test]
fn a_chosen_id_is_booked_once_and_a_copy_of_the_call_gets_that_lease() {
    let mut site = Site::new(1, &[("h", 8192)]);
    let asked = create("exam", 1, 1024, json!({"id": "x", "start": at(100), "duration": 10}));
    let first = site.as_call(of("red", asked.clone()));
    for _ in 0..2 {
        site.cloud.serve(0, &first, false);
        site.settle();
        assert_eq!(site.reply_to(&first).unwrap()["id"], "x");
    }
    site.refuses(of("red", asked.clone()), "LeaseExists");
    site.refuses(of("blue", asked), "LeaseExists");
    assert_eq!(site.lease("x")["project_id"], "red");
}

#[test]
fn a_chosen_id_does_not_capture_the_name_of_another_lease() {
    let mut site = Site::new(1, &[("h", 8192)]);
    site.book(create("exam", 1, 1024, json!({"id": "first", "start": at(100), "duration": 10})));
    let other = create("other", 1, 1024, json!({"id": "exam", "start": at(100), "duration": 10}));
    site.refuses(other, "is the name of another lease");
    assert_eq!(site.lease("exam")["id"], "first");

    let later = json!({"start": at(200), "duration": 10});
    site.refuses(create("first", 1, 1024, later.clone()), "is the id of another lease");
    site.book(create("second", 1, 1024, later));
    site.refuses(update("second", json!({"name": "first"})), "is the id of another lease");
}
