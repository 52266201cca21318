//! The one spelling in which names are compared.

use std::borrow::Cow;

/// A host's name as it is looked up where letter case is disregarded.
pub fn lower_case(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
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

/// A boolean, in any of oslo's spellings.
pub fn flag(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_among(["true", "t", "yes", "y", "on", "1"]) {
        return Some(true);
    }
    is_among(["false", "f", "no", "n", "off", "0"]).then_some(false)
}
