//! Counts the hosts that each rule removed, and words that as a reason.

use std::fmt;

use crate::model::hardware::Misfit;
use crate::model::{Refusal, RefusalCause};

/// The most causes told apart for one rule, since a user's own may word one for every host.
const MAX_CAUSES: usize = 8;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally(Vec<Removed>);

#[derive(Debug, Clone, PartialEq)]
pub struct Removed {
    /// The rule's place in the pipeline.
    pub stage: usize,
    pub count: usize,
    /// One host's refusal. For a shortage, it is that of the host with most free.
    refusal: Refusal,
}

impl Tally {
    /// Counts `count` more hosts that the rule at `stage` refused in this way.
    pub fn add(&mut self, stage: usize, count: usize, refusal: Refusal) {
        let of_stage = |removed: &&Removed| removed.stage == stage;
        let is_counted = self.0.iter().filter(of_stage).any(|removed| removed.refusal.has_cause_of(&refusal));
        // A guest's needs bound the number of its misfits.
        let is_bounded = matches!(refusal, Refusal::Misfit(_));
        let refusal = match is_counted || is_bounded || self.0.iter().filter(of_stage).count() < MAX_CAUSES {
            true => refusal,
            false => Refusal::because("refused for other causes"),
        };
        let is_same =
            |removed: &&mut Removed| removed.stage == stage && removed.refusal.has_cause_of(&refusal);
        let Some(removed) = self.0.iter_mut().find(is_same) else {
            self.0.push(Removed { stage, count, refusal });
            return;
        };
        removed.count += count;
        match (&mut removed.refusal, refusal) {
            (Refusal::Short { free: most, .. }, Refusal::Short { free, .. }) => *most = free.max(*most),
            (Refusal::Misfit(closest), Refusal::Misfit(misfit)) => {
                let rank = |it: &Misfit| (it.closeness(), it.cells, it.node, it.wanted);
                if rank(&misfit) > rank(closest) {
                    *closest = misfit;
                }
            }
            _ => {}
        }
    }

    pub fn add_all(&mut self, other: Self) {
        other.0.into_iter().for_each(|removed| self.add(removed.stage, removed.count, removed.refusal));
    }

    pub fn cause(&self) -> RefusalCause {
        let causes = self.commonest_first().into_iter().map(|removed| removed.refusal.refusal_cause());
        RefusalCause::closest(causes).unwrap_or(RefusalCause::NoLiveHost)
    }

    fn commonest_first(&self) -> Vec<&Removed> {
        let mut causes = self.by_stage();
        causes.sort_by_key(|removed| std::cmp::Reverse(removed.count));
        causes
    }

    /// In the order in which the rules ran.
    pub fn by_stage(&self) -> Vec<&Removed> {
        let mut causes: Vec<&Removed> = self.0.iter().collect();
        causes.sort_by_key(|removed| {
            let lack = if let Refusal::Misfit(misfit) = &removed.refusal { Some(&misfit.lack) } else { None };
            (removed.stage, removed.refusal.resource(), lack)
        });
        causes
    }
}

/// "12 hosts: 9 short of RAM (wanted 8192 MB, most free 6144), 3 silent for over 60 s"
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: usize = self.0.iter().map(|removed| removed.count).sum();
        write!(f, "{total} {}:", if total == 1 { "host" } else { "hosts" })?;
        for (at, removed) in self.commonest_first().into_iter().enumerate() {
            write!(f, "{} {} {removed}", if at == 0 { "" } else { "," }, removed.count)?;
        }
        Ok(())
    }
}

/// The cause, without the detail that only an operator may see.
impl fmt::Display for Removed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.refusal {
            Refusal::Short { resource, wanted, free } => {
                write!(f, "short of {resource} (wanted {wanted}{}, most free {free})", resource.unit())
            }
            Refusal::Misfit(misfit) => match misfit.figures().filter(|_| self.count > 1) {
                Some(figures) => write!(f, "{} (at best {figures})", misfit.lack),
                None => self.refusal.fmt(f),
            },
            Refusal::Other { cause, .. } => f.write_str(cause),
        }
    }
}
