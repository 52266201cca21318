//! The NoCloud seed, from which cloud-init takes a guest's host name, SSH keys and user data.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokio::fs;

use super::files::{Files, cannot, install};
use crate::node::drivers::program::Program;
use crate::node::drivers::{Error, Guest, Launch};

/// They all take the same arguments.
const TOOLS: [&str; 3] = ["genisoimage", "xorrisofs", "mkisofs"];

pub struct Seed {
    tool: PathBuf,
    meta_data: String,
    user_data: Vec<u8>,
}

impl Seed {
    /// A host without the tool still builds the guests that would lose only their host name.
    pub fn of(guest: &Guest, launch: &Launch) -> Result<Option<Self>, Error> {
        let given = |key: &str| launch.instance_properties[key].as_str().filter(|text| !text.is_empty());
        let Some(tool) = find_tool() else {
            return match given("user_data").or(given("key_data")) {
                Some(_) => {
                    Err(failed!("install genisoimage on this host, to give guests keys and user data"))
                }
                None => Ok(None),
            };
        };
        let encoded: String = given("user_data").unwrap_or_default().split_whitespace().collect();
        // The decoder's own message would quote a byte of it.
        let user_data = BASE64_STANDARD.decode(encoded).map_err(|_| failed!("`user_data` is not Base64"))?;
        let lines = given("key_data").unwrap_or_default().lines().map(str::trim);
        let keys: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        let names = [given("hostname"), guest.display_name.as_deref(), Some(&guest.uuid)];
        let host_name = names.into_iter().flatten().find_map(host_name).unwrap_or_else(|| "guest".to_owned());
        // cloud-init reads YAML, of which JSON is a part.
        let meta_data = json!({"instance-id": guest.uuid, "local-hostname": host_name, "public-keys": keys});
        Ok(Some(Self { tool, meta_data: meta_data.to_string(), user_data }))
    }

    pub async fn write(&self, files: &Files, limit: Duration) -> Result<(), Error> {
        let [meta_data, user_data, made] =
            ["meta-data", "user-data", "seed"].map(|it| files.scratch.join(it));
        fs::write(&meta_data, &self.meta_data).await.map_err(cannot("write", &meta_data))?;
        fs::write(&user_data, &self.user_data).await.map_err(cannot("write", &user_data))?;
        let tool = Program::new(self.tool.to_string_lossy(), &self.tool);
        let tool = tool.args(["-quiet", "-volid", "cidata", "-joliet", "-rock", "-output"]);
        tool.args([&made, &meta_data, &user_data]).run(&[], limit).await?.output()?;
        install(&made, &files.seed).await
    }
}

fn find_tool() -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let paths = env::split_paths(&folders).flat_map(|folder| TOOLS.map(|tool| folder.join(tool)));
    paths.into_iter().find(|path| path.is_file())
}

/// One label of a DNS name, if the text has a letter or a digit for it.
fn host_name(text: &str) -> Option<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut label = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    label.truncate(63);
    Some(label.trim_end_matches('-').to_owned()).filter(|label| !label.is_empty())
}
