//! Named sizes, for commands. Workers never look one up: a request carries its sizes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::{advice, quoted};
use super::{Error, Settings};
use crate::model::Flavor;

/// Nova's own: the name, memory in MB, vCPUs, and the root disk in GB.
const BUILT_IN: [(&str, u32, u32, u32); 5] = [
    ("m1.tiny", 512, 1, 1),
    ("m1.small", 2048, 1, 20),
    ("m1.medium", 4096, 2, 40),
    ("m1.large", 8192, 4, 80),
    ("m1.xlarge", 16_384, 8, 160),
];

/// The flavors that the settings define.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalogue {
    /// By name, sizes that `--flavor` can name, beside the [built-in ones](fleet.md#instances) or in their
    /// place. Only commands read them. Each needs `memory_mb`, and may have `vcpus` (1 by default),
    /// `root_gb`, `ephemeral_gb`, `swap` (in MB) and `extra_specs`.
    flavors: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    memory_mb: u32,
    vcpus: u32,
    root_gb: u32,
    ephemeral_gb: u32,
    swap: u32,
    extra_specs: BTreeMap<String, String>,
}

impl Default for Entry {
    fn default() -> Self {
        Self { memory_mb: 0, vcpus: 1, root_gb: 0, ephemeral_gb: 0, swap: 0, extra_specs: BTreeMap::new() }
    }
}

impl Settings {
    /// The flavors of the settings, and then the built-in ones that none of those hides.
    pub fn flavors(&self) -> Vec<Flavor> {
        let own = &self.catalogue.flavors;
        let is_hidden = |name: &str| own.keys().any(|own| own.eq_ignore_ascii_case(name));
        let built_in = BUILT_IN.into_iter().filter(|(name, ..)| !is_hidden(name)).map(
            |(name, memory_mb, vcpus, root_gb)| {
                Entry { memory_mb, vcpus, root_gb, ..Entry::default() }.named(name)
            },
        );
        own.iter().map(|(name, entry)| entry.named(name)).chain(built_in).collect()
    }

    /// Finds a flavor in any letter case.
    pub fn flavor(&self, typed: &str) -> Result<Flavor, String> {
        let all = self.flavors();
        let is_it =
            |it: &&Flavor| it.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(typed.trim()));
        all.iter().find(is_it).cloned().ok_or_else(|| {
            let names: Vec<_> = all.iter().filter_map(|flavor| flavor.name.as_deref()).collect();
            format!("there is no flavor {}; {}", quoted(typed), advice(typed, &names))
        })
    }
}

impl Entry {
    fn named(&self, name: &str) -> Flavor {
        Flavor {
            name: Some(name.into()),
            memory_mb: self.memory_mb.into(),
            vcpus: self.vcpus.into(),
            root_gb: self.root_gb.into(),
            ephemeral_gb: self.ephemeral_gb.into(),
            swap_mb: self.swap.into(),
            extra_specs: self
                .extra_specs
                .iter()
                .map(|(key, value)| ((**key).into(), (**value).into()))
                .collect(),
        }
    }
}

pub fn check(settings: &Settings) -> Result<(), Error> {
    let Some((name, _)) = settings.catalogue.flavors.iter().find(|(_, entry)| entry.memory_mb == 0) else {
        return Ok(());
    };
    Err(settings.origins.error_at("flavors", format!("{} needs a memory_mb of at least 1", quoted(name))))
}
