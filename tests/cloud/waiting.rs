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
