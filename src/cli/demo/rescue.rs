//! The demo's second part, in the cloud that the burst has filled. A spot instance waits for room and starts. A host
//! then dies, and its evacuees evict that instance.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::timeout;

use super::node::Node;
use super::scenario::Flavor;
use super::screen::Screen;
use crate::api::{Call, HostDown, InstanceAction, InstanceCommand};
use crate::bus::{Client, Inbox};
use crate::cli::ExitReason;
use crate::wire::SchedulerEvent;

const SPOT: &str = "render";
const QUEUE_SECONDS: i64 = 600;
const SILENCE_LIMIT: Duration = Duration::from_secs(20);

/// An operator's cast.
pub fn order(call: &impl Call) -> Bytes {
    json!({"method": call.method(), "args": call, "_context_is_admin": true}).to_string().into()
}

/// The two hosts are alike, and in the client's zone. `power_off` ends the agent of `doomed`.
pub async fn play(
    client: &impl Client,
    [spare, doomed]: [&Node; 2],
    power_off: impl FnOnce(),
    screen: &mut Screen<impl Write>,
) -> Result<(), ExitReason> {
    let mut events = client.events_inbox().await.context("cannot listen for events")?;
    let send = async |message| client.cast(message).await.context("cannot send a request");
    screen.rescue().map_err(ExitReason::Output)?;
    let mut show =
        |event: SchedulerEvent, text: String| screen.event(&event.kind, &text).map_err(ExitReason::Output);
    let (spare_name, doomed_name) = (spare.label(), doomed.label());

    let mut boot = Flavor::shared("whole-host", spare.capacity).run_instance(&[SPOT.into()]);
    boot.filter_properties.zonecast_preemptible = true;
    boot.filter_properties.zonecast_queue = Some(QUEUE_SECONDS);
    send(order(&boot)).await?;
    let waiting = next(&mut events, "waiting", SPOT).await?;
    show(waiting, format!("{SPOT} is preemptible, and needs a whole host"))?;

    for instance in spare.guests.keys() {
        let delete =
            InstanceCommand { action: InstanceAction::Delete, instance_uuid: instance.as_str().into() };
        send(order(&delete)).await?;
    }
    let active = next(&mut events, "active", SPOT).await?;
    show(
        active,
        format!("{SPOT} starts on {spare_name}, whose {} instances were deleted", spare.guests.len()),
    )?;

    power_off();
    send(order(&HostDown { host: doomed.host.as_str().into(), evacuate: true })).await?;
    let mut evacuees: BTreeSet<&str> = doomed.guests.keys().map(String::as_str).collect();
    let (count, mut has_told) = (evacuees.len(), false);
    loop {
        let event = any(&mut events).await?;
        let instance = event.instance.clone().unwrap_or_default();
        match &*event.kind {
            "evacuating" if !std::mem::replace(&mut has_told, true) => {
                show(event, format!("{doomed_name} has died with {count} instances"))?;
            }
            "evicting" => show(event, format!("{instance} has its notice, since they need its room"))?,
            "waiting" => show(event, format!("{instance} is gone, and is back in the queue"))?,
            "active" if has_told && evacuees.remove(&*instance) && evacuees.is_empty() => {
                return show(event, format!("all {count} run again"));
            }
            _ => {}
        }
    }
}

async fn next(events: &mut Inbox, kind: &str, instance: &str) -> anyhow::Result<SchedulerEvent> {
    loop {
        let event = any(events).await?;
        if event.kind == kind && event.instance.as_deref() == Some(instance) {
            return Ok(event);
        }
    }
}

async fn any(events: &mut Inbox) -> anyhow::Result<SchedulerEvent> {
    let body = timeout(SILENCE_LIMIT, events.next()).await.context("an event that was due did not come")?;
    SchedulerEvent::read(&body.context("the events have ended")?).context("cannot read an event")
}
