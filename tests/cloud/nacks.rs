//! A queue that is full or missing costs its own messages time, and nothing else.

use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;
use tempfile::tempdir;

use crate::harness::{Process, Zone, assert_mentions, boot, report, unique_id, wait_until};
use crate::node::{host, ready, spawn};

fn no_room() -> [(&'static str, AMQPValue); 2] {
    [("x-max-length", AMQPValue::LongInt(0)), ("x-overflow", AMQPValue::LongString("reject-publish".into()))]
}

/// Binds a queue that refuses every message, and returns its name.
pub fn bind_full_queue(zone: &Zone, exchange: &str, key: &str) -> String {
    let queue = format!("full-{}", unique_id());
    zone.client.declare_queue(&queue, QueueDeclareOptions::exclusive(), &no_room());
    zone.client.bind(&queue, exchange, key);
    queue
}

#[track_caller]
fn assert_undisturbed(zone: &Zone, mut worker: Process) {
    worker.terminate();
    assert!(!worker.log().contains("trying again"), "{}", worker.log());
    assert_eq!(zone.unfinished_requests(), 0);
    assert_mentions(&zone.operate(&["rejected", "list", "--timeout=90"]).1, &["has 0 messages"]);
}

#[test]
fn full_queues_on_the_results_the_events_the_journal_and_a_host_end_no_session() {
    let (zone, mut worker) = Zone::serving("");
    bind_full_queue(&zone, &zone.exchange, &zone.name("_results"));
    bind_full_queue(&zone, &zone.exchange, &zone.name("_events"));
    bind_full_queue(&zone, &zone.name(".journal"), "");
    zone.report([report("h1", 1)]);
    zone.unplug("h1");
    let full = bind_full_queue(&zone, &zone.exchange, "compute.h1");

    let waiting = boot(&["waiting"]);
    zone.cast([&waiting]);
    worker.logged(&["a queue refused", "compute.h1"]);
    zone.report([report("h2", 3)]);
    assert_eq!(zone.fill(), ["h2"; 3]);
    for recipient in ["results", "events", "the journal"] {
        worker.logged(&["a queue refused", recipient]);
    }
    zone.client.delete_queue(&full);
    zone.observe("compute.h1");

    assert_eq!(zone.outcome(&waiting).hosts(), ["h1"]);
    assert_undisturbed(&zone, worker);
}

#[test]
fn an_order_and_its_answer_are_sent_again_and_place_once() {
    let child = Zone::new();
    let parent = Zone::with_settings(&format!("zone_name = 'top'\n{}", child.as_child("east")));
    let (mut below, mut above) = (child.worker(), parent.worker());
    child.report([report("h1", 2)]);
    let answers = format!("{}_answers.#", child.topic);
    let full = [&child.topic, &answers].map(|key| bind_full_queue(&child, &child.exchange, key));

    // The zones' own queues take these messages all the same.
    assert_eq!(parent.ask(&boot(&["vm"])).result.placements[0].host, "h1");
    above.logged(&["a queue refused", "child zone `east`"]);
    below.logged(&["a queue refused", "parent zone `top."]);
    wait_until("the order to come again", || below.log().matches("answered the parent").count() > 1);
    full.iter().for_each(|queue| child.client.delete_queue(queue));

    assert_eq!(parent.ask(&boot(&["second"])).result.placements[0].host, "h1");
    assert!(parent.ask(&boot(&["third"])).result.placements.is_empty());
    assert!(!(above.log() + &below.log()).contains("trying again"));
}

#[test]
fn a_reschedule_and_a_command_do_not_vanish_while_the_shared_queue_is_unbound() {
    let (zone, state, h1) = (Zone::new(), tempdir().unwrap(), host("h1"));
    let mut worker = zone.worker();
    // Its reports are nacked, and reach the journal all the same.
    bind_full_queue(&zone, &zone.name("_fanout"), "");
    let options = [("FAILURE_RATE", "1")];
    let mut node = ready(spawn(&zone, &h1, state.path(), &options));
    node.signal("STOP");
    let request = boot(&["vm"]);
    assert_eq!(zone.ask(&request).result.placements[0].host, h1);
    worker.terminate();
    zone.client.unbind(&zone.topic, &zone.exchange, &zone.topic);

    node.signal("CONT");
    node.logged(&["did not take a message", "binding is missing"]);
    assert_mentions(&zone.says(1, "boot web --memory 32M"), &["did not take a message"]);

    // It binds the queue again, and has no other host for the instance.
    let _worker = zone.worker();
    zone.outcome(&request).refusal();
    assert!(!node.log().contains("connected"), "it kept its link: {}", node.log());
    zone.client.delete_queue(&format!("compute.{h1}"));
}

#[test]
fn a_dead_letter_that_is_refused_waits_and_repeats_none_of_those_behind_it() {
    let zone = Zone::new();
    let (bounded, unsorted) = (zone.name(".rejected"), zone.name(".rejected.unsorted"));
    zone.client.declare_queue(&bounded, QueueDeclareOptions::durable(), &no_room());
    zone.client.declare_queue(&unsorted, QueueDeclareOptions::durable(), &[]);
    zone.client.publish_all("", &unsorted, [b"junk".to_vec(), boot(&["vm"]).bytes()]);

    let mut worker = zone.worker();
    worker.logged(&["cannot sort the dead letters", "refused"]);
    zone.client.delete_queue(&bounded);

    let count = |queue: &str| zone.client.inspect(queue).message_count();
    worker.logged(&[&bounded, "had been deleted"]);
    wait_until("the junk and the request", || {
        count(&bounded) == 1 && count(&zone.name(".rejected.kept")) > 0
    });
    worker.terminate();
    assert_eq!((count(&zone.name(".rejected.kept")), count(&unsorted)), (1, 0));
}
