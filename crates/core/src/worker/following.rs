//! Folds the journal into the ledger, and hands this worker's verdicts to those who wait for them.

use std::time::Duration;

use super::cursor::Sighting;
use super::joining::Footing;
use super::keeping::Backlog;
use super::scribe::{Waiter, Waiters};
use super::{Entry, Origin, Phase, TICK, Worker};
use crate::ledger::{Admission, Epoch, FORMAT, Lead, Op, Record, Verdict, format_of};

impl Worker {
    pub(super) fn follow(&mut self, entry: &Entry, now: Duration) {
        self.scribe.heard_journal(now);
        match self.cursor.sight(entry) {
            Sighting::Known => return,
            Sighting::Wrong => return self.note_break("entries that this worker had read are gone"),
            Sighting::New => self.backlog.add(entry),
        }
        let offset = entry.offset;
        match &entry.origin {
            Origin::Fanout | Origin::Node(_) if self.footing != Footing::Sound => {}
            Origin::Fanout => self.fold_report(entry, None),
            Origin::Node(host) => self.fold_report(entry, Some(host)),
            Origin::Worker => match serde_json::from_slice::<Record>(&entry.body) {
                Ok(record) if record.format <= FORMAT => self.take_record(&record, now),
                _ => match format_of(&entry.body).filter(|&format| format > FORMAT) {
                    Some(format) => self.halt(format!(
                        "the journal has a record of format {format}, and this release of zonecast reads up to \
                         {FORMAT}; upgrade this worker"
                    )),
                    None => tracing::warn!(offset, "skipped an unreadable record in the journal"),
                },
            },
            Origin::Stranger => tracing::warn!(offset, "skipped a journal entry that came through a foreign exchange, or has no node's user_id"),
        }
    }

    fn fold_report(&mut self, entry: &Entry, only_host: Option<&str>) {
        let happened = self.ledger().unpublished().end();
        let folded = self.reports.fold_from(only_host, &entry.body, &mut self.ledger);
        self.planner.note_changes(self.ledger.take_changes());
        if let Err(problem) = folded {
            self.stats.bad_reports += 1;
            tracing::warn!("ignored a bad report: {problem}");
        } else {
            self.hear_host_clock(entry);
        }
        self.history.note_events(&self.ledger, happened);
    }

    fn take_record(&mut self, record: &Record, now: Duration) {
        let waiters = self.scribe.landed(record, now).unwrap_or_else(|| {
            // This one must be folded all the same: the cursor has passed it.
            self.start_over("a record of this worker's never reached the journal".into());
            Waiters::default()
        });
        if let Some(epoch) = record.begins.as_ref().filter(|epoch| epoch.number > self.ledger.epoch()) {
            self.enter(epoch, record.worker == self.id);
        }
        let admission = match &mut self.footing {
            Footing::Searching { highest_epoch } => {
                *highest_epoch = Epoch::of(record.after).max(*highest_epoch);
                Admission::Outdated
            }
            _ => self.ledger.open_record(record),
        };
        match admission {
            Admission::Current => self.fold_ops(record, &waiters, now),
            Admission::Outdated => {}
            Admission::Unforeseen => {
                return self.note_break("a record builds on entries that it does not have");
            }
        }
        if self.phase != Phase::Offline {
            waiters.after.into_iter().for_each(|waiter| self.wake(waiter, Verdict::Held, now));
        }
    }

    fn fold_ops(&mut self, record: &Record, waiters: &Waiters, now: Duration) {
        let mut leads = None;
        for (at, op) in record.ops.iter().enumerate() {
            if let Op::Rules(rules) = op
                && self.phase == Phase::Serving
                && **rules != *self.ledger.rules()
            {
                tracing::warn!(
                    rules = %serde_json::json!(rules),
                    "a worker has changed the rules by which the whole zone reads reports"
                );
            }
            let happened = self.ledger().unpublished().end();
            let verdict = self.ledger.apply(op);
            self.planner.note_changes(self.ledger.take_changes());
            self.history.note_op(&self.ledger, op, verdict, record.worker);
            // What is bequeathed is no news.
            if !matches!(op, Op::Carryover(_)) {
                self.history.note_events(&self.ledger, happened);
            }
            let waiter = waiters.by_op.get(at).copied().unwrap_or(Waiter::Nobody);
            match op {
                Op::Tick { number, .. } if verdict != Verdict::Lost => {
                    self.tick_due = self.tick_due.map(|_| now + TICK);
                    leads = Some(waiter == Waiter::Tick);
                    if verdict == Verdict::Diverged {
                        self.stats.disagreements += 1;
                        self.disagreed_at = Some(*number);
                        let other = format_args!("{:016x}", record.worker);
                        tracing::error!(tick = number, %other, "this worker's ledger differs from another's");
                    }
                }
                Op::Decide(_) if record.worker != self.id => self.contention.rival_claimed(now),
                &Op::Lead { term, step: Lead::Take(leader) }
                    if leader == self.id && verdict == Verdict::Held =>
                {
                    tracing::info!(term, "this worker now leads the zone");
                }
                Op::Clock(op) => self.hear_worker_clock(record.worker, op, verdict),
                Op::Snapshot => self.backlog = Backlog::default(),
                _ => {}
            }
            // At once, since a later operation of this record may change the outcome.
            self.wake(waiter, verdict, now);
        }
        if let Some(leads) = leads {
            self.keep_up(leads);
        }
    }

    fn wake(&mut self, waiter: Waiter, verdict: Verdict, now: Duration) {
        match waiter {
            Waiter::Nobody => {}
            Waiter::Job(id) => self.resume(id),
            Waiter::Decider(id) => self.take_verdict(id, verdict, now),
            Waiter::Redelivery(tag) => self.judge_suspect(tag, now),
            Waiter::Tick => self.tick_due = Some(now + TICK),
            Waiter::Rules(edition) => self.unannounced &= edition != self.rules_edition,
            Waiter::Revision(job) => self.revision_landed(job, verdict),
            Waiter::Carryover => self.estate.landed(),
            Waiter::CaughtUp => self.caught_up(now),
        }
    }
}
