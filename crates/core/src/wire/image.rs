//! Image properties under their current names and in their canonical spelling.

use super::field_error::FieldError;
use super::json::Members;
use crate::model::{Properties, canonical_image_property};

const RENAMED: [(&str, &str); 4] = [
    ("architecture", "hw_architecture"),
    ("hypervisor_type", "img_hv_type"),
    ("vm_mode", "hw_vm_mode"),
    ("hypervisor_version_requires", "img_hv_requested_version"),
];

pub fn properties(given: &Members<'_>) -> Result<Properties, FieldError> {
    let mut properties = given.to_properties()?;
    for (old, new) in RENAMED {
        if let Some(value) = properties.remove(old) {
            properties.entry(new.into()).or_insert(value);
        }
    }
    for (name, value) in &mut properties {
        let canonical = canonical_image_property(name, value);
        if *canonical != **value {
            *value = canonical.into();
        }
    }
    Ok(properties)
}
