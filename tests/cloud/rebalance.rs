//! `zonecast rebalance`.

use serde_json::{Value, json};
use tempfile::{NamedTempFile, tempdir};

use crate::harness::{SLOT_MB, Zone, assert_mentions, boot, release, report, wait_until};
use crate::node::{host, ready, spawn, truth};

fn boot_on(zone: &Zone, instance: &str, slots: usize, host: &str) {
    let request = boot(&[instance]).flavor("memory_mb", slots * SLOT_MB);
    zone.call(request.with("args.filter_properties.force_hosts", host)).unwrap();
}

#[test]
fn a_chain_is_carried_out_only_with_apply_and_it_and_a_drain_end_after_their_guests_arrive() {
    let (zone, states) = (Zone::new(), [(); 3].map(|()| tempdir().unwrap()));
    let _worker = zone.worker();
    let hosts = ["large", "medium", "small"].map(host);
    let nodes = [(0, 8), (1, 5), (2, 3)].map(|(at, slots): (usize, usize)| {
        let memory_mb = (slots * SLOT_MB).to_string();
        spawn(&zone, &hosts[at], states[at].path(), &[("MEMORY_MB", &memory_mb), ("BUILD_TIME", "0.5")])
    });
    let _nodes = nodes.map(ready);
    let runs_on = |instance, at: usize| truth(states[at].path(), &hosts[at], instance) == "active";
    wait_until("the hosts to report", || zone.says(0, "hosts").contains("3 up"));
    boot_on(&zone, "a", 4, &hosts[0]);
    boot_on(&zone, "b", 3, &hosts[1]);
    wait_until("both to run", || zone.says(0, "list").matches("active").count() == 2);

    let plan = zone.says(0, "rebalance --memory 8G");
    assert_mentions(&plan, &["With 2 moves there is room for 1", "Proved fewest", "Nothing has moved"]);
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, zone.says(0, "hosts --json")).unwrap();
    assert_eq!(zone.says(0, &format!("rebalance --memory 8G --hosts {}", file.path().display())), plan);
    let capped = zone.says(3, "rebalance --memory 8G --max-moves 1 --apply");
    assert_mentions(&capped, &["no plan of up to 1 move does better", "nothing was moved"]);
    assert!(runs_on("a", 0) && runs_on("b", 1));

    assert_mentions(&zone.says(0, "rebalance --memory 8G --apply"), &["The plan is carried out."]);
    assert!(runs_on("a", 1) && runs_on("b", 2));
    assert_mentions(&zone.says(0, "rebalance --memory 8G"), &["No move is needed"]);

    zone.says(0, &format!("host drain {}", hosts[1]));
    assert!(runs_on("a", 0));
}

#[test]
fn a_step_waits_for_the_room_that_it_needs_and_none_follows_one_that_fails() {
    let (zone, _worker) = Zone::serving("");
    let listing = |host, slots, guests: &[(&str, usize)]| {
        let entry = |(id, slots): &(&str, usize)| json!({"uuid": id, "memory_mb": slots * SLOT_MB});
        let used_mb = guests.iter().map(|guest| guest.1 * SLOT_MB).sum::<usize>();
        let listed = guests.iter().map(entry).collect::<Value>();
        report(host, slots).capability("instances", listed).capability("memory_mb_used", used_mb)
    };
    zone.report([
        listing("large", 8, &[("a", 4)]),
        listing("medium", 5, &[("b", 3)]),
        listing("small", 3, &[]),
    ]);
    let apply = |flag| zone.start(&format!("rebalance --memory=8G --apply {flag}"));
    let next_move = || zone.next_cast("live_migration")["instance"]["uuid"].take();

    let failing = apply("--json");
    assert_eq!(next_move(), "b");
    zone.call(release("b").with("args.host", "small")).unwrap();
    failing.ends(1, &[r#""proved_fewest":true"#, "stopped after 0 of 2 moves", "b: it was released"]);

    // Had it not waited for `medium` to let go, the second move would have been refused.
    let waiting = apply("--move-timeout=2");
    assert_eq!(next_move(), "b");
    zone.report([listing("small", 3, &[("b", 3)])]);
    waiting.ends(4, &["stopped after 0 of 2 moves", "medium still counts it"]);
}
