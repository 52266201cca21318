//! Decides which failed builds count against their host.
//!
//! A failure counts at once, so that a broken host stops attracting work. But an image that fails
//! on a second host is in doubt itself, and none of its failures count until some host builds it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Change, HostId, Ledger, Tick};
use crate::model::{Details, Name};

/// The oldest strike is forgotten early if there are more.
const MAX_STRIKES: usize = 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Blame {
    /// Oldest first.
    strikes: VecDeque<Strike>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Strike {
    host: HostId,
    /// `None` where nothing but the host can be at fault.
    image: Option<ImageUse>,
    /// Some host has built that image since.
    is_vouched_for: bool,
    at: Tick,
}

/// One project's use of one image.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImageUse {
    pub project: Option<Name>,
    pub id: Option<Name>,
}

impl Blame {
    pub fn hosts(&self) -> impl Iterator<Item = HostId> + '_ {
        self.strikes.iter().map(|strike| strike.host)
    }

    /// How many failures count against each host that has any strike.
    fn penalties(&self) -> BTreeMap<HostId, i64> {
        let mut hosts_failed: BTreeMap<&ImageUse, usize> = BTreeMap::new();
        let mut projects_failed: BTreeMap<HostId, BTreeSet<&Option<Name>>> = BTreeMap::new();
        for (host, image) in
            self.strikes.iter().filter_map(|strike| Some((strike.host, strike.image.as_ref()?)))
        {
            *hosts_failed.entry(image).or_default() += 1;
            projects_failed.entry(host).or_default().insert(&image.project);
        }
        let mut penalties = BTreeMap::new();
        for Strike { host, image, is_vouched_for, .. } in &self.strikes {
            // A host that fails two projects has no one tenant to blame.
            let counts = image.as_ref().is_none_or(|image| {
                *is_vouched_for || hosts_failed[image] == 1 || projects_failed[host].len() > 1
            });
            *penalties.entry(*host).or_default() += i64::from(counts);
        }
        penalties
    }
}

impl Ledger {
    /// Notes that a host failed to build an instance, or with `None`, that its cast came back.
    pub(super) fn strike(&mut self, host: HostId, image: Option<ImageUse>, was_listed: bool) {
        let at = self.tick;
        self.reassess(|strikes| {
            // Being listed while it was built vouched for the image too soon.
            for strike in strikes.iter_mut().filter(|strike| was_listed && strike.image == image) {
                strike.is_vouched_for = false;
            }
            let earlier = strikes.iter().position(|strike| strike.host == host && strike.image == image);
            let is_vouched_for =
                earlier.and_then(|at| strikes.remove(at)).is_some_and(|strike| strike.is_vouched_for);
            strikes.push_back(Strike { host, image, is_vouched_for, at });
            strikes.drain(..strikes.len().saturating_sub(MAX_STRIKES));
        });
    }

    /// Notes that a host has built an instance, so its image is not what made others fail.
    pub(super) fn vouch(&mut self, details: &Details) {
        let is_in_doubt = |strike: &Strike| {
            let is_same = |image: &ImageUse| image.project == details.project && image.id == details.image;
            !strike.is_vouched_for && strike.image.as_ref().is_some_and(is_same)
        };
        if self.blame.strikes.iter().any(is_in_doubt) {
            self.reassess(|strikes| {
                strikes
                    .iter_mut()
                    .filter(|strike| is_in_doubt(strike))
                    .for_each(|strike| strike.is_vouched_for = true);
            });
        }
    }

    pub(super) fn forgive_old_strikes(&mut self) {
        let is_old = |strike: &&Strike| self.has_passed(self.rules.build_failure_penalty_time, strike.at);
        let old = self.blame.strikes.iter().take_while(is_old).count();
        if old > 0 {
            self.reassess(|strikes| drop(strikes.drain(..old)));
        }
    }

    fn reassess(&mut self, change: impl FnOnce(&mut VecDeque<Strike>)) {
        let mut penalties: BTreeMap<HostId, i64> = self.blame.hosts().map(|host| (host, 0)).collect();
        change(&mut self.blame.strikes);
        penalties.extend(self.blame.penalties());
        for (host, penalty) in penalties {
            if std::mem::replace(&mut self.fleet.host_mut(host).penalty, penalty) != penalty {
                self.fleet.touch(host, Change::Usage);
            }
        }
    }
}
