//! Decides which failed builds count against their host.
//!
//! A failure counts at once, so that a broken host stops attracting work. But an image that fails
//! on a second host is in doubt itself, and none of its failures count until some host builds it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{HostId, Now, Tick};
use crate::model::{InstanceSpec, Name};

/// The oldest failure is forgotten early if there are more.
const MAX_FAILURES: usize = 1024;

/// The new penalty of each host whose penalty may have changed.
pub type Penalties = BTreeMap<HostId, i64>;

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
    #[serde(rename = "is_vouched_for")]
    is_image_proven: bool,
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

    /// How many failures count against each host that has any.
    fn penalties(&self) -> Penalties {
        let mut hosts_failed: BTreeMap<&ImageUse, usize> = BTreeMap::new();
        let mut projects_failed: BTreeMap<HostId, BTreeSet<&Option<Name>>> = BTreeMap::new();
        for (host, image) in
            self.failures.iter().filter_map(|failure| Some((failure.host, failure.image.as_ref()?)))
        {
            *hosts_failed.entry(image).or_default() += 1;
            projects_failed.entry(host).or_default().insert(&image.project);
        }
        let mut penalties = BTreeMap::new();
        for BuildFailure { host, image, is_image_proven, .. } in &self.failures {
            // A host that fails two projects has no one tenant to blame.
            let counts = image.as_ref().is_none_or(|image| {
                *is_image_proven || hosts_failed[image] == 1 || projects_failed[host].len() > 1
            });
            *penalties.entry(*host).or_default() += i64::from(counts);
        }
        penalties
    }

    /// Notes that a host failed to build an instance, or with `None`, that its cast came back.
    pub fn note_failure(
        &mut self,
        host: HostId,
        image: Option<ImageUse>,
        was_listed: bool,
        at: Tick,
    ) -> Penalties {
        self.reassess(|failures| {
            // The instance was listed while it was still being built, which proved its image too soon.
            for failure in failures.iter_mut().filter(|failure| was_listed && failure.image == image) {
                failure.is_image_proven = false;
            }
            let earlier = failures.iter().position(|failure| failure.host == host && failure.image == image);
            let is_image_proven =
                earlier.and_then(|at| failures.remove(at)).is_some_and(|failure| failure.is_image_proven);
            failures.push_back(BuildFailure { host, image, is_image_proven, at });
            failures.drain(..failures.len().saturating_sub(MAX_FAILURES));
        })
    }

    /// Notes that a host has built an instance, so its image is not what made others fail.
    pub fn note_success(&mut self, spec: &InstanceSpec) -> Penalties {
        let is_in_doubt = |failure: &BuildFailure| {
            let is_same = |image: &ImageUse| image.project == spec.project && image.id == spec.image;
            !failure.is_image_proven && failure.image.as_ref().is_some_and(is_same)
        };
        if !self.failures.iter().any(is_in_doubt) {
            return Penalties::new();
        }
        self.reassess(|failures| {
            for failure in failures.iter_mut().filter(|failure| is_in_doubt(failure)) {
                failure.is_image_proven = true;
            }
        })
    }

    pub fn forget_older_than(&mut self, ticks: Tick, now: Now) -> Penalties {
        match self.failures.iter().take_while(|failure| now.has_passed(ticks, failure.at)).count() {
            0 => Penalties::new(),
            old => self.reassess(|failures| drop(failures.drain(..old))),
        }
    }

    fn reassess(&mut self, change: impl FnOnce(&mut VecDeque<BuildFailure>)) -> Penalties {
        let mut penalties: Penalties = self.hosts().map(|host| (host, 0)).collect();
        change(&mut self.failures);
        penalties.extend(self.penalties());
        penalties
    }
}
