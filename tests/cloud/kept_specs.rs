//! A drain obeys what each instance was booted with.

use crate::harness::{Process, Zone, assert_mentions, wait_until};
use crate::node::{host, ready};

#[test]
fn a_drain_moves_an_affinity_group_whole_and_leaves_what_no_host_suits_until_it_is_overruled() {
    let (zone, _worker) = Zone::serving("");
    let [old, second, third] = ["old", "second", "third"].map(host);
    let start = |host: &str, traits: &str| {
        let mut command = zone.command(&["node", "--driver", "simulated", "--host", host]);
        ready(Process::spawn(command.env("ZONECAST_NODE__TRAITS", traits)))
    };
    let _old = start(&old, "CUSTOM_NVME");
    wait_until("the host to report", || zone.says(0, "hosts").contains("1 up"));
    zone.says(0, "boot fast --flavor m1.small --spec trait:CUSTOM_NVME=required");
    zone.says(0, "boot db --flavor m1.small --count 3 --group db --policy affinity");
    let _others = [&second, &third].map(|host| start(host, "CUSTOM_HDD"));
    wait_until("the others to report", || zone.says(0, "hosts").contains("3 up"));

    for flag in [" --dry-run", ""] {
        let said = zone.says(3, &format!("host drain {old}{flag}"));
        assert_mentions(&said, &["3 instances.", "2 with the wrong traits (CUSTOM_NVME required)"]);
    }
    let list = zone.says(0, "list");
    let mut counts = [&second, &third].map(|host| list.matches(host.as_str()).count());
    counts.sort_unstable();
    assert_eq!(counts, [0, 3], "{list}");

    zone.says(0, &format!("host drain {old} --ignore-spec"));
    assert_mentions(&zone.says(0, "show fast"), &["trait:CUSTOM_NVME=required"]);
}
