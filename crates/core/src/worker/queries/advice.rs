//! Says where a request would go, and claims nothing. A refusal waits for this worker's own claims in
//! flight, since those may yet lose.

use crate::model::Request;
use crate::plan::Purpose;
use crate::worker::context::Context;
use crate::worker::job::{Job, Next};
use crate::worker::reply;

pub fn explain(request: &Request, why_not: Option<&str>, job: &Job, cx: &mut Context) -> Next {
    let (plan, explanation) = cx.planner.explain(cx.ledger, request, Purpose::Advice, why_not);
    if plan.shortfall.is_some() && cx.planner.is_holding() {
        return Next::Blocked;
    }
    reply::with(Ok(explanation), job, cx)
}

pub fn select_hosts(request: &Request, job: &Job, cx: &mut Context) -> Next {
    let plan = cx.planner.plan(cx.ledger, request, Purpose::Advice, None);
    match plan.shortfall {
        Some(_) if cx.planner.is_holding() => Next::Blocked,
        Some(error) if error.class.depends_on_hosts() && cx.ledger.awaits_reports() => Next::Postpone,
        Some(error) if plan.picks.is_empty() => {
            tracing::info!(request_id = &*job.message.request_id, "refused: {}", error.reason);
            reply::with(Err::<(), _>(error), job, cx)
        }
        _ => {
            cx.view().log_ignored(&job.message.request_id, request, false);
            let hosts: Vec<_> = plan.picks.iter().map(|pick| &cx.ledger.host(pick.host).name).collect();
            reply::with(Ok(hosts), job, cx)
        }
    }
}
