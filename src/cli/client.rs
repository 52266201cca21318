//! How a command reaches a zone, without ever waiting for it for good.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, timeout_at};

use super::{ClientArgs, ExitReason, outcome};
use crate::api::{
    Call, GetAll, GetPolicy, HostEntry, ListHosts, Page, PagedCall, PolicyInForce, Server, ServerPage,
};
use crate::bus::{self, AmqpBus, Bus, Client};
use crate::ledger::{Ledger, Op, Restorer};
use crate::model::{ErrorClass, Name};
use crate::policy::{Policy, Registry};
use crate::settings::Settings;
use crate::wire::{self, Exception};

/// For every command that asks something of a zone, and prints the answer.
#[derive(clap::Args)]
pub struct AskArgs {
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    pub broker: ClientArgs,
}

/// Reads the value of `--timeout`.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (1..=3600).contains(seconds));
    seconds.map(Duration::from_secs).ok_or("must be a whole number from 1 to 3600")
}

impl AskArgs {
    /// Loads the settings, and makes one call.
    pub fn call<C: Call>(&self, call: &C) -> Result<C::Reply, ExitReason> {
        self.connect(async |client| client.call(call).await)
    }

    /// Like [`Self::connect`], for work that changes something. With `--json`, an error is printed as an outcome.
    pub fn change<T>(
        &self,
        work: impl AsyncFnOnce(ZoneClient<'_>) -> Result<T, ExitReason>,
    ) -> Result<T, ExitReason> {
        self.or_outcome(self.connect(work))
    }

    /// Passes on the result of one step of a change. With `--json`, an error is printed as an outcome.
    pub fn or_outcome<T>(&self, result: Result<T, ExitReason>) -> Result<T, ExitReason> {
        outcome::print_error(result, self.json, Value::Null)
    }

    /// Loads the settings, and does some work with a client of the zone that they name.
    pub fn connect<T>(
        &self,
        work: impl AsyncFnOnce(ZoneClient<'_>) -> Result<T, ExitReason>,
    ) -> Result<T, ExitReason> {
        self.connect_with(&self.broker.load()?, work)
    }

    /// Does the work for a command that has loaded the settings itself.
    pub fn connect_with<T>(
        &self,
        settings: &Settings,
        work: impl AsyncFnOnce(ZoneClient<'_>) -> Result<T, ExitReason>,
    ) -> Result<T, ExitReason> {
        with_bus(settings, async |bus| work(ZoneClient { bus, timeout: self.timeout }).await)
    }
}

/// Starts a runtime, and does some work on the broker that the settings name.
pub fn with_bus<T>(
    settings: &Settings,
    work: impl AsyncFnOnce(&AmqpBus) -> Result<T, ExitReason>,
) -> Result<T, ExitReason> {
    let bus = open_bus(settings)?.or_nova_zone(settings.policy.serves_nova);
    block_on(runtime()?, work(&bus))
}

pub fn open_bus(settings: &Settings) -> Result<AmqpBus, ExitReason> {
    AmqpBus::new(&settings.bus, &settings.rabbit).map_err(|error| ExitReason::BadInput(error.into()))
}

/// A runtime with one thread beside the caller's.
pub fn runtime() -> anyhow::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().context("cannot start the runtime")
}

/// Does the work, and ends the runtime. Dropping that would wait for any name lookup that hangs.
pub fn block_on<T>(runtime: Runtime, work: impl Future<Output = T>) -> T {
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Waits for something that only the broker has to do.
pub async fn within<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, crate::bus::Error>>,
) -> anyhow::Result<T> {
    let late = || format!("the broker did not finish within {} s; see --timeout", timeout.as_secs());
    Ok(tokio::time::timeout(timeout, step).await.ok().with_context(late)??)
}

/// No reply came to a call that the broker may have taken.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Unanswered(anyhow::Error);

/// Calls a zone's workers.
#[derive(Clone, Copy)]
pub struct ZoneClient<'a> {
    pub bus: &'a AmqpBus,
    /// How long each call may take.
    pub timeout: Duration,
}

impl ZoneClient<'_> {
    /// Makes a call, and leaves the error, which may be an [`Exception`], to the command.
    pub async fn try_call<C: Call>(self, call: &C) -> anyhow::Result<C::Reply> {
        let reply_queue = format!("reply_{:032x}", fastrand::u128(..));
        wire::read_reply(&self.exchange(wire::write_call(call, &reply_queue), &reply_queue).await?)
    }

    /// Checks a call, makes it, and turns an exception into the usual reason to exit.
    pub async fn call<C: Call>(self, call: &C) -> Result<C::Reply, ExitReason> {
        check(call)?;
        let is_change = !wire::is_read_only(call.method());
        self.try_call(call).await.map_err(if is_change { exit_reason_of_change } else { exit_reason })
    }

    /// Hands over each item of a list that comes in pages.
    pub async fn each_item<T>(
        self,
        call: impl PagedCall<Reply = Page<T>>,
        mut take: impl FnMut(T) -> Result<(), ExitReason>,
    ) -> Result<(), ExitReason> {
        check(&call)?;
        self.read_pages(call, exit_reason, |page| {
            page.items.into_iter().try_for_each(&mut take)?;
            Ok(page.next_marker)
        })
        .await
    }

    pub async fn all_items<T>(self, call: impl PagedCall<Reply = Page<T>>) -> Result<Vec<T>, ExitReason> {
        let mut items = Vec::new();
        let keep = |item| {
            items.push(item);
            Ok(())
        };
        self.each_item(call, keep).await?;
        Ok(items)
    }

    /// Hands over each page of instances. Their markers are ids, and so must rise.
    pub async fn each_server_page<E: From<anyhow::Error>>(
        self,
        call: GetAll,
        mut take: impl FnMut(ServerPage) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut marker = None;
        self.read_pages(call, E::from, |page| {
            if page.next_marker.is_some() && page.next_marker <= marker {
                return Err(anyhow!("the list is partial: a zone's pages do not advance").into());
            }
            marker = page.next_marker.clone();
            take(page)?;
            Ok(marker.clone())
        })
        .await
    }

    /// All the instances of a listing. It fails if a zone did not answer, with an error that begins with `task`.
    pub async fn all_servers(self, call: GetAll, task: &str) -> anyhow::Result<Vec<Server>> {
        let mut servers = Vec::new();
        let keep = |page: ServerPage| {
            if let Some(zone) = page.unanswered.first() {
                return Err(anyhow!(
                    "cannot {task}, since zone {:?} did not answer",
                    zone.zone_path.join("/")
                ));
            }
            servers.extend(page.servers);
            Ok(())
        };
        self.each_server_page(call, keep).await?;
        Ok(servers)
    }

    /// A copy of the zone's hosts, and a worker's policy, so that this process can plan as it would.
    pub async fn copy_zone(self, registry: &Registry) -> Result<(Ledger, Policy), ExitReason> {
        let PolicyInForce { rules, settings } = self.call(&GetPolicy {}).await?;
        let policy = Policy::new(&settings, registry)
            .context("the workers have a rule that this program lacks; use the program that they run")?;
        let (mut ledger, mut restorer) = (Ledger::default(), Restorer::default());
        ledger.apply(&Op::Rules(Box::new(rules)));
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let restore = |HostEntry { host_snapshot, .. }| {
            spinner.set_message(format!("reading the hosts: {}", ledger.host_count()));
            let restored = restorer.restore(host_snapshot.context("a host has no dossier")?, &mut ledger);
            Ok(restored.map_err(|problem| anyhow!("cannot copy the zone: {problem}"))?)
        };
        self.each_item(ListHosts { with_host_snapshots: true, ..ListHosts::default() }, restore).await?;
        Ok((ledger, policy))
    }

    /// Repeats a call for as long as `take` returns the marker of a next page.
    async fn read_pages<C: PagedCall, E>(
        self,
        mut call: C,
        map_error: fn(anyhow::Error) -> E,
        mut take: impl FnMut(C::Reply) -> Result<Option<Name>, E>,
    ) -> Result<(), E> {
        while let Some(marker) = take(self.try_call(&call).await.map_err(map_error)?)? {
            call.set_marker(marker);
        }
        Ok(())
    }

    async fn exchange(self, body: Bytes, reply_queue: &str) -> anyhow::Result<Bytes> {
        let deadline = Instant::now() + self.timeout;
        let mut is_connected = false;
        let sent = async {
            let visitor = self.bus.visitor().await?;
            is_connected = true;
            visitor.call(body, reply_queue, self.timeout).await
        };
        let sent = within(self.timeout, sent).await;
        let mut replies = sent.map_err(|error| match error.downcast_ref() {
            None | Some(bus::Error::Unavailable(_)) if is_connected => Unanswered(error).into(),
            _ => error,
        })?;
        let reply = timeout_at(deadline, replies.next()).await.ok().with_context(|| {
            let (topic, seconds) = (self.bus.topic(), self.timeout.as_secs());
            format!("no worker of zone `{topic}` answered within {seconds} s; start one, or raise --timeout if they are busy")
        });
        Ok(reply
            .and_then(|reply| reply.context("the connection to the broker was lost"))
            .map_err(Unanswered)?)
    }
}

/// An operator's slip is not worth a message in the rejected queue.
pub fn check(call: &impl Call) -> Result<(), ExitReason> {
    wire::check_call(call)
        .map(drop)
        .map_err(|error| ExitReason::BadInput(anyhow!("{}", error.inside("args"))))
}

/// Like [`exit_reason`], for the error of a call that changes something.
pub fn exit_reason_of_change(error: anyhow::Error) -> ExitReason {
    if error.is::<Unanswered>() {
        return ExitReason::Unfinished(anyhow!("{error:#}\nThe change may still happen."));
    }
    exit_reason(error)
}

pub fn exit_reason(error: anyhow::Error) -> ExitReason {
    let Some(Exception { class, message, .. }) = error.downcast_ref() else { return error.into() };
    match class {
        ErrorClass::ComputeServiceInUse
        | ErrorClass::ComputeServiceUnavailable
        | ErrorClass::InstanceExists
        | ErrorClass::LeaseExists
        | ErrorClass::LeaseLimitExceeded
        | ErrorClass::LeaseRefused
        | ErrorClass::NoValidHost
        | ErrorClass::InstanceLimitExceeded => ExitReason::RefusedFor(message.clone()),
        ErrorClass::MarkerNotFound | ErrorClass::NoSuchMethod | ErrorClass::Forbidden => {
            ExitReason::Failed(error)
        }
        _ => ExitReason::BadInput(anyhow!("{message}")),
    }
}
