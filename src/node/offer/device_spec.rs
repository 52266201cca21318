//! One entry of Nova's `[pci] device_spec`: which devices it selects, and the tags that it gives them.

use regex_lite::Regex;
use serde_json::{Map, Value};

use crate::model::{Properties, Tolerance, flag, suggest};
use crate::node::drivers::Device;
use crate::node::pci_address::{FIELDS, PciAddress, pci_id};

/// The tag in which a driver gives the names of a device's network interfaces, between commas.
pub const INTERFACES_TAG: &str = "devname";

const SELECTORS: [&str; 4] = ["vendor_id", "product_id", "address", "devname"];
const BOOLEAN_TAGS: [&str; 4] = ["managed", "live_migratable", "remote_managed", "one_time_use"];
/// The first two are for Placement, and the device itself tells its type.
const IGNORED_TAGS: [&str; 3] = ["resource_class", "traits", "dev_type"];
/// A report has a pool's tags beside these.
const POOL_KEYS: [&str; 3] = ["count", "total", "numa_node"];

const ADDRESS_FORM: &str = "address must be as in 0000:18:00.0, where * or nothing stands for any number, or an \
                            object of regular expressions for domain, bus, slot and function";

#[derive(Debug, Clone, Default)]
pub struct DeviceSpec {
    vendor_id: Option<String>,
    product_id: Option<String>,
    address: Option<AddressPattern>,
    interface: Option<String>,
    pub tags: Properties,
}

#[derive(Debug, Clone)]
struct AddressPattern {
    /// One for each of [`FIELDS`].
    fields: Vec<Regex>,
    /// Only a port that is named in full stands for its virtual functions too.
    is_one_address: bool,
}

impl DeviceSpec {
    pub fn new(entry: &Map<String, Value>) -> Result<Self, String> {
        let mut spec = Self::default();
        for (key, value) in entry.iter().filter(|(_, value)| !value.is_null()) {
            spec.set(&key.trim().to_lowercase(), value)?;
        }
        if spec.address.is_some() && spec.interface.is_some() {
            return Err("an entry may have an address or a devname, but not both".into());
        }
        if spec.tags.get("one_time_use").is_some_and(|value| &**value == "true") {
            return Err("one_time_use is not supported: a device is free again once its guest is gone".into());
        }
        Ok(spec)
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let text = || text(value).ok_or_else(|| format!("{key} must be text"));
        let id = || match text()?.as_str() {
            "*" => Ok(None),
            id => pci_id(id)
                .map(Some)
                .ok_or(format!("{key} must be four hexadecimal digits, as lspci -nn shows")),
        };
        match key {
            "vendor_id" => self.vendor_id = id()?,
            "product_id" => self.product_id = id()?,
            "address" => self.address = Some(AddressPattern::new(value)?),
            "devname" => self.interface = Some(text()?),
            _ if IGNORED_TAGS.contains(&key) => {}
            _ if POOL_KEYS.contains(&key) => {
                return Err(format!("{key} selects nothing, and cannot be a tag"));
            }
            _ if BOOLEAN_TAGS.contains(&key) => {
                let is_set = flag(&text()?).ok_or_else(|| format!("{key} must be true or false"))?;
                self.tags.insert(key.into(), is_set.to_string().into());
            }
            _ => {
                // As a tag it would select nothing, so the entry could offer the host's own disk.
                if let Some(meant) = suggest(key, SELECTORS.iter().map(|it| (it, it)), Tolerance::Typo) {
                    return Err(format!("unknown key {key:?}; did you mean `{meant}`?"));
                }
                self.tags.insert(key.into(), text()?.into());
            }
        }
        Ok(())
    }

    /// `host` has all the host's devices, among which is the port of a virtual function.
    pub fn selects(&self, device: &Device, host: &[Device]) -> bool {
        let has_id =
            |wanted: &Option<String>, id: &str| wanted.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(id));
        let port = device.parent_address.as_ref();
        let has_address = |pattern: &AddressPattern| {
            pattern.matches(&device.address)
                || (pattern.is_one_address && port.is_some_and(|it| pattern.matches(it)))
        };
        let has_interface = |name: &String| {
            let port = port.and_then(|port| host.iter().find(|other| other.address == *port));
            let mut lists = [device].into_iter().chain(port).filter_map(|it| it.tags.get(INTERFACES_TAG));
            lists.any(|names| names.split(',').any(|own| own == name))
        };
        has_id(&self.vendor_id, &device.vendor_id)
            && has_id(&self.product_id, &device.product_id)
            && self.address.as_ref().is_none_or(has_address)
            && self.interface.as_ref().is_none_or(has_interface)
    }
}

impl AddressPattern {
    fn new(value: &Value) -> Result<Self, &'static str> {
        let patterns = match value {
            Value::String(glob) => patterns_of_glob(glob),
            Value::Object(fields) => patterns_of_fields(fields),
            _ => None,
        };
        let patterns = patterns.ok_or(ADDRESS_FORM)?;
        let is_number = |pattern: &String| u32::from_str_radix(pattern, 16).is_ok();
        // Python's `match`, which Nova uses, ties a pattern only to the start.
        let fields = patterns.iter().map(|pattern| Regex::new(&format!("(?i)^(?:{pattern})")));
        Ok(Self {
            fields: fields.collect::<Result<_, _>>().map_err(|_| "address has a bad regular expression")?,
            is_one_address: patterns.iter().all(is_number),
        })
    }

    fn matches(&self, address: &str) -> bool {
        let Some(address) = PciAddress::parse(address) else { return false };
        self.fields.iter().zip(address.digits()).all(|(field, digits)| field.is_match(&digits))
    }
}

/// Reads `[[[domain]:]bus]:][slot][.[function]]`.
fn patterns_of_glob(glob: &str) -> Option<Vec<String>> {
    let (rest, function) = glob.split_once('.').unwrap_or((glob, ""));
    let given = Vec::from_iter(rest.split(':').chain([function]));
    let left_out = std::iter::repeat_n("", FIELDS.len().checked_sub(given.len())?);
    let pattern = |(text, (_, most, digits)): (&str, (&str, u32, usize))| match text.trim() {
        "" | "*" => Some(String::new()),
        text => {
            u32::from_str_radix(text, 16).ok().filter(|&it| it <= most).map(|it| format!("{it:0digits$x}"))
        }
    };
    left_out.chain(given).zip(FIELDS).map(pattern).collect()
}

fn patterns_of_fields(fields: &Map<String, Value>) -> Option<Vec<String>> {
    let mut patterns = vec![String::new(); FIELDS.len()];
    for (key, value) in fields {
        patterns[FIELDS.iter().position(|field| field.0.eq_ignore_ascii_case(key))?] = text(value)?;
    }
    Some(patterns)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
