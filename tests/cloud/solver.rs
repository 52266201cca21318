//! Joint placement, in a worker and offline.

use std::fs;

use serde_json::Value;

use crate::harness::{Message, SLOT_MB, Zone, assert_mentions, boot, report, zonecast};

fn sized(id: &str, slots: usize) -> Message {
    boot(&[id]).flavor("memory_mb", slots * SLOT_MB)
}

#[test]
fn a_worker_solves_a_backlog_and_overbooks_nothing() {
    let (zone, mut worker) =
        Zone::serving("use_json = true\n[solver_scheduler]\nscheduler_host_solver = 'fast'");
    zone.report((0..8).map(|host| report(&format!("h{host}"), 10)));
    zone.catch_up();
    let requests: Vec<_> = (0..100).map(|number| sized(&format!("i{number}"), 1)).collect();
    // The broker delivers them to a worker that is stopped, so it finds many at once.
    worker.signal("STOP");
    zone.cast(&requests);
    worker.signal("CONT");
    let tally = zone.tally_all(Default::default(), &requests);
    assert_eq!((tally.audit(10).values().map(Vec::len).sum::<usize>(), tally.refusals()), (80, 20));
    worker.terminate();
    assert!(worker.final_count("claims_solved") > 0);
}

#[test]
fn plan_joint_answers_each_line_in_order_and_ends_a_batch_at_a_report() {
    let folder = tempfile::tempdir().unwrap();
    let lines =
        |messages: &[Message]| messages.iter().map(|message| format!("{}\n", message.0)).collect::<String>();
    let first =
        lines(&[sized("a", 3), sized("b", 5)]) + "unreadable\n" + &lines(&[sized("c", 6), sized("d", 9)]);
    fs::write(folder.path().join("hosts"), lines(&[report("h", 8), report("k", 6)])).unwrap();
    fs::write(folder.path().join("requests"), first + &lines(&[report("new", 9), sized("e", 9)])).unwrap();

    let arguments = ["plan", "--hosts", "hosts", "requests", "--joint", "--json"];
    let output = zonecast().current_dir(&folder).args(arguments).output().unwrap();
    let host = |line| serde_json::from_str::<Value>(line).unwrap()["placements"][0]["host"].to_string();
    let hosts: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(host).collect();
    assert_eq!(hosts.join(" ").replace('"', ""), "h h null k null new");
    let account = "placed 3 of 4 instances, where greedy places 2; proved optimal in count";
    assert_mentions(str::from_utf8(&output.stderr).unwrap(), &[account]);
}
