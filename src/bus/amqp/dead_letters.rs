//! Sorts the broker's dead letters into the rejected queues, and watches how full those are.

use std::sync::Arc;

use lapin::{Connection, message::Delivery};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tracing::{debug, warn};

use super::{
    Depth, Examiner,
    connector::Connections,
    examiner, failure,
    publisher::Message,
    redeclarer::INTERVAL,
    rejected::{self, Death},
    shovel,
};
use crate::{
    bus::{Error, Names, RejectedDepth},
    wire::{self, ZoneMessage},
    worker::RejectedQueue,
};

/// Runs beside a worker's session, until it is dropped.
pub struct Sorter {
    depth: watch::Receiver<Option<RejectedDepth>>,
    _tasks: JoinSet<()>,
}

impl Sorter {
    pub fn start(connections: &Connections, names: &Names) -> Self {
        let (measured, depth) = watch::channel(None);
        let mut tasks = JoinSet::new();
        tasks.spawn(keep_measuring(connections.consuming.clone(), names.clone(), measured));
        tasks.spawn(keep_sorting(connections.clone(), names.clone()));
        Self { depth, _tasks: tasks }
    }

    /// `None` until the broker has told.
    pub fn depth(&self) -> Option<RejectedDepth> {
        *self.depth.borrow()
    }
}

/// Zones were once declared with this binding, by which dead letters would arrive unsorted.
pub async fn unbind_bounded_queue(connection: &Connection, names: &Names) -> Result<(), Error> {
    let name = names.rejected.as_str();
    let unbound = async {
        let channel = connection.create_channel().await?;
        channel.queue_unbind(name.into(), name.into(), "".into(), <_>::default()).await
    };
    unbound.await.map_err(|error| failure::of(&format!("unbind queue `{name}`"), &error))
}

/// The queue for a dead letter, or `None` if nobody can want it any more.
pub fn queue_for(body: &[u8], has_expired: bool) -> Option<RejectedQueue> {
    let summary = wire::summarize(body);
    if ZoneMessage::is_awaited(body) {
        Some(RejectedQueue::Kept)
    } else if has_expired && summary.is_read_only() {
        None
    } else if summary.method.is_none() || has_expired && summary.is_call {
        // The caller has seen its call time out, and can call again.
        Some(RejectedQueue::Bounded)
    } else {
        Some(RejectedQueue::Kept)
    }
}

async fn keep_sorting(Connections { consuming, publishing }: Connections, names: Names) {
    let frame_bytes = publishing.configuration().frame_max() as usize;
    let address = |Delivery { data, properties, .. }: Delivery| {
        let death = Death::of(&properties);
        let queue = queue_for(&data, death.as_ref().is_some_and(Death::is_expiry))?;
        let properties = rejected::properties_of_dead_letter(&properties, death, frame_bytes);
        Some(Message::to_queue(names.rejected_queue(queue), properties, data.into()))
    };
    let mut last_failure = None;
    loop {
        let action = format!("sort the dead letters in `{}`", names.unsorted);
        let Err(error) = shovel::forward(&consuming, &names.unsorted, &publishing, action, &address).await;
        // The session reports a lost connection.
        if consuming.status().connected() && last_failure.as_ref() != Some(&error) {
            warn!("{error}; dead letters wait meanwhile");
        }
        last_failure = Some(error);
        sleep(INTERVAL).await;
    }
}

async fn keep_measuring(
    connection: Arc<Connection>,
    names: Names,
    measured: watch::Sender<Option<RejectedDepth>>,
) {
    loop {
        let depth = measure(&connection, &names).await;
        measured.send_replace(depth.inspect_err(|error| debug!(%error, "no depth to export")).ok());
        sleep(INTERVAL).await;
    }
}

async fn measure(connection: &Connection, names: &Names) -> Result<RejectedDepth, Error> {
    let bounded = examiner::depth(connection, &names.rejected).await?.unwrap_or_default().messages;
    let kept = examiner::depth(connection, &names.kept).await?.unwrap_or_default().messages;
    Ok(RejectedDepth { bounded, kept })
}

impl Examiner {
    /// What the two rejected queues hold together. `None` if neither exists.
    pub async fn rejected_depth(&self) -> Result<Option<Depth>, Error> {
        let depths = [self.depth(&self.names().rejected).await?, self.depth(&self.names().kept).await?];
        Ok(depths.into_iter().flatten().reduce(|one, other| Depth {
            messages: one.messages.saturating_add(other.messages),
            consumers: one.consumers.saturating_add(other.consumers),
        }))
    }
}

#[cfg(test)]
mod tests {
    use RejectedQueue::{Bounded, Kept};

    use super::*;

    #[test]
    fn a_dead_letter_is_kept_unless_it_is_junk_or_its_sender_knows_that_it_failed() {
        let call = r#"{"method":"run_instance","_msg_id":"m"}"#;
        let share = r#"{"request":[1,2],"position":3,"indices":[0],"min_count":1}"#;
        let trail = format!(r#"[{{"zone":1,"address":"above","child":"east","share":{share}}}]"#);
        let answer = format!(
            r#"{{"zonecast_post":{{"answer":{{"trail":{trail},"account":{{}}}}}},"message":{call}}}"#
        );
        let cases = [
            // body, whether it expired, expected
            (r#"{"method":"status","_msg_id":"m"}"#, true, None),
            (r#"{"method":"list_hosts","_msg_id":"m"}"#, true, None),
            ("junk", true, Some(Bounded)),
            ("junk", false, Some(Bounded)),
            (call, true, Some(Bounded)),
            (call, false, Some(Kept)),
            (r#"{"method":"run_instance"}"#, true, Some(Kept)),
            (&answer, true, Some(Kept)),
        ];
        for (body, has_expired, expected) in cases {
            assert_eq!(queue_for(body.as_bytes(), has_expired), expected, "{body}");
        }
    }
}
