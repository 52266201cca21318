//! A file that changes the leases of a trace.

use std::collections::HashMap;

use super::xml::{self, Element};
use super::{Ids, Job, lwf};
use crate::replay::source::Source;
use crate::replay::values::{MAX_ID, clock, whole};
use crate::settings::Error;

/// `jobs` are in order of arrival. An entry for which there is no job does nothing, since one file may
/// serve several extracts of a log.
pub fn apply(source: &Source, jobs: &mut [Job]) -> Result<(), Error> {
    let document = xml::parse(source)?;
    let root = Element::root(&document, source, "lease-annotations")?;
    let places: HashMap<_, _> = jobs.iter().enumerate().map(|(place, job)| (job.id, place)).collect();
    let (mut ids, mut has_ids) = (Ids::default(), None);
    for (position, entry) in root.list_beside("lease-annotation", &["attributes", "description"]).enumerate()
    {
        let entry = entry?;
        let id = entry.optional("id", |text| ids.take(whole(text, 0..=MAX_ID)?))?;
        if *has_ids.get_or_insert(id.is_some()) != id.is_some() {
            return Err(entry.error("either every annotation has an `id`, or none has"));
        }
        let place = id.map_or(Some(position), |id| places.get(&id).copied());
        if let Some(job) = place.and_then(|place| jobs.get_mut(place)) {
            annotate(entry, job)?;
        }
    }
    Ok(())
}

fn annotate(entry: Element, Job { arrival, terms, .. }: &mut Job) -> Result<(), Error> {
    let time = |text: &str| match text.trim().strip_prefix('+') {
        Some(delay) => Ok(*arrival + clock(delay)?),
        None => clock(text),
    };
    let [start, deadline, software, extra] = entry.parts(["start", "deadline", "software", "extra"])?;
    if let Some(start) = start {
        terms.start = lwf::start(start, time)?;
    }
    if let Some(deadline) = deadline {
        terms.deadline = Some(deadline.required("time", time)?);
    }
    if let Some(software) = software {
        terms.image = lwf::image(software)?;
    }
    if let Some(extra) = extra {
        terms.attributes.extend(lwf::attributes(extra)?);
    }
    Ok(())
}
