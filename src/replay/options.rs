//! Haizea's options, as text, from its INI file and from flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use config::{Map, Value};

use super::source::Source;
use super::values::{Parsed, shown};
use crate::lease::{BadSetting, Settings};
use crate::model::{Tolerance, suggest};
use crate::settings::{Error, Lenient, Origin, ini};

/// The options of a replay, beside the scheduler's settings.
const OWN: &[&str] = &[
    "add-overhead",
    "annotationfile",
    "bootshutdown-overhead",
    "injectionfile",
    "mode",
    "override-memory",
    "resources",
    "runtime-slowdown-overhead",
    "sanity-check",
    "starttime",
    "status-message-interval",
    "stop-when",
    "stop-when-time",
    "swf-processors-per-vm",
    "swf-queues",
    "swf-window",
    "tracefile",
];

/// Each name is unique, so an option is known in any section. Releases of Haizea differ in where they put them.
pub(super) static HONOURED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let defaults = serde_json::to_value(Settings::default()).unwrap_or_default();
    let scheduling = defaults.as_object().into_iter().flatten().map(|(name, _)| name.replace('_', "-"));
    let scheduling = scheduling.filter(|name| reason_to_ignore(name).is_none());
    OWN.iter().map(|name| name.to_string()).chain(scheduling).collect()
});

/// These change nothing in a replay, for the reason given.
pub(super) const IGNORED: &[(&str, &str)] = &[
    ("attributes", "it labels Haizea's own data file"),
    ("clock", "a replay always jumps from event to event"),
    ("datafile", "results go to --json and --csv"),
    ("lease-failure-handling", "a lease that fails is counted, and never stops the run"),
    ("logfile", "a replay keeps no log"),
    ("loglevel", "a replay keeps no log"),
    ("mapper", "a lease's type decides how it is placed"),
    ("non-schedulable-interval", "it applies only on a real clock"),
    ("persistence-file", "a replay keeps no state"),
    ("probes", "every figure is always gathered"),
    ("wakeup-interval", "it applies only on a real clock"),
];

#[derive(Clone, Default)]
pub struct Options {
    file: Option<PathBuf>,
    given: BTreeMap<&'static str, (String, Origin)>,
    /// What was given, but will have no effect.
    pub warnings: Vec<String>,
}

impl Options {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&Source::read(path)?)
    }

    pub(super) fn parse(source: &Source) -> Result<Self, Error> {
        let mut options = Self { file: Some(source.path.clone()), ..Self::default() };
        for setting in ini::parse(&source.text).map_err(|(line, problem)| source.error_at(line, problem))? {
            let origin = Origin::Line(source.path.clone(), setting.line);
            if setting.section.contains(':') {
                let problem =
                    "this file holds several profiles; give each its own --config, or use --compare";
                return Err(Error::new(&origin, problem));
            }
            match honoured(setting.name) {
                Ok(name) => drop(options.given.insert(name, (uncommented(&setting.value).into(), origin))),
                // Haizea's own samples have these, so they deserve no warning.
                Err(_) if reason_to_ignore(setting.name).is_some() => {}
                Err(_) if setting.section.eq_ignore_ascii_case("opennebula") => {}
                Err(problem) => options.warnings.push(format!("{origin}: {problem}")),
            }
        }
        Ok(options)
    }

    /// Lays a flag's value over the file's.
    pub fn set(&mut self, flag: &'static str, name: &str, value: &str) -> Result<(), Error> {
        let name = honoured(name).map_err(|problem| Error::new(&Origin::Flag(flag), problem))?;
        self.given.insert(name, (value.trim().into(), Origin::Flag(flag)));
        Ok(())
    }

    /// An empty value counts as none, so that a flag can take back what the file sets.
    pub(super) fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Result<Option<T>, Error> {
        debug_assert!(OWN.contains(&name), "{name}");
        let Some((value, _)) = self.given.get(name).filter(|(value, _)| !value.is_empty()) else {
            return Ok(None);
        };
        parse(value).map(Some).map_err(|problem| self.error(name, &problem))
    }

    /// The scheduler's settings.
    pub(super) fn scheduling(&self) -> Result<Settings, Error> {
        let given = self.given.iter().filter(|(name, (value, _))| !OWN.contains(name) && !value.is_empty());
        let table: Map<String, Value> =
            given.map(|(name, (value, _))| (name.replace('-', "_"), value.as_str().into())).collect();
        let settings: Settings = serde_path_to_error::deserialize(Lenient::from(Value::from(table)))
            .map_err(|error| {
                self.error(&error.path().to_string().replace('_', "-"), &error.inner().to_string())
            })?;
        settings.check().map_err(|BadSetting { option, range }| {
            self.error(&option.replace('_', "-"), &format!("it must be {}", range.replace('_', "-")))
        })?;
        Ok(settings)
    }

    pub(super) fn error(&self, name: &str, problem: &str) -> Error {
        let unset = || self.file.clone().map_or(Origin::Default, Origin::File);
        let origin = self.given.get(name).map_or_else(unset, |(_, origin)| origin.clone());
        Error::at(&origin, name, problem)
    }

    pub(super) fn path(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        // Configs that Haizea generates write an absent file in this way.
        let path = self.get(name, |path| Ok((path != "None").then(|| self.locate(name, path))))?;
        Ok(path.flatten())
    }

    /// Looks beside the config that names a file, and then, as Haizea does, in the working directory.
    pub(super) fn locate(&self, name: &str, path: &str) -> PathBuf {
        let beside = match self.given.get(name) {
            Some((_, Origin::Line(config, _))) => config.parent().map(|folder| folder.join(path)),
            _ => None,
        };
        beside.filter(|beside| beside.exists()).unwrap_or_else(|| path.into())
    }
}

fn same(known: &str, typed: &str) -> bool {
    known.eq_ignore_ascii_case(&typed.trim().replace('_', "-"))
}

fn reason_to_ignore(typed: &str) -> Option<&'static str> {
    IGNORED.iter().find(|(name, _)| same(name, typed)).map(|(_, reason)| *reason)
}

fn honoured(typed: &str) -> Parsed<&'static str> {
    HONOURED.iter().map(String::as_str).find(|name| same(name, typed)).ok_or_else(|| {
        if let Some(reason) = reason_to_ignore(typed) {
            return format!("{} has no effect: {reason}", shown(typed));
        }
        let nearest = suggest(typed, HONOURED.iter().map(|name| (name, name)), Tolerance::Similar);
        let hint = nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        format!("unknown option {}{hint}", shown(typed))
    })
}

/// Haizea's parser ends a value at a `;` that follows a space. People use `#` for the same.
fn uncommented(value: &str) -> &str {
    let is_comment = |(at, _): &(usize, &str)| value[..*at].ends_with(char::is_whitespace);
    value[..value.match_indices([';', '#']).find(is_comment).map_or(value.len(), |(at, _)| at)].trim_end()
}
