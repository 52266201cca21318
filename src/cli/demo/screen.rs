//! What the demo prints. It is the same on a terminal and in a pipe, but for colour.

use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};

use super::audit::{Check, Evidence};
use super::node::Node;
use super::scenario::Size;

const HEADING: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
const BAR: Style = AnsiColor::Cyan.on_default();
const FULL_BAR: Style = AnsiColor::Yellow.on_default();
const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();

const BAR_CELLS: u64 = 12;
const PROGRESS_LINES: usize = 5;
const BREACHES_SHOWN: usize = 3;

pub struct Screen<W>(pub W);

impl<W: Write> Screen<W> {
    pub fn opening(&mut self, place: &str, workers: u8, run: &Evidence) -> io::Result<()> {
        let total = run.nodes.iter().fold(Size::default(), |sum, node| sum + node.capacity);
        let instances =
            || run.requests.iter().flat_map(|request| request.instances.iter().map(|_| request.size));
        let wanted_mb: u64 = instances().map(|size| size.memory_mb).sum();
        self.heading(&format!("A cloud {place}"))?;
        let (nodes, workers) = (run.nodes.len(), counted(workers.into(), "worker"));
        writeln!(self.0, "  {workers} and {nodes} simulated hosts: {}", described(total))?;
        writeln!(self.0)?;
        self.heading(&format!(
            "A burst of {} requests for {} instances, which need {}% of the RAM",
            run.requests.len(),
            instances().count(),
            wanted_mb * 100 / total.memory_mb
        ))
    }

    /// Call it for each request that is newly answered. It prints a line for a few of them.
    pub fn progress(&mut self, run: &Evidence, elapsed: Duration) -> io::Result<()> {
        let (answered, sent) = (run.answers.len(), run.requests.len());
        if !answered.is_multiple_of(sent.div_ceil(PROGRESS_LINES)) && answered != sent {
            return Ok(());
        }
        writeln!(
            self.0,
            "  {} {answered:4} answered, {:3} refused, {:4} instances placed {FAINT}{:5} ms{FAINT:#}",
            bar(answered as u64, sent as u64, BAR),
            run.refusals().count(),
            run.placements().count(),
            elapsed.as_millis()
        )
    }

    pub fn hosts(&mut self, nodes: &[Node]) -> io::Result<()> {
        writeln!(self.0)?;
        self.heading("How full the hosts are")?;
        writeln!(self.0, "  {FAINT}{:9} {:>4}   {:19} {:19} disk{FAINT:#}", "host", "VMs", "RAM", "vCPUs")?;
        for node in nodes {
            write!(self.0, "  {:9} {:4}", node.label(), node.guests.len())?;
            for (used, total) in node.gauges() {
                let percent = used * 100 / total;
                let style = match percent {
                    _ if used > total => BAD,
                    98.. => FULL_BAR,
                    _ => BAR,
                };
                write!(self.0, "   {} {percent:3}%", bar(used, total, style))?;
            }
            writeln!(self.0)?;
        }
        Ok(())
    }

    pub fn refusal(&mut self, run: &Evidence) -> io::Result<()> {
        let Some((request, answer)) = run.refusals().last() else { return Ok(()) };
        writeln!(self.0)?;
        self.heading(&format!("The last of {} refusals", run.refusals().count()))?;
        let instances = counted(request.instances.len(), &format!("{} instance", request.flavor));
        writeln!(self.0, "  {} asked for {instances}, sized {}", request.id, described(request.size))?;
        let [error, reason] = [&answer.error, &answer.reason].map(|text| text.as_deref().unwrap_or_default());
        // One cause a line, to stay within a narrow terminal.
        writeln!(self.0, "  {error}: {}", reason.replace("), ", "),\n      "))
    }

    pub fn audit(&mut self, checks: &[Check]) -> io::Result<()> {
        writeln!(self.0)?;
        self.heading("Audit, from the casts that the hosts received")?;
        for Check { promise, breaches } in checks {
            let (style, verdict) = if breaches.is_empty() { (GOOD, "ok") } else { (BAD, "FAILED") };
            writeln!(self.0, "  {style}{verdict}{style:#}  {promise}")?;
            for breach in breaches.iter().take(BREACHES_SHOWN) {
                writeln!(self.0, "      {breach}")?;
            }
            if breaches.len() > BREACHES_SHOWN {
                writeln!(self.0, "      and {} more", breaches.len() - BREACHES_SHOWN)?;
            }
        }
        Ok(())
    }

    pub fn cleaned_up(&mut self, topic: &str) -> io::Result<()> {
        writeln!(self.0, "\nDeleted the queues and exchanges of {topic}.")
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.0, "{HEADING}{text}{HEADING:#}")
    }
}

fn bar(part: u64, whole: u64, style: Style) -> String {
    let filled = ((part * BAR_CELLS + whole / 2) / whole).min(BAR_CELLS);
    let (filled, empty) = ("■".repeat(filled as usize), "·".repeat((BAR_CELLS - filled) as usize));
    format!("{style}{filled}{style:#}{FAINT}{empty}{FAINT:#}")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn described(size: Size) -> String {
    format!(
        "{} GB RAM, {}, {} GB disk",
        size.memory_mb / 1024,
        counted(size.vcpus as usize, "vCPU"),
        size.disk_gb
    )
}
