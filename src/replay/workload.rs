//! Puts a trace, its injected leases, annotations and overheads together.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::options::Options;
use super::read::{self, HostGroup, Job, annotations, site, swf};
use super::source::Source;
use super::values::{self, MAX_AMOUNT, MAX_ID, choice, decimal, whole};
use crate::model::lease::{Kind, LeaseId, MEMORY, Seconds};
use crate::settings::Error;

const INJECTED_IDS: LeaseId = 1_000_000;
const PLENTY: i64 = 1_000_000;

pub struct Workload {
    pub site: Vec<HostGroup>,
    /// In order of arrival.
    pub jobs: Vec<Job>,
    pub skipped: usize,
}

/// Where a workload comes from, and what is done to it.
pub struct WorkloadSpec {
    trace: PathBuf,
    injected: Option<PathBuf>,
    annotations: Option<PathBuf>,
    site: Site,
    swf: swf::Selection,
    overhead: Overhead,
    memory_mb: Option<i64>,
}

enum Site {
    InTrace,
    File(PathBuf),
    Given(Vec<HostGroup>),
}

struct Overhead {
    applies_to: fn(Kind) -> bool,
    /// A whole number, because 10% of 100 s would round up to 11 in floating point.
    parts_per_million: i64,
    boot_s: Seconds,
}

impl WorkloadSpec {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let memory_mb =
            options.get("override-memory", |text| whole(text, -1..=MAX_AMOUNT))?.filter(|mb| *mb >= 0);
        let site = options.get("resources", |text| match text.split_once(':') {
            Some((prefix, path)) if prefix.eq_ignore_ascii_case("file") => {
                Ok(Site::File(options.locate("resources", path.trim())))
            }
            _ if text.eq_ignore_ascii_case("in-tracefile") => Ok(Site::InTrace),
            _ => site::from_text(text).map(Site::Given),
        })?;
        let queues = |text: &str| {
            let numbers = text.split([',', ' ']).filter(|number| !number.is_empty());
            numbers.map(|number| whole(number, -1..=MAX_ID)).collect()
        };
        let per_vm = options.get("swf-processors-per-vm", |text| whole(text, 1..=MAX_AMOUNT))?;
        let no_trace =
            || options.error("tracefile", "no trace is named; set it, or give one on the command line");
        Ok(Self {
            trace: options.path("tracefile")?.ok_or_else(no_trace)?,
            injected: options.path("injectionfile")?,
            annotations: options.path("annotationfile")?,
            site: site.unwrap_or(Site::InTrace),
            swf: swf::Selection {
                processors_per_vm: per_vm.unwrap_or(1) as u32,
                memory_mb,
                queues: options.get("swf-queues", queues)?,
                window: options.get("swf-window", values::window)?.unwrap_or(0..Seconds::MAX),
            },
            overhead: Overhead::new(options)?,
            memory_mb,
        })
    }

    pub fn trace_name(&self) -> String {
        self.trace.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let site = if let Site::File(path) = &self.site { Some(path) } else { None };
        [&self.trace].into_iter().chain(&self.injected).chain(&self.annotations).chain(site)
    }

    pub fn load(&self) -> Result<Workload, Error> {
        let source = Source::read(&self.trace)?;
        let mut trace = read::trace(&source, &self.swf)?;
        if let Some(path) = &self.injected {
            let source = Source::read(path)?;
            let injected = read::trace(&source, &self.swf)?;
            trace.skipped += injected.skipped;
            inject(&mut trace.jobs, injected.jobs);
        }
        let mut jobs = trace.jobs;
        if jobs.is_empty() {
            return Err(source.error("there is no lease to replay"));
        }
        jobs.sort_by_key(|job| job.arrival);
        if let Some(path) = &self.annotations {
            annotations::apply(&Source::read(path)?, &mut jobs)?;
        }
        jobs.iter_mut().for_each(|job| self.adjust(job));
        separate_images(&mut jobs);
        let mut site = match &self.site {
            Site::InTrace => {
                trace.site.ok_or_else(|| source.error("it has no <site>; give one, as with --hosts 16"))?
            }
            Site::File(path) => site::read(&Source::read(path)?)?,
            Site::Given(site) => site.clone(),
        };
        add_plentiful(&mut site, &jobs);
        Ok(Workload { site, jobs, skipped: trace.skipped })
    }

    fn adjust(&self, Job { real_duration_s, terms, .. }: &mut Job) {
        *real_duration_s = (*real_duration_s).max(1).min(terms.duration_s);
        if (self.overhead.applies_to)(terms.kind()) {
            *real_duration_s = self.overhead.added_to(*real_duration_s);
            terms.duration_s = self.overhead.added_to(terms.duration_s);
        }
        if let Some(memory_mb) = self.memory_mb {
            for group in &mut terms.vms {
                group.demand.insert(MEMORY.into(), vec![memory_mb]);
            }
        }
    }
}

impl Overhead {
    fn new(options: &Options) -> Result<Self, Error> {
        type Test = fn(Kind) -> bool;
        let tests: [(_, Test); 3] =
            [("none", |_| false), ("besteffort", |kind| kind == Kind::BestEffort), ("all", |_| true)];
        let percent = |text: &str| decimal(text.trim_end_matches('%'), 0.0..=10_000.0);
        let percent = options.get("runtime-slowdown-overhead", percent)?.unwrap_or(0.0);
        Ok(Self {
            applies_to: options.get("add-overhead", |text| choice(text, &tests))?.unwrap_or(|_| false),
            parts_per_million: (percent * 10_000.0).round() as i64,
            boot_s: options.get("bootshutdown-overhead", values::time)?.unwrap_or(0),
        })
    }

    fn added_to(&self, seconds: Seconds) -> Seconds {
        seconds + (seconds * self.parts_per_million + 999_999) / 1_000_000 + self.boot_s
    }
}

/// If the trace uses the injected leases' ids itself, they move to the next million that is free.
fn inject(jobs: &mut Vec<Job>, injected: Vec<Job>) {
    let taken: HashSet<_> = jobs.iter().map(|job| job.id).collect();
    let clashes = injected.iter().any(|job| taken.contains(&(job.id + INJECTED_IDS)));
    let above = taken.iter().max().filter(|_| clashes).map_or(0, |highest| highest / INJECTED_IDS);
    jobs.extend(injected.into_iter().map(|job| Job { id: job.id + (above + 1) * INJECTED_IDS, ..job }));
}

/// An image has one size. Where a trace gives it several, each is an image of its own.
fn separate_images(jobs: &mut [Job]) {
    let mut sizes = HashMap::new();
    for image in jobs.iter_mut().filter_map(|job| job.terms.image.as_mut()) {
        if *sizes.entry(image.id.clone()).or_insert(image.size_mb) != image.size_mb {
            image.id = format!("{} ({} MB)", image.id, image.size_mb).into();
        }
    }
}

/// Leaves out those that no lease asks for, since each type slows every search.
fn add_plentiful(site: &mut [HostGroup], jobs: &[Job]) {
    for kind in site::PLENTIFUL {
        let has = |group: &HostGroup| group.demand.contains_key(kind);
        if !site.iter().any(has) && jobs.iter().flat_map(|job| &job.terms.vms).any(has) {
            site.iter_mut().for_each(|group| group.demand.extend([(kind.into(), vec![PLENTY])]));
        }
    }
}
