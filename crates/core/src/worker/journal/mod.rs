//! A worker's side of the journal: reading it, keeping it short, and recovering from a break in it.
//!
//! After connecting, the client finds a ledger that it can trust. It goes on from where it left off, or
//! from a snapshot, or, if the journal has a break, through a new epoch.

mod carryovers;
mod cursor;
mod writer;

use std::time::Duration;

pub use writer::{JournalWriter, Waiter, Waiters};

use super::outbox::Outbox;
use super::{Command, Destination, Entry, Origin};
use crate::ledger::{
    Admission, Epoch, FORMAT, Header, Ledger, Op, Record, Rules, Tick, Unloadable, Verdict, WorkerId,
    format_of,
};
use carryovers::Carryovers;
use cursor::{Cursor, Familiarity};

/// How long a worker that has seen no tick waits before it appends one.
pub const TICK: Duration = Duration::from_secs(1);

/// Towards the next snapshot, this many bytes count as one entry, since they take as long to replay.
const ENTRY_BYTES: u64 = 2048;

/// An idle worker appends an empty record this often, so that `status` knows that it runs.
const PRESENCE_TICKS: Tick = 30;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Offline,
    /// The client is reading the journal, up to the record that it appended on connecting.
    CatchingUp,
    Serving,
}

/// How the worker's ledger relates to the journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum SyncState {
    /// The worker has no ledger yet.
    #[default]
    New,
    /// The journal carries on from the ledger, as far as the worker knows.
    InSync,
    /// The journal does not carry on from the ledger.
    Broken,
    /// No snapshot helped, so the client is reading the journal for a later epoch than its own.
    Searching { highest_epoch: u32 },
}

/// What the worker must do about an entry.
pub enum Reading<'a> {
    Nothing,
    Report {
        /// The host whose account sent the report, where accounts have roles.
        only_host: Option<&'a str>,
    },
    Record(Record),
    Break,
    /// The worker must stop, for this reason.
    Fault(String),
}

/// What a new worker would have to replay.
#[derive(Debug, Default)]
struct Backlog {
    entries: u64,
    bytes: u64,
}

/// The rules from this worker's settings. They become the zone's through the journal.
#[derive(Debug, Default)]
struct OwnRules {
    rules: Rules,
    /// It rises each time that the rules change.
    version: u64,
    /// This version has yet to be seen in the journal.
    is_pending: bool,
}

#[derive(Default)]
pub struct JournalClient {
    pub writer: JournalWriter,
    phase: Phase,
    sync: SyncState,
    cursor: Cursor,
    backlog: Backlog,
    carryovers: Carryovers,
    own_rules: OwnRules,
    /// A ledger that the client has yet to bring into the zone.
    imported: Option<Ledger>,
    /// When to append a tick. It is `None` while the worker's own tick is on the way.
    tick_due: Option<Duration>,
}

impl JournalClient {
    pub fn new(worker: WorkerId, rules: Rules) -> Self {
        Self {
            own_rules: OwnRules { rules, version: 0, is_pending: true },
            ..Self::for_transfer(worker, None)
        }
    }

    /// Makes a client that leaves the zone's rules as they are.
    pub fn for_transfer(worker: WorkerId, imported: Option<Ledger>) -> Self {
        Self { writer: JournalWriter::new(worker), imported, ..Self::default() }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn deadline(&self) -> Option<Duration> {
        let tick_due = if self.phase == Phase::Serving { self.tick_due } else { None };
        tick_due.into_iter().chain(self.writer.deadline()).min()
    }

    pub fn connect(&mut self, outbox: &mut Outbox) {
        self.phase = Phase::CatchingUp;
        match self.sync {
            SyncState::InSync => self.start_reading(outbox),
            _ => outbox.push(Command::ReadSnapshot),
        }
    }

    pub fn disconnect(&mut self) {
        self.phase = Phase::Offline;
        self.carryovers.disconnect();
        self.writer.disconnect();
    }

    /// Starts to read the journal, and returns whether the snapshot has replaced the ledger.
    pub fn resume_from(
        &mut self,
        snapshot: Option<&[u8]>,
        ledger: &mut Ledger,
        outbox: &mut Outbox,
    ) -> Result<bool, String> {
        let is_loaded = match snapshot.map_or(Ok(false), |snapshot| self.load_if_newer(snapshot, ledger)) {
            Ok(is_loaded) => is_loaded,
            Err(newer @ Unloadable::Newer(_)) => {
                return Err(format!("cannot read the zone's snapshot: {newer}"));
            }
            Err(damaged) => {
                tracing::warn!("skipped the zone's snapshot: {damaged}");
                false
            }
        };
        if is_loaded || matches!(self.sync, SyncState::New | SyncState::InSync) {
            self.sync = SyncState::InSync;
        } else {
            self.sync = SyncState::Searching { highest_epoch: ledger.epoch() };
            self.cursor = Cursor::default();
        }
        self.start_reading(outbox);
        Ok(is_loaded)
    }

    fn load_if_newer(&mut self, snapshot: &[u8], ledger: &mut Ledger) -> Result<bool, Unloadable> {
        let (header, _) = Header::split(snapshot)?;
        if header.position <= ledger.position() {
            return Ok(false);
        }
        let loaded = Ledger::load(snapshot)?;
        if loaded.epoch() > ledger.epoch() && Carryovers::are_taken_by(&loaded) {
            // This worker may know of claims that were lost in the break, and that nobody else does.
            self.carryovers.add(ledger);
        }
        *ledger = loaded;
        self.cursor = Cursor::at(header.anchor);
        tracing::info!(hosts = ledger.host_count(), "loaded a snapshot");
        Ok(true)
    }

    fn start_reading(&mut self, outbox: &mut Outbox) {
        outbox.push(Command::ReadJournal { from: self.cursor.rewind() });
        self.writer.sync(Waiter::CaughtUp);
    }

    /// Takes the next step once all that the journal held has been read. Returns whether to serve.
    pub fn on_caught_up(&mut self, ledger: &Ledger) -> bool {
        if let SyncState::Searching { highest_epoch } = self.sync {
            self.writer.begin_epoch(Epoch { number: highest_epoch + 1, rules: ledger.rules().clone() });
        } else if let Some(imported) = &self.imported {
            let number = ledger.epoch().max(imported.epoch()) + 1;
            self.writer.begin_epoch(Epoch { number, rules: imported.rules().clone() });
        } else if self.own_rules.is_pending {
            self.append_rules();
        } else {
            self.phase = Phase::Serving;
            return true;
        }
        self.writer.sync(Waiter::CaughtUp);
        false
    }

    pub fn read<'a>(&mut self, entry: &'a Entry, now: Duration) -> Reading<'a> {
        self.writer.on_entry(now);
        if matches!(self.sync, SyncState::InSync) && self.cursor.misses_start(entry) {
            // Folding on until a record shows the break would make up hosts' events, and carry those over.
            return Reading::Break;
        }
        match self.cursor.advance(entry) {
            Familiarity::Folded => return Reading::Nothing,
            Familiarity::Changed => return Reading::Break,
            Familiarity::New => {}
        }
        self.backlog.entries += 1;
        self.backlog.bytes += entry.body.len() as u64;
        match &entry.origin {
            Origin::Fanout | Origin::Node(_) if self.sync != SyncState::InSync => Reading::Nothing,
            Origin::Fanout => Reading::Report { only_host: None },
            Origin::Node(host) => Reading::Report { only_host: Some(host) },
            Origin::Worker => read_record(entry),
            Origin::Unknown => {
                let cause = "came through a foreign exchange, or has no node's user_id";
                tracing::warn!(offset = entry.offset, "skipped a journal entry that {cause}");
                Reading::Nothing
            }
        }
    }

    /// Says whether a record's operations are to be folded.
    pub fn admit(&mut self, record: &Record, ledger: &mut Ledger) -> Admission {
        if let SyncState::Searching { highest_epoch } = &mut self.sync {
            *highest_epoch = Epoch::of(record.after).max(*highest_epoch);
            return Admission::Outdated;
        }
        ledger.open_record(record)
    }

    pub fn on_folded(&mut self, op: &Op, verdict: Verdict, now: Duration) {
        match op {
            Op::Tick { .. } if verdict != Verdict::Lost && self.tick_due.is_some() => {
                self.start_tick_timer(now)
            }
            Op::Snapshot => self.backlog = Backlog::default(),
            _ => {}
        }
    }

    pub fn note_break(&mut self) {
        self.sync = SyncState::Broken;
    }

    /// Replaces the ledger with the empty one of a new epoch, and readies what it held to be carried over.
    pub fn begin_epoch(&mut self, epoch: &Epoch, is_own: bool, ledger: &mut Ledger) {
        tracing::warn!(
            epoch = epoch.number,
            "a new epoch begins; each host is closed until it reports again"
        );
        self.carryovers.add(ledger);
        if is_own && let Some(imported) = self.imported.take() {
            self.carryovers.add_imported(ledger, &imported);
        }
        *ledger = Ledger::begin(epoch);
        self.sync = SyncState::InSync;
    }

    pub fn on_carryover_landed(&mut self) {
        self.carryovers.on_landed();
    }

    pub fn has_carried_over(&self) -> bool {
        self.carryovers.is_empty()
    }

    pub fn set_rules(&mut self, rules: Rules) {
        if rules != self.own_rules.rules {
            self.own_rules = OwnRules { rules, version: self.own_rules.version + 1, is_pending: true };
            if self.phase == Phase::Serving {
                self.append_rules();
            }
        }
    }

    fn append_rules(&mut self) {
        let OwnRules { rules, version, .. } = &self.own_rules;
        self.writer.append(&Op::Rules(Box::new(rules.clone())), Waiter::Rules(*version));
    }

    pub fn on_rules_landed(&mut self, version: u64) {
        if version == self.own_rules.version {
            self.own_rules.is_pending = false;
        }
    }

    pub fn start_tick_timer(&mut self, now: Duration) {
        self.tick_due = Some(now + TICK);
    }

    pub fn append_due(&mut self, ledger: &Ledger, now: Duration) {
        if self.tick_due.take_if(|due| *due <= now).is_some() {
            self.writer.append(&ledger.next_tick(), Waiter::Tick);
        }
        self.carryovers.send(&mut self.writer);
    }

    /// Only one worker's tick holds in each second, so only one takes a snapshot, and none need be elected.
    pub fn after_tick(&mut self, is_own_tick: bool, ledger: &Ledger, outbox: &mut Outbox) {
        self.carryovers.drop_if_stale(ledger);
        let backlog = self.backlog.entries.max(self.backlog.bytes / ENTRY_BYTES);
        if is_own_tick && (backlog >= ledger.rules().snapshot_entries.into() || ledger.is_newly_recovered()) {
            let snapshot = self.snapshot(ledger);
            tracing::debug!(bytes = snapshot.len(), "took a snapshot");
            outbox.publish(Destination::Snapshots, snapshot.into(), None);
            self.writer.append(&Op::Snapshot, Waiter::Nobody);
            self.backlog = Backlog::default();
        }
    }

    pub fn snapshot(&self, ledger: &Ledger) -> Vec<u8> {
        ledger.snapshot(self.cursor.anchor())
    }

    pub fn show_presence(&mut self, worker: WorkerId, ledger: &Ledger) {
        if !ledger.has_heard(worker, PRESENCE_TICKS) {
            self.writer.sync(Waiter::Nobody);
        }
    }
}

fn read_record(entry: &Entry) -> Reading<'static> {
    if let Ok(record) = serde_json::from_slice::<Record>(&entry.body)
        && record.format <= FORMAT
    {
        return Reading::Record(record);
    }
    if let Some(format) = format_of(&entry.body).filter(|&format| format > FORMAT) {
        return Reading::Fault(format!(
            "the journal has a record of format {format}, and this release of zonecast reads up to {FORMAT}; \
             upgrade this worker"
        ));
    }
    tracing::warn!(offset = entry.offset, "skipped an unreadable record in the journal");
    Reading::Nothing
}
