//! Answers the questions about a zone's size, and about the zones below it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::asking::{Heard, Inquirer};
use super::job::{Job, JobId, Sender};
use super::scribe::Waiter;
use super::{Phase, Worker, asking};
use crate::ledger::Handed;
use crate::model::{COMPUTE, Name};
use crate::wire::Extent;
use crate::zones::{Branch, Health, Room, Silence, Survey, ranges};

const QUESTION: &[u8] = br#"{"method":"zone_tree"}"#;

impl Worker {
    pub(super) fn survey(&mut self, id: JobId, job: &mut Job, extent: Extent, now: Duration) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        if extent == Extent::Capabilities {
            return self.reply(id, job, Ok(&ranges(self.view())));
        }
        let Some(replies) = job.tour.replies.take() else {
            return self.ask_children(id, job, self.children.names().cloned().collect(), QUESTION, now);
        };
        let children = self.branches(replies);
        if extent == Extent::Children {
            let list: Vec<_> = (1..).zip(&children).map(|(number, child)| listed(number, child)).collect();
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
        if self.children.is_empty() { BTreeMap::new() } else { self.ledger.handed() }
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
            ranges: ranges(self.view()),
            hosts: self.planner.view(&self.ledger).hosts_in_service(COMPUTE).count(),
            free: Room::of(self.view()),
            children,
        }
    }
}

/// An entry of `get_zone_list`. A child has no API, and its broker's URL may hold a password.
fn listed(number: usize, child: &Branch) -> Value {
    let capabilities = child.zone.as_ref().map(|zone| {
        let stated = zone.capabilities.iter().map(|(key, value)| format!("{key}={value}"));
        let measured = zone.ranges.iter().map(|(key, [least, most])| format!("{key}={least},{most}"));
        stated.chain(measured).collect::<Vec<_>>().join(", ")
    });
    let is_active = child.health == Health::Up;
    json!({"id": number, "name": child.name, "api_url": null, "is_active": is_active, "capabilities": capabilities})
}
