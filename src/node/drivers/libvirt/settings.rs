//! The options of the libvirt driver.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The [libvirt driver](drivers.md#libvirt). In the options for migration, `%s` stands for the destination's
/// name, as in Nova.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The daemon, which must be on this machine. An empty value means the default.
    pub connection_uri: String,
    /// `kvm`, `qemu` (emulation, which is slow), or `auto` for KVM where libvirt offers it.
    pub virt_type: String,
    /// The images, which guests' disks go on reading.
    pub image_dir: PathBuf,
    /// The guests' disks, seeds and console logs.
    pub instance_dir: PathBuf,
    /// A libvirt network's name, `bridge:NAME`, or `none`.
    pub network: String,
    /// The destination's daemon, also for cold moves.
    pub live_migration_uri: String,
    /// Sends a running guest with [QEMU's TLS](drivers.md#migration), and not through SSH.
    pub live_migration_with_native_tls: bool,
    /// Holds the folder `zonecast`, with the sockets that SSH forwards for a live migration. It must be the
    /// same on all hosts.
    pub migration_socket_dir: String,
    /// Where a running guest's memory and disks are sent, if not through SSH. Without TLS they are
    /// unencrypted. With TLS, empty means `tcp://%s`.
    pub migration_data_uri: String,
    /// Where the destination listens for them. Empty means the address in `migration_data_uri`.
    pub migration_listen_address: String,
    /// Seconds that a guest has to shut down before its power is cut.
    pub stop_timeout: u32,
    /// Seconds for each run of `virsh` or `qemu-img`.
    pub command_timeout: NonZeroU32,
    /// Seconds for suspending, for resuming and for each step of a migration.
    pub transfer_timeout: NonZeroU32,
}

pub const DEFAULT_URI: &str = "qemu:///system";

impl Default for Settings {
    fn default() -> Self {
        Self {
            connection_uri: DEFAULT_URI.to_owned(),
            virt_type: "auto".to_owned(),
            image_dir: "/var/lib/zonecast/images".into(),
            instance_dir: "/var/lib/zonecast/instances".into(),
            network: "default".to_owned(),
            live_migration_uri: "qemu+ssh://%s/system".to_owned(),
            live_migration_with_native_tls: false,
            migration_socket_dir: "/run/libvirt".to_owned(),
            migration_data_uri: String::new(),
            migration_listen_address: String::new(),
            stop_timeout: 60,
            command_timeout: const { NonZeroU32::new(60).unwrap() },
            transfer_timeout: const { NonZeroU32::new(3600).unwrap() },
        }
    }
}
