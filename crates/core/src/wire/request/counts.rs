//! Which instances a request asks for, and how few of them will do.

use super::derived_id;
use crate::model::{Name, RequestKey};
use crate::wire::field_error::FieldError;
use crate::wire::limits::MAX_INSTANCES;
use crate::wire::scalar::{Amount, Id, first_repeat, names};

/// All that a request says of its number of instances.
pub struct Counts {
    pub instance_uuids: Option<Vec<Id>>,
    pub num_instances: Amount,
    pub min_count: Option<usize>,
    pub max_count: Option<usize>,
    /// The id of the first instance, if they are not listed.
    pub instance_id: Option<Name>,
}

/// A bound from `request_spec`, or else from beside it. Zero counts as missing.
pub fn bound(in_spec: Amount, in_args: Amount) -> Option<usize> {
    let given = [in_spec, in_args].into_iter().map(Amount::or_zero).find(|count| *count > 0);
    given.map(|count| count.try_into().unwrap_or(usize::MAX))
}

impl Counts {
    /// Returns the instances, and the fewest worth placing. `usual_min_count` applies where the
    /// request lists or numbers its instances and states no minimum.
    pub fn read(self, key: RequestKey, usual_min_count: usize) -> Result<(Vec<Name>, usize), FieldError> {
        let most = self.max_count.unwrap_or(usize::MAX);
        let numbered = |field, count| numbered(field, count, self.instance_id, key);
        let (instances, default_min_count) = match (self.instance_uuids, self.num_instances.0) {
            (Some(ids), _) if !ids.is_empty() => (listed(ids, most)?, usual_min_count),
            (_, Some(count)) => (
                numbered("num_instances", count.try_into().unwrap_or(usize::MAX).min(most))?,
                usual_min_count,
            ),
            _ if self.max_count.is_some() => (numbered("max_count", most)?, 1),
            _ => (numbered("min_count", self.min_count.unwrap_or(1))?, 1),
        };
        let min_count = self.min_count.unwrap_or(default_min_count).min(instances.len());
        Ok((instances, min_count))
    }
}

fn listed(ids: Vec<Id>, max_count: usize) -> Result<Vec<Name>, FieldError> {
    if ids.len() > MAX_INSTANCES {
        return Err(FieldError::at("instance_uuids", format!("has more than {MAX_INSTANCES} instances")));
    }
    if ids.len() > max_count {
        // The caller has records of them all, and those left over would wait for ever.
        return Err(FieldError::at("instance_uuids", "has more instances than max_count allows"));
    }
    let ids = names(ids);
    if let Some(index) = first_repeat(ids.iter()) {
        return Err(FieldError::at(&format!("instance_uuids[{index}]"), "repeats an earlier id"));
    }
    Ok(ids)
}

fn numbered(
    field: &str,
    count: usize,
    mut first: Option<Name>,
    key: RequestKey,
) -> Result<Vec<Name>, FieldError> {
    if !(1..=MAX_INSTANCES).contains(&count) {
        return Err(FieldError::at(field, format!("must be between 1 and {MAX_INSTANCES}")));
    }
    Ok((0..count as i64).map(|index| first.take().unwrap_or_else(|| derived_id(key, index))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::wire::{Method, read_request};

    /// The number of instances and the minimum, or the cause of the rejection.
    fn counts(mut spec: Value, mut args: Value) -> Result<(usize, usize), String> {
        spec["instance_type"] = json!({"memory_mb": 1});
        args["request_spec"] = spec;
        let body = json!({"method": "run_instance", "args": args}).to_string();
        match read_request(body.as_bytes()).map_err(|unreadable| unreadable.cause)?.method {
            Method::RunInstance(request) => Ok((request.instances.len(), request.min_count)),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_bounds_have_their_defaults_in_either_place_and_as_text() {
        let cases = [
            (json!({}), (1, 1)),
            (json!({"min_count": 3}), (3, 3)),
            (json!({"max_count": 4}), (4, 1)),
            (json!({"min_count": "2", "max_count": " 4"}), (4, 2)),
            (json!({"min_count": 5, "max_count": 2}), (2, 2)),
            (json!({"min_count": 0, "max_count": ""}), (1, 1)),
            (json!({"min_count": 2, "max_count": "0"}), (2, 2)),
        ];
        for (bounds, expected) in cases {
            assert_eq!(counts(bounds.clone(), json!({})), Ok(expected), "{bounds}");
            assert_eq!(counts(json!({}), bounds.clone()), Ok(expected), "{bounds} in args");
        }
        assert_eq!(counts(json!({"max_count": 2}), json!({"max_count": 9})), Ok((2, 1)));
    }

    #[test]
    fn listed_or_numbered_instances_are_all_or_none_and_max_count_adds_none() {
        let cases = [
            (json!({"instance_uuids": ["a", "b"], "max_count": 8}), (2, 2)),
            (json!({"num_instances": 5, "max_count": 3}), (3, 3)),
            // As when a node sends back the one instance that it failed.
            (json!({"num_instances": 1, "min_count": 2, "max_count": 8}), (1, 1)),
        ];
        for (spec, expected) in cases {
            assert_eq!(counts(spec.clone(), json!({})), Ok(expected), "{spec}");
        }
    }

    #[test]
    fn a_bad_bound_is_named() {
        let cases = [
            (json!({"instance_uuids": ["a", "b"], "max_count": 1}), "has more instances than max_count"),
            (json!({"max_count": 1_000_000}), "max_count: must be between 1 and"),
            (json!({"min_count": -1}), "min_count: must be between"),
            (json!({"max_count": "many"}), "max_count: must be a whole number"),
        ];
        for (spec, expected) in cases {
            let cause = counts(spec, json!({})).unwrap_err();
            assert!(cause.contains(expected), "{cause}");
        }
    }
}
