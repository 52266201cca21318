//! Agents that keep their state and their guests' disks in one folder, as on NFS.

use serde_json::json;
use tempfile::tempdir;

use crate::harness::{Process, Zone, wait_until};
use crate::node::{host, ready, resource};

#[test]
fn agents_in_one_folder_run_side_by_side_and_divide_its_file_system() {
    let (folder, hosts) = (tempdir().unwrap(), [host("a"), host("b")]);
    let command = json!(["echo", r#"{"guests": []}"#]);
    let (zone, _worker) = Zone::serving(&format!("report_interval = 1\n[hook]\ncommand = {command}"));
    let start = |host: &str| {
        let mut command = zone.command(&["node", "--driver", "hook", "--host", host]);
        ready(Process::spawn(command.arg("--state-dir").arg(folder.path())))
    };
    let offered_gb = |host: &str| resource(&zone, host, "local_gb");
    let _first = start(&hosts[0]);
    let whole_gb = offered_gb(&hosts[0]);
    assert!(whole_gb >= 2, "the temporary folder is too small to divide");

    let _second = start(&hosts[1]);

    wait_until("each host to offer half", || {
        // The part that grows is read first.
        let offers = [offered_gb(&hosts[1]), offered_gb(&hosts[0])];
        assert!(offers[0] + offers[1] <= whole_gb, "{offers:?} of {whole_gb}");
        offers == [whole_gb / 2; 2]
    });
}
