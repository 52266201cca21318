//! Answers `list_quotas`: what each project uses, and what it may.

use std::collections::BTreeSet;

use crate::api::{ListQuotas, Page, QuotaRow};
use crate::model::Name;
use crate::plan::ClusterView;

/// About the length of a row as JSON, without its project's id.
const ROW_BYTES: usize = 150;

pub fn list(query: &ListQuotas, page_bytes: usize, view: ClusterView) -> Page<QuotaRow> {
    let (ledger, policy) = (view.ledger(), view.policy());
    let projects: BTreeSet<Name> = match &query.project_id {
        Some(project) => [project.clone()].into(),
        None => {
            let configured = policy.settings().quota.projects.keys().map(|project| project.as_str().into());
            ledger.usage_by_project().iter().map(|(project, _)| project.clone()).chain(configured).collect()
        }
    };
    let rest = projects.into_iter().filter(|id| query.marker.as_ref().is_none_or(|marker| id > marker));
    let rows = rest.map(|project_id| QuotaRow {
        used: ledger.usage(&project_id),
        limits: policy.quotas.of(&project_id).unwrap_or_default(),
        project_id,
    });
    Page::fill(rows, page_bytes, |row| ROW_BYTES + row.project_id.len(), |last, _| last.project_id.clone())
}
