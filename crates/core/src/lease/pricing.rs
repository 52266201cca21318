//! What a lease costs, and whether its owner will pay that.

use super::Moment;
use super::answer::{Denial, Price};
use super::costs::MemoryOp;
use super::settings::{PricingPolicy, Settings};
use crate::ledger::calendar::{Lease, RateHistories, RateHistory};
use crate::model::Name;
use crate::model::lease::{LeaseId, Seconds, Terms};

/// The attribute that holds the highest rate which a lease's owner will pay.
pub const USER_RATE: &str = "simul_userrate";

const MILLION: f64 = 1e6;

impl Settings {
    /// The price of one VM for an hour. None is free.
    fn rate_for(&self, lease: &Lease, learned: &RateHistories) -> Option<f64> {
        Some(match self.policy_pricing {
            PricingPolicy::Free => return None,
            PricingPolicy::Constant => self.rate,
            PricingPolicy::Random => {
                // Drawn from the id, so that every worker would quote the same.
                let seed = xxhash_rust::xxh3::xxh3_64_with_seed(&lease.id.to_le_bytes(), self.seed);
                self.min_rate + fastrand::Rng::with_seed(seed).f64() * (self.max_rate - self.min_rate)
            }
            PricingPolicy::Maximum => user_rate(&lease.terms).unwrap_or(self.rate),
            PricingPolicy::Adaptive => {
                let mut limits: Vec<f64> = learned.values().filter_map(likely_limit).collect();
                limits.sort_by(f64::total_cmp);
                limits.get(limits.len().saturating_sub(1) / 2).copied().unwrap_or(self.rate)
            }
        })
    }
}

/// Closes in on a user's limit by halves.
fn likely_limit(history: &RateHistory) -> Option<f64> {
    let rate = |millionths: Option<u64>| millionths.map(|it| it as f64 / MILLION);
    match (rate(history.highest_accepted), rate(history.lowest_declined)) {
        (Some(accepted), Some(declined)) => Some(f64::midpoint(accepted, declined)),
        (Some(accepted), None) => Some(accepted * 1.5),
        (None, declined) => declined.map(|declined| declined / 2.0),
    }
}

fn user_rate(terms: &Terms) -> Option<f64> {
    terms.attributes.get(USER_RATE)?.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0)
}

fn vm_hours(terms: &Terms, seconds: Seconds) -> f64 {
    seconds as f64 / 3600.0 * terms.vm_count() as f64
}

impl Moment<'_> {
    pub(super) fn quote(&self, lease: &Lease, victims: &[LeaseId]) -> Result<Option<Price>, Denial> {
        let Some(rate) = self.settings.rate_for(lease, self.calendar.rate_histories()) else {
            return Ok(None);
        };
        let upset_hours = |victim: &Lease| Some(vm_hours(&victim.terms, self.overhead_s(&victim.terms)?));
        let upset =
            victims.iter().filter_map(|&id| upset_hours(&self.lease(id))).fold(0.0, |sum, it| sum + it);
        let hours = vm_hours(&lease.terms, lease.terms.duration_s);
        let price = Price { rate, base: hours * rate, surcharge: upset * rate };
        match user_rate(&lease.terms) {
            Some(limit) if price.total() > hours * limit => Err(Denial::Declined(price)),
            _ => Ok(Some(price)),
        }
    }

    /// What suspending and resuming a lease is expected to take. None if it cannot be suspended.
    pub(super) fn overhead_s(&self, terms: &Terms) -> Option<Seconds> {
        let estimate_s = |op| self.settings.estimate_s(op, terms);
        self.settings.can_suspend(terms).then(|| estimate_s(MemoryOp::Suspend) + estimate_s(MemoryOp::Resume))
    }

    pub(super) fn learn(&mut self, terms: &Terms, price: Price, is_accepted: bool) {
        // An owner who states no limit accepts anything, which would drive the rate up without end.
        if self.settings.policy_pricing != PricingPolicy::Adaptive || user_rate(terms).is_none() {
            return;
        }
        let user = terms.user.clone().unwrap_or_else(|| Name::from(""));
        let mut history = self.calendar.rate_histories().get(&user).copied().unwrap_or_default();
        let rate = (price.total() / vm_hours(terms, terms.duration_s) * MILLION).round() as u64;
        if is_accepted {
            history.highest_accepted = history.highest_accepted.max(Some(rate));
        } else {
            history.lowest_declined = Some(history.lowest_declined.map_or(rate, |lowest| lowest.min(rate)));
        }
        self.calendar.put_rate_history(user, history);
    }
}
