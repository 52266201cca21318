//! An input file, and errors that point into it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::settings::{Error, Origin, read_text};

/// Several times a log of a million jobs.
const MAX_FILE_MB: u64 = 512;

pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path, "a trace or a config", MAX_FILE_MB)?;
        Ok(Self { path: path.into(), text: text.replace("\r\n", "\n").replace('\r', "\n") })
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
