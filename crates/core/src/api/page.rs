//! Lists that come in pages.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Call, GetAll, ListAggregates, ListHosts, ListLeases, ListQuotas};
use crate::model::{ApiError, ErrorClass, Name};

/// A call for one page of a list. Its reply has a `next_marker` unless it is the last page.
pub trait PagedCall: Call {
    fn set_marker(&mut self, marker: Name);
}

macro_rules! paged_calls {
    ($($call:ty),*) => {$(
        impl PagedCall for $call {
            fn set_marker(&mut self, marker: Name) {
                self.marker = Some(marker);
            }
        }
    )*};
}

paged_calls!(GetAll, ListAggregates, ListHosts, ListLeases, ListQuotas);

#[derive(Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next_marker: Option<Name>,
}

impl<T> Page<T> {
    /// Takes items until their weights reach `budget`. If any is left over, `marker` makes the next
    /// marker from the last item that was taken and the first that was not.
    pub fn fill(
        items: impl IntoIterator<Item = T>,
        budget: usize,
        weight: impl Fn(&T) -> usize,
        marker: impl FnOnce(&T, &T) -> Name,
    ) -> Self {
        let mut taken = Vec::new();
        let mut total = 0;
        for item in items {
            if let Some(last) = taken.last()
                && total >= budget
            {
                return Self { next_marker: Some(marker(last, &item)), items: taken };
            }
            total += weight(&item);
            taken.push(item);
        }
        Self { items: taken, next_marker: None }
    }
}

impl Page<Box<RawValue>> {
    /// One page of a list whose items keep their indices for as long as its `version` stays the same.
    pub fn by_index<T, Shown: Serialize>(
        items: impl Iterator<Item = (usize, T)>,
        version: u64,
        marker: Option<&str>,
        budget_bytes: usize,
        show: impl Fn(T) -> Shown,
    ) -> Result<Self, ApiError> {
        let index_of = |marker: &str| marker.strip_prefix(&format!("{version}/"))?.parse().ok();
        let Some(start) = marker.map_or(Some(0), index_of) else {
            let reason = "the list changed while it was being read; ask for it again";
            return Err(ApiError::new(ErrorClass::MarkerNotFound, reason));
        };
        let rest = items.filter(|(index, _)| *index >= start);
        let page = Page::fill(
            rest.map(|(index, item)| (index, to_raw_value(&show(item)).expect("an item is plain JSON"))),
            budget_bytes,
            |(_, json)| json.get().len(),
            |_, (next, _)| format!("{version}/{next}").into(),
        );
        Ok(Self {
            items: page.items.into_iter().map(|(_, json)| json).collect(),
            next_marker: page.next_marker,
        })
    }
}
