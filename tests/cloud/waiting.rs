//! A boot waits in the queue, as the commands show it.

use crate::harness::{Process, Zone, assert_mentions, wait_until};
use crate::node::{host, ready};

#[test]
fn a_boot_waits_until_it_is_started_deleted_or_out_of_time() {
    let (zone, _worker) = Zone::serving("[quota]\ninstances = 1");
    let _node =
        ready(Process::spawn(&mut zone.command(&["node", "--driver", "simulated", "--host", &host("only")])));
    wait_until("the host to report", || zone.says(0, "hosts").contains("1 up"));
    let boot = |code, rest: &str| zone.says(code, &format!("boot {rest} --flavor m1.small --project shop"));
    boot(0, "first --queue 10m");
    assert_mentions(&boot(0, "second --queue 10m --no-wait"), &["waiting", "over quota"]);
    boot(0, "urgent --queue 10m --priority 5 --no-wait");
    assert_mentions(&zone.says(0, "show second"), &["place 2", "over quota"]);
    assert_mentions(&zone.says(0, "status"), &["2 instances for room"]);
    assert_mentions(&boot(3, "hasty --queue 1s"), &["it waited 1 s in vain"]);
    assert_mentions(&boot(3, "many --queue 10m --count 2"), &["even in an empty zone"]);
    boot(2, "never --queue 2w");

    zone.says(0, "delete urgent");
    zone.says(0, "delete first");
    wait_until("the second to run", || zone.says(0, "list").contains("active"));
    let list = zone.says(0, "list");
    assert!(list.contains("second") && !list.contains("urgent") && !list.contains("waiting"), "{list}");
}

#[test]
fn an_ordinary_boot_evicts_a_spot_instance_which_waits_again_and_returns() {
    let (zone, _worker) = Zone::serving("preemption_notice_time = 2");
    let _node =
        ready(Process::spawn(&mut zone.command(&["node", "--driver", "simulated", "--host", &host("only")])));
    wait_until("the host to report", || zone.says(0, "hosts").contains("1 up"));
    let capacity = || -> serde_json::Value {
        serde_json::from_str(&zone.says(0, "capacity --memory 1 --vcpus 0 --disk 0 --quick --json")).unwrap()
    };
    let whole = format!("--memory {} --vcpus 1 --disk 1G", capacity()["fit"]);
    zone.says(0, &format!("boot crunch {whole} --preemptible --queue 10m --priority -1"));
    assert_mentions(&zone.says(0, "list"), &["preemptible", "yes"]);
    assert_mentions(
        &zone.says(0, &format!("explain {whole}")),
        &["Would evict 1 preemptible instance", "crunch"],
    );
    assert_mentions(
        &zone.says(0, &format!("capacity {whole} --quick")),
        &["Room for 0", "Room for 1 by evicting 1"],
    );
    zone.says(3, &format!("boot other {whole} --preemptible"));

    assert_mentions(&zone.says(0, &format!("boot web {whole}")), &["active"]);
    assert_mentions(&zone.says(0, "show crunch"), &["evicting", "it was evicted", "place 1, priority -1"]);
    zone.says(0, "delete web");
    wait_until("the victim to run again", || zone.says(0, "list").contains("active"));
    assert_mentions(&zone.says(0, "list"), &["crunch", "yes"]);
}
