//! The progress bar of a long command.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on standard error. It draws only on a terminal, and clears itself.
pub fn bar(doing: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {pos} of {len}, {elapsed}");
    let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}
