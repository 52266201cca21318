//! Gets a lease's image to its hosts: transfers from the repository, and the hosts' caches.

use std::ops::Range;

use super::Moment;
use super::costs::capped;
use super::search::Job;
use super::settings::{Mechanism, Reuse};
use super::step::Action;
use crate::ledger::calendar::{Cached, Close, Lease, Run, Stage, Supply, Transfer, TransferId};
use crate::model::lease::{DiskImage, HostNumber, Kind, LeaseId, Seconds};

/// Which of the repository's gaps a new transfer takes.
#[derive(Debug, Clone, Copy)]
pub enum Timing {
    Earliest,
    /// Just in time, which leaves the earlier gaps to leases that can use them.
    Latest,
}

/// When a lease's image can be on hosts. All zero if it needs none.
#[derive(Debug, Default)]
pub struct Sources {
    pub somewhere_at: Seconds,
    pub anywhere_at: Seconds,
    /// The ends of the transfers on which it rides.
    arrivals: Vec<Seconds>,
}

impl Sources {
    /// The next time at which more hosts can have the image.
    pub fn arrival_after(&self, time: Seconds) -> Option<Seconds> {
        self.arrivals.iter().copied().chain([self.anywhere_at]).filter(|&at| at > time).min()
    }
}

impl Moment<'_> {
    pub(super) fn sources(&self, job: &Job) -> Sources {
        let lease = &job.entry.lease;
        // A suspended VM takes its disk along.
        let Some(image) = self.settings.image_to_send(&lease.terms).filter(|_| job.origin.is_none()) else {
            return Sources::default();
        };
        let own_end = self.earliest_gap(self.transfer_s(image, job.entry.demand.vm_count)).end;
        let anywhere_at = self.shared_transfer(image, own_end).map_or(own_end, |(_, transfer)| transfer.end);
        let arrivals: Vec<_> = self.rides(lease.id).map(|(_, transfer)| transfer.end).collect();
        let may_be_there = !lease.copies.is_empty() || self.settings.diskimage_reuse == Reuse::ImageCaches;
        let somewhere_at =
            if may_be_there { 0 } else { arrivals.iter().copied().fold(anywhere_at, Seconds::min) };
        Sources { somewhere_at, anywhere_at, arrivals }
    }

    /// Whether a host will have a lease's image at `time`, with no further transfer.
    pub(super) fn has_image(&self, lease: &Lease, host: HostNumber, time: Seconds) -> bool {
        let brings_it =
            |it: &Transfer| it.end <= time && it.hosts_of(lease.id).is_some_and(|to| to.contains(&host));
        lease.copies.binary_search(&host).is_ok()
            || self.is_cached(lease, host, time)
            || self.calendar.transfers().values().any(brings_it)
    }

    /// Sees to it that the hosts of a run that is about to be booked have the image when it begins.
    /// On failure nothing has changed.
    pub(super) fn provide_image(&mut self, id: LeaseId, run: &Run, timing: Timing) -> Option<()> {
        let lease = self.lease(id);
        let resumes = lease.runs.last().map_or(lease.parked.is_some(), |last| last.close == Close::Suspend);
        let Some(image) = self.settings.image_to_send(&lease.terms).filter(|_| !resumes) else {
            return Some(());
        };
        let hosts = || run.seating.hosts.iter().copied();
        let lacking: Vec<_> = hosts().filter(|&host| !self.has_image(&lease, host, run.begin)).collect();
        if !lacking.is_empty() {
            let (number, mut transfer) = self.transfer_for(image, lacking.len(), run.begin, timing)?;
            let mut targets = transfer.hosts_of(id).unwrap_or_default().to_vec();
            merge(&mut targets, lacking);
            transfer.riders.retain(|&(rider, _)| rider != id);
            transfer.riders.push((id, targets));
            self.calendar.put_transfer(number, Some(transfer));
        }
        let cached: Vec<_> = hosts().filter(|&host| self.is_cached(&lease, host, run.begin)).collect();
        cached.iter().for_each(|&host| self.stock(host, image, run.end));
        self.note_supply(id, cached);
        Some(())
    }

    /// Takes a lease off the transfers that have not set out, unless it still has a start to come.
    pub(super) fn drop_idle_transfers(&mut self, id: LeaseId) {
        if self.lease(id).runs.iter().all(|run| run.stage != Stage::Planned) {
            self.leave_transfers(id, |transfer| !transfer.is_under_way);
        }
    }

    /// Takes a lease off some of its transfers. One that is not under way goes with its last rider.
    pub(super) fn leave_transfers(&mut self, id: LeaseId, which: impl Fn(&Transfer) -> bool) {
        let left: Vec<_> =
            self.rides(id).filter(|(_, it)| which(it)).map(|(number, it)| (number, it.clone())).collect();
        for (number, mut transfer) in left {
            transfer.riders.retain(|&(rider, _)| rider != id);
            let goes_on = transfer.is_under_way || !transfer.riders.is_empty();
            self.calendar.put_transfer(number, goes_on.then_some(transfer));
            self.note_supply(id, []);
        }
    }

    /// Starts or ends a transfer that is due.
    pub(super) fn progress_transfer(&mut self, number: TransferId) {
        let transfer = self.calendar.transfers()[&number].clone();
        let next = (!transfer.is_under_way).then(|| Transfer { is_under_way: true, ..transfer.clone() });
        self.calendar.put_transfer(number, next);
        for (index, (id, hosts)) in transfer.riders.into_iter().enumerate() {
            let Some(lease) = self.calendar.lease(id) else { continue };
            if transfer.is_under_way {
                let stamp = lease.runs.last().map_or(self.now, |run| run.end);
                hosts.iter().for_each(|&host| self.stock(host, &transfer.image, stamp));
                self.note_supply(id, hosts);
            } else {
                self.note_supply(id, []);
                self.record(
                    id,
                    Action::FetchImage { hosts, until: transfer.end.max(self.now), shared: index > 0 },
                );
            }
        }
    }

    /// A transfer that serves so many VMs by `needed_at`: a new one, or one that may be shared.
    fn transfer_for(
        &self,
        image: &DiskImage,
        vm_count: usize,
        needed_at: Seconds,
        timing: Timing,
    ) -> Option<(TransferId, Transfer)> {
        let length_s = self.transfer_s(image, vm_count);
        let Range { start, end } = match timing {
            Timing::Earliest => self.earliest_gap(length_s),
            Timing::Latest => self.latest_gap(length_s, needed_at),
        };
        let shared = self.shared_transfer(image, end).filter(|_| matches!(timing, Timing::Earliest));
        let (number, transfer) = shared.map(|(number, it)| (number, it.clone())).unwrap_or_else(|| {
            let transfer =
                Transfer { image: image.clone(), start, end, is_under_way: false, riders: Vec::new() };
            (self.calendar.version(), transfer)
        });
        (transfer.start >= self.soonest && transfer.end <= needed_at).then_some((number, transfer))
    }

    /// The first multicast of an image that has not set out and ends before `to_beat`.
    fn shared_transfer(&self, image: &DiskImage, to_beat: Seconds) -> Option<(TransferId, &Transfer)> {
        let may_share = self.settings.avoid_redundant_transfers
            && self.settings.transfer_mechanism == Mechanism::Multicast;
        let is_open =
            |it: &Transfer| may_share && !it.is_under_way && it.start >= self.soonest && it.end < to_beat;
        let open = self.calendar.transfers().iter().filter(|(_, it)| is_open(it) && it.image == *image);
        open.min_by_key(|(_, it)| it.end).map(|(&number, transfer)| (number, transfer))
    }

    fn transfer_s(&self, image: &DiskImage, vm_count: usize) -> Seconds {
        let copy_s =
            self.settings.force_imagetransfer_time.unwrap_or_else(|| self.settings.copy_s(image.size_mb));
        match self.settings.transfer_mechanism {
            Mechanism::Multicast => copy_s,
            Mechanism::Unicast => capped(copy_s * vm_count as Seconds),
        }
    }

    fn earliest_gap(&self, length_s: Seconds) -> Range<Seconds> {
        let dodge = |start: Seconds, (from, to)| if from < start + length_s { start.max(to) } else { start };
        let start = self.repository_busy().into_iter().fold(self.soonest, dodge);
        start..start + length_s
    }

    /// It may lie in the past.
    fn latest_gap(&self, length_s: Seconds, end_by: Seconds) -> Range<Seconds> {
        let dodge = |end: Seconds, (from, to)| if to > end - length_s { end.min(from) } else { end };
        let end = self.repository_busy().into_iter().rev().fold(end_by, dodge);
        end - length_s..end
    }

    fn repository_busy(&self) -> Vec<(Seconds, Seconds)> {
        let spans = self.calendar.transfers().values().map(|transfer| (transfer.start, transfer.end));
        let mut busy: Vec<_> = spans.filter(|(start, end)| start < end).collect();
        busy.sort_unstable();
        busy
    }

    fn rides(&self, id: LeaseId) -> impl Iterator<Item = (TransferId, &Transfer)> {
        let all = self.calendar.transfers().iter().map(|(&number, transfer)| (number, transfer));
        all.filter(move |(_, transfer)| transfer.hosts_of(id).is_some())
    }

    /// Notes where a lease's image has arrived, and how the rest stands.
    fn note_supply(&mut self, id: LeaseId, arrived: impl IntoIterator<Item = HostNumber>) {
        let supply = match self.rides(id).map(|(_, transfer)| transfer.is_under_way).min() {
            Some(false) => Supply::Planned,
            Some(true) => Supply::UnderWay,
            None => Supply::Complete,
        };
        self.edit(id, |lease| {
            lease.supply = supply;
            merge(&mut lease.copies, arrived);
        });
    }

    /// A reservation counts on a cached image only while another lease keeps it there.
    fn is_cached(&self, lease: &Lease, host: HostNumber, time: Seconds) -> bool {
        let lasts = |cached: &Cached| lease.terms.kind() != Kind::Reservation || cached.stamp >= time;
        self.calendar.cache(host).iter().any(|it| Some(&it.image) == lease.terms.image.as_ref() && lasts(it))
    }

    /// Puts an image in a host's cache, or renews its stamp. If no room can be made, the copy stays
    /// the lease's own and nothing is evicted.
    fn stock(&mut self, host: HostNumber, image: &DiskImage, stamp: Seconds) {
        if self.settings.diskimage_reuse == Reuse::None {
            return;
        }
        let mut cache = self.calendar.cache(host).to_vec();
        match cache.iter_mut().find(|cached| cached.image == *image) {
            Some(cached) => cached.stamp = cached.stamp.max(stamp),
            None => cache.push(Cached { image: image.clone(), stamp }),
        }
        let limit_mb = u128::try_from(self.settings.diskimage_cache_size).unwrap_or(u128::MAX);
        while cache.iter().map(|it| u128::from(it.image.size_mb.unsigned_abs())).sum::<u128>() > limit_mb {
            let is_used = |image: &DiskImage| {
                self.unfinished()
                    .any(|it| it.terms.image.as_ref() == Some(image) && it.copies.contains(&host))
            };
            let unused = cache.iter().enumerate().filter(|(_, it)| it.image != *image && !is_used(&it.image));
            let Some((oldest, _)) = unused.min_by_key(|(_, it)| it.stamp) else { return };
            cache.remove(oldest);
        }
        self.calendar.put_cache(host, cache);
    }
}

/// Adds hosts to an ascending list.
pub fn merge(hosts: &mut Vec<HostNumber>, more: impl IntoIterator<Item = HostNumber>) {
    hosts.extend(more);
    hosts.sort_unstable();
    hosts.dedup();
}
