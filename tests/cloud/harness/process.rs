//! A child process whose output is kept, and which does not outlive its test.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{PATIENCE, assert_mentions, wait_for, wait_until};

/// The binary under test, with none of the developer's own settings.
pub fn zonecast() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonecast"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ZONECAST_")) {
        command.env_remove(name);
    }
    command.env_remove("RUST_LOG");
    command
}

/// Dropping it kills it, and shows its last output if the test is failing.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The whole lines that it has written so far, to either stream.
    pub fn log(&self) -> String {
        let mut log = String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into_owned();
        log.truncate(log.rfind('\n').map_or(0, |end| end + 1));
        log
    }

    /// The log of a worker that has `use_json` on. It checks that every line is JSON.
    pub fn json_log(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.log().lines().map(parse).collect()
    }

    /// A counter from the last line of such a log, once the worker has exited.
    pub fn final_count(&self, name: &str) -> u64 {
        let last = self.json_log().pop().expect("a log line");
        last[name].as_u64().unwrap_or_else(|| panic!("no {name} in {last}"))
    }

    /// Waits for a line that has all of these parts.
    #[track_caller]
    pub fn logged(&mut self, parts: &[&str]) -> String {
        wait_for(&format!("a log line with {parts:?}"), || {
            let exited = self.exit_status();
            let log = self.log();
            let line = log.lines().find(|line| parts.iter().all(|part| line.contains(part)));
            assert!(line.is_some() || exited.is_none(), "it exited without logging {parts:?}");
            line.map(str::to_owned)
        })
    }

    /// The status code of a GET on the address that a worker says it listens on.
    pub fn http_status(&mut self, path: &str) -> u16 {
        self.http_get(path).split(' ').nth(1).and_then(|code| code.parse().ok()).expect("an HTTP status line")
    }

    /// The whole response to such a GET.
    pub fn http_get(&mut self, path: &str) -> String {
        let line = self.logged(&["serving HTTP"]);
        let mut words = line.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ':');
        let address: SocketAddr = words.find_map(|word| word.parse().ok()).expect("an address");
        let mut stream = TcpStream::connect(address).expect("the worker's HTTP port is open");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    pub fn wait_ready(&mut self) {
        wait_until("/readyz to answer 200", || self.http_status("/readyz") == 200);
    }

    pub fn signal(&self, name: &str) {
        // The shell's own `kill` is there even where no package provides the program.
        let kill = format!("kill -s {name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGTERM, and checks that it exits with success.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.signal("TERM");
        self.succeeds();
    }

    /// Waits for it to exit with success, and returns its output.
    #[track_caller]
    pub fn succeeds(&mut self) -> String {
        let status = wait_for("the process to exit", || self.exit_status());
        assert!(status.success(), "{status}");
        self.log()
    }

    /// Waits for it to exit with an error that is no panic or signal, and returns its output.
    #[track_caller]
    pub fn fails(&mut self) -> String {
        let status = wait_for("the process to exit", || self.exit_status());
        assert!(matches!(status.code(), Some(1..=100)), "{status}");
        self.log()
    }

    /// Waits for it to exit with this code, and checks that its output has all of these parts.
    #[track_caller]
    pub fn ends(mut self, code: i32, parts: &[&str]) {
        let status = wait_for("the process to exit", || self.exit_status());
        assert_eq!(status.code(), Some(code), "{}", self.log());
        assert_mentions(&self.log(), parts);
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- process {} wrote:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
