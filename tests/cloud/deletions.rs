//! Workers mend whatever is deleted on the broker, without a restart.

use crate::harness::{Load, Process, Zone, boot, broker, report, wait_until};

fn load() -> Load {
    Load::start(&broker::url(), &broker::url(), "")
}

#[test]
fn deletions_of_which_the_broker_says_nothing_are_mended_within_the_session() {
    let (zone, mut worker) = Zone::serving("");

    // The fanout goes with its last binding.
    zone.client.unbind(&zone.name(".journal"), &zone.name("_fanout"), "");
    zone.client.delete_queue(&zone.name(".rejected"));
    zone.client.unbind(&zone.topic, &zone.exchange, &zone.topic);

    worker.logged(&[&zone.name("_fanout"), "had been deleted"]);
    worker.logged(&[&zone.name(".rejected"), "had been deleted"]);
    wait_until("an unreadable request to find its way", || {
        zone.cast([&boot(&["bad"]).without("method")]);
        zone.client.take(&zone.name(".rejected")).is_some()
    });
    zone.report([report("h1", 1)]);
    assert_eq!(zone.fill(), ["h1"]);
    assert!(!worker.log().contains("trying again"), "{}", worker.log());
}

#[test]
fn deleting_the_fanout_and_the_journals_exchange_under_load_loses_nothing() {
    let mut load = load();

    load.strike_mid_wave(|Load { zone, .. }| {
        zone.client.delete_exchange(&zone.name("_fanout"));
        zone.client.delete_exchange(&zone.name(".journal"));
    });

    // The first worker to notice declares them again, perhaps before the others have missed them.
    let has_noticed = |worker: &Process| worker.log().contains("trying again");
    wait_until("a worker to notice", || load.workers.iter().any(has_noticed));
    load.audit();
}

/// What waits in a deleted queue goes with it, and so do the hosts' bindings with their exchange.
/// So these two are deleted between waves.
#[test]
fn claims_outlast_the_shared_queue_and_the_control_exchange() {
    let mut load = load();
    load.cast(100);
    load.settle();

    load.zone.client.delete_queue(&load.zone.topic);
    load.all_logged(&["cancelled our consumer"]);
    load.wait_ready();
    load.cast(100);
    assert_eq!(load.settle(), 200);

    load.zone.client.delete_exchange(&load.zone.exchange);
    let declared = format!("exchange `{}` had been deleted", load.zone.exchange);
    wait_until("the exchange", || load.workers.iter().any(|worker| worker.log().contains(&declared)));
    load.listen();
    load.audit();
}

#[test]
fn claims_outlast_a_journal_deleted_under_load_and_requests_wait_for_the_hosts() {
    let mut load = load();

    load.strike_mid_wave(|Load { zone, .. }| zone.client.delete_queue(&zone.name(".journal")));

    load.all_logged(&["a new epoch begins"]);
    load.report();
    assert_eq!(load.settle(), 100, "what was in hand has waited for the hosts");
    load.audit();
}

#[test]
fn a_snapshot_alone_carries_claims_past_the_loss_of_the_journal_and_of_every_worker() {
    let mut load = Load::in_zone(Zone::with_settings("snapshot_entries = 1"), &broker::url());
    load.cast(100);
    load.settle();
    // The first of these may have been taken before the last claim.
    let snapshots = |load: &Load| {
        let entries = load.zone.client.read_stream(&load.zone.name(".snapshots"));
        entries.iter().filter(|entry| !entry.exchange.as_str().is_empty() && !entry.data.is_empty()).count()
    };
    let before = snapshots(&load);
    wait_until("two more snapshots", || snapshots(&load) >= before + 2);

    load.workers.clear();
    load.zone.client.delete_queue(&load.zone.name(".journal"));
    load.add_workers(2);

    load.cast(5);
    load.report();
    assert_eq!(load.settle(), 105);
    load.audit();
}
