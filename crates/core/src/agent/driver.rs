//! What the agent asks of a hypervisor's driver, and what the driver answers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::hardware::{Assignment, Cell, CpuSet, DeviceType};
use crate::model::{Evacuation, Failure, FailureClass, Name, Properties, Resources, conceal, is_default};

/// What can be done to a guest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// Gets the guest's image ready, ahead of a build that would otherwise do so. May do nothing.
    /// The guest has only its `image_ref`.
    FetchImage,
    /// Makes the guest and starts it, or finishes a build that was cut short. An evacuee keeps the disk that it
    /// has on shared storage or on this host, even if the build fails.
    Build(Launch),
    /// Removes the guest, however much of it there is, and the disks that a build made for it.
    Destroy,
    /// Removes this host's copy of a guest that now lives on another, but no disk that the other may be using.
    ClearLeftover,
    /// Asks the guest to shut down, and cuts its power if it does not.
    Stop,
    /// Cuts its power at once, and keeps its disks.
    PowerOff,
    Start,
    Reboot,
    /// Freezes it in memory.
    Pause,
    Unpause,
    /// Saves its memory to disk, and stops it.
    Suspend,
    Resume,
    /// Gives a stopped guest the size, the assignment and the devices that [`Guest`] now has.
    Resize,
    /// Called on the source. On success the guest is in the destination's survey and no longer in
    /// this one's. After any failure but [`Error::Undecided`] it is here, as it was.
    Migrate(Migration),
    /// Called on the source while its `Migrate` is under way, to make that end early. May do nothing.
    AbortMigration,
    /// Called on the destination after a migration, which was `live` or not. It gives the guest this host's
    /// shared CPUs and devices. If a `Resize` follows, [`Guest`] is already as that will leave it.
    Receive {
        live: bool,
    },
}

impl Action {
    /// The verb that fits in "cannot … a guest".
    pub fn verb(&self) -> &'static str {
        match self {
            Self::FetchImage => "fetch the image of",
            Self::Build(_) => "build",
            Self::Destroy => "destroy",
            Self::ClearLeftover => "clear the leftover of",
            Self::Stop => "stop",
            Self::PowerOff => "power off",
            Self::Start => "start",
            Self::Reboot => "reboot",
            Self::Pause => "pause",
            Self::Unpause => "unpause",
            Self::Suspend => "suspend",
            Self::Resume => "resume",
            Self::Resize => "resize",
            Self::Migrate(_) => "migrate",
            Self::AbortMigration => "abort the migration of",
            Self::Receive { .. } => "receive",
        }
    }

    /// What puts a guest back as it was, if the action can be cut short.
    pub fn undo(&self) -> Option<Self> {
        match self {
            Self::Start => Some(Self::PowerOff),
            Self::Resume => Some(Self::Suspend),
            _ => None,
        }
    }

    /// The state in which it leaves a guest, if it decides that.
    pub fn leaves(&self) -> Option<Power> {
        match self {
            Self::Build(launch) if launch.is_stopped() => Some(Power::Stopped),
            Self::Build(_) | Self::Start | Self::Reboot | Self::Unpause | Self::Resume => Some(Power::Active),
            Self::Receive { live } => live.then_some(Power::Active),
            Self::Stop | Self::PowerOff => Some(Power::Stopped),
            Self::Pause => Some(Power::Paused),
            Self::Suspend => Some(Power::Suspended),
            Self::FetchImage
            | Self::Destroy
            | Self::ClearLeftover
            | Self::Resize
            | Self::Migrate(_)
            | Self::AbortMigration => None,
        }
    }
}

/// Where a guest goes, and how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    /// The host's name, as its reports give it.
    pub destination: Name,
    /// Otherwise the guest is stopped or suspended, and arrives so.
    pub live: bool,
    /// The hosts share no storage, so the disks must travel too.
    pub copy_disks: bool,
    /// The move has been called off. The driver should send nothing more, and only settle an earlier attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recall: Option<Recall>,
    /// What the guest is to have on the destination. It must not arrive with its present CPUs, cells or devices,
    /// which may be another guest's there. One that moves in order to be resized has none until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Arc<Assignment>>,
}

/// Why a move has been called off. The later one says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recall {
    Cancelled,
    /// The destination is fenced and runs nothing, so a guest that is still here may run again.
    DestinationDown,
}

/// Who a guest is. All its text is a tenant's: an id may be `../x`, `--all` or `<a>`. It holds no
/// secret, so a driver may keep it with the guest, and give it back in [`Found`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guest {
    pub uuid: Name,
    /// `disk_gb` is the root and ephemeral disks together.
    pub size: Resources,
    pub display_name: Option<Name>,
    pub flavor: Option<Name>,
    pub image_ref: Option<Name>,
    pub image_properties: Properties,
    pub project_id: Option<Name>,
    pub user_id: Option<Name>,
    pub reservation_id: Option<Name>,
    /// The id of its server group.
    pub group: Option<Name>,
    /// The lease that starts and ends it.
    pub lease_id: Option<Name>,
    /// Its cells, pinned CPUs and pages on this host, and the pools of its devices.
    #[serde(skip_serializing_if = "is_default")]
    pub assignment: Option<Arc<Assignment>>,
    /// The addresses of its devices, which the agent has chosen from those pools.
    #[serde(skip_serializing_if = "is_default")]
    pub pci_addresses: Vec<Name>,
    /// By cell, the CPUs for its vCPUs that are not pinned. A guest without nodes may use those of every cell, and
    /// any CPU if this is empty. The agent gives it with each action, so a driver need not keep it.
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub shared_cpus: BTreeMap<u32, CpuSet>,
}

impl Guest {
    pub(super) fn assign(&mut self, assignment: Option<Arc<Assignment>>) {
        self.size.pinned_vcpus = assignment.as_ref().map_or(0, |it| it.pinned_vcpus()).min(self.size.vcpus);
        self.assignment = assignment;
    }

    /// Whether some device of its assignment has yet to be chosen.
    pub(super) fn lacks_devices(&self) -> bool {
        let assigned = self.assignment.iter().flat_map(|it| &it.pci).map(|devices| devices.count as usize);
        self.pci_addresses.len() < assigned.sum()
    }
}

/// What only a build needs, as the request gave it; null where it gave nothing. It holds secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub admin_password: Value,
    pub injected_files: Value,
    pub requested_networks: Value,
    /// Where Nova puts `user_data`, `key_data` and `metadata`.
    pub instance_properties: Value,
    pub extra_specs: Properties,
    #[serde(skip_serializing_if = "is_default")]
    pub evacuation: Option<Evacuation>,
}

impl Launch {
    /// Whether the guest is to be made and left off.
    pub fn is_stopped(&self) -> bool {
        self.evacuation.as_ref().is_some_and(|evacuation| evacuation.is_stopped)
    }

    /// The shared storage that has the guest's disk already.
    pub fn storage(&self) -> Option<&Name> {
        self.evacuation.as_ref()?.storage.as_ref()
    }
}

impl std::fmt::Debug for Launch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Launch").finish_non_exhaustive()
    }
}

/// What a hypervisor has.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// Such as `QEMU`. A live migration needs the same at both ends.
    pub hypervisor_type: Option<Name>,
    /// Three digits a part: 8.2.2 is 8002002.
    pub hypervisor_version: u32,
    /// The host's size, where it is not that of the machine on which the agent runs.
    pub capacity: Option<Resources>,
    /// The host's share of that machine's disk, which the runner adds.
    pub disk_gb: Option<i64>,
    /// Names the store of its guests' disks, if other hosts can run a guest from the same disk. They give this name too.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_storage: Option<Name>,
    /// The machine is shutting down, so a guest that has stopped did not choose to. The runner adds this too.
    #[serde(skip_serializing_if = "is_default")]
    pub is_shutting_down: bool,
    /// The CPU, where the hypervisor has its own names for it.
    pub cpu: Option<Cpu>,
    /// Rows of architecture, hypervisor and VM mode, where `hypervisor_type` does not tell them.
    pub supported_instances: Vec<[Name; 3]>,
    /// The cells that it offers. The agent works out their use from the guests.
    #[serde(skip_serializing_if = "is_default")]
    pub cells: Vec<Cell>,
    /// The devices that it offers, in use or not.
    #[serde(skip_serializing_if = "is_default")]
    pub pci_devices: Vec<Device>,
    /// It cannot move a running guest that has a device, even one that is `live_migratable`.
    #[serde(skip_serializing_if = "is_default")]
    pub moves_devices_cold: bool,
    pub guests: Vec<Found>,
}

/// One PCI function.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Such as `0000:18:00.0`.
    pub address: Name,
    /// For a virtual function, the address of its port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent_address: Option<Name>,
    /// Four hexadecimal digits, as is `product_id`.
    pub vendor_id: Name,
    pub product_id: Name,
    pub dev_type: DeviceType,
    /// The id of its cell.
    #[serde(default)]
    pub numa_node: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Properties,
}

/// A guest as the hypervisor sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// `uuid` is the one that it was built with. Of a guest that zonecast did not build, the agent
    /// knows only what this says.
    #[serde(flatten)]
    pub guest: Guest,
    pub state: Power,
    #[serde(default)]
    pub fixed_ips: Vec<IpAddr>,
}

/// A report's `cpu_info`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub arch: String,
    pub vendor: String,
    pub model: String,
    pub features: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<CpuTopology>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maxphysaddr: Option<AddressWidth>,
}

/// The number of NUMA cells, and of each further part within the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTopology {
    pub cells: usize,
    pub sockets: usize,
    pub cores: usize,
    pub threads: usize,
}

/// The width of a physical address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressWidth {
    /// libvirt says `emulate` of a host's own.
    pub mode: String,
    pub bits: u32,
}

/// What a guest is doing. The names are Nova's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    Active,
    Paused,
    Suspended,
    Stopped,
    /// It crashed.
    Error,
    /// A migration is bringing it here, and it still runs on the source.
    Arriving,
}

impl Power {
    /// Whether the guest is in memory.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Active | Self::Paused)
    }
}

/// Why a driver did not do what it was asked. No message holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Trying again cannot help, and nothing was changed.
    #[error("the {driver} driver cannot {verb} a guest")]
    Unsupported { driver: &'static str, verb: &'static str },
    /// The driver cannot start with this setting.
    #[error("`{option}` in section [{section}] {problem}")]
    BadOption { section: &'static str, option: &'static str, problem: &'static str },
    #[error("{0}")]
    Failed(String),
    /// The agent has cut the action short.
    #[error("it was called off, since the zone may no longer allow it")]
    Cancelled,
    /// A migration may have taken effect or not. The agent repeats it, and keeps the room at both ends.
    #[error("cannot yet tell where the guest is: {0}")]
    Undecided(Box<Error>),
}

impl Error {
    /// What the zone and the log are told. `request` has the secrets that the driver was given.
    pub fn to_failure(&self, request: &Value) -> Failure {
        let class = match self {
            Self::Unsupported { .. } => FailureClass::Unsupported,
            Self::Cancelled => FailureClass::Cancelled,
            _ => FailureClass::DriverError,
        };
        Failure::new(class, &conceal(&self.to_string(), request))
    }

    pub fn undecided(self) -> Self {
        Self::Undecided(Box::new(self))
    }
}
