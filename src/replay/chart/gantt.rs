//! A row for each host, split into as many lanes as it ever has VMs, and a bar for each step of a lease.

use std::fmt::{self, Write};
use std::ops::Range;

use super::canvas::{Canvas, LEFT, RIGHT, round_above};
use super::class;
use crate::model::Markup;
use crate::replay::outcome::{Outcome, Phase, Run, Span};
use crate::replay::values::show_duration;

const MAX_HEIGHT: f64 = 576.0;
/// With more steps than this, those that cover no pixel's centre are left out. That bounds the file's size.
const MAX_EXACT_STEPS: usize = 2000;
/// The share of a row, at its foot, for copies over the network. They go on beside other leases' VMs.
const STRIP: f64 = 0.2;

struct Bar<'a> {
    lease: &'a Outcome,
    step: &'a Span,
    /// One for each of the step's hosts, or none for a copy.
    lanes: Vec<u32>,
}

pub fn draw(canvas: &mut Canvas, run: &Run) -> fmt::Result {
    let (bars, lane_counts) = lay_out(canvas, run);
    let most_lanes = lane_counts.iter().copied().max().unwrap_or(1);
    let row = (16.0 * most_lanes as f64).max(32.0).min(MAX_HEIGHT / run.hosts.max(1) as f64);
    let top = canvas.plot("host", (row * run.hosts as f64).max(32.0))?.start;
    let every = round_above((20.0 / row) as i64) as usize;
    for host in (every..=run.hosts).step_by(every) {
        canvas.scale_mark(top + (host as f64 - 0.5) * row, &host.to_string())?;
    }
    if row >= 12.0 {
        let mut borders = (1..run.hosts).map(|host| top + host as f64 * row);
        borders.try_for_each(|y| canvas.rect("rule", LEFT..RIGHT, y - 0.5..y + 0.5))?;
    }
    let for_vms = if bars.iter().any(|bar| is_copy(bar.step)) && row >= 12.0 { 1.0 - STRIP } else { 1.0 };
    for bar in &bars {
        let extent = |(at, &host): (usize, &u32)| {
            let lane_height = for_vms / lane_counts[host as usize] as f64;
            let share = bar.lanes.get(at).map_or(1.0 - STRIP..1.0, |&lane| {
                f64::from(lane) * lane_height..f64::from(lane + 1) * lane_height
            });
            top + (f64::from(host) + share.start) * row..top + (f64::from(host) + share.end) * row
        };
        let mut blocks = merged(bar.step.hosts.iter().enumerate().map(extent).collect());
        if row < 1.0 || bars.len() > MAX_EXACT_STEPS {
            blocks.retain(covers_a_pixel);
        }
        draw_bar(canvas, bar, &blocks)?;
    }
    Ok(())
}

fn is_copy(step: &Span) -> bool {
    matches!(step.phase, Phase::Transfer | Phase::Migrate)
}

fn covers_a_pixel(extent: &Range<f64>) -> bool {
    extent.start.round() < extent.end.round()
}

/// The bars that show, and each host's number of lanes.
fn lay_out<'a>(canvas: &Canvas, run: &'a Run) -> (Vec<Bar<'a>>, Vec<usize>) {
    let steps = run.leases.iter().flat_map(|lease| lease.steps.iter().map(move |step| (lease, step)));
    let mut steps: Vec<_> =
        steps.filter(|(_, step)| !canvas.columns(step.start, step.end).is_empty()).collect();
    if steps.len() > MAX_EXACT_STEPS {
        steps.retain(|(_, step)| covers_a_pixel(&canvas.columns(step.start, step.end)));
    }
    steps.sort_by_key(|(lease, step)| (step.start, lease.id));
    // For each lane of each host, until when it is taken and by whom.
    let mut hosts = vec![vec![(0, None)]; run.hosts];
    let mut bars = Vec::new();
    for (lease, step) in steps {
        let take_lane = |&host: &u32| {
            let lanes = &mut hosts[host as usize];
            let own = lanes.iter().position(|lane| *lane == (step.start, Some(lease.id)));
            let free = own.or_else(|| lanes.iter().position(|(until, _)| *until <= step.start));
            let lane = free.unwrap_or(lanes.len());
            lanes.resize(lanes.len().max(lane + 1), (0, None));
            lanes[lane] = (step.end, Some(lease.id));
            lane as u32
        };
        let lanes = if is_copy(step) { Vec::new() } else { step.hosts.iter().map(take_lane).collect() };
        bars.push(Bar { lease, step, lanes });
    }
    (bars, hosts.iter().map(Vec::len).collect())
}

/// Joins the extents that touch.
fn merged(mut extents: Vec<Range<f64>>) -> Vec<Range<f64>> {
    extents.sort_by(|a, b| a.start.total_cmp(&b.start));
    extents.dedup_by(|next, block| {
        let touches = next.start < block.end + 1e-6;
        if touches {
            block.end = block.end.max(next.end);
        }
        touches
    });
    extents
}

fn draw_bar(canvas: &mut Canvas, Bar { lease, step, .. }: &Bar, blocks: &[Range<f64>]) -> fmt::Result {
    if blocks.is_empty() {
        return Ok(());
    }
    let columns = canvas.columns(step.start, step.end);
    // However brief, a step shows.
    let width = (columns.end - columns.start).max(1.0);
    let x = LEFT + columns.start..LEFT + columns.start + width;
    let (id, is_run) = (lease.id.to_string(), matches!(step.phase, Phase::Run | Phase::Lost));
    let user = lease.user.as_ref().map(|user| format!(" of user {}", Markup(user))).unwrap_or_default();
    let image =
        lease.image.as_ref().map(|image| format!(", image {}", Markup(&image.id))).unwrap_or_default();
    writeln!(
        canvas.body,
        "<g><title>Lease {id}{user}: {:?} at {} for {}\nVMs: {}{image}</title>",
        step.phase,
        show_duration(step.start),
        show_duration(step.end - step.start),
        lease.vms
    )?;
    for block in blocks {
        let height = block.end - block.start;
        let has_room = is_run && width >= 6.0 + 7.0 * id.len() as f64 && height >= 12.0;
        // Edges would swamp thin bars, so there neighbours differ in shade.
        let style = match step.phase {
            _ if has_room => " edged",
            Phase::Run => ["", " pale", " paler"][(lease.id % 3) as usize],
            _ => "",
        };
        canvas.rect(&format!("{}{style}", class(lease.kind, step.phase)), x.clone(), block.clone())?;
        if has_room {
            canvas.text("id", x.start + width / 2.0, block.start + height / 2.0 + 4.0, &id)?;
        }
    }
    writeln!(canvas.body, "</g>")
}
