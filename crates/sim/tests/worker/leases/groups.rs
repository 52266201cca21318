//! Every change to the calendar keeps the rules of server groups.

use super::*;
use zonecast_core::lease::{MigrationMode, Suspension};
use zonecast_core::ledger::{Record, Verdict};

fn apart(limit: u32, message: Value) -> Value {
    let group = json!({"uuid": "g", "policy": "anti-affinity", "rules": {"max_server_per_host": limit}});
    filtered(message, json!({"instance_group": group}))
}

/// The most guests that ran at once in any second until then.
fn most_awake(site: &mut Site, until: u64) -> usize {
    let awake = |second| {
        site.run_to(second);
        site.guests.values().filter(|guest| guest["state"] != "suspended").count()
    };
    (0..=until).map(awake).max().unwrap()
}

#[test]
fn a_lease_is_not_extended_or_moved_into_the_time_of_another_member() {
    for second in [0, 4] {
        let mut site = Site::new(1, &[("h", 4096)]);
        site.book(apart(1, reserve("first", 1, 2, 10)));
        site.book(apart(1, reserve("second", 1, 12, 20)));
        site.run_to(second);
        site.refuses(update("first", json!({"extend_by": 3})), "LeaseRefused");
        site.refuses(update("second", json!({"start": at(9)})), "LeaseRefused");
        site.book(update("first", json!({"extend_by": 2})));
        assert_eq!(most_awake(&mut site, 21), 1);
    }
}

#[test]
fn a_limit_above_one_counts_every_instance_and_only_those_that_run_at_once() {
    for second in [0, 4] {
        let mut site = Site::new(1, &[("h", 4096)]);
        site.book(apart(2, create("pair", 2, 1, json!({"start": at(2), "end": at(10)}))));
        site.book(apart(2, reserve("early", 1, 10, 15)));
        site.book(apart(2, reserve("late", 1, 15, 20)));
        site.run_to(second);
        site.refuses(update("pair", json!({"extend_by": 1})), "LeaseRefused");
        site.book(apart(2, reserve("beside both", 1, 10, 20)));
        assert_eq!(most_awake(&mut site, 21), 2);
    }
}

#[test]
fn a_lease_that_made_way_for_a_member_comes_back_only_after_it() {
    for (suspension, back) in [(Suspension::All, "20 resume h"), (Suspension::None, "20 run h")] {
        let mut site = Site::new(1, &[("h", 4096)]).with(LeaseSettings { suspension, ..settings() });
        site.book(apart(1, best_effort("batch", 1, 15)));
        site.run_to(2);
        site.book(apart(1, reserve("urgent", 1, 10, 20)));
        // Room that is given back makes the scheduler ask whether the victim may run on after all.
        site.book(reserve("stranger", 1, 100, 110));
        site.book(about("cancel_lease", "stranger"));
        assert_eq!(most_awake(&mut site, 40), 1);
        assert!(site.casts().contains(&back.into()), "{:?}", site.casts());
    }
}

#[test]
fn a_member_of_an_affinity_group_does_not_migrate_away_from_one_that_joins_it() {
    let mut site = Site::new(1, &[("h", 4097)])
        .with(LeaseSettings { migration: MigrationMode::YesNotransfer, ..settings() });
    site.book(in_group(best_effort("batch", 4096, 15), "affinity"));
    site.run_to(2);
    site.book(reserve("urgent", 4096, 10, 20));
    site.live.push(("k", 4096));
    site.run_to(5);
    assert_eq!(site.book(in_group(run_instance(&["vm"], 1), "affinity"))["placements"][0]["host"], "h");
    site.run_to(21);
    assert_eq!(site.casts().last().unwrap(), "20 resume h");
}

/// The member `batch` is suspended on `h` by second 10, and has room on `k` once `first` ends there at 30.
fn bound_for_a_busy_host(first: Value) -> Site {
    let mut site =
        Site::new(1, &[("h", 8)]).with(LeaseSettings { migration: MigrationMode::Yes, ..settings() });
    site.book(apart(1, best_effort("batch", 8, 60)));
    site.run_to(2);
    site.live.push(("k", 8));
    site.run_to(3);
    site.book(first);
    site.book(reserve("urgent", 8, 10, 200));
    site
}

fn migrates_at(site: &mut Site) -> u64 {
    site.run_to(31);
    site.log.iter().find(|(_, method, _)| method == "live_migration").expect("it migrates").0
}

#[test]
fn a_suspended_member_migrates_only_once_the_member_on_its_next_host_has_gone() {
    let first = reserve("first", 4, 5, 30);
    assert_eq!(migrates_at(&mut bound_for_a_busy_host(first.clone())), 11);
    assert_eq!(migrates_at(&mut bound_for_a_busy_host(apart(1, first))), 30);
}

#[test]
fn no_member_is_booked_where_a_suspended_one_is_to_wait() {
    let mut site = bound_for_a_busy_host(reserve("first", 4, 5, 30));
    site.book(apart(1, reserve("early", 1, 5, 15)));
    site.run_to(12);
    site.refuses(apart(1, reserve("late", 1, 20, 25)), "LeaseRefused");
    site.book(reserve("stranger", 1, 20, 25));
    assert_eq!(migrates_at(&mut site), 15);
}

#[test]
fn the_fold_refuses_a_revision_that_breaks_the_rule_which_it_names() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(apart(1, reserve("first", 1, 2, 10)));
    site.book(apart(1, reserve("second", 1, 12, 20)));
    let (before, read) = (site.cloud.workers[0].ledger().clone(), site.cloud.journal.len());
    site.book(update("first", json!({"extend_by": 2})));
    let records =
        site.cloud.journal[read..].iter().map(|it| serde_json::from_slice::<Record>(&it.body).unwrap());
    let extension = records.flat_map(|record| record.ops).find(|op| matches!(op, Op::Lease(_))).unwrap();
    let extension = serde_json::to_string(&extension).unwrap();

    let verdict = |text: &str| before.clone().apply(&serde_json::from_str(text).unwrap());
    let too_long = extension.replace(r#""stop":12,"end":12"#, r#""stop":13,"end":13"#);
    let as_released = too_long.replace("group_rules", "unknown");
    let verdicts = [&extension, &too_long, &as_released].map(|text| verdict(text));
    assert_eq!(verdicts, [Verdict::Held, Verdict::Lost, Verdict::Held]);
}

#[test]
fn nothing_joins_an_affinity_group_while_its_lease_starts_anew_on_another_host() {
    let together =
        |message| filtered(message, json!({"instance_group": {"uuid": "g", "policy": "affinity"}}));
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
    site.book(together(create("pair", 2, 1024, json!({"start": at(1), "end": at(50)}))));
    site.cloud.wait(1);
    site.settle();
    let (_, cast) = site.cloud.sent.iter().rfind(|(_, cast)| cast["method"] == "run_instance").unwrap();
    let (host, failure) =
        (cast["args"]["instance"]["host"].as_str().unwrap(), zonecast_core::model::Failure::unexplained());
    let back = wire::node::send_back(&cast.to_string(), host, &failure);
    site.cloud.deliver(0, &serde_json::from_str(&back).unwrap(), false);
    while !site.told("pair").contains(&"moved") && site.cloud.now.as_secs() < 5 {
        site.cloud.wait(1);
    }
    site.refuses(together(run_instance(&["plain"], 1024)), "is moving to another host");
}
