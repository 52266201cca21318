//! A request that kills every worker that plans it.

use std::path::Path;
use std::process::Command;

use crate::harness::{Process, Tally, Zone, assert_mentions, boot, broker, report, wait_for};

#[test]
fn a_request_that_aborts_real_workers_is_rejected_and_its_neighbours_are_placed() {
    let zone = Zone::new();
    zone.worker().terminate();
    zone.report([report("h1", 20)]);
    let innocents: Vec<_> = (0..20).map(|n| boot(&[&format!("vm-{n}")])).collect();
    let poison = boot(&["poison"]).with("args.filter_properties.scheduler_hints.crash", "yes");
    zone.cast(innocents[..10].iter().chain([&poison]).chain(&innocents[10..]));

    let program =
        Path::new(env!("CARGO_BIN_EXE_zonecast")).with_file_name("examples").join("crashing_worker");
    assert!(program.exists(), "run `cargo build --examples` first");
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("crash.toml");
    std::fs::write(&settings, "[filter_scheduler]\nenabled_filters = ['CrashFilter']").unwrap();
    let mut command = Command::new(program);
    // Any core dump goes with the folder.
    command.env_clear().current_dir(&folder).args(["worker", "--url", &broker::url()]);
    command.arg("--config").arg(zone.config.path()).arg("--config").arg(settings);

    let (mut worker, mut crashes) = (Process::spawn(&mut command), 0);
    let rejected = zone.name(".rejected.kept");
    wait_for("the request to be rejected", || {
        if let Some(status) = worker.exit_status() {
            assert_eq!(status.code(), None, "it should have aborted");
            (worker, crashes) = (Process::spawn(&mut command), crashes + 1);
        }
        (zone.client.inspect(&rejected).message_count() > 0).then_some(())
    });

    assert_eq!(crashes, 5, "twice among its neighbours, and three times alone");
    assert_eq!(zone.tally_all(Tally::default(), &innocents).audit(20)["h1"].len(), 20);
    worker.terminate();
    let (delivery, cause) = zone.rejected();
    assert_eq!(delivery.data, poison.bytes());
    assert_mentions(&cause, &["alone in a worker 3 times"]);
    assert_eq!((zone.client.inspect(&rejected).message_count(), zone.unfinished_requests()), (0, 0));
}
