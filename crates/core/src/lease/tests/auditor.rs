//! Checks the invariants with none of the scheduler's code: it plays the hosts that get the steps,
//! and adds up the records by brute force.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::ledger::calendar::{Payload, Stage};
use crate::model::Name;
use crate::model::lease::{Kind, NET_IN, NET_OUT};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Absent,
    Running,
    Suspending,
    Suspended,
    Resuming,
    Stopping,
    Ended,
}

#[derive(Debug, Default)]
struct Guest {
    phase: Phase,
    since: Seconds,
    hosts: Vec<HostNumber>,
    worked_s: Seconds,
    is_excused: bool,
}

pub struct Auditor {
    settings: Settings,
    /// As they were at first, which is the most that they ever have, and as they are.
    largest: Vec<Amounts>,
    hosts: Vec<Amounts>,
    guests: BTreeMap<LeaseId, Guest>,
    /// When an image reached a host, and for which lease.
    deliveries: Vec<(HostNumber, DiskImage, LeaseId, Seconds)>,
    repository_busy_until: Seconds,
    is_punctual: bool,
    has_lost_room: bool,
}

impl Auditor {
    pub fn new(hosts: Vec<Amounts>, settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            largest: hosts.clone(),
            hosts,
            guests: BTreeMap::new(),
            deliveries: Vec::new(),
            repository_busy_until: 0,
            is_punctual: true,
            has_lost_room: false,
        }
    }

    pub fn capacities(&self) -> &[Amounts] {
        &self.hosts
    }

    /// The lease may end before it has had all its time.
    pub fn excuse(&mut self, id: LeaseId) {
        self.guests.entry(id).or_default().is_excused = true;
    }

    pub fn note_outage(&mut self) {
        self.is_punctual = false;
    }

    pub fn resize(&mut self, host: HostNumber, capacity: Amounts) {
        (self.hosts[host as usize], self.has_lost_room) = (capacity, true);
    }

    pub fn watch(&mut self, steps: &[Step], calendar: &Calendar) {
        for step in steps {
            let lease = calendar.lease(step.lease).unwrap();
            self.carry_out(step, lease);
            self.check_promises(step, lease);
            if matches!(step.action, Action::Start { .. } | Action::Resume { .. }) {
                self.check_room(step, calendar);
            }
        }
        calendar.leases().for_each(|lease| self.check_record(lease));
        self.check_plans(calendar);
    }

    fn carry_out(&mut self, step: &Step, lease: &Lease) {
        use Phase::*;
        let guest = self.guests.entry(step.lease).or_default();
        let existing = &[Running, Suspending, Suspended, Resuming][..];
        let (from, to, hosts): (&[Phase], _, _) = match &step.action {
            Action::Start { hosts, .. } => {
                (guest.hosts, guest.worked_s) = (hosts.to_vec(), 0);
                (&[Absent], Running, None)
            }
            Action::Suspend { hosts, .. } => (&[Running], Suspending, Some(hosts)),
            Action::Suspended => (&[Suspending], Suspended, None),
            Action::Resume { hosts, .. } => (&[Suspended], Resuming, Some(hosts)),
            Action::Resumed { hosts, .. } => (&[Resuming], Running, Some(hosts)),
            Action::Stop { hosts, .. } => (existing, Stopping, Some(hosts)),
            Action::Kill { hosts } => (existing, Absent, Some(hosts)),
            Action::End(_) => (&[Absent, Stopping], Ended, None),
            Action::Moved { .. } => return,
            Action::Migrate { payload, moves, until } => {
                assert_eq!(guest.phase, Suspended, "{step:?}");
                assert_ne!(self.settings.migration, MigrationMode::No);
                let ends: BTreeSet<_> = moves.iter().flat_map(|it| [it.from, it.to]).collect();
                assert!(
                    ends.len() == 2 * moves.len() || self.settings.migration == MigrationMode::YesNotransfer
                );
                for it in moves {
                    assert_eq!(guest.hosts[it.vm as usize], it.from, "{step:?}");
                    if *payload == Payload::Memory {
                        guest.hosts[it.vm as usize] = it.to;
                    }
                    self.deliveries
                        .extend(lease.terms.image.clone().map(|image| (it.to, image, lease.id, *until)));
                }
                return;
            }
            Action::FetchImage { hosts, until, shared } => {
                let is_in_turn = *shared || step.at == *until || step.at >= self.repository_busy_until;
                assert!(is_in_turn, "two transfers at once: {step:?}");
                self.repository_busy_until = self.repository_busy_until.max(*until);
                let image = lease.terms.image.as_ref().unwrap();
                return self
                    .deliveries
                    .extend(hosts.iter().map(|&host| (host, image.clone(), lease.id, *until)));
            }
        };
        assert!(from.contains(&guest.phase), "{step:?} follows {guest:?}");
        assert!(hosts.is_none_or(|hosts| **hosts == *guest.hosts), "{step:?} misses {guest:?}");
        if guest.phase == Running {
            guest.worked_s += step.at - guest.since;
        }
        (guest.phase, guest.since) = (to, step.at);
    }

    fn check_promises(&self, step: &Step, lease: &Lease) {
        let (terms, guest) = (&lease.terms, &self.guests[&lease.id]);
        let may_yield = terms.preemptible && matches!(terms.kind(), Kind::BestEffort | Kind::Deadline);
        let is_undisturbed = self.is_punctual && !self.has_lost_room;
        match &step.action {
            Action::Start { hosts, .. } => {
                if let Start::At(start) = terms.start {
                    assert!(step.at >= start, "{step:?} is early");
                    assert!(
                        step.at == start || terms.deadline.is_some() || !self.is_punctual,
                        "{step:?} is late"
                    );
                }
                self.check_image(step, lease, hosts);
                for &host in hosts.iter() {
                    let count = hosts.iter().filter(|&&it| it == host).count();
                    let most = Attributes.most_vms(&Calendar::default(), lease, host, &(0..0));
                    assert!(
                        count <= most as usize && (count == hosts.len() || !Attributes.needs_one_host(lease))
                    );
                }
            }
            Action::Suspend { .. } => {
                assert!(may_yield, "{step:?}");
                assert_ne!(self.settings.suspension, Suspension::None);
            }
            Action::Kill { .. } if is_undisturbed => assert!(may_yield, "{step:?}"),
            Action::End(Fate::Done) if self.is_punctual => {
                assert_eq!(guest.worked_s, lease.worked_s, "{step:?}");
                assert!(guest.is_excused || guest.worked_s == terms.duration_s, "{step:?} after {guest:?}");
                assert!(
                    guest.is_excused || terms.deadline.is_none_or(|deadline| step.at <= deadline),
                    "{step:?}"
                );
            }
            Action::End(Fate::Failed(Failure::HostLost)) => assert!(self.has_lost_room),
            Action::End(Fate::Failed(_)) => {
                assert!(!is_undisturbed && terms.kind() != Kind::BestEffort, "{step:?}")
            }
            _ => {}
        }
    }

    fn check_image(&self, step: &Step, lease: &Lease, hosts: &[HostNumber]) {
        let is_managed = self.settings.lease_preparation == Preparation::Imagetransfer;
        let Some(image) = lease.terms.image.as_ref().filter(|_| is_managed) else { return };
        let is_ours = |owner| owner == lease.id || self.settings.diskimage_reuse == Reuse::ImageCaches;
        for host in hosts {
            let mut copies = self.deliveries.iter().filter(|it| (&it.0, &it.1) == (host, image));
            assert!(
                copies.any(|&(.., owner, at)| is_ours(owner) && at <= step.at),
                "{step:?} lacks its image"
            );
        }
    }

    /// What has just begun fits beside what the hosts have been told to hold.
    fn check_room(&self, step: &Step, calendar: &Calendar) {
        let mut held = BTreeMap::<(HostNumber, &Name), (i64, bool)>::new();
        let holds = |guest: &Guest| !matches!(guest.phase, Phase::Absent | Phase::Suspended | Phase::Ended);
        for (&id, guest) in self.guests.iter().filter(|(_, guest)| holds(guest)) {
            for (group, &host) in calendar.lease(id).unwrap().terms.each_vm().zip(&guest.hosts) {
                for name in group.demand.keys().filter(|name| group.amount(name) > 0) {
                    let (sum, is_asked) = held.entry((host, name)).or_default();
                    (*sum, *is_asked) = (*sum + group.amount(name), *is_asked || id == step.lease);
                }
            }
        }
        for ((host, name), (sum, is_asked)) in held {
            // Sums say nothing of a host that lost one instance under a VM and has room in another.
            let had_several = self.largest[host as usize].get(name).is_some_and(|it| it.len() > 1);
            let hosts = if had_several { &self.largest } else { &self.hosts };
            let capacity = hosts[host as usize].get(name).map_or(0, |it| it.iter().sum());
            assert!(!is_asked || sum <= capacity, "{step:?} overbooks {name} of host {host}");
        }
    }

    fn check_record(&self, lease: &Lease) {
        let phase = self.guests.get(&lease.id).map_or(Phase::Absent, |guest| guest.phase);
        let agrees = match lease.state() {
            State::Queued | State::Scheduled | State::Preparing | State::Ready => phase == Phase::Absent,
            State::Active => matches!(phase, Phase::Running | Phase::Stopping),
            State::Suspending => phase == Phase::Suspending,
            State::SuspendedQueued | State::SuspendedScheduled | State::Migrating => {
                phase == Phase::Suspended
            }
            State::Resuming => phase == Phase::Resuming,
            _ => phase == Phase::Ended,
        };
        assert!(agrees, "the hosts see {phase:?} of {lease:?}");
        if lease.ended.is_none() && lease.terms.kind() != Kind::BestEffort {
            assert!(lease.planned_stop().is_some(), "no end is planned for {lease:?}");
            assert!(
                lease.terms.deadline.is_none_or(|it| lease.runs.iter().all(|run| run.end <= it)),
                "{lease:?}"
            );
        }
        let rounds =
            || lease.runs.iter().flat_map(|run| run.migrations.iter().map(move |round| (round, run)));
        assert!(
            rounds().all(|(round, run)| round.end <= run.begin && run.stage == Stage::Planned),
            "{lease:?}"
        );
    }

    /// No instance is ever over capacity, no cache over its size, and no limit of bookings passed.
    fn check_plans(&self, calendar: &Calendar) {
        let mut changes = BTreeMap::<(HostNumber, &str, usize), BTreeMap<Seconds, i64>>::new();
        let mut hold = |place, window: Range<Seconds>, amount: i64| {
            *changes.entry(place).or_default().entry(window.start).or_default() += amount;
            *changes.entry(place).or_default().entry(window.end).or_default() -= amount;
        };
        for lease in calendar.leases() {
            for run in &lease.runs {
                let mut instances = run.seating.instances.iter();
                for (group, &host) in lease.terms.each_vm().zip(run.seating.hosts.iter()) {
                    for (name, amounts) in &group.demand {
                        for &amount in amounts.iter().filter(|&&amount| amount > 0) {
                            hold(
                                (host, &**name, instances.next().map_or(0, |&it| it.into())),
                                run.window(),
                                amount,
                            );
                        }
                    }
                }
            }
            for round in lease.runs.iter().flat_map(|run| &run.migrations).chain(lease.migration_under_way())
            {
                for (host, name) in round.moves.iter().flat_map(|it| [(it.from, NET_OUT), (it.to, NET_IN)]) {
                    hold((host, name, 0), round.start..round.end, round.mbit_per_s);
                }
            }
        }
        for ((host, name, instance), changes) in changes {
            let capacity =
                self.largest[host as usize].get(name).and_then(|it| it.get(instance)).map_or(0, |it| *it);
            let mut held = 0;
            for (time, change) in changes {
                held += change;
                assert!(held <= capacity, "{name} {instance} of host {host} is overbooked at {time}");
            }
        }
        for host in 0..self.hosts.len() as HostNumber {
            let cached_mb: i64 = calendar.cache(host).iter().map(|cached| cached.image.size_mb).sum();
            assert!(
                self.settings.diskimage_cache_size < 0 || cached_mb <= self.settings.diskimage_cache_size
            );
        }
        let bookings = calendar.leases().flat_map(|lease| &lease.runs).filter(|run| run.is_booking);
        assert!(bookings.count() <= self.settings.booking_limit());
    }
}
