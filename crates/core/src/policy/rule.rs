//! The two kinds of rule: a filter and a weigher.

use super::{ClassKey, Host, Instance, Relation, Scope};
use crate::ledger::fit::Condition;
use crate::model::{ErrorClass, Refusal, Request};

/// Decides which hosts may take an instance.
///
/// A filter sees its own worker's claims in flight, but not another's. Capacity, server groups and
/// the built-in per-host limits are checked again in the journal; your own filter is not.
pub trait Filter: Send + Sync + 'static {
    /// Passes the host, or says why not.
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal>;

    /// One verdict for each of `hosts`. Override it to do some work once rather than for each.
    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        hosts.iter().map(|host| self.check(host, instance)).collect()
    }

    /// [`Self::check_all`] without the reasons, whose wording can cost more than the verdicts.
    #[doc(hidden)]
    fn passes_all(&self, hosts: &[Host], instance: &Instance) -> Vec<bool> {
        self.check_all(hosts, instance).iter().map(Result::is_ok).collect()
    }

    /// Refuses a request outright, with a reason for its caller, before any host is considered.
    fn vet(&self, _request: &Request) -> Result<(), String> {
        Ok(())
    }

    /// The class of error for a refusal of this request, if it is not the usual one.
    #[doc(hidden)]
    fn error(&self, _request: &Request) -> Option<ErrorClass> {
        None
    }

    /// What the verdict depends on, so that the index can avoid asking.
    #[doc(hidden)]
    fn scope(&self, _instance: &Instance, _key: &mut ClassKey) -> Scope {
        Scope::Anything
    }

    /// What the journal must check again, because a racing worker could break it.
    #[doc(hidden)]
    fn condition(&self, _host: &Host, _instance: &Instance) -> Option<Condition> {
        None
    }

    /// How the filter relates this instance's host to the hosts of others, if it does.
    #[doc(hidden)]
    fn relation<'a>(&self, _instance: &Instance<'a>) -> Option<Relation<'a>> {
        None
    }
}

/// Says how good a host is for an instance.
///
/// Raw values are scaled to between 0 and 1 over the hosts that passed the filters, multiplied by
/// the weigher's multiplier, and summed over the weighers. The highest sum wins.
pub trait Weigher: Send + Sync + 'static {
    /// The host's raw value. One that is not finite counts as 0.
    fn weigh(&self, host: &Host, instance: &Instance) -> f64;

    /// One raw value for each of `hosts`, which are all the candidates. Override it to compare them.
    fn weigh_all(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
        hosts.iter().map(|host| self.weigh(host, instance)).collect()
    }

    /// The raw value that scales to 0, if it is fixed rather than the candidates' lowest.
    fn floor(&self) -> Option<f64> {
        None
    }

    /// The size of an ordinary raw value. Zones have no candidates in common to scale by, so they
    /// compare hosts by `raw / (|raw| + typical)`.
    fn typical(&self) -> f64 {
        1.0
    }

    /// A raw value on the scale by which zones compare hosts.
    #[doc(hidden)]
    fn score(&self, raw: f64) -> f64 {
        raw / (raw.abs() + self.typical().max(f64::MIN_POSITIVE))
    }

    /// The raw value that every host of most fleets has. While they all do, the index keeps no column for it.
    #[doc(hidden)]
    fn usual(&self) -> Option<f64> {
        None
    }

    /// What the raw value depends on, so that the index can avoid asking.
    #[doc(hidden)]
    fn scope(&self, _instance: &Instance) -> Scope {
        Scope::Anything
    }
}
