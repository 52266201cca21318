//! The zone's exchanges and queues, against those that the settings would declare.

use super::finding::Findings;
use super::replicas::{self, Owner, WeakQueues};
use crate::bus::{Difference, Error, Likeness, Names};
use crate::settings::Settings;

/// Returns whether the zone exists and none of it is down, so that the other checks can run.
pub fn judge(
    objects: Vec<(String, Result<Likeness, Error>)>,
    settings: &Settings,
    names: &Names,
    findings: &mut Findings,
) -> bool {
    let (total, mut alike) = (objects.len(), 0);
    let (mut absent, mut refusals) = (Vec::new(), Vec::new());
    let (mut down_streams, mut down_queues) = (Vec::new(), Vec::new());
    let mut weak = WeakQueues::of(Owner::Zone);
    let streams = names.streams().map(|name| format!("queue `{name}`"));
    findings.about("flags");
    for (object, likeness) in objects {
        match likeness {
            Ok(Likeness::Absent) => absent.push(object),
            Ok(Likeness::Down) if streams.contains(&object) => down_streams.push(object),
            Ok(Likeness::Down) => down_queues.push(object),
            Ok(Likeness::Differs(mut differences)) => {
                alike += usize::from(differences.is_empty());
                if settings.rabbit.uses_quorum_queues() && !streams.contains(&object) {
                    weak.note(&object, &mut differences);
                }
                differences.iter().for_each(|it| judge_difference(&object, it, settings, names, findings));
            }
            Err(error) => refusals.push(error),
        }
    }
    if alike == total {
        findings.ok(format!(
            "all {total} exchanges and queues match the settings: streams are bounded, and dead letters kept"
        ));
    }
    if !settings.rabbit.amqp_durable_queues && !settings.rabbit.uses_quorum_queues() {
        let text = "the settings make queues transient, so a restart of the broker loses requests and casts";
        findings.warning(text.into(), "set amqp_durable_queues = true in [oslo_messaging_rabbit]");
    }
    if let Some(first) = refusals.first() {
        let text =
            format!("the flags of {} of the {total} objects were not checked: {first}", refusals.len());
        findings.about("permissions").not_allowed(text);
    }
    let is_up = down_streams.is_empty() && down_queues.is_empty();
    let exists = !absent.contains(&format!("queue `{}`", names.requests));
    if !exists {
        let cure = "run `zonecast worker`, or check scheduler_topic and the virtual host";
        findings.about("zone").problem(format!("the broker has no zone `{}`", names.requests), cure);
    } else if is_up && !absent.is_empty() {
        // A worker stops declaring at the first queue that is down, so the rest may be missing for that.
        let cure = "run a worker with these settings, which declares them; check control_exchange";
        findings.about("zone").problem(format!("the broker lacks {}", absent.join(", ")), cure);
    }
    replicas::check_settings(settings, findings);
    weak.report(settings, findings);
    if !down_streams.is_empty() {
        replicas::report_down_streams(&down_streams, findings);
    }
    if !down_queues.is_empty() {
        replicas::report_down_queues(&down_queues, findings);
    }
    exists && is_up
}

fn judge_difference(
    object: &str,
    difference: &Difference,
    settings: &Settings,
    names: &Names,
    findings: &mut Findings,
) {
    let is = |queue: &str| object == format!("queue `{queue}`");
    let Difference { aspect, found } = difference;
    let has = found
        .as_ref()
        .map_or(format!("{object} has no {aspect}"), |found| format!("{object} has {aspect} = {found}"));
    // AMQP does not show policies.
    let policy = |queue: &str, definition: String| {
        let vhost = settings.bus.transport_url.virtual_host();
        format!(
            "unless a policy gives it one, run: rabbitmqctl set_policy -p '{vhost}' --apply-to queues {queue} '^{}$' '{definition}'",
            queue.replace('.', "\\.")
        )
    };
    let streams = [
        (&names.journal, settings.bus.journal_max_mb),
        (&names.snapshots, settings.bus.snapshots_max_mb),
        (&names.archive, crate::worker::ARCHIVE_MAX_MB),
    ];
    let stream = streams.into_iter().find(|(name, _)| is(name));
    match (aspect.as_str(), found.as_deref(), stream) {
        ("x-queue-type", _, Some(_)) => {
            findings.problem(format!("{object} is not a stream"), "delete it, and a worker declares one");
        }
        ("x-max-length-bytes", None, Some((name, max_mb))) => findings.warning(
            format!("{has}, so it grows for ever"),
            policy(name, format!(r#"{{"max-length-bytes": {}}}"#, u64::from(max_mb) << 20)),
        ),
        // It follows from the bound.
        ("x-stream-max-segment-size-bytes", ..) => {}
        ("x-dead-letter-exchange", None, _) => findings.warning(
            format!("{has}, so a request that expires is dropped"),
            policy(&names.requests, format!(r#"{{"dead-letter-exchange": "{}"}}"#, names.rejected)),
        ),
        ("durable", Some("false"), _) => findings.warning(
            format!("{object} is not durable, so a restart of the broker loses it"),
            "have its first user declare it durable, and delete it while it is idle",
        ),
        _ => findings.warning(
            format!("{has}, unlike the settings; workers use it as it is"),
            "make the settings match, or delete it while the zone is idle, which loses what it holds",
        ),
    }
}
