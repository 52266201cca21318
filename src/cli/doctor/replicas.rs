//! Whether the zone's queues and streams run, and would outlast the loss of a member of the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use super::finding::Findings;
use crate::bus::{Difference, Examiner};
use crate::cli::client::within;
use crate::cli::render::some_of;
use crate::settings::Settings;

/// Erlang for RabbitMQ 3, which a kill can leave with a stream that never starts. Either the stream's
/// last index has no segment yet, or the broker had not saved the name of its stream coordinator and
/// now has one that knows no stream. This cures both for each stream that does not stay up, since one
/// that keeps crashing runs for moments, and it keeps every message. AMQP has no way to do it, nor even to delete such a stream.
const RESTART_STREAMS: &str = "[begin \
    [file:delete(F) || F <- filelib:wildcard(osiris_log:directory(Id) ++ \"/*.index\"), \
        not filelib:is_file(filename:rootname(F) ++ \".segment\")], \
    rabbit_stream_coordinator:new_stream(Q, Leader), Id end \
    || Q <- ets:tab2list(rabbit_durable_queue), amqqueue:get_type(Q) == rabbit_stream_queue, \
    #{name := Id, leader_node := Leader} <- [amqqueue:get_type_state(Q)], \
    case rabbit_stream_coordinator:local_pid(Id) of \
        {ok, Pid} -> timer:sleep(2000), not is_process_alive(Pid); _ -> true end].";

const CONVERT: &str = "convert them as docs/deploying.md says under \"A cluster\"";

pub fn report_down_streams(streams: &[String], findings: &mut Findings) {
    findings.about("replicas").problem(
        format!("the broker has {}, but down, so nothing is placed", some_of(streams)),
        format!(
            "keep the workers running, and start any member of the cluster that is stopped. If that does \
             not help within a minute on RabbitMQ 3, run on each member: rabbitmqctl eval '{RESTART_STREAMS}'"
        ),
    );
}

pub fn report_down_queues(queues: &[String], findings: &mut Findings) {
    findings.about("replicas").problem(
        format!("the broker has {}, but down", some_of(queues)),
        format!(
            "start the member of the cluster that holds them, or remove it for good with `rabbitmqctl \
             forget_cluster_node`, which loses what they hold; then {CONVERT}"
        ),
    );
}

/// Tries to read the streams on each member, and returns whether both run somewhere.
pub async fn check_streams(
    examiner: &Examiner,
    settings: &Settings,
    timeout: Duration,
    findings: &mut Findings,
) -> anyhow::Result<bool> {
    let members = settings.bus.transport_url.nodes().len();
    let mut lacking: BTreeMap<_, usize> = BTreeMap::new();
    for _ in 0..members {
        for stream in within(timeout, examiner.streams_lacking_on_next_member()).await? {
            *lacking.entry(format!("stream `{stream}`")).or_default() += 1;
        }
    }
    let down: Vec<_> =
        lacking.iter().filter(|&(_, &count)| count == members).map(|(name, _)| name.clone()).collect();
    if !down.is_empty() {
        report_down_streams(&down, findings);
    } else if !lacking.is_empty() {
        findings.about("replicas").warning(
            format!("some member runs no replica of {}", some_of(lacking.keys())),
            "if it joined after the zone began, give it replicas of the streams and the queues, with \
             `rabbitmq-streams add_replica` and `rabbitmq-queues grow`",
        );
    }
    Ok(down.is_empty())
}

pub fn check_settings(settings: &Settings, findings: &mut Findings) {
    if names_a_cluster(settings) && !settings.rabbit.uses_quorum_queues() {
        findings.about("replicas").problem(
            "the settings make classic queues, each of which is lost with one member of the cluster".into(),
            format!("set rabbit_quorum_queue = true in [oslo_messaging_rabbit]; then {CONVERT}"),
        );
    }
}

/// A single address may stand for a cluster too, but nothing shows that.
fn names_a_cluster(settings: &Settings) -> bool {
    settings.bus.transport_url.nodes().len() > 1
}

pub enum Owner {
    Zone,
    /// Other programs may declare these, and need not follow the settings.
    Hosts,
}

/// Gathers the queues that should be quorum queues with no limit on deliveries, and are not.
pub struct WeakQueues {
    owner: Owner,
    classic: Vec<String>,
    limited: Vec<String>,
    /// Hosts' quorum queues that deliver to every consumer.
    shared: Vec<String>,
}

impl WeakQueues {
    pub fn of(owner: Owner) -> Self {
        Self { owner, classic: Vec::new(), limited: Vec::new(), shared: Vec::new() }
    }

    /// Takes from a queue's differences those that it accounts for.
    pub fn note(&mut self, queue: &str, differences: &mut Vec<Difference>) {
        if differences.iter().any(Difference::is_of_type) {
            self.classic.push(queue.to_owned());
            differences.retain(|difference| !difference.follows_from_type());
            return;
        }
        if differences.iter().any(Difference::is_of_single_consumer) {
            self.shared.push(queue.to_owned());
        }
        if differences.iter().any(Difference::is_missing_delivery_limit) {
            self.limited.push(queue.to_owned());
            differences.retain(|difference| !difference.is_missing_delivery_limit());
        }
    }

    pub fn report(self, settings: &Settings, findings: &mut Findings) {
        let Self { owner, classic, limited, shared } = self;
        findings.about("replicas");
        if !classic.is_empty() {
            let text = format!(
                "on a cluster, classic queues are lost with the member that holds them: {}",
                some_of(&classic)
            );
            match owner {
                _ if names_a_cluster(settings) => findings.problem(text, CONVERT),
                Owner::Zone => {
                    findings.warning(
                        text,
                        format!("{CONVERT}; on a lone broker, set rabbit_quorum_queue = false"),
                    );
                }
                Owner::Hosts => findings.ok(format!("transport_url names one broker; {text}")),
            }
        }
        if !shared.is_empty() {
            let text = format!(
                "two agents of one name would share a quorum queue with no x-single-active-consumer: {}",
                some_of(&shared)
            );
            findings.warning(text, CONVERT);
        }
        if !limited.is_empty() {
            let text = format!(
                "on RabbitMQ 4, quorum queues with no x-delivery-limit give up on a message after 20 deliveries: {}",
                some_of(&limited)
            );
            findings.warning(
                text,
                format!("give them the policy {{\"delivery-limit\": {}}}, or {CONVERT}", i32::MAX),
            );
        }
    }
}
