//! Finds the instances that a command names.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;
use serde::Deserialize;
use serde_json::json;

use crate::api::Server;
use crate::bus::AmqpBus;
use crate::cli::fleet::Fleet;
use crate::cli::render::Plain;
use crate::cli::{Failure, list, remote};
use crate::model::{ErrorClass, Name};
use crate::wire::{self, Exception};

const NAMESAKES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Choice {
    /// Ids or names, in this zone or below it
    #[arg(required = true, value_name = "INSTANCE", value_parser = NonEmptyStringValueParser::new())]
    instances: Vec<String>,
    /// Where several instances have a name, take them all
    #[arg(long)]
    all: bool,
    /// Look only among this project's
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
}

impl Choice {
    /// Fails unless every word is understood, so that a slip changes nothing. An id goes before a name.
    pub async fn find(&self, bus: &AmqpBus, patience: Duration) -> Result<Vec<Server>, Failure> {
        let (mut servers, mut names) = (Vec::new(), BTreeSet::new());
        let is_in_project = |server: &Server| {
            self.project.is_none() || self.project.as_deref() == server.project_id.as_deref()
        };
        for word in &self.instances {
            match get(bus, patience, word).await?.filter(is_in_project) {
                Some(server) => servers.push(server),
                None => _ = names.insert(word.as_str()),
            }
        }
        if !names.is_empty() {
            let named = self.named(bus, patience, &names).await?;
            names.iter().try_for_each(|name| self.check(name, &named)).map_err(Failure::BadInput)?;
            servers.extend(named);
        }
        let mut seen = BTreeSet::new();
        servers.retain(|server| seen.insert(server.id.clone()));
        Ok(servers)
    }

    async fn named(
        &self,
        bus: &AmqpBus,
        patience: Duration,
        names: &BTreeSet<&str>,
    ) -> anyhow::Result<Vec<Server>> {
        let mut named = Vec::new();
        list::each_page(bus, patience, json!({"project_id": self.project, "recurse_zones": true}), |page| {
            if let Some(zone) = page.unanswered.first() {
                let zone = zone.zone_path.join("/");
                return Err(anyhow!("cannot look up a name, since zone {zone:?} did not answer; give an id"));
            }
            let is_wanted = |server: &Server| server.name.as_deref().is_some_and(|name| names.contains(name));
            named.extend(page.servers.into_iter().filter(is_wanted));
            Ok(())
        })
        .await?;
        Ok(named)
    }

    fn check(&self, name: &str, named: &[Server]) -> anyhow::Result<()> {
        let found: Vec<_> = named.iter().filter(|server| server.name.as_deref() == Some(name)).collect();
        match found.len() {
            0 => Err(anyhow!("no instance has the id or name {name:?}; see `zonecast list`")),
            count if count == 1 || self.all => Ok(()),
            count => {
                let line = |server: &&Server| format!("\n  {} on {}", Plain(&server.id), Plain(&server.host));
                let lines: String = found.iter().take(NAMESAKES_SHOWN).map(line).collect();
                Err(anyhow!("{count} instances are called {name:?}; give an id, --project or --all{lines}"))
            }
        }
    }
}

/// The instance that has this word as its id, or else all of a project's that have it as their name.
pub async fn ids_of(word: &str, project: Option<&str>, fleet: Fleet<'_>) -> anyhow::Result<Vec<Name>> {
    if let Some(server) = get(fleet.bus, fleet.patience, word).await? {
        return Ok(vec![server.id]);
    }
    let choice = Choice { instances: Vec::new(), all: true, project: project.map(String::from) };
    let named = choice.named(fleet.bus, fleet.patience, &[word].into()).await?;
    Ok(named.into_iter().map(|server| server.id).collect())
}

/// The instance that has this id, in this zone or below it.
pub async fn get(bus: &AmqpBus, patience: Duration, id: &str) -> anyhow::Result<Option<Server>> {
    #[derive(Deserialize)]
    struct Record {
        server: Server,
    }
    let write = |reply_queue: &str| wire::admin_call("get", &json!({"instance_uuid": id}), reply_queue);
    match remote::call(bus, patience, write).await {
        Ok(Record { server }) => Ok(Some(server)),
        Err(error)
            if error
                .downcast_ref::<Exception>()
                .is_some_and(|it| it.class == ErrorClass::InstanceNotFound) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
