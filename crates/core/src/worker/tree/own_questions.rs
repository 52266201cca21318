//! The questions that a worker puts to its children for its own dashboard.
//!
//! They need no message on the zone's own queue, so they work under a worker's least permissions, and behind a backlog.

use std::collections::BTreeMap;

use super::questions::Answer;
use crate::model::Name;
use crate::zones::Silence;

/// Past this many, the oldest are taken to have been abandoned.
const MAX_OPEN: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What each child has said, in the order of the settings.
pub struct ChildAnswers(pub(super) Vec<(Name, Answer)>);

#[derive(Default)]
pub struct OwnQuestions {
    last: u64,
    open: BTreeMap<Ticket, Vec<(Name, Option<Answer>)>>,
}

impl OwnQuestions {
    pub fn open<'a>(&mut self, children: impl Iterator<Item = &'a Name>) -> Ticket {
        if self.open.len() >= MAX_OPEN {
            self.open.pop_first();
        }
        self.last += 1;
        self.open.insert(Ticket(self.last), children.map(|child| (child.clone(), None)).collect());
        Ticket(self.last)
    }

    pub fn note(&mut self, ticket: Ticket, place: usize, answer: Answer) {
        if let Some(answers) = self.open.get_mut(&ticket) {
            answers[place].1 = Some(answer);
        }
    }

    /// It is `None` while a child may yet answer, unless the asker `is_out_of_time`.
    pub fn take(&mut self, ticket: Ticket, is_out_of_time: bool) -> Option<ChildAnswers> {
        if !is_out_of_time && self.open.get(&ticket)?.iter().any(|(_, answer)| answer.is_none()) {
            return None;
        }
        let answers = self.open.remove(&ticket)?.into_iter();
        Some(ChildAnswers(answers.map(|(child, it)| (child, it.unwrap_or(Err(Silence::Late)))).collect()))
    }

    pub fn disconnect(&mut self) {
        for (_, answer) in self.open.values_mut().flatten() {
            answer.get_or_insert(Err(Silence::Offline));
        }
    }
}
