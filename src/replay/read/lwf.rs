//! The Lease Workload Format, as XML.

use super::xml::{self, Element};
use super::{Ids, Job, Trace, site};
use crate::lease::USER_RATE;
use crate::model::Properties;
use crate::model::lease::{DiskImage, Seconds, Start, Terms};
use crate::replay::source::Source;
use crate::replay::values::{MAX_ID, Parsed, amount, boolean, clock, decimal, name, whole};
use crate::settings::Error;

pub fn read(source: &Source) -> Result<Trace, Error> {
    let document = xml::parse(source)?;
    let root = Element::root(&document, source, "lease-workload")?;
    let [_, _, hosts, requests] = root.parts(["description", "attributes", "site", "lease-requests"])?;
    let site = hosts.map(site::site).transpose()?;
    let requests = requests.ok_or_else(|| root.lacks("lease-requests"))?.list("lease-request");
    let mut ids = Ids::default();
    let jobs = (1..).zip(requests).map(|(number, request)| job(request?, number, &mut ids));
    Ok(Trace { site, jobs: jobs.collect::<Result<_, _>>()?, skipped: 0 })
}

fn job(request: Element, number: i64, ids: &mut Ids) -> Result<Job, Error> {
    let [real_duration, lease] = request.parts(["realduration", "lease"])?;
    let lease = lease.ok_or_else(|| request.lacks("lease"))?;
    let id = lease.optional("id", |text| whole(text, 0..=MAX_ID))?.unwrap_or(number);
    let terms = terms(lease)?;
    Ok(Job {
        id: ids.take(id).map_err(|problem| lease.error(problem))?,
        arrival: request.required("arrival", clock)?,
        real_duration_s: real_duration.map_or(Ok(terms.duration_s), |real| real.required("time", clock))?,
        terms,
    })
}

fn terms(lease: Element) -> Result<Terms, Error> {
    let [nodes, duration, when, deadline, software, extra] =
        lease.parts(["nodes", "duration", "start", "deadline", "software", "extra"])?;
    let start = when.map_or(Ok(Start::Whenever), |when| start(when, clock))?;
    Ok(Terms {
        vms: site::nodes(nodes.ok_or_else(|| lease.lacks("nodes"))?)?,
        duration_s: duration.ok_or_else(|| lease.lacks("duration"))?.required("time", clock)?,
        start,
        deadline: deadline.map(|deadline| deadline.required("time", clock)).transpose()?,
        image: software.map_or(Ok(None), image)?,
        preemptible: lease.optional("preemptible", boolean)?.unwrap_or(start == Start::Whenever),
        user: lease.optional("user", |user| Ok(name(user).ok()))?.flatten(),
        attributes: extra.map_or(Ok(Properties::new()), attributes)?,
    })
}

pub fn start(start: Element, time: impl Fn(&str) -> Parsed<Seconds>) -> Result<Start, Error> {
    match start.parts(["now", "exact"])? {
        [None, None] if start.is_bare() => Ok(Start::Whenever),
        [Some(_), None] => Ok(Start::Now),
        [None, Some(exact)] => Ok(Start::At(exact.required("time", time)?)),
        _ => Err(start.error("it must be empty, or hold one of <now/> and <exact time=\"...\"/>")),
    }
}

pub fn image(software: Element) -> Result<Option<DiskImage>, Error> {
    let [_, Some(image)] = software.parts(["none", "disk-image"])? else { return Ok(None) };
    Ok(Some(DiskImage { id: image.required("id", name)?, size_mb: image.required("size", amount)? }))
}

pub fn attributes(extra: Element) -> Result<Properties, Error> {
    let attribute = |attr: Element| {
        let name = attr.required("name", name)?;
        if &*name == USER_RATE {
            attr.required("value", |rate| decimal(rate, 0.0..=1e9))?;
        }
        Ok((name, attr.required("value", Ok)?.trim().into()))
    };
    extra.list("attr").map(|attr| attribute(attr?)).collect()
}
