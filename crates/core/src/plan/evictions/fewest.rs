//! Finds the fewest of one host's spot instances that free enough, and among those the ones that go first.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::ledger::Guest;
use crate::ledger::sabotage::Sabotage;

/// The search gives up after this many steps. It then settles for victims of which none can be spared.
const MAX_STEPS: usize = 20_000;

/// Asking all rules about a host costs about as much as this many steps.
const STEPS_PER_CHECK: usize = 20;

/// One amount for each resource that is looked at.
pub type Amounts = SmallVec<[i64; 4]>;

/// What an eviction costs. The lowest is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Price {
    pub victims: u32,
    pub highest_priority: Option<i32>,
    priorities: i64,
    /// The sum of the positions of their claims.
    youth: Reverse<u128>,
}

impl Price {
    pub fn of(victims: &[&Guest]) -> Self {
        let of_one = |victim: &&Guest| Self {
            victims: 1,
            highest_priority: Some(priority(victim)),
            priorities: priority(victim).into(),
            youth: Reverse(victim.claim.map_or(0, |claim| claim.position).into()),
        };
        victims.iter().map(of_one).fold(Self::default(), Self::plus)
    }

    /// No `count` of these guests cost less.
    pub fn floor<'a>(count: usize, guests: impl Iterator<Item = &'a Guest>) -> Self {
        let mut prices: SmallVec<[Self; 8]> = guests.map(|guest| Self::of(&[guest])).collect();
        prices.sort_unstable();
        prices.into_iter().take(count).fold(Self::default(), Self::plus)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            victims: self.victims + other.victims,
            highest_priority: self.highest_priority.max(other.highest_priority),
            priorities: self.priorities + other.priorities,
            youth: Reverse(self.youth.0 + other.youth.0),
        }
    }
}

fn priority(guest: &Guest) -> i32 {
    guest.spec.as_ref().map_or(0, |spec| spec.priority)
}

struct Candidate<'a> {
    guest: &'a Guest,
    frees: Amounts,
    /// How many that go before it would free just the same.
    alike_before: usize,
}

/// The spot instances of one host, in the order in which they go.
pub struct Candidates<'a> {
    list: Vec<Candidate<'a>>,
    /// For each resource, places in `list`, with those that free most first.
    largest_first: Vec<Vec<usize>>,
}

impl<'a> Candidates<'a> {
    /// `frees` may overstate what a guest's leaving frees, but not understate it.
    pub fn new(mut guests: Vec<&'a Guest>, frees: impl Fn(&Guest) -> Amounts) -> Self {
        guests.sort_by_key(|guest| (Price::of(&[guest]), Reverse(&guest.id)));
        let mut list: Vec<Candidate> = Vec::with_capacity(guests.len());
        for guest in guests {
            let frees = frees(guest);
            let alike = list.iter().rfind(|it| it.frees == frees && it.guest.assignment == guest.assignment);
            let alike_before = alike.map_or(0, |it| it.alike_before + 1);
            list.push(Candidate { guest, frees, alike_before });
        }
        let order = |resource: usize| {
            let mut places: Vec<usize> = (0..list.len()).collect();
            places.sort_by_key(|&at| Reverse(list[at].frees[resource]));
            places
        };
        let largest_first = (0..list.first().map_or(0, |it| it.frees.len())).map(order).collect();
        Self { list, largest_first }
    }

    /// The victims must free what is `lacking`, and pass `is_enough`, which more victims must pass too.
    pub fn fewest(
        &self,
        lacking: &Amounts,
        is_enough: impl FnMut(&[&'a Guest]) -> bool,
    ) -> Option<Vec<&'a Guest>> {
        let count = self.list.len();
        let all: Vec<&Guest> = self.list.iter().map(|it| it.guest).collect();
        let mut search = Search { candidates: self, is_enough, chosen: Vec::new(), steps: 0 };
        if !self.could_free(count, count, lacking) || !(search.is_enough)(&all) {
            return None;
        }
        if Sabotage::FewestVictims.is_on() {
            return Some(all);
        }
        if (0..=count)
            .any(|size| self.could_free(size, count, lacking) && search.extend(size, count, lacking))
        {
            return Some(search.chosen);
        }
        Some(self.spare_one_by_one(lacking, search.is_enough))
    }

    /// Whether so many of those before place `end` could free each amount, taken by itself.
    fn could_free(&self, count: usize, end: usize, lacking: &Amounts) -> bool {
        lacking.iter().enumerate().filter(|(_, amount)| **amount > 0).all(|(resource, &amount)| {
            let places = self.largest_first.get(resource).into_iter().flatten().filter(|&&at| at < end);
            places.take(count).map(|&at| self.list[at].frees[resource]).sum::<i64>() >= amount
        })
    }

    /// Starts from all, and spares the smallest first.
    fn spare_one_by_one(
        &self,
        lacking: &Amounts,
        mut is_enough: impl FnMut(&[&'a Guest]) -> bool,
    ) -> Vec<&'a Guest> {
        let mut victims: Vec<&Guest> = self.list.iter().map(|it| it.guest).collect();
        let mut lacking = self.list.iter().fold(lacking.clone(), |left, it| less(&left, &it.frees, 1));
        for &at in self.largest_first.first().into_iter().flatten().rev() {
            let Candidate { guest, frees, .. } = &self.list[at];
            let others: Vec<&Guest> = victims.iter().copied().filter(|other| other.id != guest.id).collect();
            let left = less(&lacking, frees, -1);
            if left.iter().all(|&amount| amount <= 0) && is_enough(&others) {
                (victims, lacking) = (others, left);
            }
        }
        victims
    }
}

pub fn less(amounts: &Amounts, other: &Amounts, times: i64) -> Amounts {
    amounts.iter().zip(other).map(|(amount, other)| amount - other * times).collect()
}

struct Search<'c, 'a, F> {
    candidates: &'c Candidates<'a>,
    is_enough: F,
    chosen: Vec<&'a Guest>,
    steps: usize,
}

impl<'a, F: FnMut(&[&'a Guest]) -> bool> Search<'_, 'a, F> {
    /// Adds `count` victims from before place `end`, if some will do. The last of them goes as early as can be.
    fn extend(&mut self, count: usize, end: usize, lacking: &Amounts) -> bool {
        let Some(rest) = count.checked_sub(1) else {
            self.steps += STEPS_PER_CHECK;
            return (self.is_enough)(&self.chosen);
        };
        for last in rest..end {
            let candidate = &self.candidates.list[last];
            // Those that are like it go before it.
            if candidate.alike_before > rest {
                continue;
            }
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return false;
            }
            let left = less(lacking, &candidate.frees, 1);
            if self.candidates.could_free(rest, last, &left) {
                self.chosen.push(candidate.guest);
                if self.extend(rest, last, &left) {
                    return true;
                }
                self.chosen.pop();
            }
        }
        false
    }
}
