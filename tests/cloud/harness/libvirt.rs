//! A libvirt daemon of one test's own, with images of one sector. The driver's unit tests use it too.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libvirt");

/// Where in its sector a guest keeps the count of its boots, as a digit.
const COUNT_AT: usize = 0x100;
/// Adds one to that count, on disk, and writes it to the serial port.
const COUNT_BOOT: &[&[u8]] = &[
    b"\x31\xc0\x8e\xd8\x8e\xc0",     // xor ax, ax; mov ds, ax; mov es, ax
    b"\xfe\x06\x00\x7d",             // inc byte [count]
    b"\xb8\x01\x03\xbb\x00\x7c",     // mov ax, write one sector; mov bx, this sector
    b"\xb9\x01\x00\xb6\x00\xcd\x13", // mov cx, 1; mov dh, 0; int 13h
    b"\xba\x02\x06\xb8\x00\x01\xef", // enable ACPI's power button
    b"\xba\xf8\x03\xa0\x00\x7d\xee", // mov dx, COM1; mov al, [count]; out dx, al
];
const AWAIT_POWER_BUTTON: &[&[u8]] = &[
    b"\xba\x00\x06",         // mov dx, ACPI's status
    b"\xfb\xf4\xed",         // again: sti; hlt; in ax, dx
    b"\xf6\xc4\x01\x74\xf8", // test ah, 1; jz again
];
/// Writes a full stop first.
const SHUT_DOWN: &[&[u8]] = &[
    b"\xba\xf8\x03\xb0.\xee",        // mov dx, COM1; mov al, '.'; out dx, al
    b"\xba\x04\x06\xb8\x00\x20\xef", // mov dx, ACPI's control; mov ax, sleep; out dx, ax
];
const HANG: &[&[u8]] = &[b"\xfa\xf4\xeb\xfd"]; // cli; again: hlt; jmp again

/// Where a migration to a daemon comes to a halt.
#[derive(Debug, Clone, Copy)]
#[allow(dead_code, reason = "the unit tests use them all")]
pub enum Stall {
    /// Every connection fails.
    Unreachable,
    /// Only the source's daemon fails to connect.
    DaemonRefused,
    /// The guest's disk is there, and still empty.
    DiskCreated,
    /// The source's daemon has taken on the migration, and goes on when it is released.
    DaemonConnecting,
    /// The disk has come, and QEMU waits for memory that never does.
    MemorySending,
}

/// Dropping it kills the daemon and its guests.
pub struct Daemon {
    folder: TempDir,
}

impl Daemon {
    /// Its images are `obliging`, which heeds the power button, `deaf`, and `brief`, which exits at once.
    pub fn start() -> Self {
        let daemon = Self::prepare();
        daemon.restart();
        daemon
    }

    /// As on another machine, it has an instance folder of its own at the path of `other`'s.
    pub fn start_apart_from(other: &Self) -> Self {
        let daemon = Self::prepare();
        assert!(daemon.script("start").arg(other.path("instances")).status().unwrap().success());
        daemon
    }

    /// Starts an SSH server for a daemon that is apart from `other`, and returns a `live_migration_uri`.
    pub fn serve_ssh_to(&self, other: &Self) -> String {
        let output = self.script("sshd").arg(other.path("instances")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Puts commands before each run of `ssh` to this daemon, until [`Self::release`].
    pub fn stall(&self, stall: Stall) {
        let commands = match stall {
            Stall::Unreachable => "exit 255",
            Stall::DaemonRefused => "if grep -q libvirtd /proc/$PPID/comm; then exit 255; fi",
            Stall::DiskCreated => "if ls \"$dir\"/instances/*.qcow2 >/dev/null 2>&1; then hold; fi",
            Stall::DaemonConnecting => "if grep -q libvirtd /proc/$PPID/comm; then hold; fi",
            // The memory is forwarded to a listener that reads none of it, and ends with the tunnel.
            Stall::MemorySending => {
                r#"for word; do
                    shift
                    case $word in -L*/m.*)
                        word=${word%%:*}:$dir/ssh/mute
                        rm -f "$dir/ssh/mute"
                        python3 -c 'import socket, sys, time
s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1] + "/mute"); s.listen(); held = s.accept()
open(sys.argv[1] + "/stalled", "w"); time.sleep(600)' "$dir/ssh" &
                        until [ -e "$dir/ssh/mute" ]; do sleep 0.05; done
                    esac
                    set -- "$@" "$word"
                done"#
            }
        };
        let hold = r#"hold() { : >"$dir/ssh/stalled"; while [ -e "$dir/ssh/stall" ]; do sleep 0.05; done; }"#;
        let _ = fs::remove_file(self.path("ssh/stalled"));
        fs::write(self.path("ssh/stall"), format!("dir={}\n{hold}\n{commands}\n", self.path("").display()))
            .unwrap();
    }

    pub fn has_stalled(&self) -> bool {
        self.path("ssh/stalled").exists()
    }

    pub fn release(&self) {
        fs::remove_file(self.path("ssh/stall")).unwrap();
    }

    fn prepare() -> Self {
        // A socket's path must be short, which that of TMPDIR may not be.
        let daemon = Self { folder: TempDir::new_in("/tmp").unwrap() };
        for folder in ["images", "instances"] {
            fs::create_dir(daemon.path(folder)).unwrap();
        }
        let images = [
            ("obliging", vec![COUNT_BOOT, AWAIT_POWER_BUTTON, SHUT_DOWN, HANG]),
            ("deaf", vec![COUNT_BOOT, HANG]),
            ("brief", vec![COUNT_BOOT, SHUT_DOWN, HANG]),
        ];
        for (name, code) in images {
            let mut sector = code.concat().concat();
            sector.resize(510, 0);
            sector[COUNT_AT] = b'0';
            sector.extend(b"\x55\xaa");
            fs::write(daemon.path("images").join(name), sector).unwrap();
        }
        daemon
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn uri(&self) -> String {
        format!("qemu+unix:///session?socket={}", self.path("libvirt/libvirt-sock").display())
    }

    /// Kills the daemon, and leaves its guests running.
    pub fn crash(&self) {
        assert!(self.script("crash").status().unwrap().success());
    }

    /// The command that kills the daemon and its guests, as a power cut does.
    #[allow(dead_code, reason = "the unit tests fence no host")]
    pub fn power_switch(&self) -> Command {
        self.script("kill")
    }

    pub fn restart(&self) {
        assert!(self.script("start").status().unwrap().success());
    }

    #[track_caller]
    pub fn virsh(&self, command: &[&str]) -> String {
        let output = Command::new("virsh").args(["--connect", &self.uri()]).args(command).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The CPUs on which the kernel lets a guest's first vCPU run, and those of its emulator.
    #[allow(dead_code, reason = "the unit tests have no scheduler to choose CPUs")]
    pub fn affinity(&self, domain: &str) -> [String; 2] {
        let pid = fs::read_to_string(self.path(&format!("libvirt/qemu/run/{domain}.pid"))).unwrap();
        let cpus = self.virsh(&["qemu-monitor-command", domain, "--hmp", "info cpus"]);
        let vcpu_thread = cpus.split("thread_id=").nth(1).unwrap().split_whitespace().next().unwrap();
        [vcpu_thread, pid.trim()].map(allowed_cpus)
    }

    /// The files of this kind in the instance folder.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path("instances")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension() == Some(OsStr::new(extension))).collect()
    }

    /// The kind of each thing in the instance folder, but for the folder of a tunnel's sockets.
    pub fn instance_files(&self) -> Vec<String> {
        let paths = fs::read_dir(self.path("instances")).unwrap().map(|entry| entry.unwrap().path());
        let mut kinds: Vec<_> =
            paths.filter_map(|path| Some(path.extension()?.to_str()?.to_owned())).collect();
        kinds.sort();
        kinds
    }

    /// Waits until this is all that the one guest has written to its serial port.
    #[track_caller]
    pub fn console_shows(&self, expected: &str) {
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let shown: String = self.files("log").iter().flat_map(fs::read_to_string).collect();
            if shown == expected {
                return;
            }
            assert!(
                expected.starts_with(&shown) && Instant::now() < deadline,
                "{shown:?} is not {expected:?}"
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn script(&self, verb: &str) -> Command {
        let mut script = Command::new(SCRIPT);
        script.arg(verb).arg(self.folder.path());
        script
    }
}

/// The CPUs on which a thread may run, as in `0-1`.
pub fn allowed_cpus(thread_id: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{thread_id}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().to_owned()
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.script("kill").status();
    }
}
