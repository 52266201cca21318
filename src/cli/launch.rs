//! The flags that describe new instances, for the commands that ask for some.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::ExitReason;
use super::client::ZoneClient;
use super::request::{self, RequestArgs};
use crate::api::RunInstance;
use crate::model::Name;
use crate::settings::Settings;

/// Nova's limit on user data.
const MAX_FILE_BYTES: u64 = 65_535;

#[derive(clap::Args)]
pub struct LaunchArgs {
    /// A file for cloud-init, of up to 64 KB
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
    /// A public key that may log in
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    #[command(flatten)]
    request: RequestArgs,
}

pub fn uuid_of(bits: u128) -> Name {
    uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid().to_string().into()
}

impl LaunchArgs {
    /// The call for new instances, with random ids. Several that have a name are numbered.
    pub fn call(&self, settings: &Settings, name: Option<&str>) -> Result<RunInstance, ExitReason> {
        let mut call = self.request.call(settings)?;
        let count = request::to_request(&call)?.instances.len();
        call.request_spec.instance_uuids = (0..count).map(|_| uuid_of(fastrand::u128(..))).collect();
        if count > 1 && name.is_some_and(|name| !name.is_empty()) {
            call.filter_properties.zonecast_numbers = (1..).take(count).collect();
        }
        let properties = &mut call.request_spec.instance_properties;
        properties.display_name = name.map(Into::into);
        properties.reservation_id = Some(format!("r-{:012x}", fastrand::u64(..1 << 48)).into());
        if let Some(path) = &self.user_data {
            properties.user_data =
                Some(BASE64_STANDARD.encode(read(path).map_err(bad_file("--user-data", path))?));
        }
        if let Some(path) = &self.ssh_key {
            properties.key_data =
                Some(read(path).and_then(public_keys).map_err(bad_file("--ssh-key", path))?);
        }
        check(&call)?;
        Ok(call)
    }

    /// Puts ids in the call, where its hints name instances.
    pub async fn resolve_hints(
        &self,
        call: &mut RunInstance,
        client: ZoneClient<'_>,
    ) -> Result<(), ExitReason> {
        call.filter_properties.scheduler_hints.extend(self.request.instance_hints(client).await?);
        check(call)
    }
}

/// A worker would put a request that is past a limit in the rejected queue, secrets and all.
fn check(call: &RunInstance) -> Result<(), ExitReason> {
    request::to_request(call).map(drop)
}

fn bad_file(flag: &str, path: &Path) -> impl FnOnce(anyhow::Error) -> ExitReason {
    move |error| ExitReason::BadInput(error.context(format!("{flag} {}", path.display())))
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
