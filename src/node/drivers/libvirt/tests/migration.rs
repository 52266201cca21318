//! Migrations between two private daemons, by way of a private SSH server.

use std::fs;
use std::process::Command;
use std::time::Duration;

use super::super::attempts::Phase;
use super::super::destination::Destination;
use super::super::recovery::Outcome;
use super::super::transport::Transport;
use super::super::{Libvirt, domain};
use super::daemon::{Daemon, Stall};
use super::live::{Host, build, guest};
use crate::node::StateDir;
use crate::node::drivers::{Action, Driver, Error, Guest, Migration, Power, Recall};

const DESTINATION: &str = "127.0.0.1";

struct Pair {
    source: Host,
    destination: Host,
    state: StateDir,
    guest: Guest,
}

fn migrate(live: bool) -> Action {
    Action::Migrate(Migration {
        destination: DESTINATION.into(),
        live,
        copy_disks: true,
        recall: None,
        assignment: None,
    })
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..1800 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("waited in vain for {what}");
}

impl Pair {
    fn new() -> Self {
        let mut source = Host::new(Daemon::start());
        let destination = Host::new(Daemon::start_apart_from(&source.daemon));
        source.driver.settings.live_migration_uri = destination.daemon.serve_ssh_to(&source.daemon);
        // Each of the two sees a folder of its own there.
        source.driver.settings.migration_socket_dir = source.daemon.path("instances").display().to_string();
        let state = StateDir::open(&source.daemon.path("state"), "source").unwrap();
        let mut pair = Self { source, destination, state, guest: guest("vm", "obliging") };
        pair.restart_driver();
        pair
    }

    fn restart_driver(&mut self) {
        let driver = Libvirt::new(&self.source.driver.settings).unwrap();
        self.source.driver = driver.with_store(self.state.store("migrations")).unwrap();
    }

    async fn boot(&self, stays_running: bool) {
        self.source.driver.perform(&self.guest, &build()).await.unwrap();
        self.source.daemon.console_shows("1");
        if !stays_running {
            self.source.driver.perform(&self.guest, &Action::PowerOff).await.unwrap();
        }
    }

    /// Ends the driver, as stopping the agent does, once a migration has come to a stall.
    async fn interrupt(&mut self, live: bool, stall: Stall) {
        self.destination.daemon.stall(stall);
        let action = migrate(live);
        tokio::select! {
            outcome = self.source.driver.perform(&self.guest, &action) => panic!("{stall:?} was passed: {outcome:?}"),
            () = until("the stall", || self.destination.daemon.has_stalled()) => {}
        }
        self.restart_driver();
    }

    async fn recover(&self) -> Result<Outcome, Error> {
        let driver = &self.source.driver;
        let [attempt] = driver.attempts.all().await.try_into().expect("one attempt is stored");
        driver.recover(&attempt, &Destination::new(&driver.settings, &attempt.destination).unwrap()).await
    }

    async fn assert_stayed(&self, state: Power) {
        assert_eq!(self.source.found(&self.guest).await.unwrap().state, state);
        assert_eq!(self.destination.found(&self.guest).await, None);
        assert_eq!(self.destination.daemon.instance_files(), [""; 0]);
        assert_eq!(self.source.daemon.instance_files(), ["iso", "log", "qcow2"]);
        assert!(self.source.driver.attempts.all().await.is_empty());
    }

    /// Checks that the guest has moved, and then destroys it.
    async fn assert_moved(&self, live: bool) {
        assert_eq!(self.source.found(&self.guest).await, None);
        assert_eq!(self.source.daemon.instance_files(), [""; 0]);
        assert!(self.source.driver.attempts.all().await.is_empty());
        let found = self.destination.found(&self.guest).await.unwrap();
        assert_eq!(
            (&found.guest, found.state),
            (&self.guest, if live { Power::Active } else { Power::Stopped })
        );
        // The count of boots came along on its disk.
        self.destination.driver.perform(&self.guest, &Action::Reboot).await.unwrap();
        self.destination.daemon.console_shows(if live { ".2" } else { "2" });
        self.destination.driver.perform(&self.guest, &Action::Destroy).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_live_migration_goes_through_ssh_and_is_undone_wherever_it_is_interrupted() {
    let mut pair = Pair::new();
    pair.boot(true).await;
    for stall in [Stall::DiskCreated, Stall::DaemonConnecting, Stall::MemorySending] {
        pair.interrupt(true, stall).await;
        assert_eq!(pair.destination.daemon.files("qcow2").len(), 1, "{stall:?}");
        pair.destination.daemon.release();
        assert_eq!(pair.recover().await, Ok(Outcome::Stayed), "{stall:?}");
        pair.assert_stayed(Power::Active).await;
    }

    // With the destination out of reach the guest runs on, and the cleanup waits for that host.
    pair.interrupt(true, Stall::DaemonConnecting).await;
    pair.source.daemon.crash();
    assert!(matches!(pair.recover().await, Err(Error::Undecided(_))));
    pair.source.daemon.restart();
    pair.destination.daemon.stall(Stall::Unreachable);
    assert!(matches!(pair.recover().await, Err(Error::Failed(_))));
    assert_eq!(pair.destination.daemon.files("qcow2").len(), 1);
    pair.destination.daemon.release();
    pair.source.driver.clean_up().await;
    pair.assert_stayed(Power::Active).await;

    pair.interrupt(true, Stall::DiskCreated).await;
    pair.destination.daemon.release();
    fs::write(pair.destination.daemon.path("ssh/log"), "").unwrap();
    pair.source.take(&pair.guest, migrate(true), None).await;
    let log = fs::read_to_string(pair.destination.daemon.path("ssh/log")).unwrap();
    for socket in ["m", "d"] {
        let target = format!("/zonecast/{socket}.tunnelmigrate.dest.zonecast-vm");
        assert!(
            log.lines().any(|line| line.contains("direct_streamlocal") && line.contains(&target)),
            "{log}"
        );
    }
    pair.assert_moved(true).await;
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_cold_migration_is_undone_or_finished_wherever_it_is_interrupted() {
    let mut pair = Pair::new();
    pair.boot(false).await;

    // A file that is there already may be the guest's only disk.
    let disk = pair.source.daemon.files("qcow2").pop().unwrap();
    let in_the_way = pair.destination.daemon.path("instances").join(disk.file_name().unwrap());
    fs::write(&in_the_way, "kept").unwrap();
    assert!(pair.source.failure(&pair.guest, migrate(false)).await.contains("exists"));
    pair.source.driver.clean_up().await;
    assert_eq!(fs::read_to_string(&in_the_way).unwrap(), "kept");
    fs::remove_file(&in_the_way).unwrap();

    pair.interrupt(false, Stall::DiskCreated).await;
    assert!(in_the_way.exists() && pair.source.daemon.files("tmp").len() == 1);
    pair.destination.daemon.release();
    pair.source.driver.clean_up().await;
    pair.assert_stayed(Power::Stopped).await;

    // The daemon finishes this one by itself, and the agent then calls for no action.
    pair.interrupt(false, Stall::DaemonConnecting).await;
    pair.destination.daemon.release();
    until("the guest to leave", || pair.source.daemon.virsh(&["list", "--all", "--name"]).trim().is_empty())
        .await;
    assert!(disk.exists());
    pair.source.driver.clean_up().await;
    pair.assert_moved(false).await;

    // The source's daemon dies after the destination has defined the guest, so both have it.
    pair.boot(false).await;
    pair.interrupt(false, Stall::DaemonConnecting).await;
    let definition = pair.source.daemon.path("guest.xml");
    fs::write(&definition, pair.source.daemon.virsh(&["dumpxml", "zonecast-vm"])).unwrap();
    pair.source.daemon.crash();
    pair.source.daemon.restart();
    pair.destination.daemon.virsh(&["define", definition.to_str().unwrap()]);
    pair.destination.daemon.stall(Stall::Unreachable);
    assert!(matches!(
        pair.source.driver.perform(&pair.guest, &migrate(false)).await,
        Err(Error::Undecided(_))
    ));
    pair.destination.daemon.release();
    pair.source.driver.clean_up().await;
    assert_eq!(pair.source.driver.attempts.all().await[0].phase, Phase::InTransit);
    pair.source.take(&pair.guest, migrate(false), None).await;
    pair.assert_moved(false).await;
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn native_tls_needs_certificates_and_listens_on_one_address() {
    let mut pair = Pair::new();
    pair.source.driver.settings.live_migration_with_native_tls = true;
    pair.boot(true).await;
    let driver = &pair.source.driver;
    let there = Destination::new(&driver.settings, &DESTINATION.into()).unwrap();
    let domain = domain::find(&driver.virsh, "vm").await.unwrap().unwrap();
    let transport = Transport::open(&driver.settings, &driver.virsh, &there, &domain).await.unwrap();
    assert_eq!(
        transport.options(true),
        ["--migrateuri=tcp://127.0.0.1", "--listen-address=127.0.0.1", "--tls"]
    );

    let failure = pair.source.failure(&pair.guest, migrate(true)).await;
    assert!(failure.contains("ca-cert.pem"), "{failure}");
    pair.assert_stayed(Power::Active).await;

    let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
        $new -subj /CN=ca -keyout ca-key.pem -out ca-cert.pem
        for end in server client; do
            $new -subj /CN=$end -CA ca-cert.pem -CAkey ca-key.pem -keyout $end-key.pem -out $end-cert.pem \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
        done
        cp ./*.pem \"$0\"";
    let mut make = Command::new("sh");
    make.args(["-ec", script]).arg(pair.destination.daemon.path("pki"));
    assert!(make.current_dir(pair.source.daemon.path("pki")).output().unwrap().status.success());
    pair.source.take(&pair.guest, migrate(true), None).await;
    pair.assert_moved(true).await;
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_migration_can_be_aborted_and_is_settled_without_a_destination_that_is_down() {
    let recalled = |live, recall| {
        Action::Migrate(Migration {
            destination: DESTINATION.into(),
            live,
            copy_disks: true,
            recall: Some(recall),
            assignment: None,
        })
    };
    let mut pair = Pair::new();
    pair.boot(true).await;
    assert!(pair.source.failure(&pair.guest, recalled(true, Recall::Cancelled)).await.contains("called off"));
    pair.assert_stayed(Power::Active).await;

    pair.destination.daemon.stall(Stall::MemorySending);
    let (driver, action) = (&pair.source.driver, migrate(true));
    let abort = async {
        until("the stall", || pair.destination.daemon.has_stalled()).await;
        driver.perform(&pair.guest, &Action::AbortMigration).await.unwrap();
        pair.destination.daemon.release();
    };
    let (outcome, ()) = tokio::join!(driver.perform(&pair.guest, &action), abort);
    assert!(matches!(outcome, Err(Error::Failed(_))), "{outcome:?}");
    driver.clean_up().await;
    pair.assert_stayed(Power::Active).await;

    driver.perform(&pair.guest, &Action::PowerOff).await.unwrap();
    pair.interrupt(false, Stall::DaemonConnecting).await;
    pair.source.daemon.crash();
    pair.source.daemon.restart();
    pair.destination.daemon.stall(Stall::Unreachable);
    let settle = async |recall| pair.source.driver.perform(&pair.guest, &recalled(false, recall)).await;
    assert!(matches!(settle(Recall::Cancelled).await, Err(Error::Undecided(_))));
    assert!(matches!(settle(Recall::DestinationDown).await, Err(Error::Failed(_))));
    pair.destination.daemon.release();
    pair.source.driver.clean_up().await;
    pair.assert_stayed(Power::Stopped).await;
}
