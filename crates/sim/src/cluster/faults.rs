//! Chooses a run's faults, and injects them.

use super::config::RESCUE_MS;
use super::coverage::{Fault, Outcome};
use super::network::Channel;
use super::trace::{Fact, Millis};
use super::world::{Action, World};
use crate::broker::Lane;
use zonecast_core::ledger::Header;
use zonecast_core::worker::Input;

/// What the simulator must know of the journal, to tell faults that the promises cover from the rest.
#[derive(Default)]
pub struct JournalFaults {
    /// The greatest offset that any worker has read.
    read_through: Option<u64>,
    /// The journal no longer begins at its beginning.
    is_trimmed: bool,
    /// The snapshot was taken since the last break.
    has_sound_snapshot: bool,
    rescue: Option<Rescue>,
}

/// Keeps one worker able to recover from a break.
struct Rescue {
    survivor: usize,
    /// The others may not connect until it has begun an epoch.
    bars_others: bool,
    /// The end is known once the epoch has begun.
    ends_at: Option<Millis>,
}

impl JournalFaults {
    pub fn note_read(&mut self, offset: u64) {
        self.read_through = self.read_through.max(Some(offset));
    }

    pub fn note_snapshot(&mut self) {
        self.has_sound_snapshot = true;
    }

    pub fn note_epoch(&mut self, now: Millis) {
        if let Some(rescue) = &mut self.rescue {
            rescue.bars_others = false;
            rescue.ends_at.get_or_insert(now + RESCUE_MS);
        }
    }

    pub fn is_rescuing(&self, now: Millis) -> bool {
        self.rescue.as_ref().is_some_and(|rescue| rescue.ends_at.is_none_or(|end| now < end))
    }

    pub fn spares(&self, slot: usize, now: Millis) -> bool {
        self.is_rescuing(now) && self.rescue.as_ref().is_some_and(|rescue| rescue.survivor == slot)
    }

    /// From when a worker may connect, as things stand.
    pub fn opens_at(&self, slot: usize) -> Millis {
        let is_barred =
            self.rescue.as_ref().is_some_and(|rescue| rescue.bars_others && rescue.survivor != slot);
        if is_barred { Millis::MAX / 2 } else { 0 }
    }
}

impl World {
    /// Each run leaves most kinds of fault out, so that the rest are not drowned by them.
    pub fn plan_faults(&mut self) {
        // Each zone of a tree draws its own.
        let odds = if self.site.is_some() { self.rng.u32(3..16) } else { self.rng.u32(2..8) };
        for &fault in Fault::ALL {
            if !self.can_have(fault) {
                continue;
            }
            let most = match fault {
                Fault::Poison | Fault::Fence | Fault::Outage => 1,
                Fault::LostTail | Fault::LostHead | Fault::DeletedJournal => 2,
                Fault::Crash | Fault::CrashInBatch | Fault::Disconnect | Fault::Stall => 10,
                _ => 4,
            };
            if self.one_in(odds) {
                for _ in 0..self.rng.u32(1..=most) {
                    // A fault does the most harm while requests are in hand.
                    let at = self.around_a_burst();
                    self.after(at, Action::Inject(fault));
                }
            }
        }
    }

    fn can_have(&self, fault: Fault) -> bool {
        use Fault::*;
        match fault {
            Reload if self.has_leases => false,
            WrongClock => self.has_leases,
            Reload | LostSnapshot | LostTail | LostHead | DeletedJournal | Fence | Poison => {
                self.site.is_none()
            }
            Outage | SlowLink | RepeatingLink | LossyLink => self.site.is_some(),
            SlowNode | SilentNode | FailingNode | NoQueue | LateReports => !self.nodes.is_empty(),
            MuteChild => false,
            _ => true,
        }
    }

    pub fn inject(&mut self, fault: Fault) {
        use Fault::*;
        match fault {
            Crash | CrashInBatch | Pause | Drain | Reload | Disconnect | Stall | SwallowedRecord => {
                self.inject_into_worker(fault);
            }
            SlowNode | SilentNode | FailingNode | NoQueue | LateReports | Fence => {
                self.inject_into_node(fault)
            }
            Outage | SlowLink | RepeatingLink | LossyLink | MuteChild => self.inject_into_site(fault),
            WrongClock => self.set_clock_ahead(),
            // The journal has one fault at a time, or there would be no sure survivor.
            _ if self.journal_faults.is_rescuing(self.now) => {}
            Poison => self.send_poison(),
            BrokerCrash => self.lose_unread_entries(),
            Retention => self.trim_to_snapshot(),
            LostSnapshot if !self.journal_faults.is_trimmed => {
                self.note_fault(fault, "the journal is whole");
                self.broker.lose_snapshot();
            }
            LostSnapshot | LostTail | LostHead | DeletedJournal => self.break_journal(fault),
        }
    }

    fn inject_into_worker(&mut self, fault: Fault) {
        let (slot, now) = (self.rng.usize(..self.slots.len()), self.now);
        let until = now + [50, 1000, 5000].map(|longest| self.rng.u64(..longest))[self.rng.usize(..3)];
        let Some(process) =
            self.slots[slot].process.as_mut().filter(|_| !self.journal_faults.spares(slot, now))
        else {
            return;
        };
        let victim = format!("worker {}", process.id);
        match (fault, process.link) {
            // These two are noted when they strike.
            (Fault::CrashInBatch, _) => return process.crashes_in_batch = true,
            (Fault::SwallowedRecord, Some(link)) => return self.links[link].swallows = true,
            (Fault::Crash, _) => self.end_worker(slot),
            (Fault::Pause, _) => process.asleep_until = until,
            (Fault::Reload, _) => self.reload_worker(slot),
            (Fault::Drain, Some(_)) => process.tell(Input::Drain, now),
            (Fault::Disconnect, Some(link)) => self.sever(link),
            (Fault::Stall, Some(link)) => self.stall(link, until),
            _ => return,
        }
        self.note_fault(fault, victim);
    }

    fn crash_broker(&mut self, entries_kept: usize) {
        self.broker.crash(self.rng.usize(..12));
        self.broker.truncate_journal(entries_kept);
        for link in &mut self.links {
            for channel in [Channel::Records, Channel::Casts, Channel::Snapshots] {
                link.lose_commands(channel);
            }
        }
    }

    fn lose_unread_entries(&mut self) {
        let journal = self.broker.journal();
        let read = journal.partition_point(|entry| Some(entry.offset) <= self.journal_faults.read_through);
        let (entries, kept) = (journal.len(), self.rng.usize(read..=journal.len()));
        self.note_fault(Fault::BrokerCrash, "the broker");
        self.note(Fact::LostUnread(entries - kept));
        self.crash_broker(kept);
        self.sever_orphans();
    }

    /// Real retention keeps far more than this, so no snapshot that is on its way is older than it.
    fn trim_to_snapshot(&mut self) {
        let is_final = self.links.iter().all(|link| !link.is_carrying(Channel::Snapshots));
        let Some(snapshot) =
            self.broker.snapshot().filter(|_| is_final && self.journal_faults.has_sound_snapshot)
        else {
            return;
        };
        let (header, _) = Header::split(snapshot).expect("a worker wrote it");
        let entries = self.broker.journal().partition_point(|entry| entry.offset < header.anchor.offset);
        self.note_fault(Fault::Retention, format!("{entries} entries"));
        self.broker.trim_journal(entries);
        self.journal_faults.is_trimmed = true;
        self.sever_orphans();
    }

    fn break_journal(&mut self, fault: Fault) {
        let entries = self.broker.journal().len();
        if entries < 20 {
            return;
        }
        // Those who are connected do not notice the loss of the head. A new worker does.
        let is_plain = matches!(fault, Fault::LostTail | Fault::DeletedJournal);
        let survivor = if self.one_in(4) { None } else { self.prepare_survivor(is_plain) };
        self.note_fault(fault, "the broker");
        self.note(Fact::Broken { is_rescued: survivor.is_some() });
        self.coverage.count(if survivor.is_some() { Outcome::Rescued } else { Outcome::Forgotten });
        self.journal_faults.rescue =
            survivor.map(|survivor| Rescue { survivor, bars_others: is_plain, ends_at: None });
        match fault {
            Fault::LostTail => {
                let kept = entries - self.rng.usize(1..20);
                self.crash_broker(kept);
            }
            Fault::DeletedJournal => self.broker.truncate_journal(0),
            Fault::LostHead => self.broker.trim_journal(entries / 2),
            _ => {}
        }
        if !is_plain || self.rng.bool() {
            self.broker.lose_snapshot();
        }
        self.links.iter_mut().for_each(|link| link.lose_commands(Channel::Snapshots));
        self.journal_faults.has_sound_snapshot = false;
        self.journal_faults.is_trimmed =
            !is_plain || (self.journal_faults.is_trimmed && fault == Fault::LostTail);
        self.journal_faults.read_through = self.broker.journal().last().map(|entry| entry.offset);
        self.sever_orphans();
        if !is_plain {
            self.inject_into_worker(Fault::Crash);
        }
    }

    /// Finds a healthy worker, and lets it read the whole journal.
    fn prepare_survivor(&mut self, stops_deciding: bool) -> Option<usize> {
        let (slot, now) = (self.rng.usize(..self.slots.len()), self.now);
        let process = self.slots[slot].process.as_ref().filter(|process| process.asleep_until <= now)?;
        let link =
            process.link.filter(|&link| !self.links[link].is_broken() && !self.links[link].swallows)?;
        if self.clients.has_sent_poison && !stops_deciding {
            return None;
        }
        while self.broker.backlog(self.links[link].session, Lane::Journal) > 0 {
            self.feed(slot, link, Lane::Journal);
        }
        self.links[link].end_stalls();
        self.advance(slot, link);
        self.slots[slot].is_ready().then_some(slot)
    }
}
