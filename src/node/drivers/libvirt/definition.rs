//! Writes the XML of a guest's domain.

use std::path::Path;

use roxmltree::Node;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::files::Files;
use super::xml::wrapped;
use crate::model::{Markup, fits_xml};
use crate::node::drivers::{Guest, kept};

/// The namespace of the element in a domain's metadata that holds the [`Guest`], as JSON.
const NAMESPACE: &str = "urn:zonecast:guest:1";

/// libvirt makes file names of it, so an id that is not plain is replaced by its hash.
pub fn domain_name(id: &str) -> String {
    let is_plain =
        id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain { format!("zonecast-{id}") } else { format!("zonecast.{:032x}", xxh3_128(id.as_bytes())) }
}

pub struct Definition<'a> {
    pub uuid: Uuid,
    pub guest: &'a Guest,
    pub files: &'a Files,
    pub has_seed: bool,
    pub uses_kvm: bool,
    /// The value of the option `network`.
    pub network: &'a str,
}

impl Definition<'_> {
    /// It still lacks the guest's assignment.
    pub fn xml(&self) -> String {
        let Self { uuid, guest, files, .. } = self;
        let name = domain_name(&guest.uuid);
        // libvirt's schema allows no empty title.
        let title = wrapped("title", &escape(guest.display_name.as_deref().unwrap_or_default()));
        let facts = facts_element(guest);
        let (memory_mb, vcpus) = (guest.size.memory_mb, guest.size.vcpus.max(1));
        // Current distributions do not boot on QEMU's default CPU.
        let (virt_type, cpu) = if self.uses_kvm { ("kvm", "host-model") } else { ("qemu", "maximum") };
        let root = disk(&files.disk, "qcow2", "vda", "");
        // Not a CD: some cloud kernels have no driver for one, and cloud-init goes by the label.
        let seed = if self.has_seed { disk(&files.seed, "raw", "vdb", "<readonly/>") } else { String::new() };
        let interface = interface(self.network);
        let console = escape(&files.console.to_string_lossy());
        // Some images' boot loaders need a video card, though nothing shows its screen.
        format!(
            "<domain type='{virt_type}'>
  <name>{name}</name>
  <uuid>{uuid}</uuid>
  {title}
  <metadata>{facts}</metadata>
  <memory unit='MiB'>{memory_mb}</memory>
  <vcpu>{vcpus}</vcpu>
  <os><type>hvm</type></os>
  <features><acpi/><apic/></features>
  <cpu mode='{cpu}'/>
  <devices>
    {root}{seed}{interface}
    <serial type='pty'><log file='{console}' append='on'/></serial>
    <video><model type='vga'/></video>
    <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
  </devices>
</domain>"
        )
    }
}

/// The element of a domain's metadata that holds the guest.
pub fn facts_element(guest: &Guest) -> String {
    let json = serde_json::json!(kept(guest)).to_string();
    let spell = |c: char| if fits_xml(c) { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) };
    let text = escape(&json.chars().map(spell).collect::<String>());
    format!("<zonecast:guest xmlns:zonecast='{NAMESPACE}'>{text}</zonecast:guest>")
}

/// That element, and the guest in it.
pub fn read_facts<'a, 'x>(domain: Node<'a, 'x>) -> Option<(Node<'a, 'x>, Guest)> {
    let element = domain.descendants().find(|node| node.has_tag_name((NAMESPACE, "guest")))?;
    Some((element, serde_json::from_str(element.text()?).ok()?))
}

fn disk(path: &Path, format: &str, device: &str, flags: &str) -> String {
    let path = escape(&path.to_string_lossy());
    format!(
        "<disk type='file' device='disk'><driver name='qemu' type='{format}'/>\
         <source file='{path}'/><target dev='{device}' bus='virtio'/>{flags}</disk>"
    )
}

fn interface(network: &str) -> String {
    let (kind, name) = match network.strip_prefix("bridge:") {
        Some(bridge) => ("bridge", escape(bridge)),
        None if network.eq_ignore_ascii_case("none") => return String::new(),
        None => ("network", escape(network)),
    };
    format!("<interface type='{kind}'><source {kind}='{name}'/><model type='virtio'/></interface>")
}

fn escape(text: &str) -> String {
    Markup(text).to_string()
}
