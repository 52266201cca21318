//! A worker's side of the journal: reading it, keeping it short, and recovering from a break in it.
//!
//! After connecting, the client finds a ledger that it can trust. It goes on from where it left off, or
//! from a snapshot, or from the end of the archive, or, if the journal has a break, through a new epoch.

mod archiver;
mod carryovers;
mod cursor;
mod search;
mod segment;
mod writer;

use std::time::Duration;

use bytes::Bytes;

pub use archiver::ARCHIVE_MAX_MB;
pub use writer::{JournalWriter, Waiter, Waiters};

use super::outbox::Outbox;
use super::{Command, Destination, Entry, Origin};
use crate::ledger::{
    Admission, Epoch, FORMAT, Header, Ledger, Op, Position, Rank, Record, Rules, Tick, Unloadable, Verdict,
    WorkerId, format_of,
};
use crate::model::Report;
use archiver::Archiver;
use carryovers::Carryovers;
use cursor::{Cursor, Familiarity};
use search::Search;
use segment::{ArchivedEntries, Place};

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
#[derive(Debug, Default)]
enum SyncState {
    /// The worker has no ledger yet.
    #[default]
    New,
    /// The journal carries on from the ledger, as far as the worker knows.
    InSync,
    /// The journal does not carry on from the ledger.
    Broken,
    /// Neither a snapshot nor the archive helped, so the client is reading the journal for a later epoch.
    Searching(Search),
}

/// What the worker must do about an entry.
pub enum Reading<'a> {
    Nothing,
    Report {
        /// The host whose account sent the report, where accounts have roles.
        only_host: Option<&'a str>,
    },
    /// A report that lies past a break. It is for [`JournalClient::keep_report`].
    LateReport {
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
    archiver: Archiver,
    awaits_archive: bool,
    /// The ledger has not changed since the archive was read.
    is_at_archive_end: bool,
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
        self.awaits_archive = false;
        self.archiver.disconnect();
        self.carryovers.disconnect();
        self.writer.disconnect();
    }

    /// Returns whether the snapshot has replaced the ledger. The error says why the worker must stop.
    pub fn load(&mut self, snapshot: Option<&[u8]>, ledger: &mut Ledger) -> Result<bool, String> {
        let loaded = snapshot.map_or(Ok(false), |snapshot| self.load_if_newer(snapshot, ledger));
        skip_if_damaged(loaded, "the zone's snapshot")
    }

    /// Reads on in the journal if a snapshot was loaded, and otherwise in the archive.
    pub fn resume_after_snapshot(&mut self, ledger: &Ledger, outbox: &mut Outbox) {
        match self.sync {
            SyncState::InSync => self.start_reading(outbox),
            SyncState::New | SyncState::Broken if !self.is_at_archive_end => {
                self.read_archive(ledger, outbox)
            }
            _ => self.start_search(ledger, outbox),
        }
    }

    fn read_archive(&mut self, ledger: &Ledger, outbox: &mut Outbox) {
        self.awaits_archive = true;
        outbox.push(Command::ReadArchive { after: self.rank(ledger) });
    }

    /// An epoch may begin while the archive is being read. The answer is then of no use.
    pub fn awaits_archive(&self) -> bool {
        self.awaits_archive
    }

    /// Takes the archived entry that follows the ledger, if there is one. It is to be read like any other.
    pub fn next_archived(&mut self, entries: &mut ArchivedEntries, ledger: &Ledger) -> Option<Entry> {
        let place = self.place(ledger);
        let entry = entries.take_after(place)?;
        (self.sync, self.cursor) = (SyncState::InSync, Cursor::after(place.anchor));
        Some(entry)
    }

    pub fn is_searching(&self) -> bool {
        matches!(self.sync, SyncState::Searching(_))
    }

    /// `was_searching` says that the journal is being read already. Returns whether the session can go on.
    pub fn resume_after_archive(
        &mut self,
        was_searching: bool,
        ledger: &Ledger,
        outbox: &mut Outbox,
    ) -> bool {
        (self.awaits_archive, self.is_at_archive_end) = (false, true);
        match &mut self.sync {
            SyncState::New | SyncState::InSync => {
                (self.sync, self.archiver) = (SyncState::InSync, Archiver::at(ledger.position()));
                if was_searching {
                    return false;
                }
                self.start_reading(outbox);
            }
            SyncState::Broken => self.start_search(ledger, outbox),
            SyncState::Searching(search) => {
                search.is_complete = true;
                self.writer.sync(Waiter::CaughtUp);
            }
        }
        true
    }

    fn start_search(&mut self, ledger: &Ledger, outbox: &mut Outbox) {
        self.sync = SyncState::Searching(Search::new(ledger.epoch(), self.place(ledger).anchor));
        self.cursor = Cursor::default();
        self.start_reading(outbox);
    }

    fn place(&self, ledger: &Ledger) -> Place {
        let anchor = match &self.sync {
            SyncState::Searching(search) => search.anchor(),
            _ => self.cursor.anchor(),
        };
        Place { position: ledger.position(), anchor }
    }

    fn rank(&self, ledger: &Ledger) -> Rank {
        Header::new(ledger.position(), self.place(ledger).anchor).rank()
    }

    fn load_if_newer(&mut self, snapshot: &[u8], ledger: &mut Ledger) -> Result<bool, Unloadable> {
        let (header, _) = Header::split(snapshot)?;
        if header.rank() <= self.rank(ledger) {
            return Ok(false);
        }
        let loaded = Ledger::load(snapshot)?;
        if loaded.epoch() > ledger.epoch() && Carryovers::are_taken_by(&loaded) {
            // This worker may know of claims that were lost in the break, and that nobody else does.
            self.carryovers.add(ledger.carryovers());
        }
        *ledger = loaded;
        self.sync = SyncState::InSync;
        self.archiver = Archiver::at(header.position);
        self.is_at_archive_end = false;
        self.cursor = Cursor::at(header.anchor);
        tracing::info!(hosts = ledger.host_count(), "loaded a snapshot");
        Ok(true)
    }

    fn start_reading(&mut self, outbox: &mut Outbox) {
        outbox.push(Command::ReadJournal { from: self.cursor.rewind() });
        self.writer.sync(Waiter::CaughtUp);
    }

    /// Takes the next step once all that the journal held has been read. Returns whether to serve.
    pub fn on_caught_up(&mut self, ledger: &Ledger, outbox: &mut Outbox) -> bool {
        if let SyncState::Searching(search) = &self.sync {
            if !search.is_complete {
                // Others may have accepted more, in records that were trimmed before the search began.
                self.read_archive(ledger, outbox);
                return false;
            }
            self.writer.begin_epoch(Epoch { number: search.next_epoch(), rules: ledger.rules().clone() });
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

    pub fn read<'a>(&mut self, entry: &'a Entry, ledger: &Ledger, now: Duration) -> Reading<'a> {
        self.writer.on_entry(now);
        if matches!(self.sync, SyncState::InSync) && self.cursor.misses_start(entry) {
            // Folding on until a record shows the break would make up hosts' events, and carry those over.
            return Reading::Break;
        }
        let follows = self.place(ledger);
        match self.cursor.advance(entry) {
            Familiarity::Folded => return Reading::Nothing,
            Familiarity::Changed => return Reading::Break,
            Familiarity::New => {}
        }
        self.backlog.entries += 1;
        self.backlog.bytes += entry.body.len() as u64;
        if matches!(self.sync, SyncState::InSync) {
            self.archiver.note_entry(follows, entry);
            self.is_at_archive_end = false;
        }
        let only_host = match &entry.origin {
            Origin::Fanout => None,
            Origin::Node(host) => Some(&**host),
            Origin::Worker => return read_record(entry),
            Origin::Unknown => {
                let cause = "came through a foreign exchange, or has no node's user_id";
                tracing::warn!(offset = entry.offset, "skipped a journal entry that {cause}");
                return Reading::Nothing;
            }
        };
        match &self.sync {
            SyncState::InSync => Reading::Report { only_host },
            SyncState::Searching(search) if entry.offset >= search.anchor().offset => {
                Reading::LateReport { only_host }
            }
            _ => Reading::Nothing,
        }
    }

    /// Keeps a report for the next epoch.
    pub fn keep_report(&mut self, report: Report, ledger: &Ledger) {
        if let SyncState::Searching(search) = &mut self.sync {
            search.note_report(report, ledger.rules().max_hosts);
        }
    }

    /// Says whether a record's operations are to be folded.
    pub fn admit(&mut self, record: &Record, ledger: &mut Ledger) -> Admission {
        if let SyncState::Searching(search) = &mut self.sync {
            search.note_record(record);
            return Admission::Outdated;
        }
        let admission = ledger.open_record(record);
        if admission == Admission::Current {
            self.archiver.note_archived(record.archived.min(record.after));
        }
        admission
    }

    pub fn on_folded(&mut self, op: &Op, verdict: Verdict, ledger: &Ledger, now: Duration) {
        match op {
            _ if verdict == Verdict::Lost => {}
            Op::Tick { .. } if self.tick_due.is_some() => self.start_tick_timer(now),
            Op::Snapshot => self.note_snapshot(),
            // Workers say these again by themselves.
            Op::Tick { .. } | Op::Register { .. } | Op::Lead { .. } | Op::Clock(_) | Op::Rules(_) => {}
            _ => self.archiver.note_change(ledger.position()),
        }
    }

    pub fn note_break(&mut self) {
        self.archiver.note_break();
        self.sync = SyncState::Broken;
    }

    /// Replaces the ledger with the empty one of a new epoch, and readies what it held to be carried over.
    pub fn begin_epoch(&mut self, epoch: &Epoch, is_own: bool, ledger: &mut Ledger) {
        tracing::warn!(
            epoch = epoch.number,
            "a new epoch begins; each host is closed until it reports again"
        );
        self.carryovers.add(ledger.carryovers());
        let was_searching = self.is_searching();
        if let SyncState::Searching(search) = std::mem::replace(&mut self.sync, SyncState::InSync) {
            self.carryovers.add(search.into_carryovers());
        }
        if is_own && let Some(imported) = self.imported.take() {
            self.carryovers.add(ledger.carryovers_of_import(&imported));
        }
        *ledger = Ledger::begin(epoch);
        self.is_at_archive_end = false;
        if was_searching && std::mem::take(&mut self.awaits_archive) {
            self.writer.sync(Waiter::CaughtUp);
        }
    }

    pub fn on_carryover_landed(&mut self) {
        self.carryovers.on_landed();
        if self.carryovers.is_empty() {
            self.archiver.require_changes();
        }
    }

    pub fn has_carried_over(&self) -> bool {
        self.carryovers.is_empty() && self.archiver.is_settled()
    }

    pub fn on_archived(&mut self, position: Position) {
        self.archiver.note_archived(position);
    }

    pub fn holds_acknowledgements(&self) -> bool {
        self.archiver.holds_acknowledgements()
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
        if !is_own_tick {
            return;
        }
        self.archiver.require_reports();
        let backlog = self.backlog.entries.max(self.backlog.bytes / ENTRY_BYTES);
        if backlog >= ledger.rules().snapshot_entries.into() || ledger.is_newly_recovered() {
            self.send_snapshot(ledger, outbox);
        }
    }

    /// Archives what the outbox's messages rest on, and closes the next record, if one may leave.
    pub fn flush(&mut self, ledger: &Ledger, outbox: &mut Outbox, now: Duration) {
        let is_serving = self.phase == Phase::Serving;
        if is_serving
            && self.archiver.is_due(outbox)
            && !self.archiver.send_segment(ledger, self.cursor.anchor(), outbox)
        {
            self.send_snapshot(ledger, outbox);
        }
        self.archiver.release_acknowledgements(outbox);
        self.writer.flush(outbox, ledger, is_serving.then(|| self.archiver.confirmed()), now);
    }

    fn send_snapshot(&mut self, ledger: &Ledger, outbox: &mut Outbox) {
        if ledger.is_recovering() && !self.carryovers.is_empty() {
            // It would take the place of the last epoch's snapshot, and lack some of what that has.
            return;
        }
        let snapshot = self.snapshot(ledger);
        tracing::debug!(bytes = snapshot.len(), "took a snapshot");
        self.archiver.send(Destination::Snapshots, snapshot, ledger.position(), outbox);
        self.writer.append(&Op::Snapshot, Waiter::Nobody);
        self.note_snapshot();
    }

    fn note_snapshot(&mut self) {
        self.backlog = Backlog::default();
        self.archiver.note_snapshot();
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

/// The error says why the worker must stop.
pub fn open_segments(segments: &[Bytes]) -> Result<ArchivedEntries, String> {
    let mut entries = ArchivedEntries::default();
    for segment in segments {
        skip_if_damaged(entries.add(segment), "a segment of the archive")?;
    }
    Ok(entries)
}

fn skip_if_damaged<T: Default>(result: Result<T, Unloadable>, what: &str) -> Result<T, String> {
    result.or_else(|problem| match problem {
        Unloadable::Newer(_) => Err(format!("cannot read {what}: {problem}")),
        Unloadable::Damaged(_) => {
            tracing::warn!("skipped {what}: {problem}");
            Ok(T::default())
        }
    })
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
