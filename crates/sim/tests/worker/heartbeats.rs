//! A host that has nothing new says only that.

use zonecast_core::plan::roster::HostState;

use super::*;

impl Cloud {
    fn report_whole(&mut self, sequence: u64, instances: Value) {
        let report = json!({
            "memory_mb": 4096, "memory_mb_used": 0, "instances": instances, "sequence": sequence, "sends_heartbeats": true,
        });
        self.describe("compute", "h", report);
        self.wait(1);
    }

    /// Returns how often `h` is asked for a whole report within the next second.
    fn beat(&mut self, sequence: u64, since: u64) -> usize {
        self.sent.clear();
        self.append(
            Origin::Fanout,
            wire::node::heartbeat("h", sequence, since, Some(json!({"cpu.load": 0.5}))),
        );
        self.wait(1);
        self.asks()
    }

    fn asks(&self) -> usize {
        let to_h =
            self.sent.iter().filter(|(to, _)| matches!(to, Destination::Host { host, .. } if &**host == "h"));
        to_h.filter(|(_, cast)| cast["method"] == "publish_service_capabilities").count()
    }

    fn state_of_h(&self) -> HostState {
        HostState::of(self.workers[0].ledger().compute_host("h").unwrap())
    }
}

fn reported() -> Cloud {
    let mut cloud = Cloud::new(2, &[]);
    cloud.report_whole(1, json!(["a"]));
    cloud
}

#[test]
fn heartbeats_keep_a_host_up_with_its_guests_and_bring_it_back_from_a_silence() {
    let mut cloud = reported();
    assert!((2..100).all(|sequence| cloud.beat(sequence, 1) == 0));
    assert_eq!((cloud.state_of_h(), cloud.workers[0].status().instances), (HostState::Up, 1));
    assert_eq!(cloud.workers[0].ledger().compute_host("h").unwrap().readings.metrics["cpu.load"], 0.5);

    cloud.wait(Rules::default().service_down_time + 2);
    assert_eq!(cloud.state_of_h(), HostState::Silent);
    assert_eq!((cloud.beat(100, 1), cloud.state_of_h()), (0, HostState::Up));
}

#[test]
fn a_heartbeat_for_a_report_that_the_zone_lacks_counts_for_nothing_and_one_worker_asks() {
    let mut cloud = reported();
    assert!((3..70).all(|sequence| cloud.beat(sequence, 2) == 1));
    assert_eq!(cloud.state_of_h(), HostState::Silent);

    let mut cloud = reported();
    cloud.order("host_down", json!({"host": "h"}));
    assert_eq!((cloud.beat(2, 1), cloud.state_of_h()), (1, HostState::Down));

    let mut cloud = Cloud::new(2, &[]);
    cloud.wait(2);
    assert_eq!((cloud.beat(2, 1), cloud.workers[0].ledger().host_count()), (1, 0));
}

#[test]
fn a_host_is_asked_for_its_list_once_the_ledger_has_dropped_a_guest_that_was_in_it() {
    let mut cloud = reported();
    cloud.order("release_instance", json!({"instance_uuid": "a", "position": u32::MAX}));
    assert_eq!((cloud.workers[0].status().instances, cloud.beat(2, 1)), (0, 1));
    cloud.report_whole(3, json!(["a"]));
    assert_eq!((cloud.workers[0].status().instances, cloud.beat(4, 3)), (1, 0));
}

#[test]
fn a_worker_from_a_snapshot_takes_heartbeats_as_the_others_do() {
    let mut cloud = reported();
    cloud.beat(2, 1);
    cloud.restart_from_snapshot(1);
    (3..80).for_each(|sequence| _ = cloud.beat(sequence, 1));
    assert!(
        cloud.state_of_h() == HostState::Up && cloud.workers.iter().all(|it| it.stats().disagreements == 0)
    );
}

#[test]
fn after_a_break_a_host_is_asked_before_its_next_heartbeat() {
    let mut cloud = reported();
    cloud.lose_journal();
    cloud.sent.clear();
    cloud.wait(5);
    assert_eq!(cloud.workers[0].ledger().epoch(), 1);
    assert!(cloud.asks() > 0);
}

#[test]
fn a_node_whose_counter_restarts_does_not_revive_its_old_report() {
    let mut cloud = reported();
    assert_eq!(cloud.beat(5000, 1), 0);
    cloud.report_whole(1, json!([]));
    assert_eq!((cloud.workers[0].status().instances, cloud.beat(2, 1)), (1, 1));
    cloud.wait(Rules::default().service_down_time + 2);
    assert_eq!((cloud.beat(3, 1), cloud.state_of_h()), (1, HostState::Silent));
    cloud.report_whole(4, json!([]));
    assert_eq!((cloud.workers[0].status().instances, cloud.beat(5, 4)), (0, 0));
}
