//! Keeps a lease out of the times at which its project's quota has no room for it.

use std::ops::{Range, RangeInclusive};

use super::Moment;
use super::answer::Denial;
use crate::ledger::Excess;
use crate::ledger::calendar::Lease;
use crate::model::lease::Seconds;

/// The times at which one lease would break its quota, in order.
#[derive(Default)]
pub struct OverQuota(pub Vec<(Range<Seconds>, Excess)>);

impl OverQuota {
    pub fn within(&self, window: &Range<Seconds>) -> Option<Excess> {
        self.first_in(window).map(|&(_, excess)| excess)
    }

    /// The first time from `begin` on at which a run of this length would keep the quota.
    pub fn earliest(&self, mut begin: Seconds, length_s: Seconds) -> Option<Seconds> {
        while let Some((barred, _)) = self.first_in(&(begin..begin.checked_add(length_s.max(1))?)) {
            begin = barred.end;
        }
        Some(begin)
    }

    fn first_in(&self, window: &Range<Seconds>) -> Option<&(Range<Seconds>, Excess)> {
        let next = self.0.partition_point(|(barred, _)| barred.end <= window.start);
        self.0.get(next).filter(|(barred, _)| barred.start < window.end && !window.is_empty())
    }
}

impl Moment<'_> {
    pub(super) fn over_quota(&self, lease: &Lease) -> OverQuota {
        self.rules.over_quota(self.calendar, lease)
    }

    /// Names the quota in place of `denial`, if it bars a run of this length at every one of these `begins`.
    pub(super) fn blame_quota(
        &self,
        lease: &Lease,
        begins: RangeInclusive<Seconds>,
        length_s: Seconds,
        denial: Denial,
    ) -> Denial {
        let (over, first) = (self.over_quota(lease), *begins.start());
        match over.within(&(first..first + length_s)) {
            Some(excess) if over.earliest(first, length_s).is_none_or(|begin| begin > *begins.end()) => {
                Denial::OverQuota { excess, could_start: denial.could_start() }
            }
            _ => denial,
        }
    }
}
