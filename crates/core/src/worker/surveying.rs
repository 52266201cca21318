//! Answers the questions about a zone's size, and about the zones below it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::asking::{Heard, Inquirer};
use super::job::{Job, JobId, Sender};
use super::scribe::Waiter;
use super::{Phase, Worker, asking};
use crate::api::{
    ChildSurvey as Branch, FreeCapacity as Room, Survey, ZoneListEntry, capacity_ranges as ranges,
};
use crate::ledger::Handed;
use crate::model::{COMPUTE, Name};
use crate::wire::Extent;
use crate::zones::Silence;

const QUESTION: &[u8] = br#"{"method":"zone_tree"}"#;

impl Worker {
    pub(super) fn survey(&mut self, id: JobId, job: &mut Job, extent: Extent, now: Duration) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        if extent == Extent::Capabilities {
            return self.reply(id, job, Ok(&ranges(&self.planner)));
        }
        let Some(replies) = job.tour.replies.take() else {
            return self.ask_children(id, job, self.children.names().cloned().collect(), QUESTION, now);
        };
        let children = self.branches(replies);
        if extent == Extent::Children {
            let list: Vec<_> =
                (1..).zip(&children).map(|(number, child)| ZoneListEntry::new(number, child)).collect();
            return self.reply(id, job, Ok(&list));
        }
        self.reply(id, job, Ok(&self.survey_above(children)));
    }

    /// Asks the children about themselves, for [`Self::tree`]. It needs no message on the zone's own
    /// queue, so it works under a worker's least permissions, and behind a backlog.
    pub fn ask_for_tree(&mut self) {
        self.asking.tree.clear();
        let via = self.via(&Sender::Caller);
        for child in self.children.names().cloned().collect::<Vec<_>>() {
            if self.phase == Phase::Serving && self.children.is_live(&child) {
                self.ask(&child, &via, QUESTION, Inquirer::Tree, self.clock);
            } else {
                self.asking.tree.insert(child, Err(Silence::Offline));
            }
        }
    }

    /// This zone and those below it, once every child has replied or missed its deadline.
    pub fn tree(&self) -> Option<Survey> {
        let reply = |child: &Name| Some((child.clone(), self.asking.tree.get(child)?.clone()));
        let replies = self.children.names().map(reply).collect::<Option<_>>()?;
        Some(self.survey_above(self.branches(replies)))
    }

    pub fn zone_name(&self) -> &Name {
        &self.zones.name
    }

    /// Each child, and whether it answers.
    pub fn children(&self) -> impl Iterator<Item = (&Name, bool)> {
        self.children.names().map(|child| (child, self.children.is_live(child)))
    }

    /// What each child owes. A zone that has none is spared the search.
    pub fn handed(&self) -> BTreeMap<Name, Handed> {
        if self.children.is_empty() { BTreeMap::new() } else { self.planner.ledger().handed() }
    }

    fn branches(&self, replies: Vec<(Name, Heard)>) -> Vec<Branch> {
        let mut handed = self.handed();
        let branch = |(name, heard)| {
            let handed = handed.remove(&name).unwrap_or_default();
            Branch::new(name, handed, asking::read(&heard))
        };
        replies.into_iter().map(branch).collect()
    }

    fn survey_above(&self, children: Vec<Branch>) -> Survey {
        Survey {
            name: self.zones.name.clone(),
            capabilities: self.zones.capabilities.clone(),
            ranges: ranges(&self.planner),
            hosts: self.planner.hosts_in_service(COMPUTE).count(),
            free: Room::of(&self.planner),
            children,
        }
    }
}
