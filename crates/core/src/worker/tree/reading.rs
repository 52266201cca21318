//! Joins what this zone knows with what its children have answered, for a caller or for the dashboard.

use super::questions::{self, Answer};
use super::{ChildAnswers, Tree, show};
use crate::api::{ChildSurvey, Findings, FreeCapacity, ShowReply, Survey, capacity_ranges};
use crate::model::{ApiError, COMPUTE, ErrorClass, Name};
use crate::worker::context::Context;
use crate::worker::queries::{self, health};
use crate::zones::Silence;

pub fn survey(tree: &Tree, answers: &[(Name, Answer)], cx: &Context) -> Survey {
    let (view, config) = (cx.view(), &cx.config.zones);
    Survey {
        name: config.name.clone(),
        capabilities: config.capabilities.clone(),
        ranges: capacity_ranges(view),
        hosts: view.hosts_in_service(COMPUTE).count(),
        free: FreeCapacity::of(view),
        totals: health::totals(view),
        problems: health::problems(cx.ledger, cx.metrics, tree.has_children()),
        children: children(tree, answers, cx),
    }
}

pub fn children(tree: &Tree, answers: &[(Name, Answer)], cx: &Context) -> Vec<ChildSurvey> {
    let mut handed = tree.handed(cx.ledger);
    let survey = |(child, answer): &(Name, _)| {
        ChildSurvey::new(child.clone(), handed.remove(child).unwrap_or_default(), questions::read(answer))
    };
    answers.iter().map(survey).collect()
}

pub fn findings(mut own: Findings, answers: &[(Name, Answer)]) -> Findings {
    for (child, answer) in answers {
        match questions::read(answer) {
            Ok(theirs) => own.add(child, theirs),
            Err(Silence::Failed { class: ErrorClass::ZoneCycle, .. }) => {}
            Err(_) => own.unanswered.push(child.clone()),
        }
    }
    own
}

impl ChildAnswers {
    pub(in crate::worker) fn into_survey(self, tree: &Tree, cx: &Context) -> Survey {
        survey(tree, &self.0, cx)
    }

    pub(in crate::worker) fn into_findings(self, own: Findings) -> Findings {
        findings(own, &self.0)
    }

    pub(in crate::worker) fn into_show(self, id: &Name, cx: &Context) -> Result<ShowReply, ApiError> {
        show::merge(queries::show(id, cx), &self.0)
    }
}
