//! Brings a worker from a new connection to a ledger that it can trust: from a snapshot, from where
//! it left off, or, if the journal has a break, through a new epoch.

use std::time::Duration;

use super::cursor::Cursor;
use super::keeping::takes_carryovers;
use super::scribe::Waiter;
use super::{Command, Destination, Phase, TICK, Worker};
use crate::ledger::{Epoch, Header, Ledger, Op, Unloadable};
use crate::wire;

/// How a worker's ledger relates to the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Footing {
    /// It has no ledger yet.
    New,
    /// The journal carries on from its ledger, as far as it knows.
    Sound,
    /// It does not.
    Broken,
    /// No snapshot helped, so it is reading the journal for a later epoch than its own.
    Searching { highest_epoch: u32 },
}

impl Worker {
    pub(super) fn connect(&mut self) {
        self.phase = Phase::CatchingUp;
        match self.footing {
            Footing::Sound => self.read_journal(),
            _ => self.outbox.push(Command::ReadSnapshot),
        }
    }

    pub(super) fn take_snapshot_found(&mut self, snapshot: Option<&[u8]>) {
        match snapshot.map(|snapshot| self.load_if_newer(snapshot)) {
            Some(Err(newer @ Unloadable::Newer(_))) => {
                return self.halt(format!("cannot read the zone's snapshot: {newer}"));
            }
            Some(Err(damaged)) => tracing::warn!("skipped the zone's snapshot: {damaged}"),
            Some(Ok(())) | None => {}
        }
        match self.footing {
            Footing::New | Footing::Sound => self.footing = Footing::Sound,
            Footing::Broken | Footing::Searching { .. } => {
                self.footing = Footing::Searching { highest_epoch: self.ledger.epoch() };
                self.cursor = Cursor::default();
            }
        }
        self.read_journal();
    }

    /// A worker that was merely away for too long finds its way back by this.
    fn load_if_newer(&mut self, snapshot: &[u8]) -> Result<(), Unloadable> {
        let (header, _) = Header::split(snapshot)?;
        if header.position > self.ledger.position() {
            let loaded = Ledger::load(snapshot)?;
            if loaded.epoch() > self.ledger.epoch() && takes_carryovers(&loaded) {
                // It may know of claims that were lost in the break, and that nobody else does.
                self.estate.add(&self.ledger);
            }
            self.ledger = loaded;
            self.planner.reset(&self.ledger);
            (self.footing, self.cursor) = (Footing::Sound, Cursor::at(header.anchor));
            tracing::info!(hosts = self.ledger.host_count(), "loaded a snapshot");
        }
        Ok(())
    }

    fn read_journal(&mut self) {
        self.outbox.push(Command::ReadJournal { from: self.cursor.rewind() });
        self.scribe.mark(Waiter::CaughtUp);
    }

    /// Takes the next step towards serving, now that it has read all that the journal held.
    pub(super) fn caught_up(&mut self, now: Duration) {
        let ledger = &self.ledger;
        if let Footing::Searching { highest_epoch } = self.footing {
            self.scribe.begin(Epoch { number: highest_epoch + 1, rules: ledger.rules().clone() });
        } else if let Some(imported) = &self.imported {
            self.scribe.begin(Epoch {
                number: ledger.epoch().max(imported.epoch()) + 1,
                rules: imported.rules().clone(),
            });
        } else if self.unannounced {
            self.announce_rules();
        } else {
            return self.serve(now);
        }
        self.scribe.mark(Waiter::CaughtUp);
    }

    pub(super) fn announce_rules(&mut self) {
        self.scribe.append(&Op::Rules(Box::new(self.rules.clone())), Waiter::Rules(self.rules_edition));
    }

    fn serve(&mut self, now: Duration) {
        self.phase = Phase::Serving;
        if self.is_clerk {
            return;
        }
        self.tell_members();
        self.planner.warm_up(&self.ledger);
        self.tick_due = Some(now + TICK);
        if !self.draining {
            self.outbox.push(Command::Consume);
        }
        let ledger = &self.ledger;
        if ledger.host_count() == 0 || ledger.is_recovering() {
            // Ask, rather than wait out the nodes' periods.
            let unique_id = u128::from(self.id) << 64 | u128::from(ledger.position());
            self.outbox.publish(Destination::AllNodes, wire::publish_service_capabilities(unique_id), None);
        }
        tracing::info!(hosts = ledger.host_count(), "caught up with the journal");
    }

    pub(super) fn note_break(&mut self, what: &str) {
        self.footing = Footing::Broken;
        self.start_over(format!("the journal has a break: {what}"));
    }

    /// Trades its ledger for the empty one of a new epoch, and readies what it knew as carryovers.
    pub(super) fn enter(&mut self, epoch: &Epoch, is_own: bool) {
        tracing::warn!(
            epoch = epoch.number,
            "a new epoch begins; each host is closed until it reports again"
        );
        let was_serving = self.phase == Phase::Serving;
        if was_serving {
            // Its work in hand was planned on the old ledger.
            self.start_over("another worker began a new epoch".into());
        }
        self.estate.add(&self.ledger);
        if let Some(imported) = self.imported.take_if(|_| is_own) {
            self.estate.add(&imported);
        }
        self.ledger = Ledger::begin(epoch);
        self.planner.reset(&self.ledger);
        self.footing = Footing::Sound;
    }
}
