//! The hints, extra specs, image properties, group and zone of a request, and the rules that read them.

use super::{Cause, Ignored, Source, near_miss};
use crate::model::hardware::{HARDWARE_PROPERTIES, HARDWARE_SPECS};
use crate::model::{
    AVAILABILITY_ZONE, GroupPolicy, Name, Request, SOFT_DIFFERENT_HOST, SOFT_SAME_HOST, feature_properties,
    feature_specs, lower_case,
};
use crate::policy::filters::Zone;
use crate::policy::registry::class_name;
use crate::policy::{Pipeline, Policy, RACK};

/// Keys, each with the rule that reads it. `None` means a check that is always on.
type Readers = [(&'static str, Option<&'static str>)];

const HINTS: &Readers = &[
    ("same_host", Some("SameHostFilter")),
    ("different_host", Some("DifferentHostFilter")),
    ("same_rack", Some("SameRackFilter")),
    ("different_rack", Some("DifferentRackFilter")),
    ("query", Some("JsonFilter")),
    ("build_near_host_ip", Some("SimpleCIDRAffinityFilter")),
    ("cidr", Some("SimpleCIDRAffinityFilter")),
    (SOFT_SAME_HOST, Some("AffinityCost")),
    (SOFT_DIFFERENT_HOST, Some("AntiAffinityCost")),
    ("group", None),
    ("spread_by", None),
    ("spread_max", None),
];

/// What comes before an extra spec's first colon.
const SCOPES: &Readers = &[
    ("capabilities", Some("ComputeCapabilitiesFilter")),
    ("aggregate_instance_extra_specs", Some("AggregateInstanceExtraSpecsFilter")),
    ("resources", None),
    ("trait", None),
];

const SPECS: &Readers = &[
    ("trust:trusted_host", Some("TrustedFilter")),
    ("hw:maxphysaddr_bits", Some("ComputeCapabilitiesFilter")),
];

const IMAGE_FILTER: Option<&str> = Some("ImagePropertiesFilter");

/// The first three name a platform, without which the filter reads no other.
const PROPERTIES: &Readers = &[
    ("hw_architecture", IMAGE_FILTER),
    ("img_hv_type", IMAGE_FILTER),
    ("hw_vm_mode", IMAGE_FILTER),
    ("img_hv_requested_version", IMAGE_FILTER),
    ("hw_maxphysaddr_bits", IMAGE_FILTER),
];

fn keys(readers: &'static Readers) -> impl Iterator<Item = &'static str> + Clone {
    readers.iter().map(|&(key, _)| key)
}

fn reader_of(readers: &Readers, key: &str) -> Option<&'static str> {
    readers.iter().find(|(known, _)| *known == key)?.1
}

/// The scope under which a rule reads an extra spec. Two of them may have a suffix.
fn scope_of(key: &str) -> Option<&'static str> {
    let (head, _) = key.split_once(':')?;
    let is_it = |&&(scope, reader): &&(&str, Option<&str>)| {
        if reader.is_some() { head == scope } else { head.starts_with(scope) }
    };
    SCOPES.iter().find(is_it).map(|&(scope, _)| scope)
}

/// A key with its scope put right, if that is nearly one of these.
fn correct_scope(key: &str, scopes: impl Iterator<Item = &'static str> + Clone) -> Option<String> {
    /// Words that agree in so many letters differ only in their ending, as `capability` does.
    const STEM_BYTES: usize = 9;
    let (head, rest) = key.split_once([':', '.', '/'])?;
    let head = lower_case(head.trim_end_matches(|c: char| c.is_ascii_digit()));
    let has_stem = |scope: &&str| head.starts_with(scope.get(..STEM_BYTES).unwrap_or(scope));
    let scope = scopes.clone().find(has_stem).or_else(|| near_miss(&head, scopes))?;
    Some(format!("{scope}:{rest}"))
}

impl Policy {
    /// Whether a built-in rule reads a hint of this name.
    pub fn knows_hint(name: &str) -> bool {
        keys(HINTS).any(|known| known == name)
    }

    /// What a request asks for that these rules do not obey. The caller must have resolved its group's
    /// policy.
    pub fn ignored(&self, request: &Request, is_lease: bool) -> Vec<Ignored> {
        let check = RequestCheck { policy: self, pipeline: self.pipeline(&request.topic), request, is_lease };
        let mut found = Vec::new();
        let mut note = |source, key: &str, cause: Option<Cause>| {
            found.extend(cause.map(|cause| Ignored::new(source, key, cause)));
        };
        for (key, values) in &request.hints {
            note(Source::Hint, key, check.hint(key, values));
        }
        for key in request.flavor.extra_specs.keys() {
            note(Source::ExtraSpec, key, check.extra_spec(key));
        }
        for (key, value) in &request.image.properties {
            note(Source::ImageProperty, key, check.image_property(key, value));
        }
        for (key, needed) in request.idle_feature_keys() {
            let source = if key.contains(':') { Source::ExtraSpec } else { Source::ImageProperty };
            note(source, key, Some(Cause::Needs(needed)));
        }
        if request.needs.as_ref().is_none_or(|needs| needs.nodes.is_empty()) && request.journey.is_none() {
            let is_of_node =
                |key: &&Name| ["hw:numa_cpus.", "hw:numa_mem."].iter().any(|it| key.starts_with(it));
            for key in request.flavor.extra_specs.keys().filter(is_of_node) {
                note(Source::ExtraSpec, key, Some(Cause::Needs("hw:numa_nodes")));
            }
        }
        if let Some(group) = &request.group {
            note(Source::Group, &group.id, check.group(group.policy));
        }
        if let Some(zone) = &request.availability_zone
            && !check.pipeline.has(Zone::NAME)
        {
            note(Source::AvailabilityZone, zone, Some(Cause::NotByDriver));
        }
        found
    }
}

/// Checks one request against the rules of its topic.
struct RequestCheck<'a> {
    policy: &'a Policy,
    pipeline: &'a Pipeline,
    request: &'a Request,
    is_lease: bool,
}

impl RequestCheck<'_> {
    /// Why this filter or weigher does not act on the request, if it does not.
    fn why_inactive(&self, rule: &'static str) -> Option<Cause> {
        let is_filter = super::is_filter(rule);
        let is_named_by_request = self.pipeline.has("host filter")
            && self.request.host_filter.as_deref().map(class_name) == Some(rule);
        if self.is_lease && !is_filter {
            Some(Cause::NotForLeases)
        } else if !self.pipeline.has(rule) && !is_named_by_request {
            Some(Cause::NotEnabled(rule))
        } else {
            (is_filter && self.request.is_forced()).then_some(Cause::Forced(rule))
        }
    }

    fn hint(&self, key: &str, values: &[Name]) -> Option<Cause> {
        if let Some(cause) = reader_of(HINTS, key).and_then(|rule| self.why_inactive(rule)) {
            return Some(cause);
        }
        match key {
            "cidr" if self.request.hint("build_near_host_ip").is_empty() => {
                Some(Cause::Needs("the hint build_near_host_ip"))
            }
            "cidr" | "build_near_host_ip" if values.len() > 1 => Some(Cause::BadValue("given once")),
            "different_rack" if !self.policy.aggregates.mention(RACK) => {
                Some(Cause::Needs("aggregates with the key rack"))
            }
            "group" if self.request.group.as_ref().map(|group| &group.id) != values.first() => {
                Some(Cause::BadValue("the server group that the request joins"))
            }
            AVAILABILITY_ZONE | "force_hosts" | "force_nodes" => {
                Some(Cause::Misplaced(Source::AvailabilityZone))
            }
            "ignore_hosts" => Some(Cause::Needs("to be given in filter_properties, outside the hints")),
            _ if scope_of(key).is_some() => Some(Cause::Misplaced(Source::ExtraSpec)),
            _ => near_miss(key, keys(HINTS)).map(|known| Cause::Misspelt(known.into())),
        }
    }

    fn extra_spec(&self, key: &str) -> Option<Cause> {
        let scope = scope_of(key);
        let reader = scope.map_or_else(|| reader_of(SPECS, key), |scope| reader_of(SCOPES, scope));
        let cause = if scope.is_some() || reader.is_some() {
            self.why_inactive(reader?)?
        } else if key.contains('_') && Policy::knows_hint(key) {
            Cause::Misplaced(Source::Hint)
        } else {
            let known = keys(SPECS).chain(feature_specs()).chain(HARDWARE_SPECS);
            let whole = near_miss(key, known).map(String::from);
            Cause::Misspelt(whole.or_else(|| correct_scope(key, keys(SCOPES)))?)
        };
        // These filters match specs of any name.
        let is_matched = self.why_inactive("InstanceTypeFilter").is_none()
            || (!key.contains(':') && self.why_inactive("AggregateInstanceExtraSpecsFilter").is_none());
        (!is_matched).then_some(cause)
    }

    fn image_property(&self, key: &str, value: &str) -> Option<Cause> {
        if let Some(rule) = reader_of(PROPERTIES, key) {
            let options = &self.policy.settings().filter_scheduler;
            let has_platform = options.image_properties_default_architecture.is_some()
                || keys(PROPERTIES).take(3).any(|key| self.request.image.properties.contains_key(key));
            let needs = Cause::Needs("hw_architecture, img_hv_type or hw_vm_mode");
            return self.why_inactive(rule).or((!has_platform).then_some(needs));
        }
        match scope_of(key) {
            Some("trait") if value.trim().eq_ignore_ascii_case("required") => None,
            Some("trait") => Some(Cause::BadValue("`required`; only a flavor can forbid a trait")),
            Some(_) => Some(Cause::Misplaced(Source::ExtraSpec)),
            None => {
                let known = keys(PROPERTIES).chain(feature_properties()).chain(HARDWARE_PROPERTIES);
                let whole = near_miss(key, known).map(String::from);
                whole.or_else(|| correct_scope(key, ["trait"].into_iter())).map(Cause::Misspelt)
            }
        }
    }

    fn group(&self, policy: Option<GroupPolicy>) -> Option<Cause> {
        let Some(policy) = policy else { return Some(Cause::NoPolicy) };
        let rule = policy.rule();
        // The hard policies' filters had no `Server` in their names in 2013.
        match (self.why_inactive(rule)?, self.why_inactive(rule.trim_start_matches("Server"))) {
            (Cause::NotEnabled(_), None) => None,
            (Cause::NotEnabled(_), Some(forced @ Cause::Forced(_))) => Some(forced),
            (cause, _) => Some(cause),
        }
    }
}
