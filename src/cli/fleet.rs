//! The calls about hosts and aggregates, from a command's end.

use std::time::Duration;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Failure, remote};
use crate::api::{HostEntry, Page, PolicyInForce};
use crate::bus::AmqpBus;
use crate::ledger::{Ledger, Op, Restorer};
use crate::model::ErrorClass;
use crate::policy::{Policy, Registry};
use crate::wire::{self, Exception};

/// The way to a zone's workers.
#[derive(Clone, Copy)]
pub struct Fleet<'a> {
    pub bus: &'a AmqpBus,
    /// For each call.
    pub patience: Duration,
}

/// Loads the settings, and does some work on the zone that they name.
pub fn visit<T>(
    ask: &remote::AskArgs,
    work: impl AsyncFnOnce(Fleet<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    remote::visit(&ask.broker, async |bus| work(Fleet { bus, patience: ask.timeout }).await)
}

/// A bar on standard error. It draws only on a terminal, and clears itself.
pub fn progress(doing: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {pos} of {len}, {elapsed}");
    let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}

impl Fleet<'_> {
    /// The error may be an [`Exception`].
    pub async fn try_call<T: DeserializeOwned>(self, method: &str, args: &Value) -> anyhow::Result<T> {
        remote::call(self.bus, self.patience, |reply_queue| wire::admin_call(method, args, reply_queue)).await
    }

    pub async fn call<T: DeserializeOwned>(self, method: &str, args: &Value) -> Result<T, Failure> {
        // A slip of the operator's is not worth a message in the rejected queue.
        wire::read_request(&wire::admin_call(method, args, "reply"))
            .map_err(|problem| Failure::BadInput(anyhow!("{}", problem.cause.trim_start_matches("args."))))?;
        self.try_call(method, args).await.map_err(|error| {
            let Some(Exception { class, message }) = error.downcast_ref() else { return error.into() };
            match class {
                ErrorClass::ComputeServiceInUse
                | ErrorClass::LeaseLimitExceeded
                | ErrorClass::LeaseRefused
                | ErrorClass::NoValidHost
                | ErrorClass::InstanceLimitExceeded => Failure::RefusedFor(message.clone()),
                ErrorClass::MarkerNotFound | ErrorClass::NoSuchMethod | ErrorClass::Forbidden => {
                    Failure::Failed(error)
                }
                _ => Failure::BadInput(anyhow!("{message}")),
            }
        })
    }

    /// Hands over each item of a list that comes in pages.
    pub async fn each<T: DeserializeOwned>(
        self,
        method: &str,
        mut args: Value,
        mut take: impl FnMut(T) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        loop {
            let Page { items, next_marker } = self.call(method, &args).await?;
            items.into_iter().try_for_each(&mut take)?;
            let Some(marker) = next_marker else { return Ok(()) };
            args["marker"] = json!(marker);
        }
    }

    pub async fn all<T: DeserializeOwned>(self, method: &str, args: Value) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        let keep = |item| {
            items.push(item);
            Ok(())
        };
        self.each(method, args, keep).await.map(|()| items)
    }

    /// A copy of the zone's hosts, and a worker's policy, so that this process can plan as it would.
    pub async fn copy(self, registry: &Registry) -> Result<(Ledger, Policy), Failure> {
        let PolicyInForce { rules, settings } = self.call("get_policy", &json!({})).await?;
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
        self.each("list_hosts", json!({"dossiers": true}), restore).await?;
        Ok((ledger, policy))
    }
}
