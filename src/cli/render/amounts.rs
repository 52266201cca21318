//! Amounts and names of hosts, as people read them.

use anstyle::{AnsiColor, Style};

use super::{BAD, NORMAL};
use crate::model::Resource;
use crate::plan::roster::HostState;

/// Such as "512 MB", "1.5 GB" or, for what is only counted, "8".
pub fn amount(resource: &Resource, amount: i64) -> String {
    let (scale, unit) = unit(resource, amount);
    format!("{}{unit}", scaled(amount, scale))
}

/// Such as "12/64 GB".
pub fn out_of(resource: &Resource, used: i64, limit: i64) -> String {
    let (scale, unit) = unit(resource, limit);
    format!("{}/{}{unit}", scaled(used, scale), scaled(limit, scale))
}

pub fn percent(used: i64, limit: i64) -> String {
    if limit > 0 { format!("{:.0}%", 100.0 * used as f64 / limit as f64) } else { "-".into() }
}

/// Such as "45 s", "3 min" or "2 h".
pub fn age(seconds: u32) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

pub fn style_of(state: HostState) -> Style {
    match state {
        HostState::Up => NORMAL,
        HostState::Disabled => AnsiColor::Yellow.on_default(),
        HostState::Failing | HostState::Silent | HostState::Down => BAD,
    }
}

/// A key by which `kvm-9` comes before `kvm-10`.
pub fn natural_order(name: &str) -> impl Ord + use<> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_ascii_lowercase());
    runs.map(key).collect::<Vec<_>>()
}

/// The unit for an amount, and how many of the resource's own units that is.
fn unit(resource: &Resource, amount: i64) -> (f64, &'static str) {
    match (resource, amount) {
        (Resource::Ram, ..1024) => (1.0, " MB"),
        (Resource::Ram, ..10_240_000) => (1024.0, " GB"),
        (Resource::Ram, _) => (1024.0 * 1024.0, " TB"),
        (Resource::Disk, ..10_000) => (1.0, " GB"),
        (Resource::Disk, _) => (1024.0, " TB"),
        _ => (1.0, ""),
    }
}

fn scaled(amount: i64, scale: f64) -> String {
    let number = amount as f64 / scale;
    let text = format!("{number:.*}", usize::from(number < 100.0));
    text.strip_suffix(".0").unwrap_or(&text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_amounts_take_the_unit_of_the_limit() {
        let cases = [
            (Resource::Ram, 256, 512, "256/512 MB"),
            (Resource::Ram, 512, 65_536, "0.5/64 GB"),
            (Resource::Ram, 0, 257_700, "0/252 GB"),
            (Resource::Disk, 1536, 20_480, "1.5/20 TB"),
            (Resource::Vcpu, 10, 1000, "10/1000"),
        ];
        for (resource, used, limit, expected) in cases {
            assert_eq!(out_of(&resource, used, limit), expected);
        }
    }

    #[test]
    fn numbers_in_names_sort_by_value() {
        let mut names = ["r2-h10", "R2-h9", "r10-h1", "db"];
        names.sort_by_key(|name| natural_order(name));
        assert_eq!(names, ["db", "R2-h9", "r2-h10", "r10-h1"]);
    }
}
