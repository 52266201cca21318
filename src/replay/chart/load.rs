//! The plots of CPU use and of the queue. Each column of pixels shows the mean over its time.

use std::fmt::{self, Write};
use std::ops::Range;

use super::canvas::{COLUMNS, Canvas, LEFT};
use super::{LEGEND, class};
use crate::replay::outcome::{Phase, Run};

pub fn cpu(canvas: &mut Canvas, run: &Run) -> fmt::Result {
    let edges = canvas.plot("CPU in use", 110.0)?;
    for (y, mark) in [(edges.start, "100%"), (edges.start.midpoint(edges.end), "50%"), (edges.end, "0")] {
        canvas.scale_mark(y, mark)?;
    }
    let mut floor = vec![0.0; COLUMNS];
    for (layer, _) in LEGEND {
        let mut ceiling = floor.clone();
        for lease in &run.leases {
            let running = lease.steps.iter().filter(|step| matches!(step.phase, Phase::Run | Phase::Lost));
            for step in running.filter(|step| class(lease.kind, step.phase) == layer) {
                let share = lease.cpu / run.site_cpu.max(1) as f64;
                add(&mut ceiling, canvas.columns(step.start, step.end), share);
            }
        }
        if ceiling != floor {
            area(canvas, layer, &edges, &floor, &ceiling)?;
        }
        floor = ceiling;
    }
    Ok(())
}

/// All runs share the scale of the `longest` queue.
pub fn queue(canvas: &mut Canvas, run: &Run, longest: usize) -> fmt::Result {
    if longest == 0 {
        return Ok(());
    }
    let edges = canvas.plot("queue", 48.0)?;
    canvas.scale_mark(edges.start, &longest.to_string())?;
    canvas.scale_mark(edges.end, "0")?;
    let mut heights = vec![0.0; COLUMNS];
    for (time, length) in run.queue.stretches(run.summary.makespan) {
        add(&mut heights, canvas.columns(time.start, time.end), length as f64 / longest as f64);
    }
    area(canvas, "queue", &edges, &[0.0; COLUMNS], &heights)
}

fn add(heights: &mut [f64], columns: Range<f64>, height: f64) {
    let touched =
        heights.iter_mut().enumerate().take(columns.end.ceil() as usize).skip(columns.start as usize);
    for (column, sum) in touched {
        *sum += height * (columns.end.min(column as f64 + 1.0) - columns.start.max(column as f64));
    }
}

/// Fills between two outlines, whose heights are from 0 to 1.
fn area(canvas: &mut Canvas, class: &str, edges: &Range<f64>, floor: &[f64], ceiling: &[f64]) -> fmt::Result {
    write!(canvas.body, "<path class=\"{class}\" fill-rule=\"evenodd\" d=\"")?;
    for outline in [floor, ceiling] {
        write!(canvas.body, "M{LEFT} {}", edges.end)?;
        for level in outline.chunk_by(|a, b| a == b) {
            write!(canvas.body, "V{:.1}h{}", edges.end - level[0] * (edges.end - edges.start), level.len())?;
        }
        write!(canvas.body, "V{}z", edges.end)?;
    }
    writeln!(canvas.body, "\"/>")
}
