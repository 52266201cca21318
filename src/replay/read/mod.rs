//! The readers of traces, one for each form.

pub mod annotations;
mod columns;
mod lwf;
mod lwf_text;
pub mod site;
pub mod swf;
mod xml;

use std::collections::HashSet;

use super::source::Source;
use super::values::Parsed;
use crate::model::lease::{Amounts, CPU, LeaseId, MEMORY, Seconds, Terms, VmGroup};
use crate::settings::Error;

/// A lease as a trace has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: LeaseId,
    pub arrival: Seconds,
    /// How long it would run if left alone. The scheduler is never told.
    pub real_duration_s: Seconds,
    pub terms: Terms,
}

/// Several hosts of one size.
pub type HostGroup = VmGroup;

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub site: Option<Vec<HostGroup>>,
    /// In the file's order.
    pub jobs: Vec<Job>,
    /// How many of an SWF log's jobs could become no lease.
    pub skipped: usize,
}

/// Tells the form from the content, since two of them share an extension.
pub fn trace(source: &Source, selection: &swf::Selection) -> Result<Trace, Error> {
    let Some((_, first)) = source.records().next() else { return Ok(Trace::default()) };
    let fields = first.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])).count();
    if first.starts_with('<') {
        lwf::read(source)
    } else if fields == swf::FIELDS.len() || source.is_named("swf") {
        swf::read(source, selection)
    } else {
        lwf_text::read(source)
    }
}

/// The ids that a file has used so far.
#[derive(Default)]
struct Ids(HashSet<LeaseId, foldhash::fast::RandomState>);

impl Ids {
    fn take(&mut self, id: i64) -> Parsed<LeaseId> {
        let id = id as LeaseId;
        if self.0.insert(id) { Ok(id) } else { Err(format!("the id {id} is used twice")) }
    }
}

/// The one size that the forms with columns can give.
fn cores_and_memory(cores: usize, memory_mb: i64) -> Amounts {
    [(CPU.into(), vec![100; cores]), (MEMORY.into(), vec![memory_mb])].into()
}
