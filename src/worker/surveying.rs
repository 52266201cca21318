//! Answers the questions about a zone's size, and about the zones below it.

use std::time::Duration;

use serde_json::{Value, json};

use super::job::{Job, JobId};
use super::scribe::Waiter;
use super::{Worker, asking};
use crate::model::COMPUTE;
use crate::wire::Extent;
use crate::zones::{Branch, Health, Room, Survey, ranges};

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
        let mut handed = self.planner.ledger().handed();
        let children = replies.into_iter().map(|(name, heard)| {
            let handed = handed.remove(&name).unwrap_or_default();
            Branch::new(name, handed, asking::read(&heard))
        });
        if extent == Extent::Children {
            let list: Vec<_> = (1..).zip(children).map(|(number, child)| listed(number, &child)).collect();
            return self.reply(id, job, Ok(&list));
        }
        let survey = Survey {
            name: self.zones.name.clone(),
            capabilities: self.zones.capabilities.clone(),
            ranges: ranges(&self.planner),
            hosts: self.planner.hosts_in_service(COMPUTE).count(),
            free: Room::of(&self.planner),
            children: children.collect(),
        };
        self.reply(id, job, Ok(&survey));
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
