//! What a worker learns from a journal that does not carry on from its ledger.

use std::collections::BTreeMap;

use crate::ledger::{Anchor, Carryover, Epoch, Op, Record};
use crate::model::{Name, NodeReport, Report};

#[derive(Debug)]
pub struct Search {
    highest_epoch: u32,
    /// The last entry that the ledger has.
    anchor: Anchor,
    /// The archive was read after the search had reached the journal's end, and had nothing to add.
    pub is_complete: bool,
    /// The last report of each topic, host and node.
    reports: BTreeMap<(Name, Name, Option<Name>), NodeReport>,
}

impl Search {
    pub fn new(epoch: u32, anchor: Anchor) -> Self {
        Self { highest_epoch: epoch, anchor, is_complete: false, reports: BTreeMap::new() }
    }

    pub fn next_epoch(&self) -> u32 {
        self.highest_epoch + 1
    }

    pub fn anchor(&self) -> Anchor {
        self.anchor
    }

    pub fn note_record(&mut self, record: &Record) {
        self.highest_epoch = self.highest_epoch.max(Epoch::of(record.after));
        // It may have declared a host down, and an earlier report must not undo that.
        if record.ops.iter().any(|op| matches!(op, Op::End(_))) {
            self.reports.clear();
        }
    }

    pub fn note_report(&mut self, Report { topic, host, nodes }: Report, max_hosts: u32) {
        for node in nodes {
            let key = (topic.clone(), host.clone(), node.node.clone());
            let is_kept = match self.reports.get(&key) {
                Some(last) => node.sequence.zip(last.sequence).is_none_or(|(new, last)| new >= last),
                None => self.reports.len() < max_hosts as usize,
            };
            if is_kept {
                self.reports.insert(key, node);
            }
        }
    }

    pub fn into_carryovers(self) -> impl Iterator<Item = Carryover> {
        self.reports.into_iter().map(|((topic, host, _), report)| Carryover::Report {
            topic,
            host,
            platform: report.profile.platform.clone(),
            report: Box::new(report),
        })
    }
}
