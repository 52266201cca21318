//! All that a run is judged by, in order: the messages that passed the brokers, and what befell the guests.

use std::fmt;

use bytes::Bytes;

use super::config::Config;
use super::coverage::Fault;
use super::hardware::Holding;
use super::layout::Host;

/// Virtual time, or a length of it.
pub type Millis = u64;

/// A fact's place in the trace. It orders even facts of the same millisecond.
pub type Moment = usize;

/// Memory in MB, and vCPUs.
pub type Size = [i64; 2];

/// What a driver says when it fails.
pub const DRIVERS_WORDS: &str = "volume group vg7 is full";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trace(pub(super) Vec<Entry>);

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub at: Millis,
    pub zone: usize,
    pub fact: Fact,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GuestState {
    pub size: Size,
    pub holding: Holding,
    pub power: Power,
    /// A migration is bringing it.
    pub is_arriving: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Running,
    Paused,
    /// It is stopped, suspended or not yet built, and takes no memory.
    Off,
}

#[derive(Debug, Clone, PartialEq)]
pub enum DiskChange {
    Made,
    /// An evacuee is built on it.
    Taken,
    /// The host `user` was the last to be given it.
    Destroyed {
        user: String,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Fact {
    /// A zone exists. The path leads there from the root.
    Zone {
        path: Vec<String>,
    },
    Host(Host),
    /// A worker started, or reloaded.
    Configured {
        worker: u64,
        config: Config,
    },
    /// A request reached the shared queue, from a client or else from this host.
    Sent {
        host: Option<String>,
        body: Bytes,
    },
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
    /// A host's queue was deleted with this cast in it.
    CastLost(Bytes),
    Result(Bytes),
    /// The first worker has found that the event with this id is to be published, in a ledger of this epoch.
    EventDue {
        id: String,
        epoch: usize,
    },
    Event(Bytes),
    Reply {
        queue: String,
        body: Bytes,
    },
    Rejected {
        cause: String,
        body: Bytes,
    },
    /// An order, an answer or a reschedule left for another zone.
    Posted {
        to: String,
        body: Bytes,
    },
    /// A hypervisor's guest appeared, changed or went.
    Guest {
        host: String,
        instance: String,
        state: Option<GuestState>,
    },
    /// An active guest is about to stop without its agent: it crashes, its machine goes down, or it wishes to.
    Halted {
        host: String,
        instance: String,
        is_own_wish: bool,
    },
    /// A host did something to an instance's disk on shared storage.
    Disk {
        host: String,
        instance: String,
        change: DiskChange,
    },
    DriverFailed {
        host: String,
        instance: String,
        verb: &'static str,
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
    /// All work has ended, and so many of the zone's requests have a hold or a hand-over left.
    AtRest {
        open_delegations: usize,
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
        self.0.iter().enumerate().try_for_each(|(moment, Entry { at, zone, fact })| {
            writeln!(out, "#{moment:<5} {:>3}.{:03} s  z{zone}  {fact}", at / 1000, at % 1000)
        })
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |body| String::from_utf8_lossy(body);
        match self {
            Self::Zone { path } => write!(out, "zone /{}", path.join("/")),
            Self::Host(host) => write!(out, "{host:?}"),
            Self::Configured { worker, config } => write!(out, "configured worker {worker}: {config:?}"),
            Self::Sent { host: None, body } => write!(out, "sent {}", text(body)),
            Self::Sent { host: Some(host), body } => write!(out, "sent by {host} {}", text(body)),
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
                let verb = if *is_returned { "RETURNED from" } else { "cast to" };
                write!(out, "{verb} {queue} {}", text(body))
            }
            Self::CastLost(body) => write!(out, "LOST the cast {}", text(body)),
            Self::Result(body) => write!(out, "result {}", text(body)),
            Self::EventDue { id, .. } => write!(out, "due: event {id}"),
            Self::Event(body) => write!(out, "event {}", text(body)),
            Self::Reply { queue, body } => write!(out, "reply to {queue} {}", text(body)),
            Self::Rejected { cause, body } => write!(out, "rejected {}: {cause}", label(body)),
            Self::Posted { to, body } => write!(out, "posted to {to} {}", label(body)),
            Self::Guest { host, instance, state: None } => {
                write!(out, "guest \"{instance}\" has left {host}")
            }
            Self::Guest { host, instance, state: Some(GuestState { size, holding, power, is_arriving }) } => {
                let place = if *is_arriving { "arriving at" } else { "on" };
                write!(out, "guest \"{instance}\" {place} {host} is {power:?}, of size {size:?}")?;
                if *holding == Holding::default() { Ok(()) } else { write!(out, ", with {holding:?}") }
            }
            Self::Halted { host, instance, is_own_wish } => {
                let verb = if *is_own_wish { "SHUTS DOWN" } else { "DIES" };
                write!(out, "guest \"{instance}\" {verb} on {host}")
            }
            Self::Disk { host, instance, change } => {
                write!(out, "disk of \"{instance}\" on {host}: {change:?}")
            }
            Self::DriverFailed { host, instance, verb } => {
                write!(out, "{host} FAILS to {verb} \"{instance}\"")
            }
            Self::LostUnread(entries) => write!(out, "LOST the journal's last {entries} entries, all unread"),
            Self::Broken { is_rescued: true } => write!(out, "BREAK in the journal, with a survivor"),
            Self::Broken { is_rescued: false } => write!(out, "BREAK in the journal, with no sure survivor"),
            Self::Poisoned { session } => write!(out, "poisoned session {session}"),
            Self::AtRest { open_delegations } => {
                write!(out, "at rest, with {open_delegations} open delegations")
            }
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
