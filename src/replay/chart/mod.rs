//! Draws runs on one time axis: for each, its use of the CPU, its queue and a Gantt chart.

mod canvas;
mod gantt;
mod load;

use std::fmt::{self, Write};
use std::ops::Range;

use super::outcome::{Phase, Run};
use super::summary::side_by_side;
use crate::model::Markup;
use crate::model::lease::Kind;
use canvas::{Canvas, LEFT, WIDTH};

const STYLE: &str = include_str!("style.css");

/// The class and the name of each colour.
const LEGEND: [(&str, &str); 9] = [
    ("best", "best effort"),
    ("reserved", "reservation"),
    ("immediate", "immediate"),
    ("deadline", "deadline"),
    ("lost", "killed, work lost"),
    ("swap", "suspend, resume"),
    ("shutdown", "shutdown"),
    ("migrate", "migration"),
    ("transfer", "image transfer"),
];

fn class(kind: Kind, phase: Phase) -> &'static str {
    match (phase, kind) {
        (Phase::Run, Kind::BestEffort) => "best",
        (Phase::Run, Kind::Reservation) => "reserved",
        (Phase::Run, Kind::Immediate) => "immediate",
        (Phase::Run, Kind::Deadline) => "deadline",
        (Phase::Lost, _) => "lost",
        (Phase::Suspend | Phase::Resume, _) => "swap",
        (Phase::Shutdown, _) => "shutdown",
        (Phase::Migrate, _) => "migrate",
        (Phase::Transfer, _) => "transfer",
    }
}

/// One image of all the runs, over as much of `window` as they last.
pub fn svg(runs: &[Run], window: &Range<i64>) -> Result<String, fmt::Error> {
    let end = runs.iter().map(|run| run.summary.makespan).max().unwrap_or(0).min(window.end);
    let mut canvas = Canvas::new(window.start..end.max(window.start + 1));
    legend(&mut canvas, runs)?;
    let longest_queue = runs.iter().map(|run| run.summary.longest_queue).max().unwrap_or(0);
    for run in runs {
        canvas.top += 44.0;
        canvas.text("heading", LEFT, canvas.top - 12.0, &run.name)?;
        load::cpu(&mut canvas, run)?;
        load::queue(&mut canvas, run, longest_queue)?;
        gantt::draw(&mut canvas, run)?;
        canvas.time_axis(run.epoch)?;
    }
    let Canvas { top: height, body, .. } = canvas;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" width=\"{WIDTH}\" role=\"img\" \
         aria-label=\"CPU use, queue length and leases on each host, over time\">\n<style>{STYLE}</style>\n\
         <rect class=\"paper\" width=\"100%\" height=\"100%\"/>\n{body}</svg>\n"
    ))
}

/// A page with the summary and the image, which loads nothing and runs no script.
pub fn html(runs: &[Run], window: &Range<i64>) -> Result<String, fmt::Error> {
    let title = Markup(runs.first().map_or("", |run| &run.trace));
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
         <h1>{title}</h1>\n<table>\n<tr><td></td>"
    );
    runs.iter().try_for_each(|run| write!(page, "<th>{}</th>", Markup(&run.name)))?;
    for (label, figures) in side_by_side(runs) {
        write!(page, "</tr>\n<tr><th>{label}</th>")?;
        figures.iter().try_for_each(|figure| write!(page, "<td>{figure}</td>"))?;
    }
    write!(page, "</tr>\n</table>\n{}</html>\n", svg(runs, window)?)?;
    Ok(page)
}

fn legend(canvas: &mut Canvas, runs: &[Run]) -> fmt::Result {
    let leases = || runs.iter().flat_map(|run| &run.leases);
    let is_used =
        |name| leases().any(|lease| lease.steps.iter().any(|step| class(lease.kind, step.phase) == name));
    let mut x = LEFT;
    for (class, name) in LEGEND.into_iter().filter(|(class, _)| is_used(*class)) {
        canvas.rect(class, x..x + 12.0, 12.0..24.0)?;
        canvas.text("", x + 17.0, 22.0, name)?;
        x += 34.0 + 6.6 * name.len() as f64;
    }
    canvas.top = 24.0;
    Ok(())
}
