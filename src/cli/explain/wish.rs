//! The request to explain: from a file, or from flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use serde_json::{Value, json};

use crate::cli::input::Input;
use crate::model::Request;
use crate::wire::{self, Method};

const MB_PER_GB: u64 = 1024;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["request", "memory"]))]
pub struct Wish {
    /// A file with one run_instance or select_hosts message; - for standard input
    #[arg(conflicts_with = "Flags")]
    request: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "In place of a file")]
struct Flags {
    /// Memory, such as 4G or 512M; a bare number is in MB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| size_mb(text, 1))]
    memory: Option<u64>,
    /// Virtual CPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    vcpus: u32,
    /// Root disk, such as 40G or 1T; a bare number is in GB
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = |text: &str| size_mb(text, MB_PER_GB))]
    disk: u64,
    /// How many instances, all or none
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u32,
    /// The flavor's name, for AggregateTypeAffinityFilter. It sets no size
    #[arg(long, value_name = "NAME")]
    flavor_name: Option<String>,
    /// An extra spec, such as trait:SSD=required; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    spec: Vec<(String, String)>,
    /// A scheduler hint; repeat a key to give it a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    hint: Vec<(String, String)>,
    /// The image's id
    #[arg(long, value_name = "ID")]
    image: Option<String>,
    /// A property of the image; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    image_property: Vec<(String, String)>,
    /// The availability zone, or ZONE:HOST to force a host
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// The owner
    #[arg(long, value_name = "ID")]
    project: Option<String>,
    /// The server group to join
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Its policy, if the zone does not know it: [soft-]affinity or [soft-]anti-affinity
    #[arg(long, value_name = "POLICY", requires = "group")]
    group_policy: Option<String>,
}

impl Wish {
    pub fn request(&self) -> anyhow::Result<Request> {
        match &self.request {
            Some(path) => read_file(path),
            None => read("the flags", self.flags.message().to_string().as_bytes()),
        }
    }
}

fn read_file(path: &Path) -> anyhow::Result<Request> {
    let input = Input::read(path)?;
    match input.messages().take(2).collect::<Vec<_>>()[..] {
        [body] => read(&input.locate(body), body),
        [] => bail!("{}: there is no request in it", input.name()),
        [.., second] => {
            bail!("{}: a second request starts here, and explain takes one", input.locate(second))
        }
    }
}

fn read(source: &str, body: &[u8]) -> anyhow::Result<Request> {
    match wire::read_request(body).map_err(|problem| anyhow!("{source}: {problem}"))?.method {
        Method::RunInstance(request) | Method::SelectHosts(request) => Ok(request),
        _ => bail!("{source}: method: must be run_instance or select_hosts"),
    }
}

impl Flags {
    /// The message that would ask for this, so that flags are checked and spelled as messages are.
    fn message(&self) -> Value {
        let table = |pairs: &[(String, String)]| pairs.iter().cloned().collect::<Value>();
        let mut hints = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in &self.hint {
            hints.entry(name).or_default().push(value);
        }
        let flavor = json!({
            "name": self.flavor_name, "memory_mb": self.memory, "vcpus": self.vcpus,
            "root_gb": self.disk.div_ceil(MB_PER_GB), "extra_specs": table(&self.spec),
        });
        let spec = json!({
            "instance_type": flavor,
            "num_instances": self.count,
            "image": {"id": self.image, "properties": table(&self.image_property)},
            "instance_properties": {"project_id": self.project, "availability_zone": self.zone},
        });
        let group = json!({"uuid": self.group, "policy": self.group_policy});
        let args = json!({"request_spec": spec, "filter_properties": {"scheduler_hints": hints, "instance_group": group}});
        json!({"method": "run_instance", "args": args, "_context_is_admin": true})
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("must be KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

/// As in Nova, units are powers of two however they are spelled.
fn size_mb(text: &str, bare_unit_mb: u64) -> Result<u64, &'static str> {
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
    Ok((number * unit_mb as f64).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, expected) in
            [("512", 512), ("4G", 4096), (" 4 GiB", 4096), ("1.5gb", 1536), ("1T", 1 << 20)]
        {
            assert_eq!(size_mb(text, 1), Ok(expected), "{text}");
        }
        for text in ["", "G", "-1", "4K", "1,5G", "nan", "1e9"] {
            assert!(size_mb(text, 1).is_err(), "{text}");
        }
    }
}
