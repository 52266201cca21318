//! Greedy ways to get guests off a host, with chains in which one move makes room for another.

use std::collections::BTreeSet;

use super::trial::{Amounts, Hop, Trial, fits, less};

/// How many moves a plan may spend on making room for its other moves, at each step of a guess.
pub const MOST_DETOURS: usize = 3;

/// How many guests one attempt may try to send away.
const MOST_TRIES: usize = 200;

/// How many hosts are looked at for one link of a chain, roomiest first.
const MOST_LINKS: usize = 32;

pub struct Shuffle<'t, 'a> {
    pub trial: &'t mut Trial<'a>,
    /// The hosts to which guests may go, by their spare RAM.
    open: BTreeSet<(i64, usize)>,
    /// By host, the room that guests must leave free.
    kept: Vec<Amounts>,
    tries_left: usize,
}

impl<'t, 'a> Shuffle<'t, 'a> {
    /// No host is open yet.
    pub fn new(trial: &'t mut Trial<'a>) -> Self {
        let kept = vec![Amounts::default(); trial.sites.len()];
        Self { trial, open: BTreeSet::new(), kept, tries_left: 0 }
    }

    pub fn open(&mut self, host: usize) {
        if self.trial.sites[host].takes_guests {
            self.open.insert(self.key(host));
        }
    }

    /// Says whether it was open.
    pub fn close(&mut self, host: usize) -> bool {
        self.open.remove(&self.key(host))
    }

    pub fn keep_free(&mut self, host: usize, room: Amounts) {
        self.while_closed(host, |this| this.kept[host] = room);
    }

    pub fn moves_made(&self) -> usize {
        self.trial.hops().len()
    }

    pub fn rewind(&mut self, kept: usize) {
        while let Some(&Hop { from, to, .. }) = self.trial.hops()[kept..].last() {
            let rest = self.moves_made() - 1;
            self.while_closed(from, |this| this.while_closed(to, |this| this.trial.rewind(rest)));
        }
    }

    /// Moves a guest to that host, if the rules allow it.
    pub fn send(&mut self, guest: usize, to: usize) -> bool {
        let is_allowed = fits(self.trial.guests[guest].size, self.spare(to)) && self.trial.allows(guest, to);
        if is_allowed {
            self.hop(guest, to);
        }
        is_allowed
    }

    /// Moves a guest off a closed host, in at most so many moves. A failure changes nothing.
    pub fn send_away(&mut self, guest: usize, most_moves: usize) -> bool {
        self.tries_left = MOST_TRIES;
        self.evict(guest, most_moves)
    }

    /// Moves guests off a host until it has `wanted` to spare, and `finish` succeeds. A failure
    /// changes nothing.
    pub fn make_way(
        &mut self,
        host: usize,
        wanted: Amounts,
        most_moves: usize,
        finish: &dyn Fn(&mut Self) -> bool,
    ) -> bool {
        self.tries_left = MOST_TRIES;
        self.while_closed(host, |this| this.vacate(host, wanted, 0, most_moves, finish))
    }

    /// At least how many of these guests must leave their host for it to have `wanted` to spare.
    pub fn departures(&self, host: usize, guests: &[usize], wanted: Amounts) -> Option<usize> {
        self.trial.freed(self.spare(host), guests).into_iter().position(|spare| fits(wanted, spare))
    }

    /// Tries the sets of guests from `first` on, small ones first, since they are quickest to move.
    fn vacate(
        &mut self,
        host: usize,
        wanted: Amounts,
        first: usize,
        most_moves: usize,
        finish: &dyn Fn(&mut Self) -> bool,
    ) -> bool {
        if fits(wanted, self.spare(host)) && finish(self) {
            return true;
        }
        let mut guests = self.trial.sites[host].guests.clone();
        guests.retain(|&guest| guest >= first);
        let (start, mut last_kind) = (self.moves_made(), None);
        for (at, &guest) in guests.iter().enumerate() {
            if most_moves == 0 || self.tries_left == 0 || self.trial.is_spent(guests.len()) {
                break;
            }
            let (size, kind) = (self.trial.guests[guest].size, self.trial.guests[guest].kind);
            if last_kind.replace(kind) == Some(kind) {
                continue;
            }
            let others = self.departures(host, &guests[at + 1..], less(wanted, size));
            if others.is_some_and(|others| self.evict(guest, most_moves.saturating_sub(others))) {
                if self.vacate(host, wanted, guest + 1, most_moves - (self.moves_made() - start), finish) {
                    return true;
                }
                self.rewind(start);
            }
        }
        false
    }

    /// To the tightest fit, or else to a host that other moves make room on.
    fn evict(&mut self, guest: usize, most_moves: usize) -> bool {
        if most_moves == 0 || self.tries_left == 0 {
            return false;
        }
        self.tries_left -= 1;
        let (size, mut looks) = (self.trial.guests[guest].size, 0);
        let tightest = self.open.range((size[0], 0)..).map(|&(_, host)| host).find(|&host| {
            looks += 1;
            fits(size, less(self.trial.sites[host].free, self.kept[host])) && self.trial.allows(guest, host)
        });
        if let Some(host) = tightest {
            self.hop(guest, host);
            return true;
        }
        if self.trial.is_spent(looks) || most_moves == 1 {
            return false;
        }
        let roomiest: Vec<usize> = self.open.iter().rev().take(MOST_LINKS).map(|&(_, host)| host).collect();
        roomiest.into_iter().any(|host| {
            let land = |this: &mut Self| this.send(guest, host);
            self.while_closed(host, |this| this.vacate(host, size, 0, most_moves - 1, &land))
        })
    }

    fn hop(&mut self, guest: usize, to: usize) {
        let from = self.trial.guests[guest].host;
        self.while_closed(from, |this| this.while_closed(to, |this| this.trial.hop(guest, to)));
    }

    /// A host's spare room may change only while it is closed, since that is its key.
    fn while_closed<T>(&mut self, host: usize, change: impl FnOnce(&mut Self) -> T) -> T {
        let was_open = self.close(host);
        let outcome = change(self);
        if was_open {
            self.open(host);
        }
        outcome
    }

    fn spare(&self, host: usize) -> Amounts {
        less(self.trial.sites[host].free, self.kept[host])
    }

    fn key(&self, host: usize) -> (i64, usize) {
        (self.spare(host)[0], host)
    }
}
