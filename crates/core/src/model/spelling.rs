//! The one spelling in which names are compared.

use std::borrow::Cow;

use super::Name;

/// A host's name as it is looked up where letter case is disregarded.
pub fn lower_case(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

/// The name that is most like one that was mistyped.
pub fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a Name>) -> Option<&'a Name> {
    let typed = lower_case(typed.trim());
    names.min_by_key(|name| strsim::osa_distance(&lower_case(name), &typed))
}

/// The end of a sentence that says that a name is unknown.
pub fn nearest_hint<'a>(typed: &str, names: impl Iterator<Item = &'a Name>) -> String {
    nearest(typed, names).map(|name| format!("; the nearest name is {name:?}")).unwrap_or_default()
}

/// An image property's value as Nova spells it.
pub fn canonical_image_property<'a>(name: &str, value: &'a str) -> Cow<'a, str> {
    if !matches!(name, "hw_architecture" | "img_hv_type" | "hw_vm_mode" | "os_type") {
        return value.into();
    }
    let lower = lower_case(value.trim());
    match (name, &*lower) {
        ("hw_architecture", "amd64") => "x86_64".into(),
        ("hw_architecture", "i386" | "i486" | "i586" | "x86_32" | "x86_32p") => "i686".into(),
        ("img_hv_type", "xapi") | ("hw_vm_mode", "pv") => "xen".into(),
        ("hw_vm_mode", "hv" | "baremetal") => "hvm".into(),
        _ => lower,
    }
}
