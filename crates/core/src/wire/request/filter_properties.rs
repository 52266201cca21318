//! What a request says about hosts: hints, its server group and its earlier attempts.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{
    Evacuation, Failure, FailureClass, Group, GroupPolicy, LabelsRef, Name, Numbers, Queueing, Request,
    Retry, SOFT_DIFFERENT_HOST, SOFT_SAME_HOST, Tried, conceal, numbered_name,
};
use crate::wire::display_text::DisplayText;
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Members, Object, OneOrMany};
use crate::wire::limits::{
    MAX_COMPARISONS, MAX_GROUP_INSTANCES, MAX_MEMBER_LOOKUPS, MAX_NAME_BYTES, MAX_PRIORITY, MAX_QUERY_BYTES,
    MAX_QUEUE_SECONDS,
};
use crate::wire::scalar::{Amount, Flag, Id, Label, Signed, Word, check_name, names};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FilterProperties<'a> {
    #[serde(borrow)]
    scheduler_hints: Members<'a>,
    ignore_hosts: OneOrMany<Label>,
    force_hosts: OneOrMany<Label>,
    force_nodes: OneOrMany<Label>,
    #[schemars(skip)]
    pci_requests: Option<&'a RawValue>,
    retry: Object<Attempts>,
    instance_group: Object<Box<InstanceGroup<'a>>>,
    zonecast_parents: Option<Vec<Id>>,
    /// In a reschedule, as the cast that failed gave it.
    zonecast_position: Option<u64>,
    /// Refuse the request if any of its rules would be ignored.
    zonecast_strict: Flag,
    /// The seconds for which a build that does not fit may wait.
    zonecast_queue: Amount,
    /// The highest starts first, and is evicted last.
    zonecast_priority: Signed,
    /// Its instances give way to ordinary ones.
    zonecast_preemptible: Flag,
    /// A number for each instance, in their order. With 2, one whose `display_name` is `web` is called `web-2`.
    zonecast_numbers: Option<Vec<u32>>,
    /// In a cast and its reschedule, the `display_name` without its number.
    #[schemars(skip)]
    zonecast_base_name: DisplayText<'a>,
    /// Stands in for `zonecast_queue` in the attempts of a request that is in the queue already.
    #[schemars(skip)]
    zonecast_requeue: Amount,
    #[schemars(skip)]
    zonecast_lease: Label,
    #[schemars(skip)]
    zonecast_evacuation: Object<Box<Evacuation>>,
    #[schemars(skip)]
    zonecast_batch: Word<'a>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Attempts {
    num_attempts: Amount,
    /// Each a name, or a pair of host and node.
    hosts: Option<Vec<OneOrMany<Label>>>,
    /// Why the last attempt failed.
    exc_reason: Value,
    /// Nova's traceback. Without `exc_reason`, its last item is the reason.
    exc: Value,
    /// The class of that failure.
    #[schemars(with = "Option<FailureClass>")]
    zonecast_failure: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct InstanceGroup<'a> {
    uuid: Label,
    name: Label,
    /// `affinity`, `anti-affinity`, `soft-affinity` or `soft-anti-affinity`.
    #[serde(borrow)]
    policy: Word<'a>,
    /// The older form: a list of one.
    policies: OneOrMany<Word<'a>>,
    rules: Object<Rules>,
    members: Option<Vec<Id>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Rules {
    max_server_per_host: Amount,
}

const SOFT_HINTS: [&str; 2] = [SOFT_SAME_HOST, SOFT_DIFFERENT_HOST];

impl FilterProperties<'_> {
    /// `message` is the whole body, whose secrets a node's words may repeat.
    pub fn add_to(self, request: &mut Request, message: &str) -> Result<(), FieldError> {
        let in_hints = |error: FieldError| error.under("scheduler_hints");
        for (name, value) in self.scheduler_hints.entries().map_err(in_hints)? {
            let values = hint(name, value).map_err(|error| in_hints(error.under(name)))?;
            if !values.is_empty() || (SOFT_HINTS.contains(&name) && value.get() != "null") {
                request.hints.insert(name.into(), values);
            }
        }
        let hosts = |list: OneOrMany<Label>| list.0.into_iter().filter_map(|Label(host)| host).collect();
        request.ignore_hosts = hosts(self.ignore_hosts);
        request.force_hosts = hosts(self.force_hosts);
        request.force_nodes = hosts(self.force_nodes);
        if let Some(numbers) = self.zonecast_numbers {
            request.numbers = number(request, numbers).map_err(|error| error.under("zonecast_numbers"))?;
        }
        if let Some(base_name) = self.zonecast_base_name.get() {
            let labels = LabelsRef::of(request.labels.as_ref());
            request.labels = LabelsRef { base_name: Some(&base_name), ..labels }.pack();
        }
        request.is_strict = self.zonecast_strict.0 == Some(true);
        request.lease_id = self.zonecast_lease.0;
        request.evacuation = self.zonecast_evacuation.0;
        if request.evacuation.is_some() && request.instances.len() != 1 {
            return Err(FieldError::at("zonecast_evacuation", "is for one instance"));
        }
        request.queueing = queueing(self.zonecast_queue.or_zero())?;
        request.priority = priority(self.zonecast_priority.0.unwrap_or(0))?;
        request.is_preemptible = self.zonecast_preemptible.0 == Some(true);
        if request.is_preemptible {
            let terms = request.queueing.or(queueing(self.zonecast_requeue.or_zero())?);
            request.requeue_seconds = terms.map_or(0, |terms| terms.seconds);
        }
        request.has_pci_requests |= super::asks_for_devices(self.pci_requests, &request.flavor);
        if let Some(attempts) = self.retry.0 {
            // Only a notice that names its cast is known to be a node's own word.
            let failure = self.zonecast_position.and_then(|_| attempts.failure(message));
            request.retry = attempts.read().map_err(|error| error.under("retry"))?;
            if !request.retry.hosts.is_empty() {
                request.failure = Some(failure.unwrap_or_else(Failure::unexplained));
            }
            request.failed_position = self.zonecast_position;
            request.parents =
                names(self.zonecast_parents.filter(|_| request.retry.attempts > 0).unwrap_or_default());
        }
        if let Some(batch) = self.zonecast_batch.get() {
            // A caller must not join the batch of another project.
            let project = format!("{}/", request.project_id.as_deref().unwrap_or_default());
            request.batch = batch.starts_with(&project).then(|| batch.into());
        }
        let hinted = match request.hint("group") {
            [] => None,
            [id] => check_name(id, MAX_NAME_BYTES)
                .map(|()| Some(id.clone()))
                .map_err(|problem| in_hints(FieldError::at("group", problem)))?,
            _ => return Err(in_hints(FieldError::at("group", "must name one group"))),
        };
        request.group = match self.instance_group.0 {
            Some(group) => group.read(hinted).map_err(|error| error.under("instance_group"))?,
            None => hinted.map(|id| Group { id, ..Group::default() }),
        };
        if let Some(group) = &mut request.group {
            group.owner = Some(request.project_id.clone().unwrap_or_default());
        }
        check_effort(request)
    }
}

fn number(request: &Request, numbers: Vec<u32>) -> Result<Numbers, FieldError> {
    if numbers.len() != request.instances.len() {
        return Err(FieldError::new("must have one number for each instance"));
    }
    let name =
        LabelsRef::of(request.labels.as_ref()).name.ok_or_else(|| FieldError::new("needs a display_name"))?;
    if numbers.iter().max().is_some_and(|&highest| numbered_name(name, highest).len() > MAX_NAME_BYTES) {
        return Err(FieldError::new(format!(
            "a name with its number must be at most {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(request.instances.iter().cloned().zip(numbers).collect())
}

fn queueing(seconds: i64) -> Result<Option<Queueing>, FieldError> {
    if seconds > MAX_QUEUE_SECONDS {
        return Err(FieldError::at(
            "zonecast_queue",
            format!("must be at most {MAX_QUEUE_SECONDS} seconds, a week"),
        ));
    }
    Ok((seconds > 0).then_some(Queueing { seconds: seconds as u32 }))
}

fn priority(priority: i64) -> Result<i32, FieldError> {
    if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
        return Err(FieldError::at(
            "zonecast_priority",
            format!("must be between -{MAX_PRIORITY} and {MAX_PRIORITY}"),
        ));
    }
    Ok(priority as i32)
}

/// Refuses a request that would keep its worker from all others for long.
fn check_effort(request: &Request) -> Result<(), FieldError> {
    let count = request.instances.len().max(1);
    let hinted: usize = request.hints.values().map(Vec::len).sum();
    let names = hinted + request.ignore_hosts.len() + request.force_hosts.len() + request.retry.hosts.len();
    let most_names = (MAX_COMPARISONS / count).isqrt();
    if names > most_names {
        return Err(FieldError::new(format!(
            "too large: its hints and lists of hosts hold {names} names, \
             and the limit for {count} instances is {most_names}"
        )));
    }
    let tie = SOFT_HINTS.into_iter().chain(["spread_by"]).find(|hint| request.hints.contains_key(*hint));
    if let Some(hint) = tie.filter(|_| count > MAX_GROUP_INSTANCES) {
        let problem = format!("too large: it can tie at most {MAX_GROUP_INSTANCES} instances together");
        return Err(FieldError::at(hint, problem).under("scheduler_hints"));
    }
    let Some(group) = &request.group else { return Ok(()) };
    let most_instances = MAX_GROUP_INSTANCES.min(MAX_MEMBER_LOOKUPS / group.members.len().max(1));
    if count > most_instances {
        let problem = format!(
            "too large: at most {most_instances} instances can join it at once; send smaller batches"
        );
        return Err(FieldError::at("instance_group", problem));
    }
    Ok(())
}

/// A hint's values, without those that are null or empty.
fn hint(name: &str, value: &RawValue) -> Result<Vec<Name>, FieldError> {
    let mut items = if value.get().starts_with('[') { json::parse(value.get())? } else { vec![value] };
    // A query is itself a list, with an operator and arguments. A list of one holds a query.
    if name == "query" && items.len() > 1 {
        items = vec![value];
    }
    let mut values = Vec::with_capacity(items.len());
    for item in items {
        let Some(text) = json::text_of(item)?.filter(|text| !text.is_empty()) else { continue };
        if name == "query" {
            if text.len() > MAX_QUERY_BYTES {
                return Err(FieldError::new(format!("is longer than {MAX_QUERY_BYTES} bytes")));
            }
            json::check_depth(&text)?;
        }
        values.push(text.into());
    }
    Ok(values)
}

impl Attempts {
    /// Whatever these fields hold, they fail no request.
    fn failure(&self, message: &str) -> Option<Failure> {
        let last_item = self.exc.as_array().and_then(|items| items.last()).unwrap_or(&self.exc);
        let words = self.exc_reason.as_str().or(last_item.as_str());
        let class = FailureClass::deserialize(&self.zonecast_failure).ok();
        if words.is_none() && class.is_none() {
            return None;
        }
        let words = conceal(words.unwrap_or_default(), &json::parse(message).ok()?);
        Some(Failure::new(class.unwrap_or_default(), &words))
    }

    fn read(self) -> Result<Retry, FieldError> {
        let tried = |(index, entry): (usize, OneOrMany<Label>)| match &entry.0[..] {
            [Label(Some(host))] => Ok(Tried { host: host.clone(), node: None }),
            [Label(Some(host)), Label(node)] => Ok(Tried { host: host.clone(), node: node.clone() }),
            _ => Err(FieldError::at(&format!("hosts[{index}]"), "must be a host's name or [host, node]")),
        };
        let attempts = u16::try_from(self.num_attempts.or_zero())
            .map_err(|_| FieldError::at("num_attempts", format!("must be between 0 and {}", u16::MAX)))?;
        let hosts = self.hosts.into_iter().flatten().enumerate().map(tried).collect::<Result<_, _>>()?;
        Ok(Retry { attempts: attempts.into(), hosts })
    }
}

impl InstanceGroup<'_> {
    fn read(self, hinted: Option<Name>) -> Result<Option<Group>, FieldError> {
        let policy = self.policy.get().or_else(|| self.policies.0.first()?.get());
        let policy = policy.map(|name| read_policy(name, &self.rules.or_empty())).transpose()?;
        match self.uuid.0.or(hinted).or(self.name.0) {
            Some(id) => {
                Ok(Some(Group { id, policy, members: names(self.members.unwrap_or_default()), owner: None }))
            }
            None if policy.is_some() => Err(FieldError::missing("uuid")),
            None => Ok(None),
        }
    }
}

fn read_policy(name: &str, rules: &Rules) -> Result<GroupPolicy, FieldError> {
    let policy = GroupPolicy::named(name).ok_or_else(|| FieldError::at("policy", GroupPolicy::CHOICES))?;
    match (policy, rules.max_server_per_host.0.map(u32::try_from)) {
        (GroupPolicy::AntiAffinity { .. }, Some(Ok(max_server_per_host @ 1..))) => {
            Ok(GroupPolicy::AntiAffinity { max_server_per_host })
        }
        (GroupPolicy::AntiAffinity { .. }, Some(_)) => {
            Err(FieldError::at("rules.max_server_per_host", format!("must be between 1 and {}", u32::MAX)))
        }
        _ => Ok(policy),
    }
}
