//! Time as a counter. It runs only while a worker does, so an outage silences no host, and no
//! machine's clock can skew it.

use xxhash_rust::xxh3::Xxh3;

use super::{Change, EventKind, Guest, Host, HostId, Ledger, Op, Verdict, WorkerId};

/// About a second.
pub type Tick = u32;

/// A worker that has appended nothing for this many ticks is not competing for hosts.
const BUSY_TICKS: Tick = 2;

/// One that has appended nothing for this many is forgotten.
const FORGOTTEN_TICKS: Tick = 600;

impl Ledger {
    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// The operation that would move time on.
    pub fn next_tick(&self) -> Op {
        Op::Tick { number: self.tick + 1, digest: self.digest }
    }

    /// The workers that have appended something lately, in an order that all agree on.
    pub fn busy_workers(&self) -> impl Iterator<Item = WorkerId> + '_ {
        let busy = self.writers.iter().filter(|(_, writer)| !self.has_passed(BUSY_TICKS, writer.seen_at));
        busy.map(|(&id, _)| id)
    }

    /// Whether a worker has appended anything within this many ticks.
    pub fn has_heard(&self, worker: WorkerId, ticks: Tick) -> bool {
        self.writers.get(&worker).is_some_and(|writer| !self.has_passed(ticks, writer.seen_at))
    }

    /// The claims that no report has listed within `settle_time`, each with its age.
    pub fn overdue_claims(&self) -> impl Iterator<Item = (&Host, &Guest, Tick)> {
        let hosts = self.hosts().iter().filter(|host| host.unconfirmed.count > 0);
        hosts.flat_map(|host| host.guests().iter().map(move |guest| (host, guest))).filter_map(
            |(host, guest)| {
                let made_at = guest.claim.filter(|_| !guest.confirmed)?.made_at;
                self.has_passed(self.rules.settle_time, made_at).then(|| (host, guest, self.tick - made_at))
            },
        )
    }

    /// Strictly more, since `since` may have been nearly over when it was noted.
    pub(super) fn has_passed(&self, ticks: Tick, since: Tick) -> bool {
        self.tick.saturating_sub(since) > ticks
    }

    pub(super) fn advance_tick(&mut self, number: Tick, digest: u64) -> Verdict {
        if number != self.tick + 1 {
            return Verdict::Lost;
        }
        let agrees = digest == self.digest;
        self.tick = number;
        self.writers.retain(|_, writer| number.saturating_sub(writer.seen_at) <= FORGOTTEN_TICKS);
        self.note_silence();
        self.forget_old_failures();
        self.tree.forget_expired(number);
        self.digest = self.summarise();
        if agrees { Verdict::Held } else { Verdict::Diverged }
    }

    /// A host may also cease to be silent, if `service_down_time` is raised.
    pub(super) fn note_silence(&mut self) {
        for id in (0..self.hosts().len()).map(HostId::from_index) {
            let host = self.host(id);
            let silent = host.closed || self.has_passed(self.rules.service_down_time, host.heard_at);
            if silent != host.silent {
                // One that said that it was going is not missed.
                match (host.profile.forced_down, silent) {
                    (true, _) => {}
                    (false, true) => self.tell_of_host(EventKind::HostSilent, id, "it has stopped reporting"),
                    (false, false) => {
                        self.tell_of_host(EventKind::HostUp, id, "service_down_time was raised")
                    }
                }
                self.fleet.host_mut(id).silent = silent;
                self.fleet.touch(id, Change::Usage);
            }
        }
    }

    /// Hashes the sums that verdicts rest on. Any differing verdict soon shows in them.
    fn summarise(&self) -> u64 {
        let mut hasher = Xxh3::new();
        let mut write =
            |figures: &[i64]| figures.iter().for_each(|figure| hasher.update(&figure.to_le_bytes()));
        write(&[self.position as i64, self.outcomes.len() as i64, self.unpublished.end() as i64]);
        write(&[self.leases.revised_at() as i64, self.leases.host_commands().len() as i64]);
        for host in self.hosts() {
            let memory = host.readings.memory_mb.unwrap_or_default();
            write(&[
                memory.total,
                memory.used,
                host.guests.len() as i64,
                i64::from(host.silent),
                host.penalty,
            ]);
            for load in [&host.confirmed, &host.unconfirmed] {
                write(&[load.size.memory_mb, load.size.vcpus, load.size.disk_gb]);
            }
        }
        hasher.digest()
    }
}
