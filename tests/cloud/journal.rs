//! The journal warms new workers, holds no secret, and takes records from workers alone.

use lapin::types::{AMQPValue, FieldTable};
use serde_json::Value;

use crate::harness::{Caller, Zone, boot, json_properties, report, select_hosts, unwrapped};

#[test]
fn a_new_worker_knows_the_hosts_and_their_claims_without_a_new_report() {
    let (zone, mut first) = Zone::with_hosts([report("h1", 3)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);
    first.terminate();
    zone.report([report("reported-to-nobody", 1)]);

    let _second = zone.worker();

    assert_eq!(zone.fill(), ["h1", "h1", "reported-to-nobody"]);
}

/// The records that a worker wrote in filling a host `h1` of one slot, in a zone of its own.
fn records_that_fill_h1() -> Vec<Vec<u8>> {
    let (zone, _worker) = Zone::with_hosts([report("h1", 1)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);
    let journal = zone.name(".journal");
    let entries = zone.client.read_stream(&journal).into_iter();
    entries.filter(|entry| entry.exchange.as_str() == journal).map(|entry| entry.data).collect()
}

#[test]
fn a_record_counts_only_if_it_came_through_the_journals_exchange() {
    let records = records_that_fill_h1();
    let (zone, _worker) = Zone::with_hosts([report("h1", 1)]);
    let (journal, fanout) = (zone.name(".journal"), zone.name("_fanout"));
    let mut disguise = FieldTable::default();
    for header in ["x-exchange", "x-routing-key", "exchange"] {
        disguise.insert(header.into(), AMQPValue::LongString(journal.as_str().into()));
    }
    let cases = [
        // name, exchange, headers, whether the host is still free
        ("the fanout", fanout.as_str(), FieldTable::default(), true),
        ("the default exchange", "", FieldTable::default(), true),
        ("the fanout, with headers", &fanout, disguise.clone(), true),
        ("the default exchange, with headers", "", disguise, true),
        (
            "the journal's exchange, which shows that the records are good",
            &journal,
            FieldTable::default(),
            false,
        ),
    ];
    for (name, exchange, headers, free) in cases {
        for record in &records {
            zone.client.publish(exchange, &journal, record, json_properties().with_headers(headers.clone()));
        }
        zone.catch_up();

        assert_eq!(zone.call(select_hosts(1)).is_ok(), free, "{name}");
    }
}

#[test]
fn a_report_counts_only_if_it_came_through_the_fanout() {
    let (zone, _worker) = Zone::serving("");
    zone.observe("compute.#");
    let journal = zone.name(".journal");

    zone.client.publish_all("", &journal, [report("by-default-exchange", 1).bytes()]);
    zone.client.publish_all(&journal, &journal, [report("by-journal-exchange", 1).bytes()]);
    zone.report([report("by-fanout", 1)]);

    assert_eq!(zone.fill(), ["by-fanout"]);
}

#[test]
fn no_reply_goes_to_one_of_the_zones_own_queues() {
    let (zone, mut worker) = Zone::with_hosts([report("h1", 1)]);

    for queue in ["", ".journal", ".snapshots", ".archive", ".rejected"].map(|suffix| zone.name(suffix)) {
        for caller in [Caller::Nova2013, Caller::Oslo] {
            zone.cast([&select_hosts(1).called_by(caller, &queue)]);
            zone.cast([&select_hosts(1).with("method", "no_such_method").called_by(caller, &queue)]);
        }
    }
    zone.catch_up();
    worker.terminate();

    assert_eq!(zone.unfinished_requests(), 0);
    for stream in [".journal", ".snapshots", ".archive"].map(|suffix| zone.name(suffix)) {
        let entries = zone.client.read_stream(&stream);
        assert!(entries.iter().all(|entry| !entry.exchange.as_str().is_empty()), "a reply is in {stream}");
    }
    // A reply sent to the shared queue would have been read from there, and rejected.
    let rejected = zone.client.consume(&zone.name(".rejected")).drain();
    assert!(rejected.len() >= 8, "the unknown methods are missing");
    for delivery in rejected {
        assert_ne!(unwrapped(&delivery.data)["method"], Value::Null, "a reply was delivered");
    }
}

#[test]
fn secrets_reach_neither_the_journal_nor_the_log_nor_a_result() {
    const SECRET: &str = "planted-secret";
    let (zone, mut worker) = Zone::serving("debug = true");
    zone.report([report("h1", 1)]);
    let secretive = |instance| {
        boot(&[instance])
            .with("_context_auth_token", SECRET)
            .with("args.admin_password", SECRET)
            .with("args.injected_files", serde_json::json!([["/etc/key", SECRET]]))
            .spec("instance_properties.user_data", SECRET)
    };

    let tally = zone.burst(&[secretive("placed"), secretive("refused")]);
    zone.cast([&secretive("rejected").flavor("memory_mb", -1)]);
    let (_, cause) = zone.rejected();
    worker.terminate();

    assert_eq!((tally.casts.len(), tally.refusals()), (1, 1));
    let journal = zone.client.read_stream(&zone.name(".journal"));
    let entries = journal.iter().map(|entry| String::from_utf8_lossy(&entry.data).into_owned());
    for text in entries.chain([worker.log(), cause, format!("{:?}", tally.results)]) {
        assert!(!text.contains(SECRET), "{text}");
    }
}
