//! Chooses a run's faults, and injects them.

mod dead_hosts;
mod hosts;
mod journal;
mod workers;

use fastrand::Rng;

use super::coverage::Fault;
use super::trace::Millis;
use super::world::{STORM_MS, World, stream};
pub use journal::JournalFaults;

/// The faults that last a while, each with its victim and its end. A victim is a host or a zone, by number.
#[derive(Default)]
pub struct Spells(Vec<(Fault, usize, Millis)>);

impl Spells {
    pub fn end(&mut self, fault: Fault, victim: usize) {
        self.0.retain(|spell| (spell.0, spell.1) != (fault, victim));
    }

    pub fn any_after(&self, now: Millis) -> bool {
        self.0.iter().any(|&(_, _, until)| now < until)
    }
}

/// A seed's faults, each with its random stream. It leaves most kinds out, so that the rest are not drowned by them.
pub fn draw(seed: u64) -> impl Iterator<Item = (Fault, Rng)> {
    let percent = [0, 4, 8, 8, 15, 15, 15, 30][stream(seed, "faults").usize(..8)];
    Fault::ALL.iter().filter_map(move |&fault| {
        let mut rng = stream(seed, fault.label());
        (rng.u8(..100) < percent).then_some((fault, rng))
    })
}

impl World {
    pub fn plan_faults(&mut self) {
        for (fault, mut rng) in draw(self.seed) {
            let most = match fault {
                Fault::Poison | Fault::CrashingZone | Fault::Outage => 1,
                Fault::Fence
                | Fault::PowerCut
                | Fault::Reboot
                | Fault::LostTail
                | Fault::LostHead
                | Fault::DeletedJournal => 2,
                Fault::Crash | Fault::CrashInBatch | Fault::Disconnect | Fault::Stall => 10,
                _ => 4,
            };
            self.now_and_then(most, &mut rng, move |world, rng| world.inject(fault, rng));
        }
    }

    fn inject(&mut self, fault: Fault, rng: &mut Rng) {
        use Fault::*;
        let slot = rng.usize(..self.slots.len());
        let zone = self.slots[slot].zone;
        match fault {
            Crash | CrashInBatch | Pause | Drain | Reload | Disconnect | Stall | SwallowedRecord => {
                self.inject_into_worker(fault, slot, rng);
            }
            WrongClock => self.set_clock_wrong(slot, rng),
            Unreadable => self.send_unreadable(rng),
            SlowNode | InertNode | SilentNode | LateReports | FailingBuilds | FailingMoves
            | FailingActions | NodeDisconnect | NoQueue | AgentCrash | PowerCut | Reboot | GuestCrash
            | GuestShutdown | Fence => self.inject_into_host(fault, rng),
            SlowLink | RepeatingLink | LossyLink if !self.layout.is_tree() => {}
            SlowLink | RepeatingLink | LossyLink => self.afflict_zone(fault, zone, rng),
            // Any of the rest could take away the survivor of a break.
            _ if self.zones[zone].journal_faults.is_rescuing(self.now) => {}
            Outage => {
                self.afflict_zone(fault, zone, rng);
                self.slots_of(zone).into_iter().for_each(|slot| self.end_worker(slot));
            }
            CrashingZone => self.afflict_zone(fault, zone, rng),
            // A child that rejects an order for good leaves its parent waiting.
            Poison if self.layout.is_tree() => {}
            Poison => self.send_poison(),
            BrokerCrash | Retention | Overflow | LostSnapshot | LostTail | LostHead | DeletedJournal => {
                self.inject_into_journal(fault, zone, rng);
            }
        }
    }

    /// The fault often lasts long enough for a parent to mark the zone offline.
    fn afflict_zone(&mut self, fault: Fault, zone: usize, rng: &mut Rng) {
        self.begin_spell(fault, zone, rng.u64(..10_000));
        self.note_fault(zone, fault, format!("z{zone}"));
    }

    fn begin_spell(&mut self, fault: Fault, victim: usize, lasts_ms: Millis) {
        self.spells.0.push((fault, victim, (self.now + lasts_ms).min(STORM_MS + 2000)));
    }

    pub fn suffers(&self, fault: Fault, victim: usize) -> bool {
        self.spells.0.iter().any(|spell| (spell.0, spell.1) == (fault, victim) && self.now < spell.2)
    }
}
