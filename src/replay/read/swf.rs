//! The Standard Workload Format of the Parallel Workloads Archive.

use std::ops::Range;

use super::columns::Columns;
use super::{Ids, Job, Trace, cores_and_memory};
use crate::model::Name;
use crate::model::lease::{Amounts, LeaseId, MEMORY, Seconds, Terms, VmGroup};
use crate::replay::source::Source;
use crate::replay::values::{MAX_AMOUNT, MAX_ID, Parsed, decimal, seconds, seconds_if_known, whole};
use crate::settings::Error;

pub const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "allocated processors",
    "mean CPU time",
    "used memory",
    "requested processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
];
const ATTRIBUTES: [(usize, &str); 4] =
    [(3, "swf_wait"), (6, "swf_cpu_time"), (13, "swf_group"), (14, "swf_executable")];
const UNKNOWN: i64 = -1;
const CANCELLED: i64 = 5;
/// The statuses of a line about one part of a job that was swapped out. An earlier line has the whole.
const PARTS: Range<i64> = 2..5;

/// Which jobs to take, and what VMs to make of them.
pub struct Selection {
    pub processors_per_vm: u32,
    /// In place of what each job asks for.
    pub memory_mb: Option<i64>,
    pub queues: Option<Vec<i64>>,
    pub window: Range<Seconds>,
}

pub fn read(source: &Source, selection: &Selection) -> Result<Trace, Error> {
    let mut reader = Reader {
        selection,
        attributes: ATTRIBUTES.map(|(field, name)| (field, name.into())),
        demand: cores_and_memory(1, 0),
        ids: Ids::default(),
        trace: Trace::default(),
    };
    for (line, text) in source.records() {
        reader.line(text).map_err(|problem| source.error_at(line, problem))?;
    }
    Ok(reader.trace)
}

struct Reader<'a> {
    selection: &'a Selection,
    /// These two are cloned for each job, so that all jobs share the names in them.
    attributes: [(usize, Name); 4],
    demand: Amounts,
    ids: Ids,
    trace: Trace,
}

impl Reader<'_> {
    fn line(&mut self, line: &str) -> Parsed<()> {
        let Selection { queues, window, .. } = self.selection;
        let fields = Columns::split(line, &FIELDS)?;
        let (submitted, queue) = (fields.get(2, seconds)?, fields.get(15, label)?);
        let id = fields.get(1, |text| whole(text, 0..=MAX_ID))?;
        let id = match self.ids.take(id) {
            Err(_) if PARTS.contains(&fields.get(11, label)?) => return Ok(()),
            taken => taken?,
        };
        if window.contains(&submitted) && queues.as_ref().is_none_or(|queues| queues.contains(&queue)) {
            match self.job(id, &fields, submitted - window.start)? {
                Some(job) => self.trace.jobs.push(job),
                None => self.trace.skipped += 1,
            }
        }
        Ok(())
    }

    fn job(&self, id: LeaseId, fields: &Columns<18>, arrival: Seconds) -> Parsed<Option<Job>> {
        let processors = |field| fields.get(field, |text| whole(text, UNKNOWN..=MAX_AMOUNT));
        let processors = [processors(8)?, processors(5)?].into_iter().find(|count| *count > 0);
        let ran_s = fields.get(4, seconds_if_known)?.map(|seconds| seconds.max(1));
        let requested_s = fields.get(9, seconds_if_known)?.filter(|seconds| *seconds > 0);
        let never_ran = fields.get(11, label)? == CANCELLED && ran_s.is_none();
        let (Some(processors), Some(duration_s), false) = (processors, requested_s.or(ran_s), never_ran)
        else {
            return Ok(None);
        };
        let per_vm = self.selection.processors_per_vm;
        let memory_mb = self.selection.memory_mb.map_or_else(|| fields.get(10, memory_mb), Ok)?;
        let mut demand = self.demand.clone();
        demand.get_mut(MEMORY).into_iter().for_each(|memory| memory.fill(memory_mb));
        let mut terms = Terms {
            vms: vec![VmGroup { count: (processors as u32).div_ceil(per_vm), demand }],
            duration_s,
            preemptible: true,
            user: fields.get(12, text_if_known)?,
            ..Terms::default()
        };
        for (field, name) in &self.attributes {
            terms.attributes.extend(fields.get(*field, text_if_known)?.map(|value| (name.clone(), value)));
        }
        Ok(Some(Job { id, arrival, real_duration_s: ran_s.unwrap_or(1), terms }))
    }
}

fn label(text: &str) -> Parsed<i64> {
    whole(text, UNKNOWN..=MAX_ID)
}

fn text_if_known(text: &str) -> Parsed<Option<Name>> {
    Ok((decimal(text, -MAX_ID as f64..=MAX_ID as f64)? >= 0.0).then(|| text.into()))
}

fn memory_mb(text: &str) -> Parsed<i64> {
    match decimal(text, UNKNOWN as f64..=MAX_AMOUNT as f64 * 1024.0)? {
        ..0.0 => Err("it is unknown; give every VM a size, as with --set override-memory=1024".into()),
        kilobytes => Ok((kilobytes / 1024.0).ceil() as i64),
    }
}
