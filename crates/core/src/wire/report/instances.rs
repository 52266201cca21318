//! The guests that a report lists.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::model::hardware::{AssignedDevices, AssignedNode, Assignment, EmulatorPolicy, MAX_CELLS, Needs};
use crate::model::{Flavor, InstanceSpec, LabelsRef, Listed, Name, Status};
use crate::wire::display_text::{Addresses, DisplayText};
use crate::wire::field_error::FieldError;
use crate::wire::image;
use crate::wire::json::{self, Members};
use crate::wire::lease::Moment;
use crate::wire::limits::MAX_AMOUNT;
use crate::wire::request::size;
use crate::wire::scalar::{Amount, Flag, Id, Label};
use crate::wire::schema::given;

/// Reads `instances`, sorted by id. A guest that is left out loses its room, so one bad entry
/// fails them all.
pub fn read(text: &str) -> Result<Option<Vec<Listed>>, FieldError> {
    let Some(entries) = json::parse::<Option<Vec<Entry>>>(text)? else { return Ok(None) };
    let mut listed: Vec<Listed> = entries.into_iter().map(|Entry(listed)| listed).collect();
    // Of two entries for one guest, the one that says more is kept.
    let omits = |entry: &Listed| (entry.spec.is_none(), entry.status.is_none(), entry.labels.is_none());
    listed.sort_by(|a, b| a.id.cmp(&b.id).then(omits(a).cmp(&omits(b))));
    listed.dedup_by(|a, b| a.id == b.id);
    Ok(Some(listed))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = given(&["uuid"]))]
pub struct Guest<'a> {
    uuid: Label,
    memory_mb: Amount,
    vcpus: Amount,
    root_gb: Amount,
    ephemeral_gb: Amount,
    swap: Amount,
    resources: Option<BTreeMap<Name, Amount>>,
    /// Its nodes, as they were assigned. With `pci`, it lets a guest that is adopted be moved.
    #[schemars(with = "Option<Vec<serde_json::Map<String, serde_json::Value>>>")]
    numa: Option<Vec<AssignedNode>>,
    #[schemars(with = "Option<Vec<serde_json::Map<String, serde_json::Value>>>")]
    pci: Option<Vec<AssignedDevices>>,
    #[schemars(with = "Option<String>")]
    emulator_threads: Option<EmulatorPolicy>,
    project_id: Label,
    group: Label,
    lease_id: Label,
    lease_ends_at: Option<Moment>,
    image_ref: Label,
    #[serde(borrow)]
    image_properties: Members<'a>,
    reservation_id: DisplayText<'a>,
    user_id: DisplayText<'a>,
    flavor: DisplayText<'a>,
    display_name: DisplayText<'a>,
    state: DisplayText<'a>,
    vm_state: DisplayText<'a>,
    fixed_ips: Addresses<'a>,
    /// The guest has kept its old size, which is then charged in place of the one that was asked for.
    resize_failed: Flag,
}

fn assignment(
    numa: Vec<AssignedNode>,
    pci: Vec<AssignedDevices>,
    emulator_threads: Option<EmulatorPolicy>,
) -> Result<Option<Arc<Assignment>>, FieldError> {
    if numa.len() > MAX_CELLS || numa.iter().any(|node| !(0..=MAX_AMOUNT).contains(&node.memory_mb)) {
        let problem = format!("may have {MAX_CELLS} nodes, of up to {MAX_AMOUNT} MB each");
        return Err(FieldError::at("numa", problem));
    }
    Ok(Assignment { numa, pci, emulator_threads, former: None }.shared())
}

impl Guest<'_> {
    fn read(self) -> Result<Listed, FieldError> {
        let id = self.uuid.0.ok_or_else(|| FieldError::missing("uuid"))?;
        let flavor = Flavor {
            memory_mb: self.memory_mb.or_zero(),
            vcpus: self.vcpus.or_zero(),
            root_gb: self.root_gb.or_zero(),
            ephemeral_gb: self.ephemeral_gb.or_zero(),
            swap_mb: self.swap.or_zero(),
            ..Flavor::default()
        };
        let resources = self.resources.into_iter().flatten().map(|(name, amount)| (name, amount.or_zero()));
        let assignment = match (self.numa, self.pci) {
            (None, None) => None,
            (numa, pci) => {
                assignment(numa.unwrap_or_default(), pci.unwrap_or_default(), self.emulator_threads)?
            }
        };
        let mut size = size(&flavor, false, resources.collect());
        size.pinned_vcpus = assignment.as_ref().map_or(0, |it| it.pinned_vcpus()).min(size.vcpus);
        let spec = InstanceSpec {
            size,
            needs: assignment.as_ref().map(|it| Arc::new(Needs::of(it))),
            project: self.project_id.0,
            group: self.group.0,
            lease_id: self.lease_id.0,
            image: self.image_ref.0,
            image_properties: image::properties(&self.image_properties)
                .map_err(|error| error.under("image_properties"))?,
            ..InstanceSpec::default()
        };
        let display_texts =
            [self.reservation_id, self.user_id, self.flavor, self.display_name].map(DisplayText::get);
        let [reservation, user, flavor, name] = display_texts.each_ref().map(Option::as_deref);
        let state = self.state.get().or_else(|| self.vm_state.get());
        Ok(Listed {
            id,
            spec: (spec != InstanceSpec::default()).then(|| Arc::new(spec)),
            assignment,
            labels: LabelsRef { reservation, user, flavor, name, base_name: None }.pack(),
            status: Status::new(state.as_deref(), self.fixed_ips.get()),
            resize_failed: self.resize_failed.0 == Some(true),
            lease_ends_at: self.lease_ends_at.map(|Moment(at)| at),
        })
    }
}

/// An id, or an object that has one.
struct Entry(Listed);

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = Listed;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an id or an object with a uuid")
            }
            fn visit_u64<E>(self, id: u64) -> Result<Listed, E> {
                Ok(Listed { id: id.to_string().into(), ..Listed::default() })
            }
            fn visit_str<E: Error>(self, id: &str) -> Result<Listed, E> {
                Id::deserialize(StrDeserializer::new(id)).map(|Id(id)| Listed { id, ..Listed::default() })
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Listed, A::Error> {
                Guest::deserialize(MapAccessDeserializer::new(map))?.read().map_err(A::Error::custom)
            }
        }
        deserializer.deserialize_any(Shape).map(Self)
    }
}
