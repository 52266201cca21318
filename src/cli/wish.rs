//! The flags that describe a request, for commands that send one or ask about one.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::Failure;
use super::flavor::{FlavorArgs, pair};
use super::fleet::Fleet;
use super::instance;
use crate::model::{ErrorClass, INSTANCE_HINTS, Name, Request, SOFT_DIFFERENT_HOST, SOFT_SAME_HOST};
use crate::plan::Sandbox;
use crate::policy::Policy;
use crate::settings::Settings;
use crate::wire::{self, Method};

#[derive(clap::Args)]
#[command(next_help_heading = "The request")]
pub struct Wish {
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
    image: Option<String>,
    /// A property of the image; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    image_property: Vec<(String, String)>,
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
    hint: Vec<(String, String)>,
}

impl Wish {
    /// The arguments of the `run_instance` that would ask for this.
    pub fn args(&self, settings: &Settings) -> Result<Value, Failure> {
        let mut hints = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in &self.hint {
            // A message drops an empty hint, so no worker could object to it.
            let may_be_empty = [SOFT_SAME_HOST, SOFT_DIFFERENT_HOST].contains(&&**name);
            if value.is_empty() && Policy::knows_hint(name) && !may_be_empty {
                return Err(Failure::BadInput(anyhow!(
                    "--hint {name}: is empty; give a value, or leave it out"
                )));
            }
            hints.entry(name).or_default().push(value);
        }
        let spec = json!({
            "instance_type": self.flavor.instance_type(settings)?,
            "num_instances": self.count, "min_count": self.min_count,
            "image": {"id": self.image, "properties": self.image_property.iter().cloned().collect::<Value>()},
            "instance_properties": {
                "project_id": self.project, "availability_zone": self.zone, "image_ref": self.image,
            },
        });
        let group =
            json!({"uuid": self.group, "policy": self.policy.as_deref().map(str::to_ascii_lowercase)});
        let properties = json!({
            "scheduler_hints": hints, "instance_group": group, "zonecast_strict": !self.flavor.allow_ignored,
        });
        Ok(json!({"request_spec": spec, "filter_properties": properties}))
    }

    /// Its hints that name instances, with ids for their names. A name stands for all that have it.
    pub async fn instance_hints(&self, fleet: Fleet<'_>) -> Result<BTreeMap<Name, Vec<Name>>, Failure> {
        let mut hints = BTreeMap::<Name, Vec<Name>>::new();
        for (hint, word) in &self.hint {
            if word.is_empty() || !INSTANCE_HINTS.contains(&&**hint) {
                continue;
            }
            let mut ids = instance::ids_of(word, self.project.as_deref(), fleet).await?;
            if ids.is_empty() && !self.flavor.allow_ignored {
                let problem = format!("no instance has the id or name {word:?}; see `zonecast list`");
                return Err(Failure::BadInput(anyhow!("--hint {hint}: {problem}")));
            } else if ids.is_empty() {
                ids.push(word.as_str().into());
            }
            hints.entry(hint.as_str().into()).or_default().extend(ids);
        }
        Ok(hints)
    }

    /// It is read from a message, so that flags are checked and spelled as messages are.
    pub fn request(&self, settings: &Settings) -> Result<Request, Failure> {
        let message =
            json!({"method": "run_instance", "args": self.args(settings)?, "_context_is_admin": true});
        read("the flags", message.to_string().as_bytes()).map_err(Failure::BadInput)
    }
}

/// An admin's request for one instance, with no image, group or hint.
pub fn one(
    flavor: &FlavorArgs,
    project: Option<&str>,
    zone: Option<&str>,
    settings: &Settings,
) -> Result<Request, Failure> {
    let spec = json!({
        "instance_type": flavor.instance_type(settings)?,
        "instance_properties": {"project_id": project, "availability_zone": zone},
    });
    let args = json!({"request_spec": spec, "filter_properties": {"zonecast_strict": !flavor.allow_ignored}});
    let message = json!({"method": "run_instance", "args": args, "_context_is_admin": true});
    read("the flags", message.to_string().as_bytes()).map_err(Failure::BadInput)
}

/// Fails as a worker would, if a copy of the zone finds fault with the flags.
pub fn check(planner: &Sandbox, request: &Request) -> Result<(), Failure> {
    match planner.view().check(request) {
        Err(shortfall) if shortfall.class == ErrorClass::InvalidRequest => {
            Err(Failure::BadInput(anyhow!(shortfall.reason)))
        }
        _ => Ok(()),
    }
}

/// The ids of all its flags. clap's own group leaves them out, since some are in a struct within.
pub fn flags() -> Vec<clap::Id> {
    let command = <Wish as clap::Args>::augment_args(clap::Command::default());
    command.get_arguments().map(|flag| flag.get_id().clone()).collect()
}

/// Reads a message that asks for instances. An error starts with `source`.
pub fn read(source: &str, body: &[u8]) -> anyhow::Result<Request> {
    match wire::read_request(body).map_err(|problem| anyhow!("{source}: {problem}"))?.method {
        Method::RunInstance(request) | Method::SelectHosts(request) => Ok(request),
        _ => bail!("{source}: method: must be run_instance or select_hosts"),
    }
}
