//! The rejected queue and the hosts' queues, which may hold messages that nobody reads.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::finding::Findings;
use super::replicas::{self, Owner, WeakQueues};
use crate::api::ZoneStatus;
use crate::bus::{Depth, Error, Examiner, HostQueue, Likeness};
use crate::cli::client::within;
use crate::cli::render::{counted, some_of};
use crate::model::{COMPUTE, Name};
use crate::plan::roster::HostState;
use crate::settings::Settings;

/// Each question about a queue takes a channel and several round trips.
const ASKED_AT_ONCE: usize = 16;

pub async fn check(
    examiner: &Examiner,
    zone_status: Option<&ZoneStatus>,
    timeout: Duration,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    match within(timeout, examiner.rejected_depth()).await {
        Ok(Some(Depth { messages: 0, .. })) => findings.ok("the rejected queue is empty"),
        Ok(Some(Depth { messages, .. })) => findings.warning(
            format!("the rejected queue holds {}", counted(messages as usize, "message")),
            "see `zonecast rejected list`, then retry or drop them",
        ),
        Ok(None) => {}
        Err(error) => excuse(error, findings)?,
    }
    // Only a worker knows the hosts.
    let Some(zone_status) = zone_status else { return Ok(()) };
    check_hosts(examiner, zone_status, timeout, findings.about("queues"))
        .await
        .or_else(|error| excuse(error, findings))
}

/// Tells which hosts' queues are weaker than those that an agent would declare.
pub async fn compare_hosts(
    examiner: &Examiner,
    zone_status: &ZoneStatus,
    settings: &Settings,
    timeout: Duration,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let mut weak = WeakQueues::of(Owner::Hosts);
    for ((host, _), likeness) in
        of_each_host(zone_status, |host| examiner.compare_host_queue(host, timeout)).await
    {
        match likeness {
            Ok(Likeness::Differs(mut differences)) => weak.note(&queue_of(host), &mut differences),
            Ok(Likeness::Absent | Likeness::Down) => {}
            Err(error) => return excuse(error.into(), findings),
        }
    }
    weak.report(settings, findings);
    Ok(())
}

async fn of_each_host<'a, F: Future>(
    zone_status: &'a ZoneStatus,
    ask: impl Fn(&'a str) -> F,
) -> impl Iterator<Item = (&'a (Name, HostState), F::Output)> {
    let asks = stream::iter(&zone_status.some_hosts).map(|(host, _)| ask(host));
    zone_status.some_hosts.iter().zip(asks.buffered(ASKED_AT_ONCE).collect::<Vec<_>>().await)
}

fn queue_of(host: &str) -> String {
    format!("queue `{COMPUTE}.{host}`")
}

fn excuse(error: anyhow::Error, findings: &mut Findings) -> anyhow::Result<()> {
    let Some(Error::Misconfigured(refusal)) = error.downcast_ref() else { return Err(error) };
    findings.about("permissions").not_allowed(refusal.clone());
    Ok(())
}

async fn check_hosts(
    examiner: &Examiner,
    zone_status: &ZoneStatus,
    timeout: Duration,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let (mut unread, mut unreachable) = (BTreeSet::new(), BTreeSet::new());
    let mut down = Vec::new();
    for ((host, state), queue) in of_each_host(zone_status, |host| examiner.host_queue(host, timeout)).await {
        match queue? {
            HostQueue::Down => down.push(queue_of(host)),
            HostQueue::Up(Depth { messages: messages @ 1.., consumers: 0 }) => {
                _ = unread.insert(format!("{host} ({messages})"))
            }
            HostQueue::Up(Depth { consumers: 0, .. }) | HostQueue::Absent if *state == HostState::Up => {
                _ = unreachable.insert(host)
            }
            _ => {}
        }
    }
    if !unread.is_empty() {
        findings.problem(
            format!("casts wait unread for {}", some_of(&unread)),
            "start `zonecast node` there; if the host is dead, fence it, run `zonecast host down`, and delete its queue",
        );
    }
    if !unreachable.is_empty() {
        findings.warning(
            format!("nobody reads a queue `compute.<host>` for {}", some_of(&unreachable)),
            "start `zonecast node` there, with this zone's control_exchange",
        );
    }
    let (checked, total) = (zone_status.some_hosts.len(), zone_status.hosts_by_state.values().sum::<usize>());
    if total == 0 {
        findings.about("hosts").problem("no host has reported".into(), "run `zonecast node` on one");
    } else if unread.is_empty() && unreachable.is_empty() {
        findings.ok(format!("no casts wait unread; checked {checked} of {}", counted(total, "host")));
    }
    if !down.is_empty() {
        replicas::report_down_queues(&down, findings);
    }
    Ok(())
}
