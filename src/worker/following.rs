//! Folds the journal into the ledger, and hands this worker's verdicts to those who wait for them.

use std::time::Duration;

use super::scribe::Waiter;
use super::{Entry, Origin, Phase, TICK, Worker};
use crate::ledger::{Op, Record, Verdict};

impl Worker {
    pub(super) fn follow(&mut self, entry: &Entry, now: Duration) {
        if self.offset.is_some_and(|folded| entry.offset <= folded) {
            return;
        }
        self.offset = Some(entry.offset);
        match entry.origin {
            Origin::Fanout => self.fold_report(&entry.body),
            Origin::Worker => match serde_json::from_slice(&entry.body) {
                Ok(record) => self.fold_record(&record, now),
                Err(_) => {
                    tracing::warn!(offset = entry.offset, "skipped an unreadable record in the journal")
                }
            },
            Origin::Stranger => {
                tracing::warn!(
                    offset = entry.offset,
                    "skipped a journal entry that came through a foreign exchange"
                );
            }
        }
    }

    fn fold_report(&mut self, body: &[u8]) {
        if let Err(problem) = self.reports.fold(body, self.planner.ledger_mut()) {
            self.stats.bad_reports += 1;
            tracing::warn!("ignored a bad report: {problem}");
        }
    }

    fn fold_record(&mut self, record: &Record, now: Duration) {
        let waiters = self.scribe.landed(record);
        self.planner.ledger_mut().open_record(record);
        for (at, op) in record.ops.iter().enumerate() {
            if let Op::Rules(rules) = op
                && self.phase == Phase::Serving
                && **rules != *self.planner.ledger().rules()
            {
                tracing::warn!(
                    ?rules,
                    "a worker has changed the rules by which the whole zone reads reports"
                );
            }
            let verdict = self.planner.ledger_mut().apply(op);
            match op {
                Op::Tick { number, .. } if verdict != Verdict::Lost => {
                    self.tick_due = self.tick_due.map(|_| now + TICK);
                    if verdict == Verdict::Diverged {
                        let other = format_args!("{:016x}", record.worker);
                        tracing::error!(tick = number, %other, "this worker's ledger differs from another's");
                    }
                }
                Op::Decide(_) if record.worker != self.id => self.contention.rival_claimed(now),
                _ => {}
            }
            // At once, since a later operation of this record may change the outcome.
            self.wake(waiters.by_op.get(at).copied().unwrap_or(Waiter::Nobody), verdict, now);
        }
        for waiter in waiters.after {
            self.wake(waiter, Verdict::Held, now);
        }
    }

    fn wake(&mut self, waiter: Waiter, verdict: Verdict, now: Duration) {
        match waiter {
            Waiter::Nobody => {}
            Waiter::Job(id) => self.resume(id),
            Waiter::Decider(id) => self.take_verdict(id, verdict, now),
            Waiter::Tick => self.tick_due = Some(now + TICK),
            Waiter::Rules(edition) => self.unannounced &= edition != self.rules_edition,
            Waiter::CaughtUp => self.serve(now),
        }
    }
}
