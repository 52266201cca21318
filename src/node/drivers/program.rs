//! Runs another program, with no shell, within limits of time and output.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::os::fd::AsFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::Error;
use crate::model::mask_credentials;

/// The limit applies to each of the two output streams.
const MAX_OUTPUT_MB: usize = 16;
const MAX_OUTPUT_BYTES: usize = MAX_OUTPUT_MB << 20;
const EXCERPT_CHARS: usize = 500;

/// A time limit, from its option.
pub fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

/// A program and its arguments, not yet started.
pub struct Program {
    /// What errors call it.
    title: String,
    command: Command,
}

/// What a program that ended by itself left.
pub struct Exit {
    title: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Program {
    pub fn new(title: impl Into<String>, path: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(path);
        // They may hold the broker's password.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"ZONECAST_") {
                command.env_remove(name);
            }
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        Self { title: title.into(), command }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Turns translations off, for a program whose output is parsed.
    pub fn untranslated(mut self) -> Self {
        self.command.env("LC_ALL", "C");
        self
    }

    /// Waits for the program itself, not for its pipes, which a child of its own may hold for ever.
    /// Past a limit, if the future is dropped, or if this process dies, its whole process group is killed.
    pub async fn run(mut self, input: &[u8], limit: Duration) -> Result<Exit, Error> {
        let title = self.title;
        let path = self.command.as_std().get_program().to_owned();
        let child = self.command.spawn();
        let mut group = Group(child.map_err(|error| failed!("cannot run {}: {error}", path.display()))?);
        let _watchdog =
            group.watchdog().map_err(|error| failed!("cannot run /bin/sh to watch {title}: {error}"))?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let ended = tokio::time::timeout(limit, converse(&mut group.0, input, &mut stdout, &mut stderr));
        let status = match ended.await {
            Ok(status) => status.map_err(|error| failed!("{title} was killed: {error}"))?,
            Err(_) => return Err(failed!("{title} was killed: it did not end within {limit:?}")),
        };
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ok(Exit { title, status, stdout: text(stdout), stderr: text(stderr) })
    }
}

impl Exit {
    /// The standard output of a program that succeeded.
    pub fn output(self) -> Result<String, Error> {
        if self.status.success() { Ok(self.stdout) } else { Err(self.failure()) }
    }

    /// Says how it ended, with the end of its standard error on one line.
    pub fn failure(&self) -> Error {
        let stderr = mask_credentials(&self.stderr);
        let words = stderr.split(|c: char| c.is_whitespace() || c.is_control());
        let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        let excerpt = match line.char_indices().nth_back(EXCERPT_CHARS) {
            Some((cut, last)) => format!(": …{}", &line[cut + last.len_utf8()..]),
            None if line.is_empty() => line,
            None => format!(": {line}"),
        };
        failed!("{} failed ({}){excerpt}", self.title, self.status)
    }
}

struct Group(Child);

impl Group {
    /// Adds a process that kills the group when its input ends, as it does if this process dies. A
    /// program that outlived the agent would race with the successor that repeats its action.
    fn watchdog(&self) -> io::Result<Watchdog> {
        let leader = self.0.id().and_then(|id| id.try_into().ok()).expect("the child has not been reaped");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read -r line || kill -KILL 0"]).env_clear().process_group(leader);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Watchdog)
    }
}

struct Watchdog(Child);

impl Drop for Watchdog {
    /// The watchdog dies before its input is closed, so what a program has left running is spared.
    fn drop(&mut self) {
        let _ = self.0.start_kill();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // A child that was reaped has no id, so this never hits another process that has reused it.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn converse(
    child: &mut Child,
    input: &[u8],
    stdout: &mut Vec<u8>,
    stderr: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut input_pipe), Some(mut output_pipe), Some(mut error_pipe)) = pipes else {
        unreachable!("all three streams are piped");
    };
    let feed = async move {
        // A program need not read its input.
        let _ = input_pipe.write_all(input).await;
        Ok(())
    };
    let exchange =
        async { tokio::try_join!(feed, collect(&mut output_pipe, stdout), collect(&mut error_pipe, stderr)) };
    let status = tokio::select! {
        status = child.wait() => status?,
        exchanged = exchange => {
            exchanged?;
            child.wait().await?
        }
    };
    collect_rest(output_pipe, stdout)?;
    collect_rest(error_pipe, stderr)?;
    Ok(status)
}

async fn collect(pipe: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>) -> io::Result<()> {
    while pipe.read_buf(bytes).await? > 0 {
        check_size(bytes)?;
    }
    Ok(())
}

/// Takes what lies in the pipe now. It asks the kernel, since the runtime may not have noticed yet.
fn collect_rest(pipe: impl AsFd, bytes: &mut Vec<u8>) -> io::Result<()> {
    let pipe = File::from(pipe.as_fd().try_clone_to_owned()?);
    match pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(bytes) {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
        _ => check_size(bytes),
    }
}

fn check_size(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err(io::Error::other(format!("it wrote more than {MAX_OUTPUT_MB} MiB")));
    }
    Ok(())
}
