//! All that a run is judged by: the messages that passed the broker, in order.

use std::fmt;

use bytes::Bytes;

use super::config::Config;
use super::coverage::Fault;

/// Virtual time, or a length of it.
pub type Millis = u64;

/// A fact's place in the trace. It orders even facts of the same millisecond.
pub type Moment = usize;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trace(pub(super) Vec<(Millis, Fact)>);

#[derive(Debug, Clone, PartialEq)]
pub enum Fact {
    /// A worker started, or reloaded.
    Configured {
        worker: u64,
        config: Config,
    },
    /// A request reached the shared queue.
    Sent(Bytes),
    /// A worker took a request, with `unread` entries of the journal still before it.
    Delivered {
        worker: u64,
        session: usize,
        unread: usize,
        body: Bytes,
    },
    Acknowledged(Bytes),
    /// A report reached the journal.
    Reported(Bytes),
    /// A worker's record reached the journal, or was confirmed as if it had.
    Recorded {
        session: usize,
        is_kept: bool,
        body: Bytes,
    },
    Cast {
        queue: String,
        is_returned: bool,
        body: Bytes,
    },
    Result(Bytes),
    /// The first worker has found that the event with this id is to be published.
    EventDue(String),
    Event(Bytes),
    Reply {
        queue: String,
        body: Bytes,
    },
    Rejected {
        cause: String,
        body: Bytes,
    },
    /// The journal lost this many of its last entries, which nobody had read.
    LostUnread(usize),
    /// The journal lost entries that were read. If it is rescued, a worker that had read them all
    /// is back before any other can decide, and is spared until it has passed on what it knew.
    Broken {
        is_rescued: bool,
    },
    /// A request crashed the worker of this session.
    Poisoned {
        session: usize,
    },
    /// Something happened in one zone of a tree. The path leads there from the root.
    In {
        path: Vec<String>,
        fact: Box<Fact>,
    },
    /// An order, an answer or a reschedule left for another zone.
    Posted {
        to: String,
        body: Bytes,
    },
    /// A host in a tree failed an instance, or deleted it.
    Vacated {
        host: String,
        instance: String,
    },
    /// In a run with leases, a host's guests have changed.
    Hosting {
        host: String,
        guests: Vec<serde_json::Value>,
    },
    /// A worker found a fault, or the run did not come to rest.
    Alarm(String),
    /// A fault was injected, with the name of its victim.
    Fault(Fault, String),
    /// A line for people, which no audit reads.
    Log(String),
}

impl fmt::Display for Trace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(moment, (at, fact))| {
            writeln!(out, "#{moment:<5} {:>3}.{:03} s  {fact}", at / 1000, at % 1000)
        })
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |body| String::from_utf8_lossy(body);
        match self {
            Self::Configured { worker, config } => write!(out, "configured worker {worker}: {config:?}"),
            Self::Sent(body) => write!(out, "sent {}", text(body)),
            Self::Delivered { worker, session, body, .. } => {
                write!(out, "delivered {} to worker {worker} in session {session}", label(body))
            }
            Self::Acknowledged(body) => write!(out, "acknowledged {}", label(body)),
            Self::Reported(body) => write!(out, "reported {}", text(body)),
            Self::Recorded { session, is_kept, body } => {
                let verb = if *is_kept { "recorded" } else { "SWALLOWED" };
                write!(out, "{verb} from session {session} {}", text(body))
            }
            Self::Cast { queue, is_returned, body } => {
                write!(
                    out,
                    "{} {queue} {}",
                    if *is_returned { "RETURNED from" } else { "cast to" },
                    text(body)
                )
            }
            Self::Result(body) => write!(out, "result {}", text(body)),
            Self::EventDue(id) => write!(out, "due: event {id}"),
            Self::Event(body) => write!(out, "event {}", text(body)),
            Self::Reply { queue, body } => write!(out, "reply to {queue} {}", text(body)),
            Self::Rejected { cause, body } => write!(out, "rejected {}: {cause}", label(body)),
            Self::LostUnread(entries) => write!(out, "LOST the journal's last {entries} entries, all unread"),
            Self::Broken { is_rescued: true } => write!(out, "BREAK in the journal, with a survivor"),
            Self::Broken { is_rescued: false } => write!(out, "BREAK in the journal, with no sure survivor"),
            Self::Poisoned { session } => write!(out, "poisoned session {session}"),
            Self::In { path, fact } => write!(out, "[/{}] {fact}", path.join("/")),
            Self::Posted { to, body } => write!(out, "posted to {to} {}", label(body)),
            Self::Vacated { host, instance } => write!(out, "{host} no longer has \"{instance}\""),
            Self::Hosting { host, guests } => write!(out, "{host} has {}", serde_json::json!(guests)),
            Self::Alarm(alarm) => write!(out, "ALARM {alarm}"),
            Self::Fault(fault, victim) => write!(out, "FAULT {} ({victim})", fault.label()),
            Self::Log(line) => out.write_str(line),
        }
    }
}

/// A request's id, with another zone's note if it has one, or all of it if it has no id.
fn label(body: &[u8]) -> String {
    let request: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    if let Some(id) = request["message"]["_context_request_id"].as_str() {
        return format!("{id} {}", request["zonecast_post"]);
    }
    request["_context_request_id"].as_str().map_or_else(|| String::from_utf8_lossy(body).into(), String::from)
}
