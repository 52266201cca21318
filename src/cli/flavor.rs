//! The flags that give a size: a named flavor, or its parts.

use anyhow::anyhow;

use super::ExitReason;
use crate::model::{Flavor, Name};
use crate::settings::Settings;

const MB_PER_GB: u64 = 1024;

/// The id of the group of `--flavor` and `--memory`, for a command that requires one of them.
pub const SIZE: &str = "size";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new(SIZE).multiple(true).args(["flavor", "memory"]))]
pub struct FlavorArgs {
    /// m1.tiny, m1.small, m1.medium, m1.large, m1.xlarge, or one in the settings. The flags below amend it
    #[arg(long, short, value_name = "NAME")]
    flavor: Option<String>,
    /// Memory, such as 4G or 512M; a bare number is in MB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| size_mb(text, 1))]
    memory: Option<u32>,
    /// Virtual CPUs [default: the flavor's, or 1]
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// Root disk, such as 40G or 1T; a bare number is in GB [default: the flavor's, or none]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| size_mb(text, MB_PER_GB))]
    disk: Option<u32>,
    /// An extra spec, such as trait:SSD=required; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    spec: Vec<(Name, Name)>,
    /// Go on even if the workers would ignore a spec, hint, property or group
    #[arg(long)]
    pub allow_ignored: bool,
}

impl FlavorArgs {
    /// Stands for this flavor if neither `--flavor` nor `--memory` was given.
    pub fn default_to(&mut self, name: &str) {
        if self.memory.is_none() {
            self.flavor.get_or_insert_with(|| name.into());
        }
    }

    pub fn resolve(&self, settings: &Settings) -> Result<Flavor, ExitReason> {
        let bare = self.memory.map(|_| Flavor { vcpus: 1, ..Flavor::default() });
        let missing = || ExitReason::BadInput(anyhow!("give a size, with --flavor or --memory"));
        Ok(self.amend(self.named(settings)?.or(bare).ok_or_else(missing)?))
    }

    /// The one that `--flavor` names.
    pub fn named(&self, settings: &Settings) -> Result<Option<Flavor>, ExitReason> {
        let flavor = self.flavor.as_deref().map(|name| settings.flavor(name)).transpose();
        flavor.map_err(|problem| ExitReason::BadInput(anyhow!("--flavor: {problem}")))
    }

    /// Applies the other flags.
    pub fn amend(&self, mut flavor: Flavor) -> Flavor {
        flavor.memory_mb = self.memory.map_or(flavor.memory_mb, i64::from);
        flavor.vcpus = self.vcpus.map_or(flavor.vcpus, i64::from);
        flavor.root_gb = self.disk.map_or(flavor.root_gb, |mb| mb.div_ceil(MB_PER_GB as u32).into());
        flavor.extra_specs.extend(self.spec.iter().cloned());
        flavor
    }
}

/// Reads the value of a flag that takes `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(Name, Name), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("must be KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

/// As in Nova, units are powers of two however they are spelled.
pub fn size_mb(text: &str, bare_unit_mb: u64) -> Result<u32, &'static str> {
    const EXPECTED: &str = "must be a size such as 512M, 4G or 1.5T";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_mb = match unit {
        "" => bare_unit_mb,
        "m" | "mb" | "mib" => 1,
        "g" | "gb" | "gib" => MB_PER_GB,
        "t" | "tb" | "tib" => MB_PER_GB * 1024,
        _ => return Err(EXPECTED),
    };
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).ok_or(EXPECTED)?;
    u32::try_from((number * unit_mb as f64).ceil() as u64).map_err(|_| "must be under 4096T")
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;
    use crate::settings::Sources;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, expected) in
            [("512", 512), ("4G", 4096), (" 4 GiB", 4096), ("1.5gb", 1536), ("1T", 1 << 20)]
        {
            assert_eq!(size_mb(text, 1), Ok(expected), "{text}");
        }
        for text in ["", "G", "-1", "4K", "1,5G", "nan", "1e9", "4096T"] {
            assert!(size_mb(text, 1).is_err(), "{text}");
        }
    }

    #[test]
    fn flags_amend_a_flavor_that_is_built_in_or_in_the_settings() {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            flavor: FlavorArgs,
        }
        let file = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
        let text = "[flavors.'m1.tiny']\nmemory_mb = 256\n\
                    [flavors.'g1.Large']\nmemory_mb = '4096'\nvcpus = 4\nextra_specs = {'resources:VGPU' = 1}";
        std::fs::write(&file, text).unwrap();
        let settings =
            Settings::load(&Sources { files: vec![file.path().into()], ..Sources::default() }).unwrap();
        let resolve = |flags: &str| {
            Line::parse_from(["x"].into_iter().chain(flags.split(' '))).flavor.resolve(&settings)
        };

        let cases = [
            ("--memory 4G", (4096, 1, 0)),
            ("--flavor m1.medium", (4096, 2, 40)),
            ("--flavor m1.medium --vcpus 3 --disk 1500M", (4096, 3, 2)),
            ("--flavor m1.tiny", (256, 1, 0)),
            ("--flavor G1.large", (4096, 4, 0)),
        ];
        for (flags, expected) in cases {
            let flavor = resolve(flags).unwrap();
            assert_eq!((flavor.memory_mb, flavor.vcpus, flavor.root_gb), expected, "{flags}");
        }
        let specs = resolve("--flavor g1.large --spec a=b").unwrap().extra_specs;
        assert_eq!(json!(specs), json!({"a": "b", "resources:VGPU": "1"}));
        let Err(ExitReason::BadInput(problem)) = resolve("--flavor m1.smal") else { panic!() };
        assert!(problem.to_string().ends_with("did you mean `m1.small`?"), "{problem}");
    }
}
