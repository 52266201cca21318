//! Completes a request with what its flavor and its image need of cells and devices, and assigns it those.

use std::borrow::Cow;
use std::sync::Arc;

use super::ClusterView;
use crate::ledger::HostId;
use crate::model::hardware::{Assignment, Needs};
use crate::model::{ApiError, COMPUTE, ErrorClass, Request};

/// A decision carries the assignment of each instance, and must fit in one message.
const MAX_VCPUS_IN_CELLS: i64 = 1 << 18;

impl ClusterView<'_> {
    /// Leaves a request whose needs make no sense as it is, for [`Self::check_needs`] to refuse.
    pub(super) fn with_needs<'r>(self, mut request: Cow<'r, Request>) -> Cow<'r, Request> {
        if request.needs.is_none()
            && let Ok(Some(needs)) = self.read_needs(&request)
        {
            request.to_mut().set_needs(Some(needs));
        }
        request
    }

    pub(super) fn read_needs(self, request: &Request) -> Result<Option<Arc<Needs>>, ApiError> {
        if *request.topic != *COMPUTE || request.narrowing.as_ref().is_some_and(|it| it.gives_needs) {
            return Ok(None);
        }
        Ok(Needs::read(&request.flavor, &request.image.properties, &self.policy.aliases)?.map(Arc::new))
    }

    /// What a guest gets on a host that has passed the filters.
    pub(super) fn assign(self, needs: Option<&Needs>, host: HostId) -> Option<Arc<Assignment>> {
        self.assignments(needs, host).next()
    }

    /// What like guests would get on a host, one after another, for as long as its cells and devices last.
    pub(super) fn assignments(
        self,
        needs: Option<&Needs>,
        host: HostId,
    ) -> impl Iterator<Item = Arc<Assignment>> {
        let mut search = needs.map(|needs| (needs, self.view.host(host).vacancy()));
        let mut last = None::<Arc<Assignment>>;
        std::iter::from_fn(move || {
            let (needs, vacancy) = search.as_mut()?;
            last.iter().for_each(|last| vacancy.take(last, 1));
            last = vacancy.assign(needs, self.policy.packs_cells()).ok().map(Arc::new);
            last.clone()
        })
    }

    /// Refuses a completed request whose needs make no sense, or cannot be met here.
    pub(super) fn check_needs(self, request: &Request, is_lease: bool) -> Result<(), ApiError> {
        let Some(needs) = &request.needs else {
            // A move has the needs that its instance was booted with.
            return if request.journey.is_some() { Ok(()) } else { self.read_needs(request).map(drop) };
        };
        let refuse = |reason: &str| Err(ApiError::new(ErrorClass::InvalidRequest, reason));
        if is_lease {
            return refuse(
                "a lease cannot book NUMA nodes, pinned CPUs, huge pages or PCI devices; \
                 boot such an instance without a lease",
            );
        }
        if !needs.devices.is_empty() && self.policy.settings().filter_scheduler.pci_in_placement {
            return refuse("it needs PCI devices, which zonecast does not find under pci_in_placement");
        }
        let vcpus = request.flavor.vcpus.saturating_mul(request.instances.len() as i64);
        if !needs.nodes.is_empty() && vcpus > MAX_VCPUS_IN_CELLS {
            return refuse(&format!(
                "one request may have {MAX_VCPUS_IN_CELLS} vCPUs in NUMA nodes; send several"
            ));
        }
        Ok(())
    }
}
