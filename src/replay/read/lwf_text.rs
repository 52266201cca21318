//! The older form of the Lease Workload Format, with a lease a line.

use super::columns::Columns;
use super::{Job, Trace, cores_and_memory};
use crate::model::lease::{DiskImage, LeaseId, MAX_INSTANCES, Start, Terms, VmGroup};
use crate::replay::source::Source;
use crate::replay::values::{Parsed, amount, count, seconds, seconds_if_known, whole};
use crate::settings::Error;

const FIELDS: [&str; 10] =
    ["arrival", "start", "duration", "real duration", "VMs", "CPUs", "memory", "disk", "image", "image size"];

pub fn read(source: &Source) -> Result<Trace, Error> {
    let read = |(id, (line, text))| job(id, text).map_err(|problem| source.error_at(line, problem));
    Ok(Trace { jobs: (1..).zip(source.records()).map(read).collect::<Result<_, _>>()?, ..Trace::default() })
}

fn job(id: LeaseId, line: &str) -> Parsed<Job> {
    let fields = Columns::split(line, &FIELDS)?;
    let arrival = fields.get(1, seconds)?;
    let start = fields.get(2, seconds_if_known)?;
    let duration_s = fields.get(3, seconds)?;
    let cores = fields.get(6, |text| whole(text, 1..=MAX_INSTANCES as i64))?;
    let demand = cores_and_memory(cores as usize, fields.get(7, amount)?);
    let terms = Terms {
        vms: vec![VmGroup { count: fields.get(5, count)?, demand }],
        duration_s,
        start: start.map_or(Start::Whenever, Start::At),
        image: Some(DiskImage { id: fields.get(9, Ok)?.into(), size_mb: fields.get(10, amount)? }),
        preemptible: start.is_none(),
        ..Terms::default()
    };
    Ok(Job { id, arrival, real_duration_s: fields.get(4, seconds_if_known)?.unwrap_or(duration_s), terms })
}
