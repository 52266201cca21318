//! A worker, `zonecast node` on a real driver, and the operator's commands.

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::tempdir;

use crate::harness::libvirt::{Daemon, Stall, allowed_cpus};
use crate::harness::{Process, Zone, assert_mentions, unique_id, wait_until};
use crate::node::ready;

const BRISK: &str = "report_interval = 2";

const PINNED: &str = "--spec hw:cpu_policy=dedicated";

/// Options for a host that offers two CPUs.
fn divided(shared: u32, dedicated: u32) -> String {
    format!("[compute]\ncpu_shared_set = {shared}\ncpu_dedicated_set = {dedicated}")
}

fn agent(zone: &Zone, driver: &str, host: &str, state: &Path) -> Process {
    let mut command = zone.command(&["node", "--driver", driver, "--host", host]);
    ready(Process::spawn(command.arg("--state-dir").arg(state)))
}

#[test]
fn a_guest_of_the_example_hook_outlives_its_agent_and_obeys_the_operator() {
    let (folder, host) = (tempdir().unwrap(), unique_id());
    let (guests, state) = (folder.path().join("guests"), folder.path().join("state"));
    let command = json!([concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hook.py"), guests]);
    let zone = Zone::with_settings(&format!("{BRISK}\n[hook]\ncommand = {command}"));
    let (_worker, mut node) = (zone.worker(), agent(&zone, "hook", &host, &state));
    let pid = || {
        let mut files = fs::read_dir(&guests).unwrap().map(|entry| entry.unwrap().path());
        files.find(|path| path.extension() == Some("pid".as_ref())).map(|path| fs::read(path).unwrap())
    };
    assert_mentions(&zone.says(0, "boot web --memory 32M"), &[&host, "active"]);
    let first = pid().unwrap();

    node.terminate();
    let mut node = agent(&zone, "hook", &host, &state);
    assert_mentions(&zone.says(0, "list"), &["web", "active"]);
    assert_eq!(pid().unwrap(), first);

    zone.says(0, "instance suspend web --no-wait");
    node.logged(&["the hook driver cannot suspend a guest"]);
    assert_mentions(&zone.says(0, "instance stop web"), &["stopped"]);
    assert_mentions(&zone.says(0, "instance start web"), &["active"]);
    assert_ne!(pid().unwrap(), first);
    zone.says(0, "delete web");
    assert_eq!(pid(), None);
}

#[test]
fn the_example_hook_keeps_each_guest_to_its_cpus() {
    let (folder, host) = (tempdir().unwrap(), unique_id());
    let guests = folder.path().join("guests");
    let command = json!([concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hook.py"), guests]);
    let zone = Zone::with_settings(&format!("{BRISK}\n[hook]\ncommand = {command}\n{}", divided(0, 1)));
    let (_worker, _node) = (zone.worker(), agent(&zone, "hook", &host, &folder.path().join("state")));
    for (spec, expected) in [(PINNED, "1"), ("", "0")] {
        zone.says(0, format!("boot vm{expected} --memory 32M {spec}").trim_end());
        let mut files = fs::read_dir(&guests).unwrap().map(|entry| entry.unwrap().path());
        let pid_file = files.find(|path| path.extension() == Some("pid".as_ref())).unwrap();
        assert_eq!(allowed_cpus(&fs::read_to_string(pid_file).unwrap()), expected);
        zone.says(0, &format!("delete vm{expected}"));
    }
}

#[test]
fn a_hooks_words_reach_the_command_that_waits_and_show() {
    const FULL: &str = "volume group vg7 is full";
    let (state, host) = (tempdir().unwrap(), unique_id());
    let script = r#"case $(cat) in
        *'"survey"'*) echo '{"guests": [{"uuid": "old", "state": "active"}]}' ;;
        *'"destroy"'*) ;;
        *) echo "https://me:hunter2@images: $0" >&2; exit 1 ;;
    esac"#;
    let zone =
        Zone::with_settings(&format!("{BRISK}\n[hook]\ncommand = {}", json!(["sh", "-c", script, FULL])));
    let (_worker, _node) = (zone.worker(), agent(&zone, "hook", &host, state.path()));
    for (line, instance) in [("boot web --memory 32M", "web"), ("instance reboot old", "old")] {
        assert_mentions(&zone.says(1, line), &[FULL, "me:***@images"]);
        assert_mentions(&zone.says(0, &format!("show {instance}")), &["failed to", FULL]);
    }
}

#[test]
fn a_hook_dies_with_its_agent_and_the_next_agent_repeats_the_action() {
    let (folder, host) = (tempdir().unwrap(), unique_id());
    let (state, pid) = (folder.path().join("state"), folder.path().join("pid"));
    let script = r#"case $(cat) in
        *'"survey"'*) echo '{"guests": []}' ;;
        *) [ -e "$0" ] || { sleep 600 & echo $! >"$0.new"; mv "$0.new" "$0"; wait; } ;;
    esac"#;
    let zone =
        Zone::with_settings(&format!("{BRISK}\n[hook]\ncommand = {}", json!(["sh", "-c", script, pid])));
    let (_worker, node) = (zone.worker(), agent(&zone, "hook", &host, &state));
    zone.says(0, "boot web --memory 32M --no-wait");
    wait_until("the hook to begin", || pid.exists());
    let status = format!("/proc/{}/status", fs::read_to_string(&pid).unwrap().trim());
    let runs = || fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie"));
    assert!(runs());

    drop(node);

    wait_until("the hook's child to end", || !runs());
    agent(&zone, "hook", &host, &state).logged(&["done", "build"]);
}

#[test]
fn a_driver_that_is_badly_set_up_names_the_option() {
    let (zone, state) = (Zone::with_settings("[libvirt]\nvirt_type = 'xen'"), tempdir().unwrap());
    for (driver, option) in [("hook", "`command`"), ("libvirt", "`virt_type`")] {
        let (code, screen) =
            zone.operate(&["node", "--driver", driver, "--state-dir", state.path().to_str().unwrap()]);
        assert_eq!(code, Some(2), "{screen}");
        assert_mentions(&screen, &[option, driver]);
    }
}

mod libvirt {
    use std::os::unix::fs::symlink;

    use super::*;

    fn settings(daemon: &Daemon) -> String {
        let uri = daemon.uri();
        let [images, instances] = ["images", "instances"].map(|name| json!(daemon.path(name)));
        format!(
            "{BRISK}\n[libvirt]\nconnection_uri = '{uri}'\nvirt_type = 'qemu'\nnetwork = 'none'\n\
             image_dir = {images}\ninstance_dir = {instances}\nmigration_socket_dir = {instances}"
        )
    }

    /// The agent of a second host, whose settings override the zone's.
    fn other_agent(zone: &Zone, daemon: &Daemon, host: &str, more_settings: &str) -> Process {
        let own_settings = daemon.path("zonecast.toml");
        fs::write(&own_settings, format!("[DEFAULT]\n{}\n{more_settings}", settings(daemon))).unwrap();
        let mut command = zone.command(&["node", "--driver", "libvirt", "--host", host]);
        command.arg("--config").arg(own_settings).arg("--state-dir").arg(daemon.path("state"));
        ready(Process::spawn(&mut command))
    }

    #[test]
    #[ignore = "needs libvirt and QEMU"]
    fn real_guests_run_on_their_own_cpus_before_and_after_a_move() {
        let source = Daemon::start();
        let destination = Daemon::start_apart_from(&source);
        let uri = destination.serve_ssh_to(&source);
        let zone = Zone::with_settings(&format!(
            "{}\nlive_migration_uri = '{uri}'\n{}",
            settings(&source),
            divided(0, 1)
        ));
        let (from, to) = (unique_id(), unique_id());
        let (_worker, _node) = (zone.worker(), agent(&zone, "libvirt", &from, &source.path("state")));
        let size = "--memory 32M --disk 1G --image obliging";
        let boot = |name, specs: &str| {
            let known = source.virsh(&["list", "--name"]);
            zone.says(0, format!("boot {name} {size} {specs}").trim_end());
            source.virsh(&["list", "--name"]).lines().find(|name| !known.contains(name)).unwrap().to_owned()
        };
        let pinned = boot("db", &format!("{PINNED} --spec hw:emulator_threads_policy=share"));
        let floating = boot("web", "");
        assert_eq!([source.affinity(&pinned), source.affinity(&floating)], [["1", "0"], ["0", "0"]]);
        assert_mentions(&zone.says(3, &format!("boot more {size} {PINNED}")), &["dedicated CPU"]);

        // There the two CPUs have changed roles.
        let _other_node = other_agent(&zone, &destination, &to, &divided(1, 0));
        for (name, domain, expected) in [("db", &pinned, ["0", "1"]), ("web", &floating, ["1", "1"])] {
            assert_mentions(&zone.says(0, &format!("instance migrate {name}")), &[&to]);
            wait_until("the guest to be received", || destination.affinity(domain) == expected);
        }
        let next_boot = destination.virsh(&["dumpxml", "--inactive", &pinned]);
        assert_mentions(&next_boot, &["<vcpupin vcpu='0' cpuset='0'/>", "<emulatorpin cpuset='1'/>"]);
        assert_mentions(&zone.says(0, &format!("boot next {size} {PINNED}")), &[&from]);
    }

    #[test]
    #[ignore = "needs libvirt and QEMU"]
    fn a_move_ends_well_though_its_agent_is_killed_or_stopped() {
        let source = Daemon::start();
        let destination = Daemon::start_apart_from(&source);
        let uri = destination.serve_ssh_to(&source);
        let zone = Zone::with_settings(&format!("{}\nlive_migration_uri = '{uri}'", settings(&source)));
        let (from, to) = (unique_id(), unique_id());
        let start_source = || agent(&zone, "libvirt", &from, &source.path("state"));
        let (_worker, mut node) = (zone.worker(), start_source());
        for name in ["web", "db"] {
            zone.says(0, &format!("boot {name} --memory 32M --disk 1G --image obliging"));
        }
        source.console_shows("11");
        zone.says(0, "instance stop db");
        let mut other_node = other_agent(&zone, &destination, &to, "");
        let has_arrived = |name: &str, state: &str| {
            zone.says(0, "list").lines().any(|row| [name, state, &to].iter().all(|part| row.contains(part)))
        };

        // The guest lands while no agent watches.
        destination.stall(Stall::DaemonConnecting);
        zone.says(0, "instance migrate db --no-wait");
        wait_until("the daemon to take on the move", || destination.has_stalled());
        drop(node);
        node = start_source();
        destination.release();
        other_node.logged(&["done", "receive"]);
        wait_until("db to arrive", || has_arrived("db", "stopped"));

        destination.stall(Stall::MemorySending);
        zone.says(0, "instance migrate web --no-wait");
        wait_until("the memory to be on its way", || destination.has_stalled());
        drop(node);
        destination.stall(Stall::MemorySending);
        node = start_source();
        wait_until("the memory to be on its way again", || destination.has_stalled());
        node.terminate();
        assert_mentions(&node.log(), &["stopping with work under way"]);
        destination.release();
        wait_until("the guest to run on", || source.virsh(&["list"]).contains("running"));
        let node = start_source();
        wait_until("web to arrive", || has_arrived("web", "active"));

        wait_until("the source to be clear", || source.instance_files().is_empty());
        assert_eq!(source.virsh(&["list", "--all", "--name"]).trim(), "");
        assert!(!node.log().contains("the move has failed"));
    }

    #[test]
    #[ignore = "needs libvirt and QEMU"]
    fn a_host_reboots_and_just_the_guests_that_were_running_return() {
        let (daemon, host) = (Daemon::start(), unique_id());
        let state = daemon.path("state");
        // So no guest returns merely because it seems to have crashed.
        let zone = Zone::with_settings(&format!("{}\n[node]\nmax_crash_restarts = 0", settings(&daemon)));
        let (_worker, node) = (zone.worker(), agent(&zone, "libvirt", &host, &state));
        for name in ["web", "idle"] {
            zone.says(0, &format!("boot {name} --memory 32M --disk 1G --image obliging"));
        }
        let consoles = || {
            let mut texts = Vec::from_iter(daemon.files("log").iter().flat_map(fs::read_to_string));
            texts.sort();
            texts
        };
        wait_until("both guests to boot", || consoles() == ["1", "1"]);
        zone.says(0, "instance stop idle");

        drop(node);
        assert!(daemon.power_switch().status().unwrap().success());
        // The kernel's boot id cannot change, so the one that the agent remembers does.
        let stored = state.join(format!("{host}.json"));
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        fs::write(&stored, fs::read_to_string(&stored).unwrap().replace(boot_id.trim(), "earlier")).unwrap();
        daemon.restart();
        assert_eq!(daemon.virsh(&["list", "--name"]).trim(), "");
        let _node = agent(&zone, "libvirt", &host, &state);

        wait_until("web to boot again from its disk", || consoles() == ["1.", "12"]);
        wait_until("web to be listed as active", || zone.says(0, "show web").contains("active"));
        assert_mentions(&zone.says(0, "show idle"), &["stopped"]);
        assert_eq!(daemon.virsh(&["list", "--name"]).split_whitespace().count(), 1);
    }

    /// A host hangs with its guest running. It is fenced, evacuated, comes back and has its leftover cleared.
    /// Returns what the guest has written on its new host, after a last reboot there.
    fn console_after_a_fence(is_shared: bool) -> String {
        let (old, new, switches) = (Daemon::start(), Daemon::start(), tempdir().unwrap());
        let (from, to) = (unique_id(), unique_id());
        if is_shared {
            fs::remove_dir(new.path("instances")).unwrap();
            symlink(old.path("instances"), new.path("instances")).unwrap();
        }
        symlink(old.path(""), switches.path().join(&from)).unwrap();
        let fence =
            json!([old.power_switch().get_program().to_str(), "kill", switches.path().join("{host}")]);
        let zone = Zone::with_settings(&format!(
            "service_down_time = 20\n{}\n[fencing]\ncommand = {fence}\nsilent_time = 20",
            settings(&old)
        ));
        let start_old = || agent(&zone, "libvirt", &from, &old.path("state"));
        let (_worker, node) = (zone.worker(), start_old());
        zone.says(0, "boot web --memory 32M --disk 1G --image obliging");
        old.console_shows("1");
        let _other_node = other_agent(&zone, &new, &to, "");
        let shows = |host: &str, text| zone.says(0, &format!("host show {host}")).contains(text);
        wait_until("the hosts to know their storage", || {
            [&from, &to].iter().all(|host| shows(host, "shared storage") == is_shared)
        });

        drop(node);

        let boots = if is_shared { "12" } else { "1" };
        wait_until("web to run on the other host", || shows(&to, "active"));
        new.console_shows(boots);
        old.restart();
        assert_eq!(old.virsh(&["list", "--name"]).trim(), "", "the fence has stopped the guest");
        let _node = start_old();
        wait_until("the old host to report its leftover", || shows(&from, "leftovers"));
        let clear = |flag: &str| zone.says(0, &format!("instance clear-leftovers {from} {flag}"));
        assert_mentions(&clear("--dry-run"), &["would be cleared", &to]);
        assert_mentions(&old.virsh(&["list", "--all"]), &["shut off"]);
        assert_eq!(old.files("log").iter().flat_map(fs::read_to_string).collect::<String>(), boots);

        assert_mentions(&clear("--json"), &[r#""outcome":"cleared""#]);
        assert_eq!(old.virsh(&["list", "--all", "--name"]).trim(), "");
        assert_eq!(old.files("qcow2").len(), usize::from(is_shared));
        zone.says(0, "instance reboot web");
        let console = || new.files("log").iter().flat_map(fs::read_to_string).collect::<String>();
        wait_until("web to boot again", || console().len() == boots.len() + 2);
        console()
    }

    #[test]
    #[ignore = "needs libvirt and QEMU"]
    fn a_fenced_hosts_guest_goes_on_from_its_shared_disk_and_has_no_double() {
        assert_eq!(console_after_a_fence(true), "12.3");
    }

    #[test]
    #[ignore = "needs libvirt and QEMU"]
    fn a_fenced_hosts_guest_starts_from_its_image_and_has_no_double() {
        assert_eq!(console_after_a_fence(false), "1.2");
    }

    #[test]
    #[ignore = "needs libvirt and QEMU"]
    fn a_real_guest_outlives_its_agent_and_its_daemon_and_obeys_the_operator() {
        let (daemon, host) = (Daemon::start(), unique_id());
        let state = daemon.path("state");
        let zone = Zone::with_settings(&settings(&daemon));
        let (_worker, node) = (zone.worker(), agent(&zone, "libvirt", &host, &state));
        // The BIOS does not boot from a disk as small as the image.
        assert_mentions(
            &zone.says(0, "boot web --memory 32M --disk 1G --image obliging"),
            &[&host, "active"],
        );
        daemon.console_shows("1");

        drop(node);
        let _node = agent(&zone, "libvirt", &host, &state);
        daemon.crash();
        wait_until("the host to close", || zone.says(0, "hosts").contains("failing"));
        assert_mentions(&zone.says(0, "list"), &["web", "unknown"]);
        daemon.restart();

        for (verb, state, console) in [
            ("suspend", "suspended", "1"),
            ("resume", "active", "1"),
            ("stop", "stopped", "1."),
            ("start", "active", "1.2"),
        ] {
            assert_mentions(&zone.says(0, &format!("instance {verb} web")), &[state]);
            daemon.console_shows(console);
        }
        zone.says(0, "delete web");
        assert_eq!(daemon.virsh(&["list", "--all", "--name"]).trim(), "");
        let left = fs::read_dir(daemon.path("instances")).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(Vec::from_iter(left), [".zonecast-hosts"]);
    }
}
