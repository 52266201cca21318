//! All that a run is judged by, in order.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::cloud::{Call, Cloud, Kind};
use super::coverage::Fault;
use super::messages::Reply;

/// Virtual time, or a length of it.
pub type Millis = u64;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trace(pub(super) Vec<(Millis, Fact)>);

#[derive(Debug, Clone, PartialEq)]
pub enum Fact {
    /// The workers only shadow a stock scheduler.
    Shadowing,
    /// The cloud, after a change.
    State(Arc<Cloud>),
    Called(Call),
    Replied(usize, Reply),
    GaveUp(usize),
    /// A call was put in the rejected queue, as one that may crash workers.
    SetAside(usize),
    Redelivered(usize),
    /// A worker asked Placement to write, or sent a notification.
    Acted,
    /// Placement has changed these servers' allocations for a worker. A stray write has outlived its session.
    Wrote {
        servers: Vec<usize>,
        is_stray: bool,
    },
    /// A worker was told of an outage of the service with this name, or has waited 10 s for it.
    Outage {
        service: &'static str,
        is_unanswered: bool,
    },
    /// A host had no hardware left for a server.
    Bounced {
        server: usize,
        node: usize,
        kind: Kind,
    },
    /// A message for the journal or the rejected queue.
    Stored(Bytes),
    /// One worker's account of the nodes, once the cloud has been quiet for a while.
    AtRest(Vec<Account>),
    /// A worker found a fault, or the run did not come to rest.
    Alarm(String),
    Fault(Fault, String),
    /// A line for people, which no audit reads.
    Log(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Account {
    pub is_up: bool,
    pub servers: BTreeSet<usize>,
    pub claims: usize,
}

impl fmt::Display for Trace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = Arc::<Cloud>::default();
        for (moment, (at, fact)) in self.0.iter().enumerate() {
            write!(out, "#{moment:<5} {:>3}.{:03} s  ", at / 1000, at % 1000)?;
            match fact {
                Fact::State(cloud) => {
                    let old = std::mem::replace(&mut last, cloud.clone());
                    write_changes(out, &old, cloud)?;
                }
                Fact::Stored(body) => write!(out, "stored {}", String::from_utf8_lossy(body))?,
                Fact::Fault(fault, victim) => write!(out, "FAULT {} ({victim})", fault.label())?,
                Fact::Log(line) => out.write_str(line)?,
                other => write!(out, "{other:?}")?,
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

fn write_changes(out: &mut fmt::Formatter<'_>, old: &Cloud, new: &Cloud) -> fmt::Result {
    for (at, node) in new.nodes.iter().enumerate().filter(|&(at, it)| old.nodes.get(at) != Some(it)) {
        let [claimed, saved] =
            [&node.claimed, &node.saved].map(|all| Vec::from_iter(all.iter().map(|it| it.server)));
        let bare = super::Node { claimed: Vec::new(), saved: Vec::new(), ..node.clone() };
        if old.nodes.get(at).is_none_or(|it| (&it.claimed, &it.saved) == (&node.claimed, &node.saved)) {
            write!(out, "node {at} is {bare:?}; ")?;
        } else {
            write!(out, "node {at} has claimed {claimed:?} and saved {saved:?}; ")?;
        }
    }
    for (at, server) in new.servers.iter().enumerate().filter(|&(at, it)| old.servers.get(at) != Some(it)) {
        write!(out, "server {at} has {:?}, chosen {:?}; ", server.row, server.chosen)?;
    }
    for &consumer in BTreeSet::from_iter(old.consumers.keys().chain(new.consumers.keys())) {
        if old.held(consumer) != new.held(consumer) {
            write!(out, "consumer {consumer} holds {:?}; ", new.held(consumer))?;
        }
    }
    Ok(())
}
