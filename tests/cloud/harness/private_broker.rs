//! A broker or a cluster that one test has to itself, and may hurt.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker");

/// One test at a time, since starting a broker takes a whole core.
static TURN: Mutex<()> = Mutex::new(());

/// Dropping it kills it. Declare it before the zones on it, so that it goes last.
pub struct PrivateBroker {
    /// The members' URLs.
    pub urls: Vec<String>,
    members: Vec<PathBuf>,
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl PrivateBroker {
    pub fn start() -> Self {
        Self::launch("start", &["."])
    }

    pub fn cluster_of_three() -> Self {
        Self::launch("cluster", &["1", "2", "3"])
    }

    fn launch(action: &str, members: &[&str]) -> Self {
        let (_turn, folder) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), TempDir::new().unwrap());
        let members = members.iter().map(|member| folder.path().join(member)).collect();
        let mut broker = Self { urls: Vec::new(), members, folder, _turn };
        let urls = run(Command::new(SCRIPT).arg(action).arg(broker.folder.path()));
        broker.urls = urls.lines().map(str::to_owned).collect();
        broker
    }

    /// A `transport_url` that names every member, in order.
    pub fn transport_url(&self) -> String {
        let hosts: Vec<_> = self.urls.iter().filter_map(|url| url.split('/').nth(2)).collect();
        format!("rabbit://{}/", hosts.join(","))
    }

    /// A member's name in the cluster.
    pub fn node_name(&self, member: usize) -> String {
        format!("zonecast-{}@localhost", self.urls[member].split([':', '/']).nth_back(1).expect("a port"))
    }

    /// Sends a member SIGKILL.
    pub fn kill(&self, member: usize) {
        run(Command::new(SCRIPT).arg("kill").arg(&self.members[member]));
    }

    /// Has the first member write down the names of its new queues and streams, as it would by
    /// itself within seconds. RabbitMQ 3.10 forgets them if it is killed before that.
    pub fn save_names(&self) {
        self.ctl(&["eval", "[dets:sync(Table) || Table <- dets:all()]."]);
    }

    /// The file or folder at this path among the first member's data. Each part is the start of a name.
    pub fn data_path(&self, parts: &[&str]) -> PathBuf {
        let node = self.members[0].join("data").join(self.node_name(0));
        parts.iter().fold(node, |folder, part| {
            let mut entries = folder.read_dir().unwrap().map(Result::unwrap);
            entries.find(|entry| entry.file_name().to_string_lossy().starts_with(part)).expect(part).path()
        })
    }

    /// Starts a member again, with its ports and its data.
    pub fn revive(&self, member: usize) {
        run(Command::new(SCRIPT).arg("start").arg(&self.members[member]));
    }

    /// Runs `rabbitmqctl` on the first member, and returns what it printed.
    pub fn ctl(&self, arguments: &[&str]) -> String {
        run(Command::new(SCRIPT).arg("ctl").arg(&self.members[0]).arg("--silent").args(arguments))
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        let _ = Command::new(SCRIPT).arg("kill").arg(self.folder.path()).status();
    }
}

/// The script has deadlines of its own.
fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
