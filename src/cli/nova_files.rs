//! oslo.config's flags for Nova's configuration.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, value_parser};

use crate::settings::Source;

/// The files and the folders, in the order in which they were given.
#[derive(Clone)]
pub struct NovaFiles(pub Vec<Source>);

const FILE: &str = "config-file";
const FOLDER: &str = "config-dir";

impl FromArgMatches for NovaFiles {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id, source: fn(PathBuf) -> Source| {
            let paths = matches.get_many::<PathBuf>(id).into_iter().flatten().cloned().map(source);
            matches.indices_of(id).into_iter().flatten().zip(paths)
        };
        let mut all: Vec<_> = given(FILE, Source::File).chain(given(FOLDER, Source::Folder)).collect();
        all.sort_by_key(|&(index, _)| index);
        Ok(Self(all.into_iter().map(|(_, source)| source).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|files| *self = files)
    }
}

impl clap::Args for NovaFiles {
    fn augment_args(command: Command) -> Command {
        let path = |id| Arg::new(id).long(id).action(ArgAction::Append).value_parser(value_parser!(PathBuf));
        command
            .arg(
                path(FILE)
                    .value_name("FILE")
                    .help("A nova.conf, read as nova-scheduler reads it. Repeat it to lay one over another"),
            )
            .arg(
                path(FOLDER)
                    .value_name("DIR")
                    .help("A folder whose *.conf are read in the order of their names"),
            )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
