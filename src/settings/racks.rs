//! Reads `rack_config`: a section for each rack, and in it an option named after each host.
//!
//! Cisco's network plug-in keeps such a file, with the switches' passwords in it, so no value is read.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{Error, Origin, quoted};
use super::{Settings, ini, read_text};
use crate::policy::{Aggregate, RACK};

/// Room for a million hosts.
const MAX_FILE_MB: u64 = 64;

/// Makes an aggregate of each rack in the file, unless the aggregates name racks themselves.
pub fn add(settings: &mut Settings) -> Result<(), Error> {
    let (options, aggregates) = (&settings.policy.solver_scheduler, &mut settings.policy.aggregates);
    if options.rack_config.is_empty() || aggregates.iter().any(|it| it.metadata.contains_key(RACK)) {
        return Ok(());
    }
    let (path, prefix) = (Path::new(&options.rack_config), options.rack_config_prefix.to_lowercase());
    let text = read_text(path, "a file of racks", MAX_FILE_MB)?;
    let error_at = |(line, problem)| Error::new(&Origin::Line(path.into(), line), problem);
    let mut racks: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for ini::Setting { section, name, .. } in ini::parse(&text).map_err(error_at)? {
        if section.to_lowercase().starts_with(&prefix) {
            racks.entry(section).or_default().push(name.into());
        }
    }
    if racks.is_empty() {
        let problem = format!("there is no host in a section whose name starts with {}", quoted(&prefix));
        return Err(Error::new(&Origin::File(path.into()), problem));
    }
    aggregates.extend(racks.into_iter().map(|(rack, hosts)| Aggregate {
        name: rack.into(),
        hosts,
        metadata: [(RACK.into(), rack.into())].into(),
    }));
    Ok(())
}
