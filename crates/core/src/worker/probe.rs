//! Finds out whether a host is alive, by asking it for a report.

use std::time::Duration;

use super::context::Context;
use super::job::{Job, Next, State, message_id};
use super::{Destination, reply};
use crate::api::{PROBE_TIME, ProbeReply};
use crate::ledger::{HostId, ReportMark};
use crate::wire::publish_service_capabilities;

/// The time that even a long silent host has to answer.
const MIN_PROBE_TIME: Duration = Duration::from_secs(5);

/// A host that has been asked for a report.
pub struct Probe {
    /// It is `None` once it has passed, and the journal is being read up to that moment.
    deadline: Option<Duration>,
    /// The last report of each of the host's nodes before it was asked.
    marks: Vec<Option<ReportMark>>,
}

pub fn step(host: &str, job: &mut Job, cx: &mut Context) -> Next {
    let nodes = match cx.ledger.known_hosts(host) {
        Ok(nodes) => nodes,
        Err(error) => return reply::with(Err::<(), _>(error), job, cx),
    };
    let marks: Vec<_> = nodes.iter().map(|&node| cx.ledger.host(node).last_live_report()).collect();
    let State::Probing(probe) = &mut job.state else {
        job.state = State::Probing(Probe { deadline: Some(ask(nodes, job, cx)), marks });
        return Next::Postpone;
    };
    let answered = marks.iter().zip(&probe.marks).any(|(now, before)| now.is_some() && now != before);
    match probe.deadline {
        Some(deadline) if !answered && cx.now < deadline => Next::Postpone,
        Some(_) if !answered => {
            probe.deadline = None;
            Next::Sync
        }
        _ => reply::with(Ok(ProbeReply { answered }), job, cx),
    }
}

/// Asks each of a host's services for a report, and returns how long to wait.
fn ask(nodes: &[HostId], job: &Job, cx: &mut Context) -> Duration {
    let hosts = nodes.iter().map(|&node| cx.ledger.host(node));
    let mut queues: Vec<_> = hosts.map(|host| (host.topic.clone(), host.name.clone())).collect();
    queues.dedup();
    for (topic, host) in queues {
        let body = publish_service_capabilities(message_id(job.message.key, 0, &topic));
        cx.outbox.publish(Destination::Host { topic, host }, body, None);
    }
    let age_ticks = nodes.iter().filter_map(|&node| cx.ledger.report_age(node)).min();
    let age = age_ticks.map_or(PROBE_TIME, |ticks| Duration::from_secs(ticks.into()));
    cx.now + PROBE_TIME.saturating_sub(age).max(MIN_PROBE_TIME)
}
