//! Reads a topic's rule for what a placement consumes.

use super::{BadSetting, Settings};
use crate::model::{COMPUTE, Measure, Resource};

const VOLUME_SIZE: &str = "size, request_spec.volume_properties.size";

pub fn amounts(settings: &Settings, topic: &str) -> Result<Vec<(Resource, Measure)>, BadSetting> {
    let bad = |problem: String| BadSetting::new(format!("topics.{topic}.consumes"), problem);
    let entries: Vec<(&str, &str)> = match settings.topics.get(topic).and_then(|own| own.consumes.as_ref()) {
        Some(_) if topic == COMPUTE => return Err(bad("an instance consumes what its flavor says".into())),
        Some(given) => given.iter().map(|(name, source)| (name.as_str(), source.as_str())).collect(),
        None if topic == "volume" => vec![("disk_gb", VOLUME_SIZE)],
        None => Vec::new(),
    };
    let read = |(name, source)| match measure(source) {
        Some(measure) => Ok((resource(name), measure)),
        None => Err(bad(format!("{name:?} must be a whole number, or the dotted paths of arguments"))),
    };
    entries.into_iter().map(read).collect()
}

fn resource(name: &str) -> Resource {
    match &*name.to_ascii_lowercase() {
        "memory_mb" => Resource::Ram,
        "vcpus" => Resource::Vcpu,
        "disk_gb" => Resource::Disk,
        _ => Resource::Custom(name.into()),
    }
}

fn measure(source: &str) -> Option<Measure> {
    if let Ok(constant) = source.trim().parse::<u32>() {
        return Some(Measure::Constant(constant.into()));
    }
    let paths: Vec<String> = source.split(',').map(|path| path.trim().into()).collect();
    let is_key = |key: &str| key.starts_with(|first: char| first.is_alphabetic() || first == '_');
    paths.iter().all(|path| path.split('.').all(is_key)).then_some(Measure::Arguments(paths))
}
