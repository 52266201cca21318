//! Finds the instances that a command names.

use std::collections::BTreeSet;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;

use crate::api::{Get, GetAll, Server};
use crate::cli::ExitReason;
use crate::cli::client::ZoneClient;
use crate::cli::render::Plain;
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

impl Selector {
    /// Fails unless every word is understood, so that a slip changes nothing. An id goes before a name.
    pub async fn find(&self, client: ZoneClient<'_>) -> Result<Vec<Server>, ExitReason> {
        let (mut servers, mut names) = (Vec::new(), BTreeSet::new());
        let is_in_project = |server: &Server| {
            self.project.is_none() || self.project.as_deref() == server.project_id.as_deref()
        };
        for word in &self.instances {
            match get(client, word).await?.filter(is_in_project) {
                Some(server) => servers.push(server),
                None => _ = names.insert(word.as_str()),
            }
        }
        if !names.is_empty() {
            let named = self.named(client, &names).await?;
            names.iter().try_for_each(|name| self.check(name, &named)).map_err(ExitReason::BadInput)?;
            servers.extend(named);
        }
        let mut seen = BTreeSet::new();
        servers.retain(|server| seen.insert(server.id.clone()));
        Ok(servers)
    }

    async fn named(&self, client: ZoneClient<'_>, names: &BTreeSet<&str>) -> anyhow::Result<Vec<Server>> {
        let mut named = Vec::new();
        let call = GetAll {
            project_id: self.project.as_deref().map(Name::from),
            recurse_zones: true,
            ..GetAll::default()
        };
        client
            .each_server_page(call, |page| {
                if let Some(zone) = page.unanswered.first() {
                    let zone = zone.zone_path.join("/");
                    return Err(anyhow!(
                        "cannot look up a name, since zone {zone:?} did not answer; give an id"
                    ));
                }
                let is_wanted =
                    |server: &Server| server.name.as_deref().is_some_and(|name| names.contains(name));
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
                let lines: String = found.iter().take(MATCHES_SHOWN).map(line).collect();
                Err(anyhow!("{count} instances are called {name:?}; give an id, --project or --all{lines}"))
            }
        }
    }
}

/// The instance that has this word as its id, or else all of a project's that have it as their name.
pub async fn ids_of(word: &str, project: Option<&str>, client: ZoneClient<'_>) -> anyhow::Result<Vec<Name>> {
    if let Some(server) = get(client, word).await? {
        return Ok(vec![server.id]);
    }
    let selector = Selector { instances: Vec::new(), all: true, project: project.map(String::from) };
    let named = selector.named(client, &[word].into()).await?;
    Ok(named.into_iter().map(|server| server.id).collect())
}

/// The instance that has this id, in this zone or below it.
async fn get(client: ZoneClient<'_>, id: &str) -> anyhow::Result<Option<Server>> {
    find_server(client, &Get { instance_uuid: id.into(), include_failed: false }).await
}

pub async fn find_server(client: ZoneClient<'_>, call: &Get) -> anyhow::Result<Option<Server>> {
    match client.try_call(call).await {
        Ok(reply) => Ok(Some(reply.server)),
        Err(error) if Exception::class_of(&error) == Some(ErrorClass::InstanceNotFound) => Ok(None),
        Err(error) => Err(error),
    }
}
