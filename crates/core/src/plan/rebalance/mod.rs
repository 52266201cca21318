//! Proposes live migrations that make room for a flavor, or that empty hosts.
//!
//! Quick guesses come first. Where a bound does not show them to be best, and the zone is small, a
//! search of all sequences of moves follows. Both take only steps that the move planner allows.
//!
//! The bounds assume that no rule likes a host better for being fuller.

mod empty;
mod room;
mod shortest;
mod shuffle;
mod trial;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::Sandbox;
use crate::model::{Name, Request, Resources};
use crate::solve::Budget;
use shortest::{Search, shortest};
use trial::{Hop, Trial};

/// With more possible first moves than this, a search of all sequences gets nowhere.
const MOST_BRANCHES: usize = 10_000;

/// What the moves are for. Each aim has a score, which they raise.
#[derive(Clone, Copy)]
pub enum Aim<'a> {
    /// The score is how many such instances fit, up to `count`. They are in no server group.
    Room { request: &'a Request, count: usize },
    /// The score is how many hosts are empty.
    Empty,
}

/// The highest score that was found, by the fewest moves that were found.
#[derive(Debug, PartialEq, Serialize)]
pub struct Proposal {
    pub before: usize,
    pub after: usize,
    /// No plan within the cap on moves scores higher.
    pub after_at_most: usize,
    /// No plan scores as high with fewer moves.
    pub moves_at_least: usize,
    /// The hosts that gain room, or become empty.
    pub hosts: Vec<Name>,
    /// How many instances cannot move.
    pub left_alone: usize,
    /// Each is valid once those before it have ended.
    pub moves: Vec<Migration>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Migration {
    pub instance: Name,
    pub source: Name,
    pub destination: Name,
    pub size: Resources,
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub partial_spec: bool,
}

impl Proposal {
    pub fn is_proved_best(&self) -> bool {
        self.after == self.after_at_most
    }

    pub fn is_proved_fewest(&self) -> bool {
        self.moves.len() <= self.moves_at_least
    }
}

/// An aim, as the searches see it.
trait Goal {
    /// What one host adds to the score.
    fn worth(&self, trial: &Trial, host: usize) -> usize;

    fn outlook(&self, trial: &Trial) -> Outlook;

    /// How many ways it has to guess, the quickest first.
    fn guesses(&self) -> usize;

    /// Makes some moves on a trial that has made none.
    fn guess(&self, trial: &mut Trial, way: usize, most_moves: usize);
}

struct Outlook {
    score: usize,
    /// At least how many moves it takes to raise the score by 1, by 2, and so on as far as it could go.
    costs: Vec<usize>,
}

impl Outlook {
    /// A lower bound; `None` if the score is out of reach.
    fn moves_to(&self, score: usize) -> Option<usize> {
        score.checked_sub(self.score + 1).map_or(Some(0), |at| self.costs.get(at).copied())
    }
}

/// The best plan so far, and what is known of better ones.
struct BestPlan {
    hops: Vec<Hop>,
    score: usize,
    score_at_most: usize,
    moves_at_least: usize,
}

impl Sandbox {
    /// Leaves everything as it was. It fails with the reason if no host could help the request.
    ///
    /// It is for a [rehearsal](Self::rehearsal) that holds no plan.
    pub fn rebalance(
        &mut self,
        aim: Aim,
        most_moves: usize,
        budget: &dyn Budget,
    ) -> Result<Proposal, String> {
        self.warm_up();
        let wanted = match aim {
            Aim::Room { request, count } => Some((self.view().with_defaults(request), count)),
            Aim::Empty => None,
        };
        let trial = &mut Trial::new(self, budget);
        let goal: &dyn Goal = match &wanted {
            Some((request, count)) => &room::Room::new(trial, request, *count)?,
            None => &empty::Empty,
        };
        let start = goal.outlook(trial);
        let mut best = BestPlan::by_guessing(trial, goal, &start, most_moves);
        if trial.guests.len() * trial.sites.len() <= MOST_BRANCHES {
            best.search(trial, goal, most_moves);
        }
        Ok(best.proposal(trial, goal, start.score))
    }
}

impl BestPlan {
    fn by_guessing(trial: &mut Trial, goal: &dyn Goal, start: &Outlook, most_moves: usize) -> Self {
        let score_at_most = start.score + start.costs.partition_point(|&moves| moves <= most_moves);
        let mut best = Self { hops: Vec::new(), score: start.score, score_at_most, moves_at_least: 0 };
        for way in 0..goal.guesses() {
            if (best.score >= score_at_most && best.hops.len() <= best.moves_at_least) || trial.is_spent(0) {
                break;
            }
            goal.guess(trial, way, most_moves);
            trial.straighten();
            let score = goal.outlook(trial).score;
            if (score, Reverse(trial.hops().len())) > (best.score, Reverse(best.hops.len())) {
                (best.score, best.hops) = (score, trial.hops().to_vec());
                best.moves_at_least = start.moves_to(score).unwrap_or(0);
            }
            trial.rewind(0);
        }
        best
    }

    fn search(&mut self, trial: &mut Trial, goal: &dyn Goal, most_moves: usize) {
        // Shortening a plan is the smaller search, so it must not wait behind one that never ends.
        if self.hops.len() > self.moves_at_least {
            match shortest(trial, goal, self.score, self.hops.len() - 1) {
                Search::Found(hops) => self.adopt(hops, trial, goal),
                Search::Impossible => self.moves_at_least = self.hops.len(),
                Search::Stopped { at_least } => self.moves_at_least = self.moves_at_least.max(at_least),
            }
        }
        while self.score < self.score_at_most {
            match shortest(trial, goal, self.score + 1, most_moves) {
                Search::Found(hops) => self.adopt(hops, trial, goal),
                Search::Impossible => self.score_at_most = self.score,
                Search::Stopped { .. } => break,
            }
        }
    }

    /// Takes a plan that is the shortest to its score.
    fn adopt(&mut self, hops: Vec<Hop>, trial: &mut Trial, goal: &dyn Goal) {
        trial.go_to(&hops);
        (self.score, self.moves_at_least, self.hops) = (goal.outlook(trial).score, hops.len(), hops);
    }

    fn proposal(self, trial: &mut Trial, goal: &dyn Goal, before: usize) -> Proposal {
        let sources: BTreeSet<usize> = self.hops.iter().map(|hop| hop.from).collect();
        trial.go_to(&self.hops);
        let worths: Vec<usize> = sources.iter().map(|&host| goal.worth(trial, host)).collect();
        trial.rewind(0);
        let gainers = sources.iter().zip(worths).filter(|&(&host, after)| after > goal.worth(trial, host));
        let migration = |hop: &Hop| Migration {
            instance: trial.guests[hop.guest].id.clone(),
            source: trial.name(hop.from).clone(),
            destination: trial.name(hop.to).clone(),
            size: trial.guests[hop.guest].spec.size.clone(),
            partial_spec: !trial.guests[hop.guest].spec.is_whole,
        };
        Proposal {
            before,
            after: self.score,
            after_at_most: self.score_at_most.max(self.score),
            moves_at_least: self.moves_at_least,
            hosts: gainers.map(|(&host, _)| trial.name(host).clone()).collect(),
            left_alone: trial.left_alone,
            moves: self.hops.iter().map(migration).collect(),
        }
    }
}
