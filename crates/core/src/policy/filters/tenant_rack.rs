//! Keeps each project within `max_racks_per_tenant` racks.

use std::borrow::Cow;

use super::related::RelationFilter;
use crate::policy::{Instance, Limit, RACK, Relation, Selector};

pub struct TenantRack {
    pub max_racks: u32,
}

impl RelationFilter for TenantRack {
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        let selector = Selector::Project(instance.request().project_id.as_ref()?);
        Some(Relation { key: Some(RACK), selector, limit: Limit::Domains(self.max_racks) })
    }

    fn cause(&self, _: &Relation) -> Cow<'static, str> {
        format!("outside the project's racks, of which it may have {}", self.max_racks).into()
    }
}
