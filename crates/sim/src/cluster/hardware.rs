//! A host's two cells and its devices, and what a guest has of them.

use serde_json::{Value, json};

use super::trace::Size;
use zonecast_core::agent::driver::{Guest, Survey};

/// Each cell has half of the host's memory and shared CPUs. Cell 0 also has a port with two virtual functions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hardware {
    /// In each cell, as is `huge_mb`.
    pub dedicated_cpus: u32,
    pub huge_mb: i64,
    /// The first is in cell 0, and the second in cell 1.
    pub gpus: u32,
}

/// What a guest has, or a claim holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Holding {
    /// One bit for each dedicated CPU.
    pub cpus: u64,
    /// By cell.
    pub huge_mb: [i64; 2],
    pub gpus: [i64; 2],
    pub ports: i64,
    pub functions: i64,
    /// One bit for each cell that it has a node in.
    pub cells: u8,
    /// One bit for each device that it has by address. A claim has only their pools.
    pub addresses: u8,
}

/// Each device's alias, product, type, address and cell.
const DEVICES: [(&str, &str, &str, &str, u32); 5] = [
    ("port", "0001", "type-PF", "port", 0),
    ("function", "0002", "type-VF", "function0", 0),
    ("function", "0002", "type-VF", "function1", 0),
    ("gpu", "0003", "type-PCI", "gpu0", 0),
    ("gpu", "0003", "type-PCI", "gpu1", 1),
];

/// A GPU must be in one of its guest's cells, and only the port keeps a running guest from moving.
pub fn aliases() -> Value {
    let alias = |&(name, product, kind, ..): &(&str, &str, &str, &str, u32)| {
        let policy = if name == "gpu" { "required" } else { "preferred" };
        json!({"name": name, "vendor_id": "abcd", "product_id": product, "device_type": kind, "numa_policy": policy, "live_migratable": name != "port"})
    };
    [0, 1, 3].map(|at| alias(&DEVICES[at])).into()
}

impl Hardware {
    pub fn shared_cpus(total: Size, cell: usize) -> i64 {
        (total[1] + cell as i64) / 2
    }

    pub fn survey(self, total: Size) -> Survey {
        let cell = |id: u32| {
            let (first, memory_mb) = (id * 16, total[0] / 2);
            let shared = Vec::from_iter(first + 8..first + 8 + Self::shared_cpus(total, id as usize) as u32);
            let dedicated = Vec::from_iter(first..first + self.dedicated_cpus);
            let pages = [(4, memory_mb - self.huge_mb), (2048, self.huge_mb)];
            let pages = pages.map(|(size_kb, mb)| json!({"size_kb": size_kb, "total": mb * 1024 / size_kb}));
            let cores: Vec<_> = dedicated.chunks(2).collect();
            json!({"id": id, "cpuset": shared, "pcpuset": dedicated, "siblings": cores, "memory": memory_mb, "mempages": pages})
        };
        let devices = DEVICES[..3 + self.gpus as usize].iter().map(|&(_, product, kind, address, cell)| {
            let parent = (kind == "type-VF").then_some("port");
            let tags = json!({"live_migratable": (kind != "type-PF").to_string()});
            json!({"address": address, "parent_address": parent, "vendor_id": "abcd", "product_id": product, "dev_type": kind, "numa_node": cell, "tags": tags})
        });
        let survey = json!({"cells": [cell(0), cell(1)], "pci_devices": devices.collect::<Value>()});
        serde_json::from_value(survey).expect("it is a survey")
    }

    /// What is given twice, or is not there to give, if these all hold at once.
    pub fn excess(self, holdings: impl Iterator<Item = Holding>) -> Option<&'static str> {
        let dedicated = ((1 << self.dedicated_cpus) - 1) * (1 | 1 << 16);
        let mut sum = Holding::default();
        for it in holdings {
            if it.cpus & (sum.cpus | !dedicated) != 0 {
                return Some("a CPU");
            }
            if it.addresses & sum.addresses != 0 {
                return Some("a device");
            }
            (sum.cpus, sum.addresses) = (sum.cpus | it.cpus, sum.addresses | it.addresses);
            (sum.ports, sum.functions) = (sum.ports + it.ports, sum.functions + it.functions);
            for cell in 0..2 {
                sum.huge_mb[cell] += it.huge_mb[cell];
                sum.gpus[cell] += it.gpus[cell];
            }
        }
        let excesses = [
            (sum.huge_mb.iter().any(|&mb| mb > self.huge_mb), "huge pages"),
            ((0..2).any(|cell| sum.gpus[cell] > i64::from(self.gpus as usize > cell)), "a GPU"),
            (sum.ports * 2 + sum.functions > 2, "the port"),
        ];
        excesses.into_iter().find_map(|(is_over, what)| is_over.then_some(what))
    }
}

impl Holding {
    /// Reads an assignment as the protocol describes it.
    pub fn read(assignment: &Value) -> Self {
        let mut holding = Self::default();
        let number = |value: &Value| value.as_i64().unwrap_or(0);
        for node in assignment["numa"].as_array().into_iter().flatten() {
            let cell = number(&node["host_cell"]) as usize;
            let pins = node["pinning"].as_object().into_iter().flat_map(|pins| pins.values());
            holding.cpus |= pins.fold(0, |cpus, cpu| cpus | 1 << number(cpu));
            holding.cells |= 1 << cell;
            holding.huge_mb[cell] +=
                if node["page_size_kb"] == 2048 { number(&node["memory_mb"]) } else { 0 };
        }
        for devices in assignment["pci"].as_array().into_iter().flatten() {
            let device =
                DEVICES.iter().find(|it| devices["product_id"] == it.1 && devices["numa_node"] == it.4);
            device.into_iter().for_each(|it| holding.add_devices(it.0, it.4, number(&devices["count"])));
        }
        holding
    }

    /// A guest has only the devices whose addresses its driver was given.
    pub fn of_guest(guest: &Guest) -> Self {
        let Some(assignment) = &guest.assignment else { return Self::default() };
        let mut holding = Self::read(&json!({"numa": assignment.numa}));
        for (at, &(alias, _, _, address, cell)) in DEVICES.iter().enumerate() {
            if guest.pci_addresses.iter().any(|own| **own == *address) {
                holding.addresses |= 1 << at;
                holding.add_devices(alias, cell, 1);
            }
        }
        holding
    }

    /// Whether both have some of the same CPUs, pages or pools.
    pub fn contends_with(&self, other: &Self) -> bool {
        let both = |part: fn(&Self) -> i64| part(self) > 0 && part(other) > 0;
        self.cpus & other.cpus != 0
            || both(|it| it.ports + it.functions)
            || (0..2).any(|cell| {
                self.huge_mb[cell].min(other.huge_mb[cell]) + self.gpus[cell].min(other.gpus[cell]) > 0
            })
    }

    pub fn count_of(&self, alias: &str) -> i64 {
        match alias {
            "gpu" => self.gpus.iter().sum(),
            "port" => self.ports,
            _ => self.functions,
        }
    }

    fn add_devices(&mut self, alias: &str, cell: u32, count: i64) {
        *match alias {
            "gpu" => &mut self.gpus[cell as usize],
            "port" => &mut self.ports,
            _ => &mut self.functions,
        } += count;
    }
}
