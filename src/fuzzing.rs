//! The bodies of the targets in `fuzz/` that need the program. The simulator's crate has the rest.

use std::{env, fs, process};

use crate::bus::TransportUrl;
use crate::policy::Registry;
use crate::settings::{Settings, Sources};

/// A transport URL. Neither it nor its error shows a password.
pub fn urls(input: &[u8]) {
    const PASSWORD: &str = "hunter2";
    let text = String::from_utf8_lossy(input);
    let shown = |url: &str| match url.parse::<TransportUrl>() {
        Ok(url) => format!("{url} {url:?}"),
        Err(error) => error.to_string(),
    };
    let is_echoed = shown(&text).contains(PASSWORD) || text.contains(PASSWORD);
    assert!(is_echoed || !shown(&format!("amqp://user:{PASSWORD}@{text}")).contains(PASSWORD));
}

/// A settings file, read in each of the three formats.
pub fn settings(input: &[u8]) {
    for extension in ["conf", "json", "toml"] {
        let path = env::temp_dir().join(format!("zonecast-fuzz-{}.{extension}", process::id()));
        fs::write(&path, input).expect("the temporary folder can be written");
        let loaded = Settings::load(&Sources { files: vec![path.clone()], ..Sources::default() });
        fs::remove_file(path).expect("it was just written");
        let checked = loaded.and_then(|settings| {
            settings.in_force();
            settings.build_policy(&Registry::default())
        });
        assert!(checked.err().is_none_or(|error| !error.to_string().is_empty()));
    }
}

#[test]
fn every_target_survives_its_seeds_and_damage_to_them() {
    for (name, target) in [("settings", settings as fn(&[u8])), ("urls", urls)] {
        for seed in zonecast_sim::corpus::seeds(env!("CARGO_MANIFEST_DIR"), name) {
            zonecast_sim::corpus::assert_survives_damage(name, target, &seed);
        }
    }
}
