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
    #[allow(dead_code, reason = "only the unit tests migrate")]
    pub fn start_apart_from(other: &Self) -> Self {
        let daemon = Self::prepare();
        assert!(daemon.script("start").arg(other.path("instances")).status().unwrap().success());
        daemon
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

    pub fn restart(&self) {
        assert!(self.script("start").status().unwrap().success());
    }

    #[track_caller]
    pub fn virsh(&self, command: &[&str]) -> String {
        let output = Command::new("virsh").args(["--connect", &self.uri()]).args(command).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The files of this kind in the instance folder.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path("instances")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension() == Some(OsStr::new(extension))).collect()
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

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.script("kill").status();
    }
}
