//! Hosts and VMs, from XML or from the option `resources`.

use super::xml::{self, Element};
use super::{HostGroup, cores_and_memory};
use crate::model::Name;
use crate::model::lease::{Amounts, CPU, MAX_INSTANCES, MAX_TYPES, MEMORY, NET_IN, NET_OUT, VmGroup};
use crate::replay::source::Source;
use crate::replay::values::{Parsed, amount, count, name, shown};
use crate::settings::Error;

/// A site that does not mention one of these has plenty of it.
pub const PLENTIFUL: [&str; 3] = ["Disk", NET_IN, NET_OUT];
const MAX_HOSTS: u64 = 1_000_000;
/// Over all hosts and types. The calendar keeps a figure for each.
const MAX_SITE_INSTANCES: u64 = 20_000_000;

/// A file whose root is a `<site>`.
pub fn read(source: &Source) -> Result<Vec<HostGroup>, Error> {
    site(Element::root(&xml::parse(source)?, source, "site")?)
}

pub fn site(site: Element) -> Result<Vec<HostGroup>, Error> {
    let [_, hosts] = site.parts(["resource-types", "nodes"])?;
    checked(nodes(hosts.ok_or_else(|| site.lacks("nodes"))?)?).map_err(|problem| site.error(problem))
}

/// `4 CPU:100 Memory:1024` as Haizea 1.0 has it, the same with a comma as in 1.1, or just `4`.
pub fn from_text(text: &str) -> Parsed<Vec<HostGroup>> {
    let Some((hosts, list)) = text.split_once(char::is_whitespace) else {
        let count = count(text).map_err(|_| {
            format!(
                "expected in-tracefile, file:PATH, or hosts as in `4 CPU:100,Memory:1024`; found {}",
                shown(text)
            )
        })?;
        return checked(vec![HostGroup { count, demand: cores_and_memory(1, 1024) }]);
    };
    let mut demand = Amounts::new();
    // A space beside a colon separates nothing.
    let list = Vec::from_iter(list.split(':').map(str::trim)).join(":");
    for item in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()) {
        let (kind, size) =
            item.split_once(':').ok_or_else(|| format!("expected TYPE:AMOUNT, found {}", shown(item)))?;
        demand.entry(resource(kind)?).or_default().push(amount(size)?);
    }
    checked(vec![HostGroup { count: count(hosts)?, demand }])
}

pub fn nodes(nodes: Element) -> Result<Vec<VmGroup>, Error> {
    nodes.list("node-set").map(|set| node_set(set?)).collect()
}

fn node_set(set: Element) -> Result<VmGroup, Error> {
    let mut demand = Amounts::new();
    for res in set.list("res") {
        let res = res?;
        let instances = res.list("instance").map(|instance| instance?.required("amount", amount));
        let instances = match (res.optional("amount", amount)?, instances.collect::<Result<Vec<_>, _>>()?) {
            (Some(amount), instances) if instances.is_empty() => vec![amount],
            (None, instances) if !instances.is_empty() => instances,
            _ => return Err(res.error("it needs either `amount` or <instance> elements")),
        };
        if demand.insert(res.required("type", resource)?, instances).is_some() {
            return Err(res.error("its type is given twice; use <instance> elements for several"));
        }
    }
    Ok(VmGroup { count: set.required("numnodes", count)?, demand })
}

/// The types that have a meaning are known in any letter case.
fn resource(text: &str) -> Parsed<Name> {
    let known =
        [CPU, MEMORY].into_iter().chain(PLENTIFUL).find(|known| known.eq_ignore_ascii_case(text.trim()));
    name(known.unwrap_or(text))
}

fn checked(groups: Vec<HostGroup>) -> Parsed<Vec<HostGroup>> {
    let hosts: u64 = groups.iter().map(|group| u64::from(group.count)).sum();
    if !(1..=MAX_HOSTS).contains(&hosts) {
        return Err(format!("a site must have from 1 to {MAX_HOSTS} hosts"));
    }
    let mut widths = std::collections::BTreeMap::new();
    for HostGroup { demand, .. } in &groups {
        if let Some(missing) = [CPU, MEMORY].into_iter().find(|kind| !demand.contains_key(*kind)) {
            return Err(format!("every host needs `{missing}`"));
        }
        for (kind, instances) in demand {
            let width = widths.entry(kind).or_insert(0);
            *width = instances.len().max(*width);
        }
    }
    if widths.len() + PLENTIFUL.len() > MAX_TYPES || widths.values().any(|width| *width > MAX_INSTANCES) {
        let types = MAX_TYPES - PLENTIFUL.len();
        return Err(format!(
            "a site may have {types} types of resource, and a host {MAX_INSTANCES} instances of each"
        ));
    }
    if hosts * widths.values().sum::<usize>() as u64 > MAX_SITE_INSTANCES {
        return Err(format!("a site may have {MAX_SITE_INSTANCES} instances of resources in all"));
    }
    Ok(groups)
}
