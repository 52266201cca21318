//! The address of a PCI function.

use std::fmt;

/// The name of each field, its largest value, and the digits with which it is written.
pub const FIELDS: [(&str, u32, usize); 4] =
    [("domain", u32::MAX, 4), ("bus", 0xff, 2), ("slot", 0x1f, 2), ("function", 7, 1)];

/// It has the values of [`FIELDS`], and is displayed as in `0000:18:00.0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress(pub [u32; 4]);

impl PciAddress {
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.split_once('.')?;
        let [domain, bus, slot] = Vec::from_iter(rest.split(':')).try_into().ok()?;
        let texts = [domain, bus, slot, function];
        Self::from_fields(|at| u32::from_str_radix(texts[at], 16).ok())
    }

    /// `value` is given the place of each field in [`FIELDS`].
    pub fn from_fields(value: impl Fn(usize) -> Option<u32>) -> Option<Self> {
        let field = |at: usize| value(at).filter(|&value| value <= FIELDS[at].1);
        Some(Self([field(0)?, field(1)?, field(2)?, field(3)?]))
    }

    /// Each field as it is written.
    pub fn digits(self) -> [String; 4] {
        std::array::from_fn(|at| format!("{:01$x}", self.0[at], FIELDS[at].2))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, slot, function] = self.digits();
        write!(f, "{domain}:{bus}:{slot}.{function}")
    }
}

/// A vendor's or a product's id, as four digits in lower case.
pub fn pci_id(text: &str) -> Option<String> {
    let digits = text.trim().to_ascii_lowercase();
    let id = u16::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16).ok()?;
    Some(format!("{id:04x}"))
}
