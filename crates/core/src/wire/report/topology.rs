//! A report's `numa_topology` and `pci_device_pools`, plain or as Nova's objects.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::model::Name;
use crate::model::hardware::{self, CpuSet, DeviceKind, DeviceType, MAX_CPUS, Topology};
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Members, Object};
use crate::wire::scalar::{Amount, Label, Signed};
use crate::wire::schema::given;

const OBJECT_DATA: &str = "nova_object.data";

/// The cells and the pools of one report, as they are read.
#[derive(Default)]
pub struct Parts {
    cells: Vec<hardware::Cell>,
    pools: Vec<hardware::Pool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NumaTopology {
    cells: Option<Vec<Object<Cell>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = given(&["id", "memory"]))]
struct Cell {
    id: Amount,
    socket: Amount,
    /// The shared CPUs.
    cpuset: Option<Vec<Amount>>,
    /// The dedicated CPUs. Without it, they are the same.
    pcpuset: Option<Vec<Amount>>,
    /// The threads of each core.
    siblings: Option<Vec<Vec<Amount>>>,
    pinned_cpus: Option<Vec<Amount>>,
    cpu_usage: Amount,
    /// In MiB, as is `memory_usage`.
    memory: Amount,
    memory_usage: Amount,
    mempages: Option<Vec<Object<Pages>>>,
    /// The shared CPUs as a list such as `0-3,8`, and `mem` the memory, in the form of 2014.
    #[schemars(skip)]
    cpus: Label,
    #[schemars(skip)]
    mem: Object<Pages>,
    /// Only Nova's nodes have it.
    #[schemars(skip)]
    network_metadata: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = given(&["size_kb", "total"]))]
struct Pages {
    size_kb: Amount,
    total: Amount,
    used: Amount,
    reserved: Amount,
}

impl Parts {
    pub fn read_cells(&mut self, text: &str) -> Result<(), FieldError> {
        let cells = json::parse::<Object<NumaTopology>>(&without_wrappers(text)?)?.or_empty().cells;
        let read = |(at, cell): (usize, Object<Cell>)| {
            cell.or_empty().read().map_err(|error| error.under(&format!("cells[{at}]")))
        };
        self.cells = cells.into_iter().flatten().enumerate().map(read).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub fn read_pools(&mut self, text: &str) -> Result<(), FieldError> {
        let text = without_wrappers(text)?;
        let pools = json::parse::<Option<Vec<Members>>>(&text)?.into_iter().flatten().enumerate();
        let read = |(at, members)| pool(&members).map_err(|error| error.under(&format!("[{at}]")));
        self.pools = pools.map(read).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub fn finish(self) -> Result<Option<Arc<Topology>>, FieldError> {
        if self.cells.is_empty() && self.pools.is_empty() {
            return Ok(None);
        }
        let topology =
            Topology::new(self.cells, self.pools).map_err(|bad| FieldError::at(&bad.field, bad.problem))?;
        Ok(Some(Arc::new(topology)))
    }
}

impl Cell {
    fn read(self) -> Result<hardware::Cell, FieldError> {
        // An id that is too large becomes one that the topology refuses.
        let cpu = |id: Amount| id.or_zero().min(MAX_CPUS.into()) as u32;
        let cpus = |ids: Vec<Amount>| ids.into_iter().map(cpu).collect::<CpuSet>();
        let listed = self
            .cpus
            .0
            .map(|list| CpuSet::parse(&list).map_err(|_| FieldError::at("cpus", "is no list of CPUs")));
        let cpuset = self.cpuset.map(cpus).or(listed.transpose()?).unwrap_or_default();
        let pages = |pages: Pages| hardware::Pages {
            size_kb: pages.size_kb.or_zero(),
            total: pages.total.or_zero(),
            used: pages.used.or_zero(),
            reserved: pages.reserved.or_zero(),
        };
        let memory = self.mem.or_empty();
        Ok(hardware::Cell {
            id: id(self.id.0, "id")?.ok_or_else(|| FieldError::missing("id"))?,
            socket: id(self.socket.0, "socket")?,
            pcpuset: self.pcpuset.map_or_else(|| cpuset.clone(), cpus),
            cpuset,
            siblings: self
                .siblings
                .into_iter()
                .flatten()
                .map(|core| core.into_iter().map(cpu).collect())
                .collect(),
            pinned_cpus: self.pinned_cpus.map(cpus).unwrap_or_default(),
            cpu_usage: self.cpu_usage.or_zero(),
            memory_mb: self.memory.0.or(memory.total.0).ok_or_else(|| FieldError::missing("memory"))?,
            memory_used_mb: self.memory_usage.0.or(memory.used.0).unwrap_or(0),
            pages: self.mempages.into_iter().flatten().map(Object::or_empty).map(pages).collect(),
            networks: hardware::networks_in(&self.network_metadata),
        })
    }
}

fn pool(members: &Members<'_>) -> Result<hardware::Pool, FieldError> {
    let (mut kind, mut count, mut total) = (DeviceKind::default(), None, None);
    let inner: Members =
        members.get("tags").map_or(Ok(Members::default()), |tags| json::parse(tags.get()))?;
    for (key, value) in members.entries()?.chain(inner.entries()?).filter(|(key, _)| *key != "tags") {
        let text = value.get();
        let label = || json::parse(text).map(|Label(name)| name);
        let mut read = || {
            match key {
                "count" => count = json::parse::<Amount>(text)?.0,
                "total" => total = json::parse::<Amount>(text)?.0,
                "vendor_id" => kind.vendor_id = label()?.unwrap_or_default(),
                "product_id" => kind.product_id = label()?.unwrap_or_default(),
                "address" => kind.address = label()?,
                // Linux says -1 of a device that is in no cell.
                "numa_node" => {
                    kind.numa_node = id(json::parse::<Signed>(text)?.0.filter(|&id| id != -1), "")?
                }
                "dev_type" => {
                    let unknown = || FieldError::new(format!("must be {}", DeviceType::CHOICES));
                    kind.dev_type =
                        label()?.map(|name| DeviceType::named(&name).ok_or_else(unknown)).transpose()?;
                }
                _ => kind.tags.extend(json::text_of(value)?.map(|text| (Name::from(key), Name::from(text)))),
            }
            Ok(())
        };
        read().map_err(|error: FieldError| error.under(key))?;
    }
    let count = count.ok_or_else(|| FieldError::missing("count"))?;
    Ok(hardware::Pool { kind, count, total: total.unwrap_or(count), is_total_reported: total.is_some() })
}

fn id(number: Option<i64>, field: &str) -> Result<Option<u32>, FieldError> {
    let out_of_range = |_| FieldError::at(field, format!("must be between 0 and {}", u32::MAX));
    number.map(u32::try_from).transpose().map_err(out_of_range)
}

/// The fields of Nova's objects, and the items of its lists of objects.
fn without_wrappers(text: &str) -> Result<Cow<'_, str>, FieldError> {
    fn unwrap(value: &mut Value) {
        if let Some(data) = value.get_mut(OBJECT_DATA) {
            *value = data.take();
            if let Some(items) = value.get_mut("objects") {
                *value = items.take();
            }
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(unwrap),
            Value::Object(members) => members.values_mut().for_each(unwrap),
            _ => {}
        }
    }
    if !text.contains(OBJECT_DATA) {
        return Ok(text.into());
    }
    let mut value = json::parse(text)?;
    unwrap(&mut value);
    Ok(value.to_string().into())
}
