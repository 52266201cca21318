//! This machine's clock, against the AMQP timestamps of the records and reports that enter the journal.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::finding::Findings;
use crate::api::ZoneStatus;
use crate::bus::Examiner;
use crate::cli::render::{counted, some_of};
use crate::cli::status::hosts_out_of_step;
use crate::worker::Origin;

/// How long to listen, if the zone has no time of its own to compare with.
const LISTEN_TIME: Duration = Duration::from_secs(3);

/// Well above the second to which a stamp is cut.
const TOLERANCE_SECONDS: f64 = 5.0;

/// By how many seconds each writer's clock is ahead of this machine's.
#[derive(Default)]
struct Leads {
    workers: BTreeMap<String, f64>,
    nodes: BTreeMap<String, f64>,
}

pub async fn check(
    examiner: &Examiner,
    zone_status: Option<&ZoneStatus>,
    listen: Option<Duration>,
    findings: &mut Findings,
) {
    match (listen, zone_status.and_then(|status| Some((status, status.clocks.time?)))) {
        (None, Some((status, zone_time))) => compare_with_zone(status, zone_time, findings.about("clocks")),
        _ => compare_with_writers(examiner, zone_status, listen.unwrap_or(LISTEN_TIME), findings).await,
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn compare_with_zone(status: &ZoneStatus, zone_time: i64, findings: &mut Findings) {
    const CURE: &str = "run NTP on each, such as with `timedatectl set-ntp true`";
    let lead = zone_time as f64 - now();
    if lead.abs() > TOLERANCE_SECONDS {
        findings.warning(format!("this machine's clock differs from the zone's time ({lead:+.0} s)"), CURE);
    } else if !status.clocks.hosts_ahead.is_empty() {
        findings.warning(format!("the zone's time differs from that of {}", hosts_out_of_step(status)), CURE);
    } else {
        findings.ok("this machine agrees with the zone's time");
    }
}

async fn compare_with_writers(
    examiner: &Examiner,
    zone_status: Option<&ZoneStatus>,
    time: Duration,
    findings: &mut Findings,
) {
    let mut leads = Leads::default();
    if let Err(error) =
        examiner.listen(time, |origin, body, stamp| _ = leads.note(origin, body, stamp, now())).await
    {
        return findings.about("permissions").not_allowed(format!("the clocks were not checked: {error}"));
    }
    let machine = |id: &str| {
        let worker = zone_status?.workers.iter().find(|worker| worker.id == id)?;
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
        let text = format!("this machine's clock differs from that of {}", some_of(&astray));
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
        let sent = stamp? as f64;
        let body: Value = serde_json::from_slice(body).ok()?;
        let (leads, who) = match origin {
            Origin::Worker => (&mut self.workers, format!("{:016x}", body["worker"].as_u64()?)),
            Origin::Fanout | Origin::Node(_) => (&mut self.nodes, body["args"]["host"].as_str()?.to_owned()),
            Origin::Unknown => return None,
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
    fn a_clock_is_judged_by_its_promptest_message() {
        const NOW: u64 = 1_800_000_000;
        let mut leads = Leads::default();
        for stamp in [Some(NOW - 1), Some(NOW - 30), None] {
            leads.note(Origin::Worker, br#"{"worker": 255}"#, stamp, NOW as f64);
        }
        for (host, stamp) in [("slow", Some(NOW - 60)), ("fast", Some(NOW + 90)), ("unstamped", None)] {
            let report = json!({"args": {"host": host}});
            leads.note(Origin::Fanout, report.to_string().as_bytes(), stamp, NOW as f64);
        }
        assert_eq!(json!(leads.workers), json!({"00000000000000ff": -1.0}));
        assert_eq!(json!(leads.nodes), json!({"slow": -60.0, "fast": 90.0}));
    }
}
