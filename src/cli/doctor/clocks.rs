//! This machine's clock, against the times in what enters the journal.
//!
//! A worker stamps each record. A node's clock shows only if its `sequence` is a time.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::finding::Findings;
use crate::bus::Examiner;
use crate::cli::render::{counted, some_of};
use crate::worker::{Origin, Standing};

/// Well above the second to which a stamp is cut.
const TOLERANCE_SECONDS: f64 = 5.0;

/// The years 2001 to 2096. A `sequence` that is in it, in any unit, is taken for a time.
const PLAUSIBLE_SECONDS: std::ops::Range<f64> = 1e9..4e9;

/// By how many seconds each writer's clock is ahead of this machine's.
#[derive(Default)]
struct Leads {
    workers: BTreeMap<String, f64>,
    nodes: BTreeMap<String, f64>,
}

pub async fn check(
    examiner: &Examiner,
    standing: Option<&Standing>,
    time: Duration,
    findings: &mut Findings,
) {
    let mut leads = Leads::default();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    if let Err(error) =
        examiner.listen(time, |origin, body, stamp| _ = leads.note(origin, body, stamp, now())).await
    {
        return findings.about("permissions").not_allowed(format!("the clocks were not checked: {error}"));
    }
    let machine = |id: &str| {
        let worker = standing?.workers.iter().find(|worker| worker.id == id)?;
        Some(format!("the worker on {}", worker.about.machine))
    };
    let workers =
        leads.workers.iter().map(|(id, lead)| (machine(id).unwrap_or(format!("worker {id}")), lead));
    let astray: Vec<_> = (workers.chain(leads.nodes.iter().map(|(host, lead)| (host.clone(), lead))))
        .filter(|(_, lead)| lead.abs() > TOLERANCE_SECONDS)
        .map(|(who, lead)| format!("{who} ({lead:+.0} s)"))
        .collect();
    let heard =
        format!("{} and {}", counted(leads.workers.len(), "worker"), counted(leads.nodes.len(), "node"));
    let seconds = time.as_secs();
    findings.about("clocks");
    if !astray.is_empty() {
        let text = format!("this machine's clock differs from that of {}", some_of(&astray, astray.len()));
        findings.warning(text, "run NTP on each, such as with `timedatectl set-ntp true`");
    } else if leads.workers.is_empty() && leads.nodes.is_empty() {
        findings.warning(
            format!("nobody wrote a time to the journal in {seconds} s"),
            "start a worker, or raise --listen",
        );
    } else {
        findings.ok(format!("this machine agrees with the {heard} heard in {seconds} s"));
    }
}

impl Leads {
    fn note(&mut self, origin: Origin, body: &[u8], stamp: Option<u64>, now_seconds: f64) -> Option<()> {
        let body: Value = serde_json::from_slice(body).ok()?;
        let (leads, who, sent) = match origin {
            Origin::Worker => {
                (&mut self.workers, format!("{:016x}", body["worker"].as_u64()?), stamp? as f64)
            }
            Origin::Fanout => {
                let sequence = body["args"]["capabilities"]["sequence"].as_f64()?;
                let mut readings = [1.0, 1e3, 1e6, 1e9].into_iter().map(|per_second| sequence / per_second);
                let sent = readings.find(|seconds| PLAUSIBLE_SECONDS.contains(seconds))?;
                (&mut self.nodes, body["args"]["host"].as_str()?.to_owned(), sent)
            }
            Origin::Stranger => return None,
        };
        // A delay only ever makes a clock seem slow.
        let lead = leads.entry(who).or_insert(f64::MIN);
        *lead = lead.max(sent - now_seconds);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_clock_is_judged_by_its_promptest_message_and_a_counter_is_no_clock() {
        const NOW: u64 = 1_800_000_000;
        let mut leads = Leads::default();
        for stamp in [Some(NOW - 1), Some(NOW - 30), None] {
            leads.note(Origin::Worker, br#"{"worker": 255}"#, stamp, NOW as f64);
        }
        for (host, sequence) in [("seconds", NOW - 60), ("micros", (NOW + 90) * 1_000_000), ("counter", 7)] {
            let report = json!({"args": {"host": host, "capabilities": {"sequence": sequence}}});
            leads.note(Origin::Fanout, report.to_string().as_bytes(), None, NOW as f64);
        }
        assert_eq!(json!(leads.workers), json!({"00000000000000ff": -1.0}));
        assert_eq!(json!(leads.nodes), json!({"seconds": -60.0, "micros": 90.0}));
    }
}
