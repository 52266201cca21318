//! Decides which failed builds count against their host.
//!
//! A failure counts at once, so that a broken host stops attracting work. But an image that fails
//! on a second host is in doubt itself, and none of its failures count until some host builds it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Change, HostId, Ledger, Tick};
use crate::model::{Details, Name};

/// The oldest strike is forgotten early if there are more.
const MAX_FAILURES: usize = 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BuildFailures {
    /// Oldest first.
    #[serde(rename = "strikes")]
    failures: VecDeque<BuildFailure>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct BuildFailure {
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

impl BuildFailures {
    pub fn hosts(&self) -> impl Iterator<Item = HostId> + '_ {
        self.failures.iter().map(|failure| failure.host)
    }

    /// How many failures count against each host that has any strike.
    fn penalties(&self) -> BTreeMap<HostId, i64> {
        let mut hosts_failed: BTreeMap<&ImageUse, usize> = BTreeMap::new();
        let mut projects_failed: BTreeMap<HostId, BTreeSet<&Option<Name>>> = BTreeMap::new();
        for (host, image) in
            self.failures.iter().filter_map(|failure| Some((failure.host, failure.image.as_ref()?)))
        {
            *hosts_failed.entry(image).or_default() += 1;
            projects_failed.entry(host).or_default().insert(&image.project);
        }
        let mut penalties = BTreeMap::new();
        for BuildFailure { host, image, is_vouched_for, .. } in &self.failures {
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
    pub(super) fn failure(&mut self, host: HostId, image: Option<ImageUse>, was_listed: bool) {
        let at = self.tick;
        self.reassess(|failures| {
            // Being listed while it was built vouched for the image too soon.
            for failure in failures.iter_mut().filter(|failure| was_listed && failure.image == image) {
                failure.is_vouched_for = false;
            }
            let earlier = failures.iter().position(|failure| failure.host == host && failure.image == image);
            let is_vouched_for =
                earlier.and_then(|at| failures.remove(at)).is_some_and(|failure| failure.is_vouched_for);
            failures.push_back(BuildFailure { host, image, is_vouched_for, at });
            failures.drain(..failures.len().saturating_sub(MAX_FAILURES));
        });
    }

    /// Notes that a host has built an instance, so its image is not what made others fail.
    pub(super) fn note_built_image(&mut self, details: &Details) {
        let is_in_doubt = |failure: &BuildFailure| {
            let is_same = |image: &ImageUse| image.project == details.project && image.id == details.image;
            !failure.is_vouched_for && failure.image.as_ref().is_some_and(is_same)
        };
        if self.build_failures.failures.iter().any(is_in_doubt) {
            self.reassess(|failures| {
                failures
                    .iter_mut()
                    .filter(|failure| is_in_doubt(failure))
                    .for_each(|failure| failure.is_vouched_for = true);
            });
        }
    }

    pub(super) fn forget_old_failures(&mut self) {
        let is_old =
            |failure: &&BuildFailure| self.has_passed(self.rules.build_failure_penalty_time, failure.at);
        let old = self.build_failures.failures.iter().take_while(is_old).count();
        if old > 0 {
            self.reassess(|failures| drop(failures.drain(..old)));
        }
    }

    fn reassess(&mut self, change: impl FnOnce(&mut VecDeque<BuildFailure>)) {
        let mut penalties: BTreeMap<HostId, i64> =
            self.build_failures.hosts().map(|host| (host, 0)).collect();
        change(&mut self.build_failures.failures);
        penalties.extend(self.build_failures.penalties());
        for (host, penalty) in penalties {
            if std::mem::replace(&mut self.fleet.host_mut(host).penalty, penalty) != penalty {
                self.fleet.touch(host, Change::Usage);
            }
        }
    }
}
