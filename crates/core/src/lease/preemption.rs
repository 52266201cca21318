//! Places a lease at a fixed time, and takes the room from others if the policy allows.

use std::ops::Range;

use super::Moment;
use super::answer::Denial;
use super::costs::MemoryOp;
use super::images::Timing;
use super::mapper::Reach;
use super::policies::Threat;
use super::search::{SlotQuery, planned_run};
use super::settings::KillVictims;
use crate::ledger::calendar::{Close, Lease, PendingWork, Run, Seating, Stage};
use crate::model::lease::{Kind, LeaseId, Seconds};

pub type Victims = Vec<LeaseId>;

const NO_ROOM: Denial = Denial::NoRoom { could_start: None };
const IMAGE_LATE: Denial = Denial::ImageLate { could_start: None };

/// Why a try with certain victims came to nothing.
enum PreemptionFailure {
    Denied(Denial),
    MissesDeadline(LeaseId),
}

impl Moment<'_> {
    /// Plans a lease's one run to work for exactly this time. Suspended VMs resume where they lie.
    pub(super) fn place_exactly(&mut self, id: LeaseId, working: Range<Seconds>) -> Result<Victims, Denial> {
        let entry = self.entry(id);
        let window = working.start..working.end + self.settings.shutdown_s(&entry.lease.terms);
        let reach =
            entry.lease.parked.as_ref().map_or(Reach::Anywhere, |parked| Reach::Exactly(&parked.hosts));
        let anywhere = |moment: &Self| moment.map(&entry, &window, reach);
        let take = |moment: &mut Self, seating| {
            let run = planned_run(seating, window.clone(), working.clone(), Close::Shutdown);
            moment.book(id, run, Timing::Latest).ok_or(IMAGE_LATE)
        };
        let take_any = |moment: &mut Self| take(moment, anywhere(moment)?).ok();
        if take_any(self).is_some() || self.rebinding(id, &window, take_any) {
            return Ok(Victims::new());
        }
        match self.displace(id, &window, anywhere, take) {
            Err(IMAGE_LATE) => {
                let stocked = |moment: &Self| {
                    let has_image = |host| moment.has_image(&entry.lease, host, window.start);
                    moment.map(&entry, &window, Reach::Among(&has_image))
                };
                self.displace(id, &window, stocked, take).or(Err(IMAGE_LATE))
            }
            outcome => outcome,
        }
    }

    /// Preempts as few leases as `seat` needs to succeed, and lets `take` use the seating.
    pub(super) fn displace(
        &mut self,
        id: LeaseId,
        window: &Range<Seconds>,
        seat: impl Fn(&Self) -> Option<Seating>,
        take: impl Fn(&mut Self, Seating) -> Result<(), Denial>,
    ) -> Result<Victims, Denial> {
        let mut candidates = self.candidates(&self.lease(id), window);
        loop {
            let (seating, victims) =
                self.suppose(|moment| moment.choose_victims(&candidates, &seat)).ok_or(NO_ROOM)?;
            let outcome = self.attempt(|moment| {
                victims.iter().for_each(|&victim| moment.vacate(victim, window));
                take(moment, seating).map_err(PreemptionFailure::Denied)?;
                moment.replan_victims(&victims, window.end)
            });
            match outcome {
                Ok(()) => return Ok(victims),
                Err(PreemptionFailure::Denied(denial)) => return Err(denial),
                Err(PreemptionFailure::MissesDeadline(spared)) => candidates.retain(|&it| it != spared),
            }
        }
    }

    /// The leases that may be preempted, first choice first.
    fn candidates(&self, preemptor: &Lease, window: &Range<Seconds>) -> Vec<LeaseId> {
        let score = |victim: &Lease| {
            let may_yield =
                victim.terms.preemptible && matches!(victim.terms.kind(), Kind::BestEffort | Kind::Deadline);
            let run = victim.runs.iter().find(|run| may_yield && run.overlaps(window))?;
            (victim.id != preemptor.id && run.stage != Stage::Closing).then_some(())?;
            let overhead_s = self.overhead_s(&victim.terms);
            self.settings.policy_preemption.score(&Threat { preemptor, victim, at: window.start, overhead_s })
        };
        let mut scored: Vec<_> =
            self.calendar.planned().filter_map(|it| Some((score(&it.lease)?, it.place()))).collect();
        scored.sort_by(|one, other| other.0.total_cmp(&one.0).then(other.1.cmp(&one.1)));
        scored.into_iter().map(|(_, (_, id))| id).collect()
    }

    /// Lifts candidates until there is room, and then puts back each that turns out not to matter.
    fn choose_victims(
        &mut self,
        candidates: &[LeaseId],
        seat: &impl Fn(&Self) -> Option<Seating>,
    ) -> Option<(Seating, Victims)> {
        let (mut candidates, mut lifted) = (candidates.iter(), Vec::new());
        let mut seating = loop {
            if let Some(seating) = seat(self) {
                break seating;
            }
            let id = *candidates.next()?;
            lifted.push(self.lease(id));
            self.edit(id, |lease| lease.runs.clear());
        };
        let mut victims = Victims::new();
        for lease in lifted.into_iter().rev() {
            let spared = self.attempt(|moment| {
                moment.calendar.put_lease(Lease::clone(&lease), moment.now);
                seat(moment).ok_or(())
            });
            match spared {
                Ok(other) => seating = other,
                Err(()) => victims.push(lease.id),
            }
        }
        Some((seating, victims))
    }

    /// Makes a victim's plan end before `window`.
    fn vacate(&mut self, id: LeaseId, window: &Range<Seconds>) {
        let lease = self.lease(id);
        let Some(index) = lease.runs.iter().position(|run| run.overlaps(window)) else { return };
        let run = &lease.runs[index];
        let resumes = index > 0 || lease.parked.is_some();
        let shortened = self.suspended_by(&lease, run, resumes, window.start).or_else(|| {
            let can_wait =
                self.settings.kill_victims == KillVictims::WhenNeeded && run.stage == Stage::Running;
            let stop = window.start.clamp(run.start, run.stop);
            can_wait.then(|| Run { stop, end: stop, close: Close::Kill, ..run.clone() })
        });
        match shortened {
            Some(shortened) => {
                self.drop_runs(id, index + 1);
                self.edit(id, |lease| lease.runs[index] = shortened);
            }
            None if run.stage == Stage::Planned => self.drop_runs(id, index),
            None => self.kill(id),
        }
        self.schedule_work(PendingWork::ServeQueue);
    }

    /// A run cut short by a suspension that ends at `time`, if that is possible and worth it.
    fn suspended_by(&self, lease: &Lease, run: &Run, resumes: bool, time: Seconds) -> Option<Run> {
        let terms = &lease.terms;
        if !self.settings.can_suspend(terms)
            || run.begin >= time
            || time - run.start < self.settings.threshold_s(terms, resumes)
        {
            return None;
        }
        let suspend_s = self.settings.memory_op_s(MemoryOp::Suspend, terms, &run.seating.hosts);
        // If only its shutdown is in the way, a second is left to come back for.
        let stop = (time - suspend_s).min(run.stop - Seconds::from(run.close == Close::Shutdown));
        let is_possible = stop >= run.start.max(self.soonest) && stop + suspend_s > run.begin;
        is_possible.then(|| Run { stop, end: stop + suspend_s, close: Close::Suspend, ..run.clone() })
    }

    /// A victim with a deadline gets the rest of its time at once. The others rejoin the queue.
    fn replan_victims(&mut self, victims: &[LeaseId], not_before: Seconds) -> Result<(), PreemptionFailure> {
        let mut urgent: Vec<_> =
            victims.iter().filter_map(|&id| Some((self.lease(id).terms.deadline?, id))).collect();
        urgent.sort_unstable();
        urgent.into_iter().try_for_each(|(_, id)| {
            let not_before = not_before.max(self.lease(id).earliest_start());
            self.place_earliest(id, SlotQuery { not_before, may_wait: true })
                .ok_or(PreemptionFailure::MissesDeadline(id))
        })
    }
}
