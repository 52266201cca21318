//! What a server's row says of the claim that was made for it.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Name, scoped_id};

/// The id of a claim for a server that some node lists already.
pub fn move_id(server: &Name) -> Name {
    scoped_id("move", server.clone())
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Server {
    pub uuid: Name,
    pub host: Option<Name>,
    pub node: Option<Name>,
    pub vm_state: Option<Name>,
    pub task_state: Option<Name>,
    pub deleted: bool,
    /// Present from the time that the destination of a move claims it.
    pub migration_context: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sighting {
    /// No node is known to count it.
    Pending,
    /// The destination has claimed it, and may or may not have saved its figures.
    Landing,
    /// The destination's figures count it, and its list does not.
    Counted,
    /// Some node counts it and lists it, or none will.
    Ended,
}

impl Server {
    /// A host names itself in the row, then saves its own figures, and only then goes on to the next task.
    pub fn after_boot(&self) -> Sighting {
        let is_past_claim =
            self.host.is_some() && self.task_state.as_deref().is_some_and(|it| it != "scheduling");
        if self.deleted || self.vm_state.as_deref() != Some("building") || is_past_claim {
            Sighting::Ended
        } else {
            Sighting::Pending
        }
    }

    /// A move has a task from before the scheduler is called until it is over. Its destination saves the migration
    /// context, then its own figures, and then goes on to the next task. A live migration has no next task.
    pub fn after_move(&self, destination: &str) -> Sighting {
        let is_unshelved = self.vm_state.as_deref() == Some("shelved_offloaded") && self.host.is_some();
        // A server that is resized on its own host is there from the start.
        let has_arrived = self.migration_context.is_some()
            && self.host.as_deref() == Some(destination)
            && self.task_state.as_deref() != Some("resize_prep");
        if self.deleted || self.task_state.is_none() || is_unshelved || has_arrived {
            Sighting::Ended
        } else if self.migration_context.is_none() {
            Sighting::Pending
        } else if matches!(self.task_state.as_deref(), Some("resize_prep" | "rebuilding")) {
            Sighting::Landing
        } else {
            Sighting::Counted
        }
    }
}
