//! An image that grows downwards, with time across it.

use std::fmt::{self, Write};
use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::model::Markup;
use crate::replay::values::show_duration;

pub const WIDTH: f64 = 1200.0;
pub const LEFT: f64 = 72.0;
/// A plot's width in pixels.
pub const COLUMNS: usize = 1080;
pub const RIGHT: f64 = LEFT + COLUMNS as f64;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

pub struct Canvas {
    pub window: Range<i64>,
    /// Where the next plot goes.
    pub top: f64,
    pub body: String,
}

impl Canvas {
    pub fn new(window: Range<i64>) -> Self {
        Self { window, top: 0.0, body: String::new() }
    }

    /// The part of a stretch of time that shows, in pixels from the plot's left edge.
    pub fn columns(&self, start: i64, end: i64) -> Range<f64> {
        let Range { start: first, end: last } = self.window;
        let column =
            |time: i64| (time.clamp(first, last) - first) as f64 / (last - first) as f64 * COLUMNS as f64;
        column(start)..column(end)
    }

    /// Draws an empty plot, and gives its upper and lower edge.
    pub fn plot(&mut self, name: &str, height: f64) -> Result<Range<f64>, fmt::Error> {
        let edges = self.top..self.top + height;
        self.rect("well", LEFT..RIGHT, edges.clone())?;
        for time in self.ticks() {
            let x = LEFT + self.columns(time, time).start;
            self.rect("rule", x..x + 1.0, edges.clone())?;
        }
        let middle = self.top + height / 2.0;
        writeln!(
            self.body,
            "<text class=\"centre\" transform=\"translate(20 {middle}) rotate(-90)\">{name}</text>"
        )?;
        self.top = edges.end + 16.0;
        Ok(edges)
    }

    pub fn rect(&mut self, class: &str, x: Range<f64>, y: Range<f64>) -> fmt::Result {
        let (width, height) = (x.end - x.start, y.end - y.start);
        writeln!(
            self.body,
            "<rect class=\"{class}\" x=\"{:.1}\" y=\"{:.1}\" width=\"{width:.2}\" height=\"{height:.2}\"/>",
            x.start, y.start
        )
    }

    pub fn text(&mut self, class: &str, x: f64, y: f64, text: &str) -> fmt::Result {
        writeln!(self.body, "<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>", Markup(text))
    }

    pub fn scale_mark(&mut self, y: f64, text: &str) -> fmt::Result {
        self.text("right", LEFT - 6.0, y + 4.0, text)
    }

    /// Marks dates if the run has an `epoch`, and otherwise the time since its start.
    pub fn time_axis(&mut self, epoch: Option<DateTime>) -> fmt::Result {
        let format = match self.tick_seconds() {
            ..60 => "%H:%M:%S",
            60..DAY => "%b %-d %H:%M",
            _ => "%Y-%m-%d",
        };
        for time in self.ticks() {
            let date = epoch.and_then(|epoch| epoch.checked_add(SignedDuration::from_secs(time)).ok());
            let label = date.map_or_else(|| show_duration(time), |date| date.strftime(format).to_string());
            self.text("centre", LEFT + self.columns(time, time).start, self.top, &label)?;
        }
        self.top += 12.0;
        Ok(())
    }

    fn ticks(&self) -> impl Iterator<Item = i64> + use<> {
        let step = self.tick_seconds();
        ((self.window.start + step - 1) / step..=self.window.end / step).map(move |tick| tick * step)
    }

    fn tick_seconds(&self) -> i64 {
        let least = (self.window.end - self.window.start) / 11;
        let short =
            [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
        short.into_iter().find(|step| *step > least).unwrap_or_else(|| round_above(least / DAY) * DAY)
    }
}

/// The least of 1, 2, 5, 10, 20 and so on that is above `number`.
pub fn round_above(number: i64) -> i64 {
    let round = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i64.pow(power)));
    round.into_iter().find(|round| *round > number).unwrap_or(number)
}
