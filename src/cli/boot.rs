//! `zonecast boot`: asks for instances, and waits until they run.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::instance::{Goal, Row, WaitArgs, Watch, conclude};
use super::render::Plain;
use super::wish::{self, Wish};
use super::{Failure, flavor, remote};
use crate::bus;
use crate::model::Name;
use crate::settings::Settings;
use crate::wire::{self, Exception};

/// Nova's limit on user data.
const MAX_FILE_BYTES: u64 = 65_535;

const HELP: &str = "\
It waits until each instance runs or has finally failed, following it from host to host if a build fails.
Interrupting it cancels nothing.

Examples:
  zonecast boot web --flavor m1.small --image debian-12 --ssh-key id_ed25519.pub
  zonecast boot db --memory 16G --vcpus 4 --disk 200G --count 3 --group db --policy anti-affinity
  zonecast boot batch --flavor m1.large --count 50 --min-count 10 --no-wait --json";

/// Start new instances, and print their hosts
#[derive(clap::Args)]
#[command(after_help = HELP, mut_group(flavor::SIZE, |size| size.required(true)))]
pub struct Args {
    /// What to call them. Each also gets an id
    name: Option<String>,
    /// A file for cloud-init, of up to 64 KB
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
    /// A public key that may log in
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    ask: remote::AskArgs,
    #[command(flatten)]
    wish: Wish,
}

/// The reply to `run_instance`.
#[derive(Deserialize)]
struct Placed {
    placements: Vec<Placement>,
    unplaced: Vec<Name>,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Placement {
    instance: Name,
    host: Name,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let settings = args.ask.broker.load()?;
    let reservation = format!("r-{:012x}", fastrand::u64(..1 << 48));
    let request = args.request(&settings, &reservation)?;
    let (rows, hitch) = remote::visit_with(&settings, async |bus| {
        let watch = Watch::begin(bus, &args.wait, args.ask.timeout).await?;
        let write = |reply_queue: &str| wire::admin_call("run_instance", &request, reply_queue);
        let placed: Placed = remote::call(bus, args.ask.timeout, write)
            .await
            .map_err(|error| not_placed(error, &reservation))?;
        if !placed.unplaced.is_empty() {
            let reason = Plain(placed.reason.as_deref().unwrap_or_default());
            tracing::warn!("left out {} of the instances: {reason}", placed.unplaced.len());
        }
        let row = |Placement { instance, host }| {
            Row::scheduled(instance, args.name.as_deref().map(Name::from), host)
        };
        let mut rows: Vec<_> = placed.placements.into_iter().map(row).collect();
        let hitch = watch.until(Goal::Built { reservation: &reservation }, &mut rows).await;
        Ok((rows, hitch))
    })?;
    conclude(&rows, hitch, args.ask.json)
}

fn not_placed(error: anyhow::Error, reservation: &str) -> Failure {
    match (error.downcast_ref::<Exception>(), error.downcast_ref()) {
        (Some(refusal), _) => Failure::RefusedFor(Plain(&refusal.message).to_string()),
        (_, Some(bus::Error::Misconfigured(_))) => Failure::Failed(error),
        _ => Failure::Unfinished(anyhow!(
            "{error:#}\nThe request expires if no worker has taken it, but one that has may still place it. \
             Before you boot again, see `zonecast list --reservation-id {reservation}`."
        )),
    }
}

impl Args {
    /// The arguments of `run_instance`.
    fn request(&self, settings: &Settings, reservation: &str) -> Result<Value, Failure> {
        let count = self.wish.request(settings)?.instances.len();
        let new_id =
            |_| uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid().to_string();
        let mut request = self.wish.args(settings)?;
        let spec = &mut request["request_spec"];
        spec["instance_uuids"] = (0..count).map(new_id).collect();
        let properties = &mut spec["instance_properties"];
        properties["display_name"] = json!(self.name);
        properties["reservation_id"] = json!(reservation);
        if let Some(path) = &self.user_data {
            properties["user_data"] =
                BASE64_STANDARD.encode(read(path).map_err(blame("--user-data", path))?).into();
        }
        if let Some(path) = &self.ssh_key {
            properties["key_data"] =
                read(path).and_then(public_keys).map_err(blame("--ssh-key", path))?.into();
        }
        // A worker would put a request that is past a limit in the rejected queue, secrets and all.
        wish::read("the flags", &wire::admin_call("run_instance", &request, "check"))
            .map_err(Failure::BadInput)?;
        Ok(request)
    }
}

fn blame(flag: &str, path: &Path) -> impl FnOnce(anyhow::Error) -> Failure {
    move |error| Failure::BadInput(error.context(format!("{flag} {}", path.display())))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes");
    Ok(bytes)
}

/// The keys of a `.pub` or `authorized_keys` file, one a line.
fn public_keys(file: Vec<u8>) -> anyhow::Result<String> {
    let text = String::from_utf8(file).ok().context("it is not UTF-8 text")?;
    ensure!(!text.contains("PRIVATE KEY"), "it is a private key; give the public one, which ends in .pub");
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let keys: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    // Every key starts with the length of its type's name, whose zeros read like this in base64.
    ensure!(
        !keys.is_empty() && keys.iter().all(|key| key.contains(" AAAA")),
        "expected public keys such as `ssh-ed25519 AAAA...`, one a line"
    );
    Ok(keys.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_keys_are_sent() {
        let keys = |text: &str| public_keys(text.into()).map_err(|error| error.to_string());
        let saved = "\u{feff}# mine\r\nssh-ed25519 AAAAC3 a@b\r\n\r\nssh-rsa AAAAB3\r\n";
        assert_eq!(keys(saved).unwrap(), "ssh-ed25519 AAAAC3 a@b\nssh-rsa AAAAB3");
        assert!(keys("-----BEGIN OPENSSH PRIVATE KEY-----\n AAAA").unwrap_err().contains("private key"));
        for text in ["", "#cloud-config", "PuTTY-User-Key-File-3: ssh-rsa"] {
            assert!(keys(text).unwrap_err().contains("expected public keys"), "{text}");
        }
    }
}
