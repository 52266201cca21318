//! The zone's compute hosts, copied off the worker's thread a few at a time.

use serde::Serialize;

use crate::ledger::HostId;
use crate::model::{COMPUTE, Name};
use crate::plan::roster::{HostRow, HostState, Meter};
use crate::service::Monitor;
use crate::worker::Worker;

/// The worker goes back to its requests after copying this many.
const HOSTS_PER_BATCH: usize = 500;

type Reading = fn(&HostRow) -> Option<Meter>;
const RESOURCES: [(&str, Reading); 3] =
    [("memory_mb", |row| row.memory_mb), ("vcpus", |row| row.vcpus), ("disk_gb", |row| row.disk_gb)];

pub struct HostTable(Vec<HostRow>);

#[derive(Serialize)]
struct Usage {
    name: &'static str,
    allocated: Vec<Option<i64>>,
    /// The total times the allocation ratio.
    capacity: Vec<Option<i64>>,
}

/// Every host, by columns, which take a fifth of the bytes that rows would.
#[derive(Serialize)]
pub struct Columns<'a> {
    name: Vec<&'a Name>,
    node: Vec<&'a Option<Name>>,
    state: Vec<HostState>,
    aggregates: Vec<&'a Vec<Name>>,
    instances: Vec<i64>,
    resources: [Usage; 3],
}

impl HostTable {
    /// `None` if the worker has stopped.
    pub async fn take(monitor: &Monitor) -> Option<Self> {
        let mut rows = Vec::new();
        for first in (0..).step_by(HOSTS_PER_BATCH) {
            let (some, is_last) = monitor.inspect(move |worker| rows_from(worker, first)).await?;
            rows.extend(some);
            if is_last {
                break;
            }
        }
        Some(Self(rows))
    }

    pub fn columns(&self) -> Columns<'_> {
        Columns {
            name: self.column(|row| &row.host),
            node: self.column(|row| &row.node),
            state: self.column(|row| row.state),
            aggregates: self.column(|row| &row.aggregates),
            instances: self.column(|row| row.instances),
            resources: RESOURCES.map(|(name, read)| Usage {
                name,
                allocated: self.column(|row| Some(read(row)?.used)),
                capacity: self.column(|row| read(row)?.limit),
            }),
        }
    }

    fn column<'a, T>(&'a self, cell: impl Fn(&'a HostRow) -> T) -> Vec<T> {
        self.0.iter().map(cell).collect()
    }
}

/// One batch of rows, and whether they are the last.
fn rows_from(worker: &Worker, first: usize) -> (Vec<HostRow>, bool) {
    let count = worker.ledger().hosts().len();
    let ids = (first..count).take(HOSTS_PER_BATCH).map(HostId::from_index);
    let computes = ids.filter(|&id| *worker.ledger().host(id).topic == *COMPUTE);
    (computes.map(|id| worker.view().host_row(id)).collect(), first + HOSTS_PER_BATCH >= count)
}
