//! Keeps each project within `max_racks_per_tenant` racks.

use std::borrow::Cow;

use super::related::Tie;
use crate::policy::{Instance, Limit, RACK, Relation, Selector};

pub struct TenantRack {
    pub most_racks: u32,
}

impl Tie for TenantRack {
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        let selector = Selector::Project(instance.request().project_id.as_ref()?);
        Some(Relation { key: Some(RACK), selector, limit: Limit::Domains(self.most_racks) })
    }

    fn cause(&self, _: &Relation) -> Cow<'static, str> {
        format!("outside the project's racks, of which it may have {}", self.most_racks).into()
    }
}
