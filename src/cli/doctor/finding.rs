//! What the checks found, and how it is printed.

use std::io::{self, Write};

use anstyle::AnsiColor;
use serde::Serialize;

use crate::cli::ExitReason;
use crate::cli::render::{BAD, FAINT, GOOD, Plain, counted, output};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The zone works, but may lose something, or could not be checked.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    text: String,
    cure: Option<String>,
}

#[derive(Debug, Default)]
pub struct Findings {
    all: Vec<Finding>,
    check: &'static str,
}

impl Findings {
    /// Names the check to which the next findings belong.
    pub fn about(&mut self, check: &'static str) -> &mut Self {
        self.check = check;
        self
    }

    pub fn ok(&mut self, text: impl Into<String>) {
        self.add(Verdict::Ok, text.into(), None);
    }

    pub fn warning(&mut self, text: String, cure: impl Into<String>) {
        self.add(Verdict::Warning, text, Some(cure.into()));
    }

    pub fn problem(&mut self, text: String, cure: impl Into<String>) {
        self.add(Verdict::Problem, text, Some(cure.into()));
    }

    /// Only a warning, since a node's account or a client's is meant to lack much.
    pub fn not_allowed(&mut self, text: String) {
        self.warning(text, "use an operator's account; docs/security.md gives its permissions");
    }

    fn add(&mut self, verdict: Verdict, text: String, cure: Option<String>) {
        self.all.push(Finding { check: self.check, verdict, text, cure });
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.all.iter().filter(|finding| finding.verdict == verdict).count()
    }

    pub fn print(&self, json: bool) -> Result<(), ExitReason> {
        output(json, &self.all, |out| self.write(out))
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for Finding { check, verdict, text, cure } in &self.all {
            let (style, word) = match verdict {
                Verdict::Ok => (GOOD, "ok"),
                Verdict::Warning => (AnsiColor::Yellow.on_default(), "warning"),
                Verdict::Problem => (BAD, "problem"),
            };
            writeln!(out, "{style}{word:7}{style:#}  {check:11}  {}", Plain(text))?;
            cure.iter()
                .try_for_each(|cure| writeln!(out, "{:22}{FAINT}cure:{FAINT:#} {}", "", Plain(cure)))?;
        }
        let (problems, warnings) = (self.count(Verdict::Problem), self.count(Verdict::Warning));
        writeln!(out, "\n{}, {}.", counted(problems, "problem"), counted(warnings, "warning"))
    }
}
