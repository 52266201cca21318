//! What is remembered of an instance only so that people can find it. No placement depends on it.
//!
//! A zone holds these for each of its guests, so each is one allocation: a line of text for each field.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::Name;

/// Nova's `vm_state`s that last.
const COMMON_STATES: [&str; 8] =
    ["active", "building", "stopped", "paused", "suspended", "rescued", "resized", "error"];

/// Who booted an instance, and as what. The instances of one request share a copy, unless they have [`Numbers`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Labels(Name);

impl Labels {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// The fields of a [`Labels`]. None may hold a line break.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LabelsRef<'a> {
    pub reservation: Option<&'a str>,
    pub user: Option<&'a str>,
    pub flavor: Option<&'a str>,
    pub name: Option<&'a str>,
    /// The name without its number, which the instances of its boot share.
    pub base_name: Option<&'a str>,
}

impl<'a> LabelsRef<'a> {
    pub fn of(labels: Option<&'a Labels>) -> Self {
        let mut lines = labels.map_or("", |Labels(text)| text).split('\n');
        let mut next = || lines.next().filter(|line| !line.is_empty());
        Self { reservation: next(), user: next(), flavor: next(), name: next(), base_name: next() }
    }

    /// Fills in what is missing from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            reservation: self.reservation.or(other.reservation),
            user: self.user.or(other.user),
            flavor: self.flavor.or(other.flavor),
            name: self.name.or(other.name),
            base_name: self.base_name.or(other.base_name),
        }
    }

    /// `None` if it says nothing.
    pub fn pack(self) -> Option<Labels> {
        let lines = [self.reservation, self.user, self.flavor, self.name, self.base_name]
            .map(Option::unwrap_or_default);
        (self != Self::default()).then(|| Labels(lines.join("\n").trim_end_matches('\n').into()))
    }
}

/// The number that each instance of a boot has after its name. It goes by id, so an instance keeps its number
/// however the request is divided.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbers(BTreeMap<Name, u32>);

impl Numbers {
    pub fn get(&self, instance: &str) -> Option<u32> {
        self.0.get(instance).copied()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Keeps the numbers of these instances alone.
    pub fn only(&self, instances: &[Name]) -> Self {
        instances.iter().filter_map(|id| Some((id.clone(), self.get(id)?))).collect()
    }

    /// One instance's labels, given those of its request.
    pub fn label(&self, instance: &str, shared: Option<&Labels>) -> Option<Labels> {
        let Some(number) = self.get(instance) else { return shared.cloned() };
        let labels = LabelsRef::of(shared);
        let name = labels.name.map(|name| numbered_name(name, number));
        LabelsRef { name: name.as_deref(), base_name: labels.name, ..labels }.pack()
    }
}

impl FromIterator<(Name, u32)> for Numbers {
    fn from_iter<I: IntoIterator<Item = (Name, u32)>>(numbers: I) -> Self {
        Self(numbers.into_iter().collect())
    }
}

pub fn numbered_name(base_name: &str, number: u32) -> String {
    format!("{base_name}-{number}")
}

/// What its host last said of an instance: its state, and then its addresses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Status(Name);

impl Status {
    /// `None` if it says nothing. The state may hold no line break.
    pub fn new(state: Option<&str>, fixed_ips: impl IntoIterator<Item = IpAddr>) -> Option<Self> {
        let mut text = state.unwrap_or_default().to_owned();
        text.extend(fixed_ips.into_iter().map(|address| format!("\n{address}")));
        (!text.is_empty()).then(|| text.into())
    }

    pub fn state(&self) -> Option<&str> {
        self.0.split('\n').next().filter(|state| !state.is_empty())
    }

    pub fn is_building(&self) -> bool {
        self.state().is_some_and(|state| state.eq_ignore_ascii_case("building"))
    }

    pub fn is_crashed(&self) -> bool {
        self.state().is_some_and(|state| ["error", "crashed"].iter().any(|it| state.eq_ignore_ascii_case(it)))
    }

    pub fn fixed_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.0.split('\n').skip(1).filter_map(|line| line.parse().ok())
    }
}

impl From<String> for Status {
    fn from(text: String) -> Self {
        static SHARED: LazyLock<[Name; COMMON_STATES.len()]> =
            LazyLock::new(|| COMMON_STATES.map(Name::from));
        Self(SHARED.iter().find(|state| ***state == *text).cloned().unwrap_or_else(|| text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_booking_keeps_each_field_in_its_place_whichever_are_missing() {
        for given in 0..32 {
            let field = |bit: u8, text| (given & bit != 0).then_some(text);
            let booked = LabelsRef {
                reservation: field(1, "r"),
                user: field(2, "u"),
                flavor: field(4, "f"),
                name: field(8, "n"),
                base_name: field(16, "b"),
            };
            assert_eq!(LabelsRef::of(booked.pack().as_ref()), booked);
        }
    }

    #[test]
    fn guests_in_a_common_state_share_it_also_once_stored() {
        let reported = Status::new(Some("active"), []).unwrap();
        let loaded: Status = serde_json::from_value(serde_json::to_value(&reported).unwrap()).unwrap();
        assert!(Name::ptr_eq(&reported.0, &loaded.0));
    }
}
