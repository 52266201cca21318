//! Composes the settings of every module, and loads them: defaults, then files, then `ZONECAST_*`
//! variables, then flags.
//!
//! Each module owns a serde type with `#[serde(default)]`. The options are read off its serialised
//! defaults, so a new field is a new option. Avoid `flatten` and `skip_serializing_if` there: the
//! first loses the types that text is converted to, and the second hides the option.

mod environment;
mod error;
mod file;
mod flavors;
mod given;
mod in_force;
pub mod ini;
mod lenient;
mod logging;
mod nova_conf;
mod nova_names;
mod older;
mod racks;
mod ranges;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod unread;
mod zones;

use std::path::PathBuf;

use crate::{bus, http, ledger, node, policy, worker};
pub use environment::FILE_VARIABLE;
pub use error::{Error, Origin, nearest};
use given::Given;
pub use in_force::InForce;
pub use lenient::Lenient;
pub use logging::{Level, Logging};
use schema::{DEFAULT, Key, Part, RABBIT_SECTION, Schema};
pub use text::{read_text, read_text_through};

const RULES: Part<ledger::Rules> = Part::within(DEFAULT);
const LOGGING: Part<Logging> = Part::within(DEFAULT);
const BUS: Part<bus::Settings> = Part::within(DEFAULT);
const RABBIT: Part<bus::RabbitSettings> = Part::within(RABBIT_SECTION);
const ZONE: Part<zones::Zone> = Part::within(DEFAULT);
const TREE: Part<zones::Tree> = Part::within("zones");
const LEASES: Part<worker::LeaseSettings> = Part::within("leases");
const HTTP: Part<http::Settings> = Part::within("http");
const NODE: Part<node::Settings> = Part::within("node");
const NOVA_NODE: Part<node::NovaSettings> = Part::within(DEFAULT);
const LIBVIRT: Part<node::drivers::libvirt::Settings> = Part::within("libvirt");
const HOOK: Part<node::drivers::hook::Settings> = Part::within("hook");
const SIMULATED: Part<node::drivers::simulated::Settings> = Part::within("simulated");
const POLICY: Part<policy::Settings> = Part::of_sections();
const FLAVORS: Part<flavors::Catalogue> = Part::of_sections();

fn schema() -> Schema {
    Schema::new(
        [
            RULES.defaults(),
            LOGGING.defaults(),
            BUS.defaults(),
            RABBIT.defaults(),
            ZONE.defaults(),
            TREE.defaults(),
            LEASES.defaults(),
            HTTP.defaults(),
            NODE.defaults(),
            NOVA_NODE.defaults(),
            LIBVIRT.defaults(),
            HOOK.defaults(),
            SIMULATED.defaults(),
            POLICY.defaults(),
            FLAVORS.defaults(),
        ]
        .concat(),
    )
}

/// Where to look for settings. With none of these, the defaults are in force.
#[derive(Clone, Default)]
pub struct Sources {
    /// Each overrides those before it.
    pub files: Vec<PathBuf>,
    /// Names and values of environment variables. Only `ZONECAST_*` ones are read.
    pub variables: Vec<(String, String)>,
    pub flags: Vec<Flag>,
}

/// A command-line flag that stands for an option of `[DEFAULT]`.
#[derive(Clone)]
pub struct Flag {
    /// As typed: `--url`.
    pub name: &'static str,
    /// As in a file: `transport_url`.
    pub option: &'static str,
    pub value: String,
}

/// The settings in force.
#[derive(Clone)]
pub struct Settings {
    pub rules: ledger::Rules,
    pub policy: policy::Settings,
    pub bus: bus::Settings,
    pub rabbit: bus::RabbitSettings,
    pub logging: Logging,
    pub leases: worker::LeaseSettings,
    pub http: http::Settings,
    pub node: node::Settings,
    pub nova_node: node::NovaSettings,
    pub libvirt: node::drivers::libvirt::Settings,
    pub hook: node::drivers::hook::Settings,
    pub simulated: node::drivers::simulated::Settings,
    /// What was ignored, for the caller to log once logging has started.
    pub warnings: Vec<String>,
    zone: zones::Zone,
    tree: zones::Tree,
    catalogue: flavors::Catalogue,
    origins: given::Origins,
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, Error> {
        let schema = schema();
        let mut given = Given::default();
        let (variables, mut warnings) = environment::read(&sources.variables, &schema);
        for path in &sources.files {
            given.overlay(file::read(path, &schema, &mut warnings)?)?;
        }
        given.overlay(variables)?;
        given.overlay(sources.flags.iter().map(|flag| {
            let key = Key::new(Some(DEFAULT), flag.option);
            given::Assignment::new(key, flag.value.as_str().into(), Origin::Flag(flag.name))
        }))?;

        let mut settings = Self {
            rules: given.read(&RULES)?,
            policy: given.read(&POLICY)?,
            bus: given.read(&BUS)?,
            rabbit: given.read(&RABBIT)?,
            logging: given.read(&LOGGING)?,
            leases: given.read(&LEASES)?,
            http: given.read(&HTTP)?,
            node: given.read(&NODE)?,
            nova_node: given.read(&NOVA_NODE)?,
            libvirt: given.read(&LIBVIRT)?,
            hook: given.read(&HOOK)?,
            simulated: given.read(&SIMULATED)?,
            zone: given.read(&ZONE)?,
            tree: given.read(&TREE)?,
            catalogue: given.read(&FLAVORS)?,
            warnings,
            origins: given.into_origins(),
        };
        ranges::check(&settings)?;
        zones::check(&settings)?;
        flavors::check(&settings)?;
        racks::add(&mut settings)?;
        Ok(settings)
    }

    /// Builds the policy, and blames a bad option on the file or variable that set it.
    pub fn build_policy(&self, registry: &policy::Registry) -> Result<policy::Policy, Error> {
        policy::Policy::new(&self.policy, registry).map_err(|bad| match &bad.entry {
            Some(entry) => self.origins.blame_entry(&bad.key, entry, bad.problem),
            None => self.origins.blame(&bad.key, bad.problem),
        })
    }

    /// Puts an option's origin before a problem that names the option, and that only its user can find.
    pub fn blame(&self, section: &str, option: &str, problem: impl std::fmt::Display) -> Error {
        Error::new(self.origins.of(&Key::new(Some(section), option).to_string()), problem)
    }
}
