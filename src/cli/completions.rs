//! `zonecast completions`: a script by which a shell completes commands and flags.

use std::io::{self, Write};

use clap_complete::Shell;

use super::ExitReason;

const EXAMPLES: &str = "\
Examples:
  zonecast completions bash > ~/.local/share/bash-completion/completions/zonecast
  zonecast completions zsh > ~/.zfunc/_zonecast
  zonecast completions fish > ~/.config/fish/completions/zonecast.fish";

/// Print a script by which a shell completes commands and flags
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args, mut commands: clap::Command) -> Result<(), ExitReason> {
    // Writing straight to a closed pipe would panic.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut commands, "zonecast", &mut script);
    io::stdout().write_all(&script).map_err(ExitReason::Output)
}
