//! Compares a choice with nova-scheduler's, which shows in the allocations that it makes.

use std::sync::Arc;
use std::time::Duration;

use super::choosing::{Choice, Offers, mirrored};
use super::selecting::{Stage, Step};
use crate::ledger::Host;
use crate::model::{ApiError, ErrorClass, Name, Request};
use crate::nova::{Ask, Held};
use crate::plan::Purpose;
use crate::plan::explanation::WhyNot;
use crate::worker::job::Next;

/// With no allocation by then, nova-scheduler is taken to have refused.
const PATIENCE: Duration = Duration::from_secs(30);

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Comparison {
    /// The host of the first server, or why there is none.
    own: Result<Name, String>,
    /// Absent if the call was refused before any host was considered.
    request: Option<Request>,
    pause: Duration,
}

impl Step<'_, '_> {
    pub fn begin_comparison(&mut self, choice: Choice, offers: &Offers) -> Next {
        let own = match (choice.plan.shortfall, choice.plan.picks.first()) {
            (None, Some(pick)) => Ok(self.cx.ledger.host(pick.host).name.clone()),
            (error, _) => Err(error.map(|error| error.reason).unwrap_or_default()),
        };
        // A guess that was checked has only its own few hosts on offer, and the other may be as good.
        let request =
            if offers.guessed.is_some() { self.request(&offers.demand, None, false) } else { choice.request };
        self.watch(Comparison { own, request: Some(request), pause: FIRST_PAUSE })
    }

    pub fn compare_error(&mut self, error: ApiError) -> Next {
        if error.class != ErrorClass::NovaException {
            return self.watch(Comparison { own: Err(error.reason), request: None, pause: FIRST_PAUSE });
        }
        tracing::warn!(request_id = &*self.job.message.request_id, "shadow: not compared: {}", error.reason);
        Next::Reply(Vec::new())
    }

    fn watch(&mut self, comparison: Comparison) -> Next {
        self.ask(Ask::Held { servers: self.call.request.instances[..1].to_vec(), without: Vec::new() });
        self.then(Stage::Comparing(Box::new(comparison)))
    }

    pub fn compare(&mut self, mut comparison: Comparison, held: &[Held]) -> Next {
        let is_theirs = |host: &&Host| {
            let is_held = |uuid| held.iter().any(|held| held.allocations.contains_key(uuid));
            mirrored(host).is_some_and(|node| is_held(&node.uuid))
                && !self.call.request.ignore_hosts.contains(&host.name)
        };
        let theirs = self.cx.ledger.hosts().iter().find(is_theirs);
        if theirs.is_none() && self.cx.now < self.job.arrived_at + PATIENCE && !self.cx.is_draining {
            self.pause(comparison.pause);
            comparison.pause = (comparison.pause * 2).min(LONGEST_PAUSE);
            return self.watch(comparison);
        }
        let difference = match (&comparison.own, theirs) {
            (_, None) if self.cx.is_draining => return Next::Reply(Vec::new()),
            (Err(_), None) => None,
            (Ok(_), None) => Some("nova-scheduler allocated nothing".into()),
            (_, Some(theirs)) => self.objection(comparison.request, theirs, &comparison.own),
        };
        let (request_id, server) = (&*self.job.message.request_id, &*self.call.request.instances[0]);
        let zonecast = comparison.own.as_deref().unwrap_or("refused");
        let nova = theirs.map_or("refused", |host| &host.name);
        self.cx.metrics.stats.compared += 1;
        self.cx.metrics.stats.differed += u64::from(difference.is_some());
        match difference {
            None => tracing::info!(request_id, server, zonecast, nova, "shadow: agrees"),
            Some(why) => tracing::warn!(request_id, server, zonecast, nova, "shadow: differs: {why}"),
        }
        Next::Reply(Vec::new())
    }

    /// What zonecast has against their host, unless that is as good as its own.
    fn objection(
        &mut self,
        request: Option<Request>,
        theirs: &Host,
        own: &Result<Name, String>,
    ) -> Option<String> {
        if own.as_ref() == Ok(&theirs.name) {
            return None;
        }
        let refusal = || own.clone().err().map(|reason| format!("zonecast would refuse: {reason}"));
        let Some(mut request) = request else { return refusal() };
        // Placement did offer it, though this very server may have taken the room before it was asked again.
        let narrowing = Arc::make_mut(request.narrowing.as_mut()?);
        if let Some((offered, node)) = narrowing.offered.as_mut().zip(mirrored(theirs)) {
            Arc::make_mut(offered).insert(node.uuid.clone(), request.instances.len());
            narrowing.skips_capacity = true;
        }
        let (plan, explanation) =
            self.cx.planner.explain(self.cx.ledger, &request, Purpose::Advice, Some(theirs.node_name()));
        let subset_size = self.cx.planner.policy().pipeline(&request.topic).subset_size;
        match explanation.search.and_then(|search| search.why_not.into_iter().next()) {
            Some(WhyNot::Refused(miss)) => {
                let problems =
                    Vec::from_iter(miss.fails.iter().map(|it| format!("{}: {}", it.rule, it.problem)));
                Some(format!("zonecast rules their host out ({})", problems.join("; ")))
            }
            Some(WhyNot::Fits { ranked, loses_on }) if ranked.rank > subset_size => {
                let losses =
                    Vec::from_iter(loses_on.iter().map(|it| format!("{} by {:.3}", it.weigher, it.by)));
                Some(format!("their host ranks {}, and loses on {}", ranked.rank, losses.join(", ")))
            }
            _ if plan.shortfall.is_some() => refusal(),
            _ => None,
        }
    }
}
