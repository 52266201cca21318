//! Talks to one libvirt daemon through `virsh`.

use std::time::Duration;

use uuid::Uuid;

use crate::node::drivers::Error;
use crate::node::drivers::program::{Exit, Program};

/// Keeps a batch well below the kernel's limit on one argument, 128 KiB.
const COMMANDS_PER_BATCH: usize = 600;

#[derive(Clone)]
pub struct Virsh {
    pub uri: String,
    pub limit: Duration,
}

impl Virsh {
    pub fn within(&self, limit: Duration) -> Self {
        Self { uri: self.uri.clone(), limit }
    }

    /// Runs one command. Each value follows the name of its option, so none is taken for one.
    pub async fn run(&self, command: &[&str]) -> Result<String, Error> {
        self.feed(command, "").await
    }

    /// Runs one command about a domain.
    pub async fn on(&self, domain: Uuid, verb: &str, arguments: &[&str]) -> Result<(), Error> {
        self.run(&[&[verb, "--domain", &domain.to_string()], arguments].concat()).await.map(drop)
    }

    /// Runs one command that reads `/dev/stdin`.
    pub async fn feed(&self, command: &[&str], input: &str) -> Result<String, Error> {
        self.spawn(command[0], command, input).await?.output()
    }

    /// Runs many commands in few processes, and returns what each printed. It fails if any does.
    /// virsh splits them into words, so they must hold no outsider's text.
    pub async fn batch(&self, commands: &[String]) -> Result<Vec<String>, Error> {
        match self.try_batch(commands).await? {
            (outputs, None) => Ok(outputs),
            (_, Some(error)) => Err(error),
        }
    }

    /// Goes on after a command that fails, which prints nothing, and returns the first error too.
    pub async fn try_batch(&self, commands: &[String]) -> Result<(Vec<String>, Option<Error>), Error> {
        // No guest's description can hold a divider that is made up now.
        let divider = format!("{:032x}", fastrand::u128(..));
        let (mut outputs, mut error) = (Vec::new(), None);
        for commands in commands.chunks(COMMANDS_PER_BATCH) {
            let script: Vec<_> =
                commands.iter().map(|command| format!("{command}; echo {divider}")).collect();
            let verb = commands[0].split(' ').next().unwrap_or_default();
            let exit = self.spawn(verb, &[&script.join("; ")], "").await?;
            if !exit.status.success() || exit.stdout.matches(&divider).count() != commands.len() {
                return Err(exit.failure());
            }
            // The exit code is only the last command's.
            if let Some(line) = exit.stderr.lines().find(|line| line.starts_with("error:")) {
                error.get_or_insert(failed!("`virsh {verb}` failed: {line}"));
            }
            outputs.extend(exit.stdout.split(&divider).take(commands.len()).map(|it| it.trim().to_owned()));
        }
        Ok((outputs, error))
    }

    async fn spawn(&self, verb: &str, arguments: &[&str], input: &str) -> Result<Exit, Error> {
        let virsh = Program::new(format!("`virsh {verb}`"), "virsh").untranslated();
        virsh
            .args(["--quiet", "--connect", &self.uri])
            .args(arguments)
            .run(input.as_bytes(), self.limit)
            .await
    }
}
