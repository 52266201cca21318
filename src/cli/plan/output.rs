//! Prints each request's result, for a person or as a line of JSON.

use std::io::{self, Write};

use serde::Serialize;

use crate::cli::render::{self, Plain};
use crate::ledger::Ledger;
use crate::model::hardware::Assignment;
use crate::model::{ApiError, ErrorClass, Name, Request, plain_id};
use crate::plan::explanation::Explanation;
use crate::plan::{Candidate, Pick, Plan};

#[derive(Default, Serialize)]
struct Line<'a> {
    placements: Vec<Placed<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unplaced: Vec<&'a str>,
    error: Option<ErrorClass>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    candidates: Option<Vec<Ranked<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    released: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a Explanation>,
}

#[derive(Serialize)]
struct Placed<'a> {
    instance: &'a str,
    host: &'a str,
    weight: f64,
    /// The instance was there before this request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    present: bool,
    /// The spot instances that must leave the host first.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    evicts: &'a [Name],
    #[serde(flatten)]
    assignment: Option<&'a Assignment>,
}

#[derive(Serialize)]
struct Ranked<'a> {
    host: &'a str,
    weight: f64,
}

pub struct Printer<W> {
    pub out: W,
    pub json: bool,
}

impl<W: Write> Printer<W> {
    pub fn plan(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        plan: &Plan,
        ranking: Option<&[Candidate]>,
        explanation: Option<&Explanation>,
    ) -> io::Result<()> {
        let name = |host| &*ledger.host(host).name;
        let ranked = |candidate: &Candidate| Ranked { host: name(candidate.host), weight: candidate.weight };
        let mut line = Line {
            candidates: ranking.map(|ranking| ranking.iter().map(ranked).collect()),
            explanation,
            ..Line::default()
        };
        let mut picks = plan.picks.iter().peekable();
        for instance in &request.instances {
            match picks.next_if(|pick| pick.instance == *instance) {
                Some(&Pick { host, weight, present, ref assignment, ref victims, .. }) => {
                    line.placements.push(Placed {
                        instance: plain_id(instance),
                        host: name(host),
                        weight,
                        present,
                        evicts: victims,
                        assignment: assignment.as_deref(),
                    });
                }
                None => line.unplaced.push(plain_id(instance)),
            }
        }
        if let Some(shortfall) = &plan.shortfall {
            line.error = (plan.picks.len() < request.min_count).then_some(shortfall.class);
            line.reason = Some(&shortfall.reason);
        }
        self.print(&line)
    }

    /// Sums up a batch. JSON output has a line for each request and no other, so there it goes to the log.
    pub fn account(&mut self, account: &str) -> io::Result<()> {
        if self.json {
            tracing::info!("{account}");
            return Ok(());
        }
        writeln!(self.out, "\nJointly {account}.")
    }

    pub fn released(&mut self, instance: &str, was_held: bool) -> io::Result<()> {
        if self.json {
            return self.print(&Line { released: Some(was_held), ..Line::default() });
        }
        writeln!(self.out, "{}: {}", Plain(instance), if was_held { "released" } else { "held no room" })
    }

    pub fn unreadable(&mut self, failure: &ApiError) -> io::Result<()> {
        self.print(&Line {
            error: Some(failure.class),
            reason: Some(failure.reason.as_str()),
            ..Line::default()
        })
    }

    fn print(&mut self, line: &Line) -> io::Result<()> {
        let out = &mut self.out;
        if self.json {
            serde_json::to_writer(&mut *out, line)?;
            return out.write_all(b"\n");
        }
        for Placed { instance, host, weight, present, evicts, assignment } in &line.placements {
            let (instance, host) = (Plain(instance), Plain(host));
            match present {
                true => writeln!(out, "{instance} -> {host}  (already there)")?,
                false => writeln!(out, "{instance} -> {host}  (weight {weight:.4})")?,
            }
            if !evicts.is_empty() {
                writeln!(out, "  {:<9}{}", "evicts", Plain(&evicts.join(", ")))?;
            }
            for (label, text) in assignment.iter().flat_map(|it| render::hardware::assignment(it)) {
                writeln!(out, "  {label:<9}{}", Plain(&text))?;
            }
        }
        if let Some(reason) = line.reason {
            let whom = if line.unplaced.is_empty() { "a request".into() } else { line.unplaced.join(", ") };
            let outcome = line.error.map_or("left out".into(), |class| class.to_string());
            writeln!(out, "{} -> {outcome}: {}", Plain(&whom), Plain(reason))?;
        }
        for (rank, Ranked { host, weight }) in line.candidates.iter().flatten().enumerate() {
            writeln!(out, "  {:>4}. {weight:>12.4}  {}", rank + 1, Plain(host))?;
        }
        if let Some(explanation) = line.explanation {
            render::explanation(out, explanation)?;
            writeln!(out)?;
        }
        Ok(())
    }
}
