//! Keeps the racks of the instances in the hint `same_rack`, and those without any in `different_rack`.

use std::borrow::Cow;

use super::related::RelationFilter;
use crate::policy::{Instance, Limit, RACK, Relation};

pub struct SameRack;

impl RelationFilter for SameRack {
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        Relation::to_named(Some(RACK), instance.request().hint("same_rack"), Limit::Beside)
    }

    fn cause(&self, _: &Relation) -> Cow<'static, str> {
        "outside the racks of the instances named in same_rack".into()
    }
}

pub struct DifferentRack;

impl RelationFilter for DifferentRack {
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        Relation::to_named(Some(RACK), instance.request().hint("different_rack"), Limit::Apart)
    }

    fn cause(&self, _: &Relation) -> Cow<'static, str> {
        "in a rack with an instance named in different_rack".into()
    }
}
