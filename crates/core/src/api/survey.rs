//! What a zone tells of itself and of the zones below it, when it is asked.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Problem, ProblemKind, Totals};
use crate::ledger::Handed;
use crate::ledger::fit::STANDARD;
use crate::model::{COMPUTE, ErrorClass, Name, Properties, Resource};
use crate::plan::ClusterView;
use crate::zones::Silence;

#[derive(Serialize)]
pub struct ZoneTree {}

/// The least and the most of each figure, by `<service>_<field>`.
pub type Ranges = BTreeMap<String, [i64; 2]>;

/// A zone and those below it. The figures count only the zone's own live, enabled compute hosts.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub name: Name,
    /// What its operator says of it.
    pub capabilities: Properties,
    pub ranges: Ranges,
    pub hosts: usize,
    pub free: FreeCapacity,
    /// Of all its own hosts.
    #[serde(default)]
    pub totals: Totals,
    /// Its own.
    #[serde(default)]
    pub problems: Vec<Problem>,
    pub children: Vec<ChildSurvey>,
}

/// What instances could still be given, at the hosts' allocation ratios.
#[derive(Debug, Serialize, Deserialize)]
pub struct FreeCapacity {
    pub memory_mb: i64,
    pub vcpus: i64,
    pub disk_gb: i64,
}

/// A child, as its parent sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChildSurvey {
    /// The parent's name for it.
    pub name: Name,
    pub health: ZoneHealth,
    pub handed: Handed,
    /// Why `zone` is missing.
    pub problem: Option<String>,
    pub zone: Option<Survey>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ZoneHealth {
    Up,
    Offline,
    Cycle,
    Error,
}

/// An entry of `get_zone_list`.
#[derive(Serialize)]
pub struct ZoneListEntry {
    /// Always null: a child has no API, and its broker's URL may hold a password.
    api_url: (),
    capabilities: Option<String>,
    id: usize,
    is_active: bool,
    name: Name,
}

impl ZoneListEntry {
    pub fn new(id: usize, child: &ChildSurvey) -> Self {
        let capabilities = child.zone.as_ref().map(|zone| {
            let stated = zone.capabilities.iter().map(|(key, value)| format!("{key}={value}"));
            let measured = zone.ranges.iter().map(|(key, [least, most])| format!("{key}={least},{most}"));
            stated.chain(measured).collect::<Vec<_>>().join(", ")
        });
        let is_active = child.health == ZoneHealth::Up;
        Self { api_url: (), capabilities, id, is_active, name: child.name.clone() }
    }
}

impl Survey {
    /// Its own, and then those below it.
    pub fn all_problems(&self) -> Vec<Problem> {
        self.problems.iter().cloned().chain(self.children.iter().flat_map(ChildSurvey::problems)).collect()
    }

    /// They name any project's instances.
    pub fn hide_problems(&mut self) {
        self.problems.clear();
        self.children.iter_mut().flat_map(|child| &mut child.zone).for_each(Self::hide_problems);
    }

    /// With those of the zones below it that have answered.
    pub fn all_totals(&self) -> Totals {
        let mut totals = self.totals.clone();
        self.children.iter().flat_map(|child| &child.zone).for_each(|zone| totals.add(&zone.all_totals()));
        totals
    }
}

impl ChildSurvey {
    /// Those that it gives its parent, and then those in it and below it.
    fn problems(&self) -> Vec<Problem> {
        let (name, mut problems) = (&self.name, Vec::new());
        let mut add = |kind, count, what, cure: &str| {
            problems.push(Problem { kind, zone_path: Vec::new(), count, what, cure: cure.into() });
        };
        if let Some(why) = &self.problem {
            let what = format!("the child zone {name} is out of reach: {why}");
            add(
                ProblemKind::ChildDown,
                1,
                what,
                "run `zonecast doctor` on that zone, and `zonecast zones` here",
            );
        }
        if let overdue @ 1.. = self.handed.overdue {
            let what = format!("the child zone {name} is late to answer for {overdue} of its instances");
            add(ProblemKind::HandoversOverdue, overdue, what, "run `zonecast rejected list` on that zone");
        }
        for mut problem in self.zone.iter().flat_map(Survey::all_problems) {
            problem.zone_path.insert(0, name.clone());
            problems.push(problem);
        }
        problems
    }

    pub fn new(name: Name, handed: Handed, answer: Result<Survey, Silence>) -> Self {
        let health = match &answer {
            Ok(_) => ZoneHealth::Up,
            Err(Silence::Offline | Silence::Late) => ZoneHealth::Offline,
            Err(Silence::Failed { class: ErrorClass::ZoneCycle, .. }) => ZoneHealth::Cycle,
            Err(_) => ZoneHealth::Error,
        };
        Self {
            name,
            health,
            handed,
            problem: answer.as_ref().err().map(Silence::to_string),
            zone: answer.ok(),
        }
    }
}

impl FreeCapacity {
    pub fn of(planner: ClusterView) -> Self {
        let [memory_mb, vcpus, disk_gb] = [Resource::Ram, Resource::Vcpu, Resource::Disk].map(|resource| {
            let hosts = planner.hosts_in_service(COMPUTE);
            let free = hosts.filter_map(|host| Some(host.view.limit(&resource)? - host.used(&resource)));
            free.map(|amount| amount.max(0)).fold(0, i64::saturating_add)
        });
        Self { memory_mb, vcpus, disk_gb }
    }
}

/// Rolls up the ledger's amounts, claims included. A report's own keys would mix units, and hold text.
pub fn capacity_ranges(planner: ClusterView) -> Ranges {
    let mut ranges = Ranges::new();
    for resource in &STANDARD {
        // The oldest keys are in bytes, which is how their callers read them.
        let ([total_key, used_key, free_key], free_unit) = match resource {
            Resource::Ram => (["memory_mb", "memory_mb_used", "host_memory_free"], 1 << 20),
            Resource::Disk => (["local_gb", "local_gb_used", "disk_available"], 1 << 30),
            _ => (["vcpus", "vcpus_used", "vcpus_free"], 1),
        };
        let reporting =
            planner.hosts_in_service(COMPUTE).filter(|host| host.readings().gauge(resource).is_some());
        let amounts: Vec<_> = reporting.map(|host| (host.total(resource), host.used(resource))).collect();
        let mut roll_up = |key: &str, figure: &dyn Fn(&(i64, i64)) -> i64| {
            let figures = amounts.iter().map(figure).map(|amount| [amount; 2]);
            let range = figures.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
            ranges.extend(range.map(|range| (format!("{COMPUTE}_{key}"), range)));
        };
        roll_up(total_key, &|&(total, _)| total);
        roll_up(used_key, &|&(_, used)| used);
        roll_up(free_key, &|&(total, used)| (total - used).max(0).saturating_mul(free_unit));
    }
    ranges
}
