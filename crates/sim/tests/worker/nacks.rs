//! Queues that refuse messages.

use super::*;

fn is_to_full_host(to: &Destination) -> bool {
    matches!(to, Destination::Host { host, .. } if &**host == "full")
}

impl Cloud {
    /// Lets time pass while the broker nacks what `is_full` picks, and returns how often it did.
    fn wait_with_nacks(&mut self, seconds: u32, is_full: impl Fn(&Destination) -> bool) -> usize {
        let mut nacks = 0;
        for _ in 0..seconds {
            self.now += TICK;
            self.advance(0);
            self.read_journal();
            while !self.unconfirmed.is_empty() || !self.unconfirmed_events.is_empty() {
                let nacked: Vec<_> = self.unconfirmed.extract_if(.., |(_, it)| is_full(&it.to)).collect();
                nacks += nacked.len();
                self.confirm();
                nacked.into_iter().for_each(|(worker, it)| self.tell(worker, Input::Nacked { id: it.id }));
                self.read_journal();
            }
        }
        nacks
    }

    fn rejected_queues(&self) -> Vec<RejectedQueue> {
        let queue = |(to, _): &(Destination, Value)| match to {
            Destination::Rejected { queue, .. } => Some(*queue),
            _ => None,
        };
        self.sent.iter().filter_map(queue).collect()
    }
}

/// Its first request, for the instance `a`, waits for the queue of the host `full`.
fn cloud_with_a_full_host() -> Cloud {
    let mut cloud = Cloud::new(1, &[("full", 4096), ("other", 3072)]);
    cloud.deliver(0, &run_instance(&["a"], 2048), false);
    assert_eq!(cloud.wait_with_nacks(5, is_to_full_host), 4);
    assert_eq!((cloud.sent.len(), cloud.acknowledged.len()), (0, 0));
    cloud
}

#[test]
fn a_nacked_result_ends_its_request_and_is_not_repeated_to_the_other_listeners() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.deliver(0, &run_instance(&["a"], 2048), false);
    assert_eq!(cloud.wait_with_nacks(5, |to| *to == Destination::Results), 1);
    assert_eq!((cloud.cast_hosts(), cloud.acknowledged.as_slice()), (vec!["h"], &[1][..]));
}

#[test]
fn a_nacked_cast_goes_to_the_same_host_once_its_queue_has_room() {
    let mut cloud = cloud_with_a_full_host();
    // Even a queue that is gone may have passed on the first copy.
    cloud.without_queue = vec!["full"];
    cloud.wait(10);
    assert!(cloud.sent.is_empty());
    cloud.without_queue.clear();
    cloud.wait(15);
    assert_eq!((cloud.cast_hosts(), cloud.results().len(), cloud.acknowledged.len()), (vec!["full"], 1, 1));
}

#[test]
fn a_nacked_cast_is_not_repeated_once_the_host_lists_the_instance_or_the_claim_has_ended() {
    let listed = |cloud: &mut Cloud| cloud.list("full", 4096, json!(["a"]));
    let released = |cloud: &mut Cloud| cloud.deliver(0, &release("a"), false);
    for happen in [listed, released] {
        let mut cloud = cloud_with_a_full_host();
        happen(&mut cloud);
        cloud.wait(15);
        assert!(cloud.casts().is_empty() && cloud.acknowledged.contains(&1));
    }
}

#[test]
fn a_nacked_command_that_a_move_overtakes_fails_before_it_is_acknowledged() {
    let mut cloud = Cloud::new(1, &[("full", 4096), ("other", 3072)]);
    cloud.ask(&run_instance(&["a"], 2048), false);
    cloud.describe(
        "compute",
        "full",
        json!({"memory_mb": 4096, "instances": ["a"], "confirms_commands": true}),
    );
    cloud.deliver(0, &admin("pause", json!({"instance_uuid": "a"})), false);
    let tag = cloud.last_tag;
    assert!(cloud.wait_with_nacks(1, is_to_full_host) > 0);
    cloud.ask(&with(super::moves::resize("a", 1024), "_context_is_admin", true.into()), false);
    cloud.list("other", 3072, json!(["a"]));
    cloud.settle();
    assert_eq!((cloud.used_mb(["full", "other"]), cloud.acknowledged.contains(&tag)), ([0, 1024], false));

    cloud.now += TICK;
    cloud.advance(0);
    cloud.confirm();
    assert!(!cloud.acknowledged.contains(&tag), "its failure has yet to be read back");
    cloud.settle();

    let [result] = cloud.workers[0].ledger().actions_of("a") else { panic!("it has one result") };
    assert_eq!((&*result.action, result.failure.is_some()), ("pause", true));
    assert!(cloud.acknowledged.contains(&tag));
}

#[test]
fn a_request_that_waits_holds_up_no_trial_and_no_drain_and_restarts_count_as_no_trial() {
    let mut cloud = cloud_with_a_full_host();
    for _ in 0..8 {
        cloud.reconnect(0);
        cloud.deliver(0, &run_instance(&["a"], 2048), true);
        assert!(cloud.wait_with_nacks(2, is_to_full_host) > 0);
    }
    // Delivered twice over, it is tried alone.
    let suspect = run_instance(&["b"], 3072);
    (0..2).for_each(|_| cloud.deliver(0, &suspect, true));
    cloud.wait_with_nacks(2, is_to_full_host);
    assert_eq!((cloud.results().len(), cloud.rejected_queues()), (2, vec![]));
    cloud.tell(0, Input::Drain);
    assert!(cloud.workers[0].is_drained());
}

#[test]
fn a_request_that_waits_too_long_is_kept_with_its_claim_and_sooner_if_it_crowds_out_others() {
    for (prefetch, seconds) in [(256, 600), (1, 10)] {
        let mut cloud = cloud_with_a_full_host();
        cloud.workers[0].set_prefetch(prefetch);
        cloud.wait_with_nacks(seconds - 5, is_to_full_host);
        assert!(cloud.sent.is_empty());
        cloud.wait_with_nacks(20, is_to_full_host);
        assert_eq!((cloud.rejected_queues(), cloud.results().len()), (vec![RejectedQueue::Kept], 0));
        assert_eq!(cloud.acknowledged, [1]);

        cloud.ask(&run_instance(&["a"], 2048), false);
        assert_eq!(cloud.cast_hosts(), ["full"], "a retry repeats the cast");
    }
}

#[test]
fn a_nacked_rejection_waits_if_it_is_to_be_kept_and_junk_does_not() {
    let mut cloud = cloud_with_a_full_host();
    cloud.workers[0].set_prefetch(1);
    cloud.deliver(0, &json!("junk"), false);
    cloud.wait_with_nacks(60, |to| is_to_full_host(to) || matches!(to, Destination::Rejected { .. }));
    assert_eq!(cloud.acknowledged, [2]);
    cloud.wait(15);
    assert_eq!((cloud.rejected_queues(), cloud.acknowledged.len()), (vec![RejectedQueue::Kept], 2));
}
