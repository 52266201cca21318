//! Composes the settings of every module, and loads them: defaults, then files, then `ZONECAST_*`
//! variables, then flags.
//!
//! Each module owns a serde type with `#[serde(default)]`. The options are read off its serialised
//! defaults, so a new field is a new option. Avoid `flatten` and `skip_serializing_if` there: the
//! first loses the types that text is converted to, and the second hides the option. The doc
//! comments of these types become docs/settings.md, so write them for an operator.

mod effective;
mod environment;
mod error;
mod file;
mod flavors;
pub mod ini;
mod keystoneauth;
mod layers;
mod lenient;
mod logging;
mod nova_conf;
mod nova_names;
pub mod nova_scheduler;
mod older;
mod oslo;
mod racks;
mod ranges;
mod repeated;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod unsupported;
mod zones;

use std::path::PathBuf;

use serde_json::Value;

use crate::{bus, http, ledger, node, policy, worker};
pub use effective::EffectiveOption;
pub use environment::FILE_VARIABLE;
pub use error::{Error, Origin};
use layers::Layers;
pub use lenient::Lenient;
pub use logging::{Level, Logging};
pub use oslo::Source;
use schema::{DEFAULT, Key, Part, RABBIT_SECTION, Schema};
pub use text::{read_text, read_text_through};

/// Declares [`Settings`] and all that must visit each of its parts, from one list.
macro_rules! settings {
    ($($visibility:vis $field:ident: $type:ty = $part:expr,)*) => {
        /// The settings in force.
        #[derive(Clone, Default)]
        pub struct Settings {
            $($visibility $field: $type,)*
            /// What was ignored, for the caller to log once logging has started.
            pub warnings: Vec<String>,
            origins: layers::Origins,
        }

        impl Settings {
            #[cfg(test)]
            fn part_types() -> Vec<(Part, &'static str)> {
                vec![$(($part, std::any::type_name::<$type>())),*]
            }

            fn from_layers(layers: Layers, warnings: Vec<String>) -> Result<Self, Error> {
                Ok(Self { $($field: layers.read($part)?,)* warnings, origins: layers.origins })
            }

            /// The options of the parts that `include` picks, with their values.
            fn values(&self, include: fn(Part) -> bool) -> Vec<(Key, Value)> {
                let mut values = Vec::new();
                $(if include($part) {
                    values.extend($part.values(&self.$field));
                })*
                values
            }
        }
    };
}

settings! {
    pub rules: ledger::Rules = Part::within(DEFAULT),
    pub policy: policy::Settings = Part::of_sections(),
    pub bus: bus::Settings = Part::within(DEFAULT).needing_restart(),
    pub rabbit: bus::RabbitSettings = Part::within(RABBIT_SECTION).needing_restart(),
    pub logging: Logging = Part::within(DEFAULT).needing_restart(),
    pub leases: worker::LeaseSettings = Part::within("leases"),
    pub fencing: worker::FenceSettings = Part::within("fencing"),
    pub http: http::Settings = Part::within("http").needing_restart(),
    pub node: node::Settings = Part::within("node"),
    pub nova_node: node::NovaSettings = Part::within(DEFAULT),
    pub compute: node::ComputeSettings = Part::within("compute"),
    pub pci: node::PciSettings = Part::within("pci"),
    pub libvirt: node::drivers::libvirt::Settings = Part::within("libvirt"),
    pub hook: node::drivers::hook::Settings = Part::within("hook"),
    pub simulated: node::drivers::simulated::Settings = Part::within("simulated"),
    zone: zones::Zone = Part::within(DEFAULT),
    tree: zones::Tree = Part::within("zones"),
    catalogue: flavors::Catalogue = Part::of_sections(),
}

fn schema() -> Schema {
    Schema::new(Settings::default().values(|_| true))
}

/// Where to look for settings. With none of these, the defaults are in force.
#[derive(Clone, Default)]
pub struct Sources {
    /// Each overrides those before it.
    pub files: Vec<PathBuf>,
    /// Names and values of environment variables. Only `ZONECAST_*` ones are read.
    pub variables: Vec<(String, String)>,
    pub flags: Vec<Flag>,
    /// A command that only asks a zone follows none of Nova's options, so it gives no advice on them.
    pub is_for_client: bool,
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

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, Error> {
        Self::assemble(sources, |schema, layers, warnings| {
            (sources.files.iter()).try_for_each(|path| {
                layers.overlay(file::read(path, sources.is_for_client, schema, warnings)?)
            })
        })
    }

    /// Lays the variables and the flags over what `read_files` has laid.
    fn assemble(
        sources: &Sources,
        read_files: impl FnOnce(&Schema, &mut Layers, &mut Vec<String>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let schema = schema();
        let mut layers = Layers::default();
        let (variables, mut warnings) = environment::read(&sources.variables, &schema);
        read_files(&schema, &mut layers, &mut warnings)?;
        layers.overlay(variables)?;
        layers.overlay(sources.flags.iter().map(|flag| {
            let key = Key::new(Some(DEFAULT), flag.option);
            layers::Assignment::new(key, flag.value.as_str().into(), Origin::Flag(flag.name))
        }))?;

        let mut settings = Self::from_layers(layers, warnings)?;
        ranges::check(&settings)?;
        zones::check(&settings)?;
        flavors::check(&settings)?;
        racks::add(&mut settings)?;
        Ok(settings)
    }

    /// Builds the policy, and blames a bad option on the file or variable that set it.
    pub fn build_policy(&self, registry: &policy::Registry) -> Result<policy::Policy, Error> {
        policy::Policy::new(&self.policy, registry).map_err(|bad| match &bad.entry {
            Some(entry) => self.origins.error_at_entry(&bad.key, entry, bad.problem),
            None => self.origins.error_at(&bad.key, bad.problem),
        })
    }

    /// What a node with these settings offers of its hardware.
    pub fn offer(&self) -> Result<node::Offer, Error> {
        node::Offer::new(&self.compute, &self.pci, &self.nova_node).map_err(|bad| self.blame(&bad))
    }

    /// Names the file or variable that set the option.
    pub fn blame(&self, bad: &node::BadHardwareOption) -> Error {
        self.origins.error_at(&bad.key, &bad.problem)
    }

    /// Puts an option's origin before a problem that only the module which uses the option can find.
    pub fn error_at(&self, section: &str, option: &str, problem: impl std::fmt::Display) -> Error {
        Error::new(self.origins.of(&Key::new(Some(section), option).to_string()), problem)
    }
}
