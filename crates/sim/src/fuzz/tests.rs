use bytes::Bytes;
use zonecast_core::worker::Destination;

use super::*;
use crate::corpus::{self, assert_survives, assert_survives_damage};

fn seeds(target: &str) -> Vec<Vec<u8>> {
    corpus::seeds(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."), target)
}

#[test]
fn every_target_survives_its_seeds_and_damage_to_them() {
    let targets = [
        ("posts", posts as fn(&[u8])),
        ("records", records),
        ("reports", reports),
        ("requests", requests),
        ("rules", rules),
        ("snapshots", snapshots),
    ];
    for (name, target) in targets {
        for seed in seeds(name) {
            assert_survives_damage(name, target, &seed);
        }
    }
}

/// A seed that its parser turns away leads the fuzzer nowhere.
#[test]
fn the_seeds_are_in_todays_formats() {
    let check = |target, is_good: &dyn Fn(&[u8]) -> bool| {
        for line in seeds(target).iter().flat_map(|seed| lines(seed)).filter(|line| !line.is_empty()) {
            assert!(is_good(line), "{target}: {}", String::from_utf8_lossy(line));
        }
    };
    check("records", &|line| serde_json::from_slice::<Record>(line).is_ok());
    check("reports", &|line| ReportReader::default().fold(line, &mut Ledger::default()).is_ok());
    check("requests", &|line| zonecast_core::wire::read_request(line).is_ok());
    for seed in seeds("snapshots") {
        Ledger::load(&packed(&seed)).unwrap();
    }
}

#[test]
fn the_seeds_of_posts_are_taken_and_lead_to_a_host() {
    for seed in seeds("posts") {
        let (sent, seed) = (run_with_child(&seed).sent, String::from_utf8_lossy(&seed));
        assert!(!sent.iter().any(|(to, _)| matches!(to, Destination::Rejected { .. })), "{seed}: {sent:?}");
        let tells_of_a_host = |(to, body): &(_, Bytes)| {
            matches!(to, Destination::Results | Destination::Parent { .. })
                && str::from_utf8(body).unwrap().contains(r#""host":"far""#)
        };
        assert!(sent.iter().any(tells_of_a_host), "{seed}: {sent:?}");
    }
}

#[test]
fn no_number_in_a_record_a_snapshot_or_a_post_makes_a_sum_overflow() {
    let extremes = [i64::MIN.into(), i64::MAX.into(), u32::MAX.into(), i128::from(u64::MAX)];
    for (name, target) in [("records", records as fn(&[u8])), ("snapshots", snapshots), ("posts", posts)] {
        for seed in seeds(name) {
            let runs: Vec<_> = seed.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).collect();
            for at in (0..runs.len()).filter(|&at| runs[at][0].is_ascii_digit()) {
                for extreme in extremes.map(|extreme| extreme.to_string().into_bytes()) {
                    assert_survives(
                        name,
                        target,
                        &[runs[..at].concat(), extreme, runs[at + 1..].concat()].concat(),
                    );
                }
            }
        }
    }
}
