//! The bodies of the targets in `fuzz/`. Each takes any bytes, and panics only if it has found a fault.

mod solo;
#[cfg(test)]
mod tests;

use std::io::Write;

use lz4_flex::frame::FrameEncoder;
use serde_json::{Value, json};

use solo::{HOSTS, Solo};
use zonecast_core::ledger::{Anchor, Ledger, Record};
use zonecast_core::wire::ReportReader;

fn lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|&byte| byte == b'\n').take(8)
}

/// Each line is a request, which a worker must see through to its acknowledgement.
pub fn requests(input: &[u8]) {
    let mut solo = Solo::new();
    lines(input).for_each(|line| solo.serve(line));
}

/// Each line is a request or another zone's message, or else a child's reply, for a worker with one child.
/// `$TRAIL` stands for the trail of its last order, which a fuzzer could not guess.
pub fn posts(input: &[u8]) {
    run_with_child(input);
}

fn run_with_child(input: &[u8]) -> Solo {
    let mut solo = Solo::with_child();
    for line in lines(input).filter(|line| !line.is_empty()) {
        let line = match str::from_utf8(line) {
            Ok(text) => text.replace("$TRAIL", &solo.last_trail()).into_bytes(),
            Err(_) => line.to_vec(),
        };
        if line.starts_with(br#"{"question""#) { solo.reply(&line) } else { solo.deliver(&line) }
    }
    solo.finish();
    assert_storable(solo.ledger());
    solo
}

/// Each line is a report. Whatever hosts they make can be stored, and planned on.
pub fn reports(input: &[u8]) {
    let mut solo = Solo::new();
    lines(input).for_each(|line| solo.report(line));
    solo.serve(&boot(&json!({}), &json!({}), &json!({})));
    assert_storable(solo.ledger());
}

/// Two lines, a key and a value, which the rules get as an extra spec, an image property and a hint.
pub fn rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (key, value) = text.split_once('\n').unwrap_or(("query", &text));
    let (table, none) = (json!({key: value.trim_end_matches('\n')}), json!({}));
    let mut solo = Solo::new();
    for request in [boot(&table, &none, &none), boot(&none, &table, &none), boot(&none, &none, &table)] {
        solo.serve(&request);
    }
}

/// Each line is a record of the journal.
pub fn records(input: &[u8]) {
    let mut ledger = Ledger::default();
    for host in HOSTS {
        ReportReader::default().fold(host.as_bytes(), &mut ledger).expect("it is a good report");
    }
    for record in lines(input).filter_map(|line| serde_json::from_slice::<Record>(line).ok()) {
        ledger.open_record(&record);
        record.ops.iter().for_each(|op| _ = ledger.apply(op));
    }
    assert_storable(&ledger);
}

/// A snapshot, both as it is and with all after its first line compressed, which a fuzzer cannot do.
pub fn snapshots(input: &[u8]) {
    for snapshot in [input, &packed(input)] {
        if let Ok(mut ledger) = Ledger::load(snapshot) {
            assert_storable(&ledger);
            ledger.apply(&ledger.next_tick());
            ledger.carryovers().for_each(drop);
        }
    }
}

fn packed(snapshot: &[u8]) -> Vec<u8> {
    let (header, body) = snapshot.split_at(memchr::memchr(b'\n', snapshot).map_or(0, |end| end + 1));
    let mut encoder = FrameEncoder::new(header.to_vec());
    encoder.write_all(body).expect("it is written to memory");
    encoder.finish().expect("it is written to memory")
}

fn boot(specs: &Value, image: &Value, hints: &Value) -> Vec<u8> {
    let flavor = json!({"memory_mb": 512, "vcpus": 1, "root_gb": 1, "extra_specs": specs});
    let spec = json!({"instance_type": flavor, "image": {"properties": image}, "num_instances": 2});
    let args = json!({"request_spec": spec, "filter_properties": {"scheduler_hints": hints}});
    json!({"method": "run_instance", "args": args}).to_string().into_bytes()
}

fn assert_storable(ledger: &Ledger) {
    let snapshot = ledger.snapshot(Anchor::default());
    let loaded = Ledger::load(&snapshot).expect("a ledger's own snapshot loads");
    assert!(loaded.snapshot(Anchor::default()) == snapshot, "a snapshot changed on its way");
}
