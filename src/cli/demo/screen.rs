//! What the demo prints. It is the same on a terminal and in a pipe, but for colour.

use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};

use super::audit::{Check, Evidence};
use super::hardware::Dedicated;
use super::layout::Layout;
use super::node::Node;
use super::scenario::Size;
use crate::cli::render::{BAD, FAINT, GOOD, HEADING, counted, heading};

const BAR: Style = AnsiColor::Cyan.on_default();
const FULL_BAR: Style = AnsiColor::Yellow.on_default();

const BAR_CELLS: u64 = 12;
const PROGRESS_LINES: usize = 5;
const BREACHES_SHOWN: usize = 3;

pub struct Screen<W>(pub W);

impl<W: Write> Screen<W> {
    pub fn opening(&mut self, place: &str, workers: u8, layout: &Layout, run: &Evidence) -> io::Result<()> {
        let total = run.nodes.iter().fold(Size::default(), |sum, node| sum + node.capacity);
        let instances =
            || run.requests.iter().flat_map(|request| request.instances.iter().map(|_| request.flavor.size));
        let wanted_mb: u64 = instances().map(|size| size.memory_mb).sum();
        writeln!(self.0, "{HEADING}A cloud {place}{HEADING:#}")?;
        let (nodes, workers) = (run.nodes.len(), counted(workers.into(), "worker"));
        if let zones @ 2.. = layout.sites.len() {
            writeln!(self.0, "  {zones} zones in a tree, each with {workers}")?;
            writeln!(self.0, "  {nodes} simulated hosts: {}", described(total))?;
        } else {
            writeln!(self.0, "  {workers} and {nodes} simulated hosts: {}", described(total))?;
        }
        let (requests, instances) = (run.requests.len(), instances().count());
        let percent = wanted_mb * 100 / total.memory_mb;
        let burst = format!(
            "A burst of {requests} requests for {instances} instances, which need {percent}% of the RAM"
        );
        heading(&mut self.0, &burst)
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
        self.table("How full the hosts are", "host")?;
        nodes.iter().try_for_each(|node| self.row(node.label(), &[node]))?;
        for node in nodes.iter().filter(|node| node.dedicated != Dedicated::NONE) {
            let (used, Dedicated { cpus, gpus }) = (node.dedicated_used(), node.dedicated);
            let label = node.label();
            writeln!(
                self.0,
                "  {label} has also given {} of {cpus} dedicated CPUs, and {} of {gpus} GPUs",
                used.cpus, used.gpus
            )?;
        }
        Ok(())
    }

    /// Draws the tree, if there is one. A zone's figures include those below it.
    pub fn zones(&mut self, layout: &Layout, nodes: &[Node]) -> io::Result<()> {
        if layout.sites.len() == 1 {
            return Ok(());
        }
        self.table("How the burst spread over the zones", "zone")?;
        self.branch(layout, nodes, 0, 0)
    }

    fn branch(&mut self, layout: &Layout, nodes: &[Node], site: usize, depth: usize) -> io::Result<()> {
        let within: Vec<_> = nodes.iter().filter(|node| layout.contains(site, node.site)).collect();
        self.row(&format!("{}{}", "  ".repeat(depth), layout.sites[site].name), &within)?;
        layout.children(site).try_for_each(|child| self.branch(layout, nodes, child, depth + 1))
    }

    fn table(&mut self, title: &str, first_column: &str) -> io::Result<()> {
        heading(&mut self.0, title)?;
        writeln!(self.0, "  {FAINT}{first_column:9} {:>4}   {:19} {:19} disk{FAINT:#}", "VMs", "RAM", "vCPUs")
    }

    /// How full these nodes are together.
    fn row(&mut self, label: &str, nodes: &[&Node]) -> io::Result<()> {
        let sum = |size: fn(&Node) -> Size| nodes.iter().fold(Size::default(), |sum, node| sum + size(node));
        write!(self.0, "  {label:9} {:4}", nodes.iter().map(|node| node.guests.len()).sum::<usize>())?;
        for (used, total) in sum(Node::used).amounts().into_iter().zip(sum(|node| node.capacity).amounts()) {
            let percent = used * 100 / total;
            let style = match percent {
                _ if used > total => BAD,
                98.. => FULL_BAR,
                _ => BAR,
            };
            write!(self.0, "   {} {percent:3}%", bar(used, total, style))?;
        }
        writeln!(self.0)
    }

    pub fn refusal(&mut self, run: &Evidence) -> io::Result<()> {
        let Some((request, answer)) = run.refusals().last() else { return Ok(()) };
        heading(&mut self.0, &format!("The last of {} refusals", run.refusals().count()))?;
        let instances = counted(request.instances.len(), &format!("{} instance", request.flavor.name));
        writeln!(
            self.0,
            "  {} asked for {instances}, sized {}",
            request.id,
            described(request.flavor.whole_size())
        )?;
        let [error, reason] = [&answer.error, &answer.reason].map(|text| text.as_deref().unwrap_or_default());
        // One cause a line, to stay within a narrow terminal.
        writeln!(self.0, "  {error}: {}", reason.replace("), ", "),\n      ").replace("]; ", "];\n    "))
    }

    pub fn audit(&mut self, checks: &[Check]) -> io::Result<()> {
        heading(&mut self.0, "Audit, from the casts that the hosts received")?;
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

    pub fn rescue(&mut self) -> io::Result<()> {
        heading(&mut self.0, "Waiting, an eviction and an evacuation, as the events tell them")
    }

    pub fn event(&mut self, kind: &str, text: &str) -> io::Result<()> {
        writeln!(self.0, "  {BAR}{kind:10}{BAR:#}  {text}")
    }

    pub fn cleaned_up(&mut self, topic: &str) -> io::Result<()> {
        writeln!(self.0, "\nDeleted the queues and exchanges of {topic}.")
    }
}

fn bar(part: u64, whole: u64, style: Style) -> String {
    let filled = ((part * BAR_CELLS + whole / 2) / whole).min(BAR_CELLS);
    let (filled, empty) = ("■".repeat(filled as usize), "·".repeat((BAR_CELLS - filled) as usize));
    format!("{style}{filled}{style:#}{FAINT}{empty}{FAINT:#}")
}

fn described(size: Size) -> String {
    format!(
        "{} GB RAM, {}, {} GB disk",
        size.memory_mb / 1024,
        counted(size.vcpus as usize, "vCPU"),
        size.disk_gb
    )
}
