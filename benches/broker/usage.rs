//! What a process has used, by the kernel's account.

use std::fs;

/// Linux counts CPU time in hundredths of a second.
const TICK_US: f64 = 10_000.0;

/// The CPU time that a process has used, in all its threads.
pub fn cpu_us(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).expect("Linux's /proc");
    let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap() * TICK_US).sum()
}

/// A figure from the kernel's account of a process, such as `VmRSS:`.
pub fn megabytes(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("Linux's /proc");
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}
