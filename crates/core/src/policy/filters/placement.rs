//! Under Nova, keeps the hosts that Placement offers, in the cells that a request may use. Until Placement has
//! been asked, it guesses from the mirror. The mirror also says why a host was not offered.

use super::{check_one, quote, require, require_live};
use crate::ledger::Peers;
use crate::ledger::fit::{self, STANDARD};
use crate::model::{Narrowing, Refusal};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Placement;

impl Placement {
    pub const NAME: &str = "Placement";
}

impl Filter for Placement {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let request = instance.request();
        let Some(narrowing) = &request.narrowing else { return vec![Ok(()); hosts.len()] };
        let siblings: Peers = instance.hosts_of(&request.instances).into_iter().collect();
        hosts.iter().map(|host| check(host, narrowing, instance, siblings.on(host.view.id))).collect()
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        if instance.request().narrowing.is_some() { Scope::Anything } else { Scope::Nothing }
    }
}

/// `siblings` of the instance are on the host already.
fn check(host: &Host, narrowing: &Narrowing, instance: &Instance, siblings: i64) -> Result<(), Refusal> {
    let Some(node) = &host.profile().mirrored else { return Err(Refusal::because("unknown to Nova")) };
    require(narrowing.cells.contains(&node.cell), "in another cell, or in a disabled one")?;
    require_live(!narrowing.unreachable_cells.contains(&node.cell), "in a cell that does not answer")?;
    let is_named = narrowing.host.as_deref().is_none_or(|name| name == host.name())
        && narrowing.node.as_deref().is_none_or(|name| name == host.node());
    require(is_named, "other than the requested host")?;
    let Some(offered) = &narrowing.offered else { return guess(host, narrowing) };
    if offered.get(&node.uuid).is_some_and(|&room| room > siblings as usize) {
        return Ok(());
    }
    guess(host, narrowing)?;
    STANDARD
        .iter()
        .try_for_each(|resource| fit::standard_capacity(&host.view, resource, instance.newcomer()))?;
    fit::custom_capacity(&host.view, &instance.request().size)?;
    Err(Refusal::because("that Placement does not offer for these resources and traits"))
}

fn guess(host: &Host, narrowing: &Narrowing) -> Result<(), Refusal> {
    for confinement in &narrowing.aggregates {
        let is_in = host.aggregates().iter().any(|name| confinement.names.contains(name));
        require(is_in != confinement.is_forbidden, confinement.cause)?;
    }
    let traits = &host.platform().traits;
    // Placement has yet to describe a host without any.
    let is_unmet =
        |&(name, &is_required): &(_, &bool)| !traits.is_empty() && traits.contains(name) != is_required;
    match narrowing.traits.iter().find(is_unmet) {
        Some((name, true)) => Err(Refusal::because(format!("without the trait {}", quote([name])))),
        Some((name, false)) => Err(Refusal::because(format!("with the trait {}", quote([name])))),
        None => Ok(()),
    }
}
