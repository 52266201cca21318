//! An input file, and errors that point into it.

use std::fmt;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use crate::settings::{Error, Origin, read_text, read_text_through};

/// Several times a log of a million jobs. It applies after unpacking.
const MAX_FILE_MB: u64 = 512;

pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    /// A file whose name ends in `.gz` is unpacked.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_up_to(path, MAX_FILE_MB)
    }

    pub(super) fn read_up_to(path: &Path, max_mb: u64) -> Result<Self, Error> {
        let text = if ends_in(path, "gz") {
            read_text_through(MultiGzDecoder::new, path, "once unpacked, a trace", max_mb)?
        } else {
            read_text(path, "a trace or a config", max_mb)?
        };
        Ok(Self { path: path.into(), text })
    }

    /// Whether the file's name has this extension, before any `.gz`.
    pub fn is_named(&self, extension: &str) -> bool {
        let path = if ends_in(&self.path, "gz") { &self.path.with_extension("") } else { &self.path };
        ends_in(path, extension)
    }

    /// The numbered lines that are neither blank nor comments.
    pub fn records(&self) -> impl Iterator<Item = (usize, &str)> {
        let lines = (1..).zip(self.text.lines().map(str::trim));
        lines.filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']))
    }

    pub fn error(&self, problem: impl fmt::Display) -> Error {
        Error::new(&Origin::File(self.path.clone()), problem)
    }

    pub fn error_at(&self, line: usize, problem: impl fmt::Display) -> Error {
        Error::new(&Origin::Line(self.path.clone(), line), problem)
    }
}

fn ends_in(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
