//! The built-in weighers.

mod cpu;
mod disk;
mod ram;

use super::{Settings, Weighing};

pub fn built_in(settings: &Settings) -> Vec<Weighing> {
    let options = &settings.filter_scheduler;
    vec![
        Weighing::new("RAMWeigher", ram::Ram, options.ram_weight_multiplier),
        Weighing::new("CPUWeigher", cpu::Cpu, options.cpu_weight_multiplier),
        Weighing::new("DiskWeigher", disk::Disk, options.disk_weight_multiplier),
    ]
}
