//! Finds out whether a host is alive, by asking it for a report.

use std::time::Duration;

use super::job::{Job, JobId, message_id};
use super::scribe::Waiter;
use super::{Destination, Worker};
use crate::api::{PROBE_TIME, ProbeReply as Probed};
use crate::ledger::ReportMark;
use crate::model::ApiError;
use crate::wire::publish_service_capabilities;

/// The time that even a long silent host has to answer.
const MIN_PROBE_TIME: Duration = Duration::from_secs(5);

/// A host that has been asked for a report.
pub struct Probe {
    /// `None` once it has passed, and the journal is being read up to that moment.
    deadline: Option<Duration>,
    /// The last report of each of its nodes before that.
    marks: Vec<Option<ReportMark>>,
}

impl Worker {
    /// `None` while the answer is awaited. The job then runs again.
    pub(super) fn probe(&mut self, id: JobId, job: &mut Job, name: &str) -> Result<Option<Probed>, ApiError> {
        let ledger = self.planner.ledger();
        let nodes = || ledger.hosts_named(name).iter().map(|&node| ledger.host(node));
        ledger.known_hosts(name)?;
        let marks: Vec<_> = nodes().map(|node| node.last_live_report()).collect();
        let probe = job.probe.get_or_insert_with(|| {
            let mut queues: Vec<_> = nodes().map(|node| (node.topic.clone(), node.name.clone())).collect();
            queues.dedup();
            for (topic, host) in queues {
                let body = publish_service_capabilities(message_id(job.message.key, 0, &topic));
                self.outbox.publish(Destination::Host { topic, host }, body, None);
            }
            let ages = ledger.hosts_named(name).iter().filter_map(|&node| ledger.report_age(node));
            let age = ages.min().map_or(PROBE_TIME, |ticks| Duration::from_secs(ticks.into()));
            let deadline = self.clock + PROBE_TIME.saturating_sub(age).max(MIN_PROBE_TIME);
            Box::new(Probe { deadline: Some(deadline), marks: marks.clone() })
        });
        let answered = marks.iter().zip(&probe.marks).any(|(now, before)| now.is_some() && now != before);
        if answered || probe.deadline.is_none() {
            return Ok(Some(Probed { answered }));
        }
        if probe.deadline.take_if(|deadline| *deadline <= self.clock).is_some() {
            self.scribe.mark(Waiter::Job(id));
        } else {
            self.postpone(id, job);
        }
        Ok(None)
    }
}
