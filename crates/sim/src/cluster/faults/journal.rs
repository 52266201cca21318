//! The faults of a zone's broker and its journal.

use fastrand::Rng;

use crate::broker::Lane;
use crate::cluster::config::RESCUE_MS;
use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::network::{Channel, Link};
use crate::cluster::trace::{Fact, Millis};
use crate::cluster::world::World;
use zonecast_core::ledger::Header;

/// What the simulator must know of the journal, to tell faults that the promises cover from the rest.
#[derive(Default)]
pub struct JournalFaults {
    /// The greatest offset that any worker has read.
    read_through: Option<u64>,
    /// The journal no longer begins at its beginning.
    is_trimmed: bool,
    /// The snapshot was taken since the last break.
    has_sound_snapshot: bool,
    /// A snapshot or the archive has been lost.
    has_lost_copies: bool,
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
    pub(super) fn inject_into_journal(&mut self, fault: Fault, zone: usize, rng: &mut Rng) {
        match fault {
            Fault::BrokerCrash => self.lose_unread_entries(zone, rng),
            Fault::Retention => self.trim_to_snapshot(zone),
            Fault::Overflow => self.overflow(zone, rng),
            Fault::LostSnapshot if !self.zones[zone].journal_faults.is_trimmed => {
                self.note_fault(zone, fault, "the journal is whole");
                self.zones[zone].broker.lose_snapshot();
                self.zones[zone].journal_faults.has_lost_copies = true;
            }
            _ => self.break_journal(fault, zone, rng),
        }
        self.sever_orphans();
    }

    fn links_of(&mut self, zone: usize) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().filter(move |link| link.zone == zone)
    }

    fn crash_broker(&mut self, zone: usize, entries_kept: usize, rng: &mut Rng) {
        self.zones[zone].broker.crash(rng.usize(..12));
        self.zones[zone].broker.truncate_journal(entries_kept);
        for link in self.links_of(zone) {
            for channel in [Channel::Records, Channel::Casts, Channel::Snapshots] {
                link.lose_commands(channel);
            }
        }
        for node in 0..self.nodes.len() {
            if self.nodes[node].zone == zone {
                self.disconnect_agent(node);
            }
        }
    }

    fn lose_unread_entries(&mut self, zone: usize, rng: &mut Rng) {
        let (journal, faults) = (self.zones[zone].broker.journal(), &self.zones[zone].journal_faults);
        let read = journal.partition_point(|entry| Some(entry.offset) <= faults.read_through);
        let (entries, kept) = (journal.len(), rng.usize(read..=journal.len()));
        self.note_fault(zone, Fault::BrokerCrash, "the broker");
        self.note(zone, Fact::LostUnread(entries - kept));
        self.crash_broker(zone, kept, rng);
    }

    /// Real retention keeps far more than this, so no snapshot that is on its way is older than it.
    fn trim_to_snapshot(&mut self, index: usize) {
        let is_final = self.links_of(index).all(|link| !link.is_carrying(Channel::Snapshots));
        let zone = &mut self.zones[index];
        let is_sound = is_final && zone.journal_faults.has_sound_snapshot;
        let Some(snapshot) = zone.broker.snapshot().filter(|_| is_sound) else { return };
        let (header, _) = Header::split(snapshot).expect("a worker wrote it");
        let entries = zone.broker.journal().partition_point(|entry| entry.offset < header.anchor.offset);
        zone.broker.trim_journal(entries);
        zone.journal_faults.is_trimmed = true;
        self.note_fault(index, Fault::Retention, format!("{entries} entries"));
    }

    /// The archive makes up for it, so no worker is spared.
    fn overflow(&mut self, index: usize, rng: &mut Rng) {
        let zone = &mut self.zones[index];
        if zone.journal_faults.has_lost_copies || zone.broker.journal().len() < 2 {
            return;
        }
        let entries = rng.usize(1..zone.broker.journal().len());
        zone.broker.trim_journal(entries);
        zone.journal_faults.is_trimmed = true;
        self.note_fault(index, Fault::Overflow, format!("{entries} entries"));
        self.note(index, Fact::Broken { is_rescued: true });
    }

    fn break_journal(&mut self, fault: Fault, zone: usize, rng: &mut Rng) {
        let (entries, slots) = (self.zones[zone].broker.journal().len(), self.slots_of(zone));
        if entries < 20 {
            return;
        }
        // Those who are connected do not notice the loss of the head. A new worker does.
        let is_plain = matches!(fault, Fault::LostTail | Fault::DeletedJournal);
        let candidate = slots[rng.usize(..slots.len())];
        let survivor = (rng.u8(..4) > 0 && self.prepare_survivor(candidate)).then_some(candidate);
        for link in 0..self.links.len() {
            self.land_copies(link);
        }
        self.note_fault(zone, fault, "the broker");
        self.note(zone, Fact::Broken { is_rescued: survivor.is_some() });
        self.coverage.count(if survivor.is_some() { Outcome::Rescued } else { Outcome::Forgotten });
        match fault {
            Fault::LostTail => self.crash_broker(zone, entries - rng.usize(1..20), rng),
            Fault::DeletedJournal => self.zones[zone].broker.truncate_journal(0),
            Fault::LostHead => self.zones[zone].broker.trim_journal(entries / 2),
            _ => {}
        }
        if !is_plain || rng.bool() {
            self.zones[zone].broker.lose_snapshot();
            self.zones[zone].broker.lose_archive();
        }
        let was_trimmed = self.zones[zone].journal_faults.is_trimmed;
        self.zones[zone].journal_faults = JournalFaults {
            read_through: self.zones[zone].broker.journal().last().map(|entry| entry.offset),
            is_trimmed: !is_plain || (was_trimmed && fault == Fault::LostTail),
            has_sound_snapshot: false,
            has_lost_copies: true,
            rescue: survivor.map(|survivor| Rescue { survivor, bars_others: is_plain, ends_at: None }),
        };
        if !is_plain {
            self.inject_into_worker(Fault::Crash, slots[rng.usize(..slots.len())], rng);
        }
    }

    /// Lets a worker read the whole journal, if it is healthy. Returns whether it then still is.
    fn prepare_survivor(&mut self, slot: usize) -> bool {
        let process = self.slots[slot].process.as_ref().filter(|process| process.asleep_until <= self.now);
        let is_sound = |&link: &usize| !self.links[link].is_broken() && !self.links[link].swallows;
        let Some(link) = process.and_then(|process| process.link).filter(is_sound) else { return false };
        let Link { zone, session, .. } = self.links[link];
        while self.zones[zone].broker.backlog(session, Lane::Journal) > 0 {
            self.feed(slot, link, Lane::Journal);
        }
        self.links[link].end_stalls();
        self.advance(slot, link);
        self.slots[slot].is_ready()
    }
}
