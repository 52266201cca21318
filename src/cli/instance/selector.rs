//! Finds the instances that a command names.

use std::collections::BTreeSet;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;

use crate::api::{Get, GetAll, Server};
use crate::cli::ExitReason;
use crate::cli::client::ZoneClient;
use crate::cli::render::Plain;
use crate::cli::render::amounts::natural_order;
use crate::model::{ErrorClass, Name};
use crate::wire::Exception;

const MATCHES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Selector {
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

/// Which instances a command has a use for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// Those that hold room, or wait for it.
    Live,
    /// Also those that were lost with their hosts.
    OrLost,
    /// Also those that were lost or have failed, unless a later boot has their name.
    OrFailed,
    /// As [`Self::OrLost`], but a word may stand for none.
    Optional,
}

impl Finding {
    fn admits(self, server: &Server) -> bool {
        server.failure.is_none() || self == Self::OrFailed || (self != Self::Live && server.is_lost())
    }
}

impl Selector {
    pub fn words(&self) -> &[String] {
        &self.instances
    }

    /// Fails unless every word is understood, so that a slip changes nothing. An id goes before a name.
    pub async fn find(&self, finding: Finding, client: ZoneClient<'_>) -> Result<Vec<Server>, ExitReason> {
        let mut servers = Vec::new();
        let is_in_project = |server: &Server| {
            self.project.is_none() || self.project.as_deref() == server.project_id.as_deref()
        };
        for word in &self.instances {
            if let Some(server) = get(word, finding, client).await?.filter(is_in_project) {
                servers.push(server);
                continue;
            }
            let mut named = named(word, self.project.as_deref(), finding, client).await?;
            // One that was lost, and booted again under its name, is not meant.
            if finding == Finding::OrLost && !self.all && named.iter().any(|it| !it.is_lost()) {
                named.retain(|it| !it.is_lost());
            }
            if finding != Finding::Optional || !named.is_empty() {
                self.check(word, &named).map_err(ExitReason::BadInput)?;
            }
            servers.extend(named);
        }
        let mut seen = BTreeSet::new();
        servers.retain(|server| seen.insert(server.id.clone()));
        Ok(servers)
    }

    fn check(&self, name: &str, found: &[Server]) -> anyhow::Result<()> {
        match found.len() {
            0 => Err(anyhow!("no instance has the id or name {name:?}; see `zonecast list`")),
            count if count == 1 || self.all => Ok(()),
            count => {
                let line = |server: &Server| {
                    let place = if server.is_lost() { "lost with" } else { "on" };
                    format!("\n  {} {place} {}", Plain(&server.id), Plain(&server.host))
                };
                let lines: String = found.iter().take(MATCHES_SHOWN).map(line).collect();
                Err(anyhow!("{count} instances are called {name:?}; give an id, --project or --all{lines}"))
            }
        }
    }
}

/// The instance that has this word as its id, or else all of a project's that have it as their name.
pub async fn ids_of(word: &str, project: Option<&str>, client: ZoneClient<'_>) -> anyhow::Result<Vec<Name>> {
    if let Some(server) = get(word, Finding::Live, client).await? {
        return Ok(vec![server.id]);
    }
    Ok(named(word, project, Finding::Live, client).await?.into_iter().map(|server| server.id).collect())
}

async fn named(
    name: &str,
    project: Option<&str>,
    finding: Finding,
    client: ZoneClient<'_>,
) -> anyhow::Result<Vec<Server>> {
    let call = GetAll {
        name: Some(name.into()),
        project_id: project.map(Name::from),
        include_failed: finding != Finding::Live,
        recurse_zones: true,
        ..GetAll::default()
    };
    let mut named = client.all_servers(call, "look up a name in place of an id").await?;
    // A zone of an earlier release ignores the filter.
    named.retain(|server| server.is_called(name) && finding.admits(server));
    let live = named.iter().filter(|server| server.failure.is_none());
    let live_boots: BTreeSet<_> = live.map(|server| server.reservation_id.clone()).collect();
    if finding == Finding::OrFailed && !live_boots.is_empty() {
        named.retain(|server| live_boots.contains(&server.reservation_id));
    }
    named.sort_by_cached_key(|server| server.name.as_deref().map(natural_order));
    Ok(named)
}

/// The instance that has this id, in this zone or below it.
async fn get(id: &str, finding: Finding, client: ZoneClient<'_>) -> anyhow::Result<Option<Server>> {
    let call = Get { instance_uuid: id.into(), include_failed: finding != Finding::Live };
    Ok(find_server(client, &call).await?.filter(|server| finding.admits(server)))
}

pub async fn find_server(client: ZoneClient<'_>, call: &Get) -> anyhow::Result<Option<Server>> {
    match client.try_call(call).await {
        Ok(reply) => Ok(Some(reply.server)),
        Err(error) if Exception::class_of(&error) == Some(ErrorClass::InstanceNotFound) => Ok(None),
        Err(error) => Err(error),
    }
}
