//! What the agent needs of a hypervisor. A driver keeps no list of guests: the agent stores what it
//! has taken on, and the hypervisor knows what exists.

/// An [`Error::Failed`], from the arguments of `format!`.
macro_rules! failed {
    ($($message:tt)*) => { $crate::node::drivers::Error::Failed(format!($($message)*)) };
}

mod absent;
pub mod hook;
pub mod libvirt;
pub(crate) mod program;
pub mod simulated;

use futures_util::future::BoxFuture;

pub use absent::Absent;
pub use hook::Hook;
pub use libvirt::Libvirt;
pub use simulated::Simulated;
pub use zonecast_core::agent::driver::{
    Action, Device, Error, Found, Guest, Launch, Migration, Power, Recall, Survey,
};

/// What a driver keeps with a guest, to give it back in a survey.
fn kept(guest: &Guest) -> Guest {
    let assignment = guest.assignment.as_ref().and_then(|assignment| assignment.without_former());
    Guest { assignment, shared_cpus: Default::default(), ..guest.clone() }
}

/// One host's hypervisor. The agent has at most one action under way for a guest, apart from
/// [`Action::AbortMigration`], but acts on several guests, and surveys, at once. Every call ends within a time limit of the driver's own.
pub trait Driver: Send + Sync + 'static {
    /// Lists every guest, running or not, whoever made it. It fails rather than leave one out. It gives all the
    /// host's cells and devices, which the runner narrows to the node's [`Offer`](super::Offer).
    fn survey(&self) -> BoxFuture<'_, Result<Survey, Error>>;

    /// Returns once the action has taken effect. After a crash the agent repeats it, so an action
    /// whose effect is there already succeeds.
    fn perform<'a>(&'a self, guest: &'a Guest, action: &'a Action) -> BoxFuture<'a, Result<(), Error>>;

    /// Runs beside the other calls for as long as the agent does, to remove what they had to leave behind.
    fn run_cleanup(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
