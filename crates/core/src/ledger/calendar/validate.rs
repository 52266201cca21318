//! Checks records that come from outside, so that a damaged one cannot cause a panic later.

use super::Header;
use super::changes::Edit;
use super::records::{Lease, Migration, Run, Stage, Transfer};
use crate::model::lease::{
    DiskImage, HostNumber, MAX_AMOUNT, MAX_HOSTS, MAX_INSTANCES, Seconds, Terms, VmGroup,
};

/// No plan reaches past this time, which leaves room for sums.
pub const HORIZON: Seconds = 1 << 50;

type Checked = Result<(), &'static str>;

pub(super) fn check(header: &Header, edits: &[Edit]) -> Checked {
    require(in_order([header.now]) && header.version < 1 << 62, "the time or the version")?;
    edits.iter().try_for_each(|edit| match edit {
        Edit::Lease(id, Some(lease)) => require(*id == lease.id, "a lease's id").and(check_lease(lease)),
        Edit::Transfer(_, Some(transfer)) => check_transfer(transfer),
        Edit::Cache(host, images) => {
            require(are_hosts(&[*host]) && images.iter().all(|it| is_image(&it.image)), "a cache")
        }
        Edit::Lease(_, None) | Edit::Transfer(_, None) | Edit::RateHistory(..) => Ok(()),
    })
}

fn check_lease(lease: &Lease) -> Checked {
    lease.terms.check()?;
    let times = [lease.submitted_at, lease.worked_s].into_iter().chain(lease.started_at);
    require(times.chain(lease.ended.map(|(at, _)| at)).all(|time| in_order([time])), "a lease's times")?;
    require(lease.order < 1 << 62 && are_hosts(&lease.copies), "a lease's order or copies")?;
    let vm_count = lease.terms.vm_count();
    let is_seated = |hosts: &[HostNumber]| hosts.len() == vm_count && are_hosts(hosts);
    require(lease.parked.iter().all(|parked| is_seated(&parked.hosts)), "a suspended lease's hosts")?;
    require(lease.runs.iter().all(|run| is_seated(&run.seating.hosts)), "a run's hosts")?;
    require(lease.ended.is_none() || lease.runs.is_empty() && lease.parked.is_none(), "a finished lease")?;
    require(lease.runs.iter().skip(1).all(|run| run.stage == Stage::Planned), "two runs under way")?;
    let times = lease.runs.iter().flat_map(|run| [run.begin, run.start, run.stop, run.end]);
    require(in_order(times), "a run's times")?;
    lease.migration_under_way().map_or(Ok(()), |round| check_migration(round, vm_count))?;
    lease.runs.iter().try_for_each(|run| check_run(run, &lease.terms))
}

fn check_run(run: &Run, terms: &Terms) -> Checked {
    let instances = &run.seating.instances;
    let parts = |vm: &VmGroup| vm.demand.values().flatten().filter(|&&it| it > 0).count();
    let entry_count: usize = terms.vms.iter().map(|group| parts(group) * group.count as usize).sum();
    let is_complete = instances.is_empty() || instances.len() == entry_count;
    require(is_complete && instances.iter().all(|&it| usize::from(it) < MAX_INSTANCES), "a run's instances")?;
    let is_spare =
        |&(vm, host): &(u32, HostNumber)| (vm as usize) < run.seating.hosts.len() && are_hosts(&[host]);
    require(run.seating.spares.iter().all(is_spare), "a run's moves")?;
    run.migrations.iter().try_for_each(|round| check_migration(round, run.seating.hosts.len()))
}

fn check_migration(round: &Migration, vm_count: usize) -> Checked {
    let are_moves = round.moves.iter().all(|it| (it.vm as usize) < vm_count && are_hosts(&[it.from, it.to]));
    let is_rate = (0..=MAX_AMOUNT).contains(&round.mbit_per_s);
    require(are_moves && is_rate && in_order([round.start, round.end]), "a migration")
}

fn check_transfer(transfer: &Transfer) -> Checked {
    let is_addressed = transfer.riders.iter().all(|(_, hosts)| are_hosts(hosts));
    require(
        is_addressed && is_image(&transfer.image) && in_order([transfer.start, transfer.end]),
        "a transfer",
    )
}

fn is_image(image: &DiskImage) -> bool {
    (0..=MAX_AMOUNT).contains(&image.size_mb)
}

fn are_hosts(hosts: &[HostNumber]) -> bool {
    hosts.iter().all(|&host| (host as usize) < MAX_HOSTS)
}

fn in_order(times: impl IntoIterator<Item = Seconds>) -> bool {
    [0].into_iter().chain(times).chain([HORIZON]).is_sorted()
}

fn require(holds: bool, what: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(what) }
}
