//! The flags that say when a lease runs, and how that is to change.

use anyhow::anyhow;

use super::clock::{self, Clock};
use crate::api::{LeaseArgs, UpdateLease};
use crate::cli::ExitReason;
use crate::cli::flavor::size_mb;
use crate::model::Name;
use crate::wire::lease::{Moment, Start};

/// The id of the group of the flags that give a length, of which one is enough.
pub const LENGTH: &str = "length";

#[derive(clap::Args, serde::Serialize)]
#[command(group = clap::ArgGroup::new(LENGTH).required(true).args(["duration", "end"]))]
pub struct TimeArgs {
    /// When it is to start, or with --deadline the earliest that it may
    #[arg(long, visible_alias = "at", value_name = "TIME")]
    start: Option<String>,
    /// How long its instances are to run
    #[arg(long, visible_alias = "for", value_name = "LENGTH", value_parser = clock::seconds)]
    duration: Option<i64>,
    /// When it is to end, in place of --duration
    #[arg(
        long,
        visible_alias = "until",
        value_name = "TIME",
        requires = "start",
        conflicts_with = "deadline"
    )]
    end: Option<String>,
    /// The latest that it may end
    #[arg(long, value_name = "TIME")]
    deadline: Option<String>,
    /// Whether it may give way to a reservation [default: yes, unless it has a fixed start]
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    preemptible: Option<bool>,
    /// The image's size, such as 2G. With it, the hosts fetch the image ahead of the start
    #[arg(long, value_name = "SIZE", requires = "image", value_parser = |text: &str| size_mb(text, 1))]
    image_size: Option<u32>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
#[command(next_help_heading = "The change")]
#[command(group = clap::ArgGroup::new(LENGTH).args(["extend", "shorten", "duration", "end"]))]
pub struct ChangeArgs {
    /// Move it, keeping its duration
    #[arg(long, visible_alias = "at", value_name = "TIME")]
    start: Option<String>,
    /// Let it run this much longer
    #[arg(long, value_name = "LENGTH", value_parser = clock::seconds)]
    extend: Option<i64>,
    /// Let it run this much less
    #[arg(long, value_name = "LENGTH", value_parser = clock::seconds)]
    shorten: Option<i64>,
    /// How long it is to run in all
    #[arg(long, visible_alias = "for", value_name = "LENGTH", value_parser = clock::seconds)]
    duration: Option<i64>,
    /// When it is to end
    #[arg(long, visible_alias = "until", value_name = "TIME")]
    end: Option<String>,
    /// The latest that it may end
    #[arg(long, value_name = "TIME")]
    deadline: Option<String>,
    /// What to call it
    #[arg(long)]
    name: Option<String>,
}

impl TimeArgs {
    pub fn lease_args(&self, name: Option<&str>, clock: &Clock) -> Result<LeaseArgs, ExitReason> {
        let asked = LeaseArgs {
            id: None,
            name: name.map(Name::from),
            start: start(self.start.as_deref(), clock)?,
            duration: self.duration,
            end: moment("--end", self.end.as_deref(), clock)?,
            deadline: moment("--deadline", self.deadline.as_deref(), clock)?,
            preemptible: self.preemptible,
            image_size_mb: self.image_size.map(i64::from),
        };
        let earliest =
            if let Some(Start::At(Moment(at))) = asked.start { at } else { clock.now().as_second() };
        match asked.deadline.zip(asked.duration) {
            Some((Moment(deadline), duration)) if deadline - earliest < duration => {
                let left = clock::length(deadline - earliest);
                Err(ExitReason::BadInput(anyhow!(
                    "--deadline: it leaves {left}, which is less than the duration"
                )))
            }
            _ => Ok(asked),
        }
    }
}

impl ChangeArgs {
    pub fn to(&self, lease: &str, clock: &Clock) -> Result<UpdateLease, ExitReason> {
        Ok(UpdateLease {
            lease_id: lease.into(),
            name: self.name.as_deref().map(Name::from),
            start: start(self.start.as_deref(), clock)?,
            duration: self.duration,
            end: moment("--end", self.end.as_deref(), clock)?,
            extend_by: self.extend.or(self.shorten.map(|seconds| -seconds)),
            deadline: moment("--deadline", self.deadline.as_deref(), clock)?,
        })
    }
}

/// `now` is left to the worker's clock, since this one's is past when the call arrives.
fn start(text: Option<&str>, clock: &Clock) -> Result<Option<Start>, ExitReason> {
    let now = Moment(clock.now().as_second());
    Ok(moment("--start", text, clock)?.map(|time| if time == now { Start::Now } else { Start::At(time) }))
}

fn moment(flag: &str, text: Option<&str>, clock: &Clock) -> Result<Option<Moment>, ExitReason> {
    let read = |text| match clock.read(text) {
        Ok(time) if time.as_second() >= clock.now().as_second() => Ok(Moment(time.as_second())),
        Ok(time) => Err(anyhow!("{flag}: {} is past; it is {}", clock.show(time), clock.show(clock.now()))),
        Err(problem) => Err(anyhow!("{flag} {text:?}: {problem}")),
    };
    text.map(read).transpose().map_err(ExitReason::BadInput)
}
