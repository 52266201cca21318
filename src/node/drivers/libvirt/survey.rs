//! Lists the host's guests, in a number of processes that hardly grows with theirs.

use std::collections::HashMap;
use std::net::IpAddr;

use uuid::Uuid;

use super::Libvirt;
use super::capabilities::Capabilities;
use super::domain::{self, Domain};
use crate::node::drivers::{Error, Found, Survey};

impl Libvirt {
    pub(super) async fn take_survey(&self) -> Result<Survey, Error> {
        let domains = domain::all(&self.virsh).await?;
        let mut questions = vec!["version".to_owned()];
        questions.extend(
            domains.iter().flat_map(|domain| [disk_question(domain), address_question(domain)]).flatten(),
        );
        // These are details: a guest whose address cannot be learnt is still listed.
        let mut answers = self.virsh.try_batch(&questions).await?.0.into_iter();
        let version = answers.next().unwrap_or_default();
        let (hypervisor_type, hypervisor_version) = hypervisor(&version)
            .ok_or_else(|| failed!("`virsh version` names no hypervisor: {version:?}"))?;

        // Without its cells, a divided host would pass for one whose CPUs are all shared.
        let capabilities = self.capabilities.get_or_try_init(|| Capabilities::ask(&self.virsh)).await?;
        let pci_devices = if self.lists_devices { self.devices.list(&self.virsh).await? } else { Vec::new() };

        let shared_storage = self.shared_folder.survey(&domains, self.virsh.limit).await?;

        let mut known_disks_gb = self.foreign_disks_gb.lock().await;
        let mut disks_gb = HashMap::<Uuid, i64>::new();
        let mut guests = Vec::new();
        for domain in domains {
            let disks = disk_question(&domain).and_then(|_| answers.next());
            let addresses = address_question(&domain).and_then(|_| answers.next()).unwrap_or_default();
            let mut guest = domain.guest;
            if !domain.is_ours {
                guest.assignment = domain.holdings.assignment(&capabilities.cells);
            }
            if let Some(disks) = disks {
                let known_gb = || known_disks_gb.get(&domain.uuid).copied();
                guest.size.disk_gb = capacity_gb(&disks).or_else(known_gb).unwrap_or(0);
                disks_gb.insert(domain.uuid, guest.size.disk_gb);
            }
            guests.push(Found { guest, state: domain.power, fixed_ips: fixed_ips(&addresses) });
        }
        *known_disks_gb = disks_gb;
        Ok(Survey {
            hypervisor_type: Some(hypervisor_type.into()),
            hypervisor_version,
            cpu: Some(capabilities.cpu.clone()),
            supported_instances: capabilities.supported_instances.clone(),
            cells: capabilities.cells.clone(),
            pci_devices,
            moves_devices_cold: true,
            shared_storage,
            guests,
            ..Survey::default()
        })
    }
}

fn disk_question(domain: &Domain) -> Option<String> {
    (!domain.is_ours).then(|| format!("domstats --raw --block --nowait {}", domain.uuid))
}

fn address_question(domain: &Domain) -> Option<String> {
    let source = domain.address_source.filter(|_| domain.is_running)?;
    Some(format!("domifaddr {} --source {source}", domain.uuid))
}

/// Reads `Running hypervisor: QEMU 7.2.22`.
fn hypervisor(version: &str) -> Option<(&str, u32)> {
    let line = version.lines().find_map(|line| line.strip_prefix("Running hypervisor: "))?;
    let (name, release) = line.rsplit_once(' ')?;
    let append = |sum: u32, part: &str| sum.checked_mul(1000)?.checked_add(part.parse().ok()?);
    Some((name, release.split('.').try_fold(0, append)?))
}

/// Adds up lines such as `block.0.capacity=1073741824`. A guest that is busy has none.
fn capacity_gb(statistics: &str) -> Option<i64> {
    let fields = statistics.lines().filter_map(|line| line.split_once('='));
    let capacities = fields.filter(|(key, _)| key.ends_with(".capacity"));
    let bytes = capacities.filter_map(|(_, bytes)| bytes.parse().ok()).reduce(u64::saturating_add)?;
    bytes.div_ceil(1 << 30).try_into().ok()
}

/// Each row ends as `192.168.122.3/24` does.
fn fixed_ips(table: &str) -> Vec<IpAddr> {
    table.lines().filter_map(|row| row.split_whitespace().last()?.split('/').next()?.parse().ok()).collect()
}
