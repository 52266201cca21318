//! Real guests, under private daemons. `tests/libvirt install` fetches what they need.

use std::fs;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::{Value, json};

use super::super::{Libvirt, Settings};
use super::daemon::Daemon;
use crate::model::Resources;
use crate::node::drivers::{Action, Driver, Found, Guest, Launch, Migration, Power};

pub struct Host {
    pub daemon: Daemon,
    pub driver: Libvirt,
}

impl Host {
    pub fn new(daemon: Daemon) -> Self {
        let settings = Settings {
            connection_uri: daemon.uri(),
            virt_type: "qemu".into(),
            image_dir: daemon.path("images"),
            instance_dir: daemon.path("instances"),
            network: "none".into(),
            ..Settings::default()
        };
        Self { driver: Libvirt::new(&settings).unwrap(), daemon }
    }

    pub async fn found(&self, guest: &Guest) -> Option<Found> {
        self.driver.survey().await.unwrap().guests.into_iter().find(|found| found.guest.uuid == guest.uuid)
    }

    /// Twice, as after a crash of the agent.
    pub async fn take(&self, guest: &Guest, action: Action, expected: Option<Power>) {
        for _ in 0..2 {
            self.driver.perform(guest, &action).await.unwrap_or_else(|error| panic!("{action:?}: {error}"));
            assert_eq!(self.found(guest).await.map(|found| found.state), expected, "after {action:?}");
        }
    }

    pub async fn failure(&self, guest: &Guest, action: Action) -> String {
        self.driver.perform(guest, &action).await.unwrap_err().to_string()
    }

    async fn settles(&self, guest: &Guest, expected: Power) {
        for _ in 0..600 {
            if self.found(guest).await.unwrap().state == expected {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        panic!("the guest never became {expected:?}");
    }
}

pub fn guest(id: &str, image: &str) -> Guest {
    let size = Resources { memory_mb: 32, vcpus: 1, disk_gb: 1, ..Resources::default() };
    Guest { uuid: id.into(), size, image_ref: Some(image.into()), ..Guest::default() }
}

pub fn build() -> Action {
    Action::Build(Launch::default())
}

fn output(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_guest_goes_through_its_whole_life() {
    let host = Host::new(Daemon::start());
    let text = "--all ../<a b='c'>&\"\n\u{ffff}é; list";
    let mut guest = Guest { display_name: Some(format!("Web {text}").into()), ..guest(text, "obliging") };
    let instance_properties =
        json!({"key_data": "ssh-ed25519 AAAA\r\n", "user_data": "I2Nsb3VkLWNvbmZpZwo="});
    let launch = Launch { instance_properties, ..Launch::default() };
    host.take(&guest, Action::Build(launch), Some(Power::Active)).await;
    host.daemon.console_shows("1");
    assert_eq!(host.found(&guest).await.unwrap().guest, guest);

    let seed = host.daemon.files("iso").pop().unwrap();
    let seeded = |name| output(Command::new("isoinfo").args(["-R", "-x", name, "-i"]).arg(&seed));
    assert_eq!(seeded("/user-data"), "#cloud-config\n");
    assert_eq!(
        serde_json::from_str::<Value>(&seeded("/meta-data")).unwrap(),
        json!({"instance-id": text, "local-hostname": "web-all-a-b-c-list", "public-keys": ["ssh-ed25519 AAAA"]})
    );

    host.take(&guest, Action::Pause, Some(Power::Paused)).await;
    host.take(&guest, Action::Unpause, Some(Power::Active)).await;
    host.take(&guest, Action::Suspend, Some(Power::Suspended)).await;
    assert!(host.failure(&guest, Action::Resize).await.contains("only a stopped guest"));
    host.take(&guest, Action::Resume, Some(Power::Active)).await;
    // It did not boot again, and it shuts down by itself.
    host.take(&guest, Action::Stop, Some(Power::Stopped)).await;
    host.daemon.console_shows("1.");

    for (memory_mb, vcpus) in [(64, 3), (48, 2)] {
        guest.size = Resources { memory_mb, vcpus, disk_gb: 2, ..Resources::default() };
        host.take(&guest, Action::Resize, Some(Power::Stopped)).await;
    }
    let mut smaller = guest.clone();
    smaller.size.disk_gb = 1;
    assert!(host.failure(&smaller, Action::Resize).await.contains("needs a disk of 2 GB"));
    host.take(&guest, Action::Start, Some(Power::Active)).await;
    host.daemon.console_shows("1.2");
    assert_eq!(host.found(&guest).await.unwrap().guest, guest);
    let statistics = host.daemon.virsh(&["domstats", "--raw"]);
    for expected in ["balloon.maximum=49152\n", "vcpu.current=2\n", "block.0.capacity=2147483648\n"] {
        assert!(statistics.contains(expected), "no {expected} in {statistics}");
    }

    host.driver.perform(&guest, &Action::Reboot).await.unwrap();
    host.daemon.console_shows("1.2.3");
    // The survey gives what the domain has, whatever its metadata says.
    host.daemon.virsh(&["setmaxmem", "--config", host.daemon.virsh(&["list", "--uuid"]).trim(), "40MiB"]);
    host.driver.perform(&guest, &Action::PowerOff).await.unwrap();
    assert_eq!(host.found(&guest).await.unwrap().guest.size.memory_mb, 40);
    host.driver.perform(&guest, &Action::Start).await.unwrap();
    host.take(&guest, Action::Suspend, Some(Power::Suspended)).await;
    host.take(&guest, Action::Destroy, None).await;
    assert_eq!(fs::read_dir(host.daemon.path("instances")).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn guests_that_fail_exit_hang_or_were_there_before_and_a_daemon_that_dies() {
    let mut host = Host::new(Daemon::start());

    // libvirt finds that the network is missing only when all else is made.
    host.driver.settings.network = "missing".into();
    assert!(host.failure(&guest("vm", "deaf"), build()).await.contains("missing"));
    assert_eq!(host.driver.survey().await.unwrap().guests, []);
    assert_eq!(fs::read_dir(host.daemon.path("instances")).unwrap().count(), 0);
    host.driver.settings.network = "none".into();

    let brief = guest("brief", "brief");
    host.driver.perform(&brief, &build()).await.unwrap();
    host.settles(&brief, Power::Stopped).await;
    host.daemon.console_shows("1.");

    // As if the agent had died between defining it and making its disk.
    fs::remove_file(host.daemon.files("qcow2").pop().unwrap()).unwrap();
    let deaf = guest("brief", "deaf");
    host.take(&deaf, build(), Some(Power::Active)).await;
    host.daemon.console_shows("1.1");

    host.daemon.crash();
    assert!(host.driver.survey().await.unwrap_err().to_string().contains("failed to connect"));
    assert!(host.failure(&deaf, Action::Destroy).await.contains("failed to connect"));
    host.daemon.restart();
    host.settles(&deaf, Power::Active).await;
    host.driver.settings.stop_timeout = 1;
    host.take(&deaf, Action::Stop, Some(Power::Stopped)).await;
    host.daemon.console_shows("1.1");

    // A clone has zonecast's metadata, and is a stranger all the same.
    let (disk, id) = (host.daemon.files("qcow2").pop().unwrap(), "11111111-2222-4333-8444-555555555555");
    let xml =
        host.daemon.virsh(&["dumpxml", "zonecast-brief"]).replace("<name>zonecast-brief", "<name>old one");
    let xml = xml.replace(&format!("<uuid>{}", disk.file_stem().unwrap().display()), &format!("<uuid>{id}"));
    fs::write(host.daemon.path("clone.xml"), xml).unwrap();
    host.daemon.virsh(&["create", host.daemon.path("clone.xml").to_str().unwrap()]);
    let mut stranger = Guest { display_name: Some("old one".into()), image_ref: None, ..guest(id, "") };
    // Its seed counts as a disk, and the sum is rounded up.
    stranger.size.disk_gb = 2;
    assert_eq!(host.found(&stranger).await.unwrap().guest, stranger);
    assert!(host.failure(&stranger, build()).await.contains("did not build"));
    host.take(&stranger, Action::Destroy, None).await;
    assert!(disk.exists());
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_disk_that_both_hosts_see_stays_where_it_is() {
    let (mut source, destination) = (Host::new(Daemon::start()), Host::new(Daemon::start()));
    source.driver.settings.live_migration_uri = destination.daemon.uri();
    let guest = guest("vm", "obliging");
    source.take(&guest, build(), Some(Power::Active)).await;
    source.daemon.console_shows("1");
    source.take(&guest, Action::PowerOff, Some(Power::Stopped)).await;
    let migration =
        Migration { destination: "b".into(), live: false, copy_disks: true, recall: None, assignment: None };
    source.take(&guest, Action::Migrate(migration), None).await;
    source.take(&guest, Action::Destroy, None).await;
    destination.take(&guest, Action::Start, Some(Power::Active)).await;
    source.daemon.console_shows("12");
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_survey_lists_many_guests_with_their_addresses_and_gives_up_on_a_mute_daemon() {
    let folder = tempfile::tempdir().unwrap();
    let driver = |connection_uri: String, limit| {
        let command_timeout = NonZeroU32::new(limit).unwrap();
        Libvirt::new(&Settings { connection_uri, command_timeout, ..Settings::default() }).unwrap()
    };
    let survey = driver("test:///default".into(), 60).survey().await.unwrap();
    assert_eq!(survey.hypervisor_type.as_deref(), Some("TEST"));
    assert_eq!(survey.guests[0].fixed_ips, [IpAddr::from([192, 168, 122, 3])]);

    let domain = |n| {
        format!(
            "<domain type='test'><name>g{n}</name><uuid>{n:032x}</uuid><memory unit='MiB'>{n}</memory>\
             <os><type>hvm</type></os></domain>"
        )
    };
    let node = folder.path().join("node.xml");
    fs::write(&node, format!("<node>{}</node>", (1..=700).map(domain).collect::<String>())).unwrap();
    let guests = driver(format!("test://{}", node.display()), 60).survey().await.unwrap().guests;
    let is_itself = |it: &Guest| it.display_name.as_deref() == Some(&format!("g{}", it.size.memory_mb));
    assert_eq!(guests.iter().filter(|found| is_itself(&found.guest)).count(), 700);

    let socket = folder.path().join("mute");
    let _listener = UnixListener::bind(&socket).unwrap();
    let mute = driver(format!("qemu+unix:///session?socket={}", socket.display()), 1);
    assert!(mute.survey().await.unwrap_err().to_string().contains("did not end within 1s"));
}
