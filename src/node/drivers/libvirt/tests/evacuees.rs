//! Real guests whose disks pass from one host to another.

use std::fs;

use super::super::{Libvirt, Settings};
use super::daemon::Daemon;
use super::live::{Host, build, guest};
use crate::model::Evacuation;
use crate::node::drivers::{Action, Driver, Launch, Power};
use crate::node::machine::storage_id_path;

fn evacuate(storage: Option<&str>, is_stopped: bool) -> Action {
    let evacuation = Evacuation {
        from: "old".into(),
        storage: storage.map(Into::into),
        is_stopped,
        ..Evacuation::default()
    };
    Action::Build(Launch { evacuation: Some(evacuation), ..Launch::default() })
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn an_evacuee_keeps_its_disk_through_failures_and_whatever_its_old_host_does() {
    let (old, mut new) = (Host::new(Daemon::start()), Host::new(Daemon::start()));
    let instance_dir = old.daemon.path("instances");
    new.driver =
        Libvirt::new(&Settings { instance_dir: instance_dir.clone(), ..new.driver.settings.clone() })
            .unwrap();
    let (mut vm, shared) = (guest("vm", "deaf"), evacuate(Some("nfs"), false));
    old.driver.perform(&vm, &build()).await.unwrap();
    old.daemon.console_shows("1");
    old.driver.perform(&vm, &Action::PowerOff).await.unwrap();

    // The guest is older than the folder's id, so it is a survey that records its disk.
    let id_path = storage_id_path(&instance_dir);
    fs::create_dir(id_path.parent().unwrap()).unwrap();
    fs::write(id_path, "nfs\n").unwrap();
    assert!(new.failure(&vm, shared.clone()).await.contains("its disk is not in"));
    assert_eq!(old.driver.survey().await.unwrap().shared_storage.as_deref(), Some("nfs"));

    // libvirt finds that the network is missing only when it has the disk.
    new.driver.settings.network = "missing".into();
    assert!(new.failure(&vm, shared.clone()).await.contains("missing"));
    old.take(&vm, shared.clone(), Some(Power::Active)).await;
    old.daemon.console_shows("12");
    old.driver.perform(&vm, &Action::PowerOff).await.unwrap();

    new.driver.settings.network = "none".into();
    new.take(&vm, evacuate(Some("nfs"), true), Some(Power::Stopped)).await;
    old.failure(&vm, Action::Start).await;
    old.take(&vm, Action::Destroy, None).await;
    assert_eq!(old.daemon.instance_files(), ["iso", "log", "qcow2"]);

    // A leftover serves again, as the instance now is.
    vm.size.memory_mb = 48;
    new.take(&vm, evacuate(None, false), Some(Power::Active)).await;
    old.daemon.console_shows("123");
    assert_eq!(new.found(&vm).await.unwrap().guest, vm);

    // Its disk is the instance's only one, as after a migration that was cut short.
    new.take(&vm, Action::ClearLeftover, None).await;
    old.take(&vm, shared, Some(Power::Active)).await;
    old.daemon.console_shows("1234");
    old.take(&vm, Action::Destroy, None).await;
    assert!(old.daemon.instance_files().is_empty());
    assert_eq!(fs::read_dir(instance_dir.join(".zonecast-disks")).unwrap().count(), 0);
}
