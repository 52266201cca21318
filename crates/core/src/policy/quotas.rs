//! Each project's quota, from section `[quota]`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::BadSetting;
use crate::ledger::Quota;

const UNLIMITED: i64 = -1;

/// Each project's [quota](placement.md#counts-and-quotas). -1 is no limit, and 0 allows none. Nova's defaults
/// and its quota `driver` do not apply. In a tree, a zone's quota covers the instances on its own hosts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaSettings {
    /// The most instances that a project may have.
    pub instances: i64,
    /// The most virtual CPUs that a project may have.
    pub cores: i64,
    /// The most memory that a project may have, in MB.
    pub ram: i64,
    /// By project id, any of those three in place of the common value.
    pub projects: BTreeMap<String, Overrides>,
}

impl Default for QuotaSettings {
    fn default() -> Self {
        Self { instances: UNLIMITED, cores: UNLIMITED, ram: UNLIMITED, projects: BTreeMap::new() }
    }
}

/// One project's own limits. One that is not given has the common value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub instances: Option<i64>,
    pub cores: Option<i64>,
    pub ram: Option<i64>,
}

pub struct Quotas {
    common: Quota,
    own: HashMap<String, Quota>,
}

impl Quotas {
    pub fn new(settings: &QuotaSettings) -> Result<Self, BadSetting> {
        let quota = |table: &str, own: &Overrides| {
            let limit = |name: &str, own: Option<i64>, common: i64| match own.unwrap_or(common) {
                UNLIMITED => Ok(None),
                limit @ 0.. => Ok(Some(limit)),
                other => Err(BadSetting::new(
                    format!("{table}.{name}"),
                    format!("must be at least 0, or {UNLIMITED} for no limit, but is {other}"),
                )),
            };
            Ok(Quota {
                instances: limit("instances", own.instances, settings.instances)?,
                cores: limit("cores", own.cores, settings.cores)?,
                ram_mb: limit("ram", own.ram, settings.ram)?,
            })
        };
        let common = quota("quota", &Overrides::default())?;
        let own = settings.projects.iter().map(|(project, own)| {
            Ok((project.clone(), quota(&format!("quota.projects.{}", project.escape_debug()), own)?))
        });
        Ok(Self { common, own: own.collect::<Result<_, _>>()? })
    }

    /// `None` if nothing limits the project.
    pub fn of(&self, project: &str) -> Option<Quota> {
        Some(*self.own.get(project).unwrap_or(&self.common)).filter(|quota| *quota != Quota::default())
    }
}
