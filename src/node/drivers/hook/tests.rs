use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::model::{Evacuation, Resources};
use crate::node::drivers::{Launch, Migration, Power};

/// A hook and a folder of its own, which a script finds in `$1`.
struct Script {
    hook: Hook,
    folder: TempDir,
}

impl Script {
    fn new(script: &str) -> Self {
        Self::of(&["sh", "-c", script, "hook"])
    }

    fn of(command: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let command = command.iter().copied().chain(folder.path().to_str()).map(String::from).collect();
        Self { hook: Hook::new(&Settings { command, ..Settings::default() }, "h1".into()).unwrap(), folder }
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    async fn failure(&self, action: Action) -> String {
        self.hook.perform(&guest("vm"), &action).await.unwrap_err().to_string()
    }

    /// The process whose id the script wrote to `$1/pid`.
    async fn child(&self) -> i32 {
        loop {
            if let Ok(id) = self.file("pid").trim().parse() {
                return id;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

fn guest(id: &str) -> Guest {
    let size = Resources { memory_mb: 512, vcpus: 1, disk_gb: 2, ..Resources::default() };
    Guest { uuid: id.into(), size, ..Guest::default() }
}

fn runs(id: i32) -> bool {
    procfs::process::Process::new(id).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

async fn ends(id: i32) {
    let ended = async {
        while runs(id) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), ended).await.expect("the process ends");
}

#[tokio::test]
async fn a_hook_reads_the_documented_json() {
    let script = Script::new(r#"cat >"$1/input""#);
    let migration =
        Migration { destination: "h2".into(), live: true, copy_disks: false, recall: None, assignment: None };
    script.hook.perform(&guest("$(x) 'y'"), &Action::Migrate(migration)).await.unwrap();
    let expected = json!({
        "version": 1, "host": "h1", "action": "migrate", "destination": "h2", "live": true, "copy_disks": false,
        "guest": {
            "uuid": "$(x) 'y'", "size": {"memory_mb": 512, "vcpus": 1, "disk_gb": 2}, "display_name": null,
            "flavor": null, "image_ref": null, "image_properties": {}, "project_id": null, "user_id": null,
            "reservation_id": null, "group": null, "lease_id": null,
        },
    });
    assert_eq!(serde_json::from_str::<Value>(&script.file("input")).unwrap(), expected);
}

#[tokio::test]
async fn a_hook_gives_its_hardware_and_is_told_a_guests() {
    let survey = json!({
        "guests": [{"uuid": "vm", "state": "active", "pci_addresses": ["0000:18:00.0"],
                    "assignment": {"numa": [{"host_cell": 1, "vcpus": [0], "memory_mb": 512, "pinning": {"0": 3}}]}}],
        "cells": [{"id": 1, "cpuset": [2, 3], "memory": 1024}],
        "pci_devices": [{"address": "0000:18:00.0", "vendor_id": "10de", "product_id": "20b5", "dev_type": "type-PCI"}],
    });
    let script = Script::new(&format!(r#"cat >"$1/input"; echo '{survey}'"#));
    let Survey { cells, pci_devices, mut guests, .. } = script.hook.survey().await.unwrap();
    assert_eq!((cells[0].cpuset.to_string(), &*pci_devices[0].product_id), ("2-3".into(), "20b5"));

    let guest = Guest { shared_cpus: [(1, [2].into_iter().collect())].into(), ..guests.remove(0).guest };
    script.hook.perform(&guest, &Action::Start).await.unwrap();
    let input: Value = serde_json::from_str(&script.file("input")).unwrap();
    assert_eq!(input["guest"]["shared_cpus"], json!({"1": [2]}));
    for key in ["assignment", "pci_addresses"] {
        assert_eq!(input["guest"][key], survey["guests"][0][key]);
    }
}

#[tokio::test]
async fn a_failure_says_how_the_hook_ended() {
    let cases = [
        ("echo 'no room' >&2; echo on disk >&2; exit 1", "the hook failed (exit status: 1): no room on disk"),
        ("exit 3", "the hook driver cannot pause a guest"),
        ("kill -KILL $$", "the hook failed (signal: 9 (SIGKILL))"),
        ("yes", "the hook was killed: it wrote more than 16 MiB"),
        ("yes >&2", "the hook was killed: it wrote more than 16 MiB"),
    ];
    for (script, expected) in cases {
        assert_eq!(Script::new(script).failure(Action::Pause).await, expected);
    }
    let long = Script::new("seq 100000 >&2; exit 1").failure(Action::Pause).await;
    assert!(long.len() < 600 && long.ends_with("99999 100000"), "{long}");
    let missing = Script::of(&["/no/such hook"]).failure(Action::Pause).await;
    assert!(missing.starts_with("cannot run /no/such hook: No such file"), "{missing}");
}

#[tokio::test]
async fn a_hook_that_is_late_or_given_up_is_killed_with_its_children() {
    let mut late = Script::new(r#"sleep 600 & echo $! >"$1/pid"; wait"#);
    late.hook.settings.timeout = NonZeroU32::new(2).unwrap();
    assert_eq!(late.failure(Action::Start).await, "the hook was killed: it did not end within 2s");
    ends(late.child().await).await;

    let given_up = Script::new(r#"sleep 600 & echo $! >"$1/pid"; wait"#);
    let child = tokio::select! {
        failure = given_up.failure(Action::Start) => panic!("{failure}"),
        child = given_up.child() => child,
    };
    ends(child).await;
}

#[tokio::test]
async fn a_guest_that_holds_the_pipes_delays_nothing_and_lives_on() {
    let script = Script::new(r#"exec 3<&0; sleep 600 <&3 & echo $! >"$1/pid"; echo '{"guests": []}'"#);
    let unread = Launch { admin_password: json!("x".repeat(1 << 20)), ..Launch::default() };
    for is_survey in [true, false] {
        match is_survey {
            true => assert_eq!(script.hook.survey().await.unwrap(), Survey::default()),
            false => script.hook.perform(&guest("vm"), &Action::Build(unread.clone())).await.unwrap(),
        }
        let child = script.child().await;
        assert!(runs(child));
        let child = rustix::process::Pid::from_raw(child).unwrap();
        rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();
    }
}

#[tokio::test]
async fn a_hook_that_repeats_its_input_gives_no_secret_away() {
    let launch = Launch {
        admin_password: json!("pw\"1"),
        injected_files: json!([["/etc/motd", "c2VjcmV0LWZpbGU="]]),
        instance_properties: json!({"user_data": "IyEKc2VjcmV0LWxpbmUK", "key_data": "ssh-ed25519 secret-key"}),
        ..Launch::default()
    };
    let script = Script::new(r#"cat >&2; echo 'pw"1' secret-line secret-file >&2; exit 1"#);
    let failure = script.failure(Action::Build(launch)).await;
    assert!(failure.contains(r#""admin_password":"***""#) && failure.ends_with("*** *** ***"), "{failure}");
    assert!(["secret", "pw", "c2Vj", "IyEK"].iter().all(|secret| !failure.contains(secret)), "{failure}");
}

#[tokio::test]
async fn a_bad_survey_is_an_error_and_never_an_empty_host() {
    let cases = [
        ("", "EOF"),
        ("{}", "missing field `guests`"),
        (r#"{"guests": []} done"#, "trailing characters"),
        (r#"{"guests": [{"state": "active"}]}"#, "guests[0] needs a `uuid`"),
        (r#"{"guests": [{"uuid": "a", "state": "up"}]}"#, "guests[0].state: unknown variant `up`"),
        (r#"{"guests": [{"uuid": "a", "state": "active"}, {"uuid": "a", "state": "active"}]}"#, "guests[1]"),
        (r#"{"guests": [{"uuid": "a", "state": "active", "size": {"vcpus": -1}}]}"#, "negative"),
        (
            r#"{"guests": [], "cells": [{"cpuset": [0]}, {"id": 1, "cpuset": [0]}]}"#,
            ": cells[1].cpuset: CPU 0 is in two",
        ),
        (
            r#"{"guests": [], "pci_devices": [{"address": "18:00.0", "vendor_id": "10de", "product_id": "20b5", "dev_type": "type-PF"}]}"#,
            "pci_devices[0] needs an `address`",
        ),
    ];
    for (output, expected) in cases {
        let failure = Script::new(&format!("echo '{output}'")).hook.survey().await.unwrap_err().to_string();
        assert!(failure.contains(expected), "{output}: {failure}");
    }
    assert!(Script::new(r#"echo '{"guests": []}'; exit 3"#).hook.survey().await.is_err());
}

#[tokio::test]
async fn the_example_hook_runs_a_guest_through_its_life() {
    let example = Script::of(&[concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hook.py")]);
    let guest = guest("../a b");
    let stopped = Evacuation { from: "h2".into(), is_stopped: true, ..Evacuation::default() };
    let steps = [
        (Action::Build(Launch::default()), Some(Power::Active)),
        (Action::Build(Launch::default()), Some(Power::Active)),
        (Action::Stop, Some(Power::Stopped)),
        (Action::Start, Some(Power::Active)),
        (Action::ClearLeftover, None),
        (Action::Build(Launch { evacuation: Some(stopped), ..Launch::default() }), Some(Power::Stopped)),
        (Action::Destroy, None),
        (Action::Destroy, None),
    ];
    for (action, expected) in steps {
        example.hook.perform(&guest, &action).await.unwrap();
        let found = example.hook.survey().await.unwrap().guests.pop();
        assert_eq!(found.map(|it| (it.guest, it.state)), expected.map(|state| (guest.clone(), state)));
    }
    assert_eq!(example.failure(Action::Suspend).await, "the hook driver cannot suspend a guest");
}
