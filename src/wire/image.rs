//! Image properties under their current names and in their canonical spelling.

use super::fault::Fault;
use super::json::Members;
use crate::model::Properties;

const RENAMED: [(&str, &str); 4] = [
    ("architecture", "hw_architecture"),
    ("hypervisor_type", "img_hv_type"),
    ("vm_mode", "hw_vm_mode"),
    ("hypervisor_version_requires", "img_hv_requested_version"),
];

pub fn properties(given: &Members<'_>) -> Result<Properties, Fault> {
    let mut properties = given.to_properties()?;
    for (old, new) in RENAMED {
        if let Some(value) = properties.remove(old) {
            properties.entry(new.into()).or_insert(value);
        }
    }
    for (name, value) in &mut properties {
        if !matches!(&**name, "hw_architecture" | "img_hv_type" | "hw_vm_mode" | "os_type") {
            continue;
        }
        let lower = value.trim().to_ascii_lowercase();
        let canonical = match (&**name, &*lower) {
            ("hw_architecture", "amd64") => "x86_64",
            ("hw_architecture", "i386" | "i486" | "i586" | "x86_32" | "x86_32p") => "i686",
            ("img_hv_type", "xapi") | ("hw_vm_mode", "pv") => "xen",
            ("hw_vm_mode", "hv" | "baremetal") => "hvm",
            (_, other) => other,
        };
        if canonical != &**value {
            *value = canonical.into();
        }
    }
    Ok(properties)
}
