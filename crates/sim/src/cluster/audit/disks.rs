//! Checks that no host harms a disk on shared storage that an instance still needs.

use std::collections::BTreeMap;

use super::accounts::excuse;
use super::claims::Claims;
use super::history::History;
use super::{Findings, Promise};
use crate::cluster::trace::{DiskChange, Fact, Moment};

pub fn check(claims: &Claims, findings: &mut Findings) {
    let history = claims.history;
    let mut last_changes = BTreeMap::new();
    for (moment, entry) in history.trace.0.iter().enumerate() {
        let Fact::Disk { host, instance, change } = &entry.fact else { continue };
        let before = last_changes.insert(instance, change);
        let what = match change {
            DiskChange::Made if is_only_cast_as_evacuee(history, host, instance, moment) => {
                format!("{host} gives {instance} a new disk, though it was to start from its own")
            }
            DiskChange::Destroyed { .. } if may_have_ended(claims, instance, moment) => continue,
            DiskChange::Destroyed { user } if user != host && has_guest(history, user, instance, moment) => {
                format!("{host} destroys the disk of {instance}, which {user} uses")
            }
            DiskChange::Destroyed { .. } if before == Some(&DiskChange::Taken) => {
                format!("{host} destroys the disk that {instance} was evacuated with")
            }
            _ => continue,
        };
        findings.violate_unless(excuse(claims, instance), Promise::DisksKept, moment, what);
    }
}

fn is_only_cast_as_evacuee(history: &History, host: &str, instance: &str, by: Moment) -> bool {
    let casts = history.casts.iter().filter(|cast| cast.moment < by && cast.method == "run_instance");
    let mut builds = casts.filter(|cast| cast.host == host && cast.instance == instance);
    builds.all(|cast| cast.message["args"]["filter_properties"]["zonecast_evacuation"]["storage"].is_string())
}

/// A lease ends its instances without a request.
fn may_have_ended(claims: &Claims, instance: &str, by: Moment) -> bool {
    claims.history.may_be_deleting(instance, by)
        || claims.of_instance(instance).any(|claim| claim.is_leased())
}

/// A host that has been declared down since has no say in the disk.
fn has_guest(history: &History, host: &str, instance: &str, moment: Moment) -> bool {
    history.stays_of(instance).any(|(name, stay)| {
        name == host && stay.state_at(moment).is_some() && history.declared_down(host, stay.from()) > moment
    })
}
