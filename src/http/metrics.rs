//! `/metrics`. Every label's values are a fixed set, or the children in the worker's settings.

use std::fmt;
use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::api::Zone;
use super::failure::Failure;
use super::overview::Overview;
use crate::api::{Allocated, ProblemKind};
use crate::bus::RejectedDepth;

pub async fn scrape(Zone(watch): Zone) -> Result<impl IntoResponse, Failure> {
    let mut registry = Registry::with_prefix("zonecast");
    let scrape = Scrape { overview: watch.overview().await?, rejected: watch.monitor.rejected_depth() };
    registry.register_collector(Box::new(scrape));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("the names are valid, and a string takes any text");
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

#[derive(Debug)]
struct Scrape {
    overview: Arc<Overview>,
    rejected: Option<RejectedDepth>,
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_zone(&mut out)?;
        self.encode_worker(&mut out)
    }
}

impl Scrape {
    /// What every worker of a zone says alike.
    fn encode_zone(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let Overview { problems, totals, overdue_handovers, children, .. } = &*self.overview;
        let help = "What has a problem, as `zonecast status` lists them, in this zone and in those below it.";
        let mut family = out.encode_descriptor("problems", help, None, Gauge)?;
        for kind in ProblemKind::ALL {
            for (place, is_own) in [("here", true), ("below", false)] {
                let found = problems.iter().filter(|it| it.kind == kind && it.zone_path.is_empty() == is_own);
                let count = found.map(|it| it.count).fold(0, usize::saturating_add);
                family
                    .encode_family(&[("kind", &*kind.to_string()), ("place", place)])?
                    .encode_gauge(&count)?;
            }
        }
        let hosts = totals.hosts.iter().map(|(state, &count)| (state.to_string(), count));
        gauges(out, "hosts", "Compute hosts.", "state", hosts)?;
        gauge(out, "instances", "Instances on the zone's own hosts, claims included.", totals.instances)?;
        gauge(out, "waiting_instances", "Instances that wait for room.", totals.waiting)?;
        gauge(out, "evicting_instances", "Spot instances that have had their notice.", totals.evicting)?;
        let help = "Instances that were lost with a host, and wait for room.";
        gauge(out, "evacuating_instances", help, totals.evacuating)?;
        let by_resource = |amount: fn(&Allocated) -> i64| {
            totals.resources.iter().map(move |usage| (usage.name.to_string(), amount(usage)))
        };
        let help = "What hosts that are up may give, under their ratios.";
        gauges(out, "capacity", help, "resource", by_resource(|usage| usage.capacity))?;
        let help = "What is used or claimed of that capacity.";
        gauges(out, "allocated", help, "resource", by_resource(|usage| usage.allocated))?;
        let leases = totals.leases.iter().map(|(state, &count)| (state.to_string(), count));
        gauges(out, "leases", "Leases that have not ended.", "state", leases)?;
        let overdue = [
            ("overdue_claims", "Claims that no report has listed within settle_time.", totals.overdue_claims),
            ("overdue_handovers", "Instances that a child zone is late to answer for.", *overdue_handovers),
        ];
        overdue.into_iter().try_for_each(|(name, help, count)| gauge(out, name, help, count))?;
        let depths =
            self.rejected.iter().flat_map(|depth| [("bounded", depth.bounded), ("kept", depth.kept)]);
        let depths = depths.map(|(queue, messages)| (queue.to_owned(), messages));
        gauges(out, "rejected_messages", "Messages that wait in the rejected queues.", "queue", depths)?;
        let help = "Events of the zone that this worker has seen.";
        let mut events = out.encode_descriptor("events", help, None, Counter)?;
        for (&kind, count) in &self.overview.events {
            events.encode_family(&[("kind", kind)])?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
        }
        let children = children.iter().map(|(name, &is_up)| (name.to_string(), u32::from(is_up)));
        gauges(out, "child_up", "Whether a child zone answers this worker.", "zone", children)
    }

    /// What is this worker's own, so that it can be summed over a zone.
    fn encode_worker(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let Overview { ready, worker, .. } = &*self.overview;
        gauge(out, "ready", "Whether this worker takes requests.", u32::from(*ready))?;
        let lag = "How long this worker's records take to come back through the journal.";
        gauge(out, "journal_lag_seconds", lag, worker.journal_lag_seconds)?;
        let counters = [
            ("placed", "Instances that this worker has placed.", worker.placed),
            ("rejected", "Messages that this worker has sent to the rejected queue.", worker.rejected),
            ("claims", "Claims that this worker has appended to the journal.", worker.claims),
            ("claims_lost", "Claims of this worker's that lost a race.", worker.claims_lost),
            (
                "ledger_disagreements",
                "Ticks at which its ledger differed from another's.",
                worker.disagreements,
            ),
            ("bad_reports", "Unreadable reports that this worker has met.", worker.bad_reports),
        ];
        for (name, help, count) in counters {
            out.encode_descriptor(name, help, None, Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
        let mut refused =
            out.encode_descriptor("refused", "Requests that this worker has refused.", None, Counter)?;
        for (&cause, count) in &worker.refused {
            refused.encode_family(&[("cause", cause)])?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
        }
        let (latencies, help) = (&worker.latencies, "From a request's delivery to its acknowledgement.");
        let buckets: Vec<_> = latencies.buckets().collect();
        out.encode_descriptor("request_duration_seconds", help, None, Histogram)?
            .encode_histogram::<NoLabelSet>(latencies.sum.as_secs_f64(), latencies.count(), &buckets, None)
    }
}

fn gauge(out: &mut DescriptorEncoder, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
    out.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&value)
}

/// A gauge for each value of one label.
fn gauges(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    label: &str,
    mut values: impl Iterator<Item = (String, impl EncodeGaugeValue)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, Gauge)?;
    values.try_for_each(|(labelled, value)| family.encode_family(&[(label, labelled)])?.encode_gauge(&value))
}
