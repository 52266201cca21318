//! The flags that describe a request, for commands that send one or ask about one.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use clap::builder::NonEmptyStringValueParser;

use super::ExitReason;
use super::client::ZoneClient;
use super::flavor::{FlavorArgs, pair};
use super::instance;
use crate::api::{InstanceGroup, RunInstance};
use crate::model::{INSTANCE_HINTS, Name, Request, SOFT_DIFFERENT_HOST, SOFT_SAME_HOST};
use crate::plan::Sandbox;
use crate::policy::Policy;
use crate::settings::Settings;
use crate::wire::{self, Method};

#[derive(clap::Args)]
#[command(next_help_heading = "The request")]
pub struct RequestArgs {
    #[command(flatten)]
    flavor: FlavorArgs,
    /// How many instances
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The fewest that are worth placing [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    min_count: Option<u32>,
    /// The image's id
    #[arg(long, value_name = "ID")]
    image: Option<Name>,
    /// A property of the image; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    image_property: Vec<(Name, Name)>,
    /// The owner
    #[arg(long, value_name = "ID")]
    project: Option<String>,
    /// The availability zone, or ZONE:HOST to force a host
    #[arg(long, alias = "availability-zone", value_name = "NAME")]
    zone: Option<String>,
    /// The server group to join
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Its policy. A new group needs one, and a group with members keeps its own
    #[arg(long, value_name = "POLICY", requires = "group", ignore_case = true)]
    #[arg(value_parser = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"])]
    policy: Option<String>,
    /// A scheduler hint, such as different_host=NAME; repeat a key to give it a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    hint: Vec<(Name, Name)>,
}

impl RequestArgs {
    /// The call that asks for this.
    pub fn call(&self, settings: &Settings) -> Result<RunInstance, ExitReason> {
        let mut hints = BTreeMap::<Name, Vec<Name>>::new();
        for (name, value) in &self.hint {
            // A message drops an empty hint, so no worker could object to it.
            let may_be_empty = [SOFT_SAME_HOST, SOFT_DIFFERENT_HOST].contains(&&**name);
            if value.is_empty() && Policy::knows_hint(name) && !may_be_empty {
                return Err(ExitReason::BadInput(anyhow!(
                    "--hint {name}: is empty; give a value, or leave it out"
                )));
            }
            hints.entry(name.clone()).or_default().push(value.clone());
        }
        let mut call = call_for_one(&self.flavor, self.project.as_deref(), self.zone.as_deref(), settings)?;
        let spec = &mut call.request_spec;
        spec.num_instances = Some(self.count as usize);
        spec.min_count = self.min_count.map(|count| count as usize);
        spec.instance_properties.image_ref = self.image.clone();
        spec.image.id = self.image.clone();
        spec.image.properties.extend(self.image_property.iter().cloned());
        call.filter_properties.scheduler_hints = hints;
        call.filter_properties.instance_group = self.group.as_deref().map(|id| InstanceGroup {
            uuid: id.into(),
            policy: self.policy.as_ref().map(|policy| policy.to_ascii_lowercase().into()),
            ..InstanceGroup::default()
        });
        Ok(call)
    }

    /// The hints that name instances, with ids in place of names. A name stands for all that have it.
    pub async fn instance_hints(
        &self,
        client: ZoneClient<'_>,
    ) -> Result<BTreeMap<Name, Vec<Name>>, ExitReason> {
        let mut hints = BTreeMap::<Name, Vec<Name>>::new();
        for (hint, word) in &self.hint {
            if word.is_empty() || !INSTANCE_HINTS.contains(&&**hint) {
                continue;
            }
            let mut ids = instance::ids_of(word, self.project.as_deref(), client).await?;
            if ids.is_empty() && !self.flavor.allow_ignored {
                let problem = format!("no instance has the id or name {word:?}; see `zonecast list`");
                return Err(ExitReason::BadInput(anyhow!("--hint {hint}: {problem}")));
            } else if ids.is_empty() {
                ids.push(word.clone());
            }
            hints.entry(hint.clone()).or_default().extend(ids);
        }
        Ok(hints)
    }
}

/// The call for one instance, with no image, group or hint.
pub fn call_for_one(
    flavor: &FlavorArgs,
    project: Option<&str>,
    zone: Option<&str>,
    settings: &Settings,
) -> Result<RunInstance, ExitReason> {
    let mut call = RunInstance::default();
    call.request_spec.instance_type = flavor.resolve(settings)?.into();
    call.request_spec.instance_properties.project_id = project.map(Name::from);
    call.request_spec.instance_properties.availability_zone = zone.map(Name::from);
    call.filter_properties.zonecast_strict = !flavor.allow_ignored;
    Ok(call)
}

/// Reads a call as a worker would, so that flags are checked and spelled as messages are.
pub fn to_request(call: &RunInstance) -> Result<Request, ExitReason> {
    read("the flags", &wire::write_call(call, "check")).map_err(ExitReason::BadInput)
}

/// Fails as a worker would, if a copy of the zone finds the flags invalid.
pub fn check(planner: &Sandbox, request: &Request) -> Result<(), ExitReason> {
    match planner.view().check(request) {
        Err(shortfall) if shortfall.class.is_invalid_request() => {
            Err(ExitReason::BadInput(anyhow!(shortfall.reason)))
        }
        _ => Ok(()),
    }
}

/// The ids of all the flags of a request. clap's own group leaves them out, since some are in a struct within.
pub fn flags() -> Vec<clap::Id> {
    let command = <RequestArgs as clap::Args>::augment_args(clap::Command::default());
    command.get_arguments().map(|flag| flag.get_id().clone()).collect()
}

/// Reads a message that asks for instances. An error starts with `source`.
pub fn read(source: &str, body: &[u8]) -> anyhow::Result<Request> {
    match wire::read_request(body).map_err(|problem| anyhow!("{source}: {problem}"))?.method {
        Method::RunInstance(request) | Method::SelectHosts(request) => Ok(request),
        _ => bail!("{source}: method: must be run_instance or select_hosts"),
    }
}
