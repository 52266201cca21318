//! Checks the scheduler's promises from outside: from the guests that the nodes built and the
//! results that were published, and nothing of the workers' own.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::hardware::Dedicated;
use super::node::Node;
use super::scenario::{Flavor, Request};

/// The arguments of a `schedule_result`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Answer {
    pub request_id: String,
    pub placements: Vec<Placement>,
    pub error: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Placement {
    pub instance: String,
    pub host: String,
    pub zone: Option<String>,
}

/// All that was sent and received.
pub struct Evidence {
    pub requests: Vec<Request>,
    pub nodes: Vec<Node>,
    /// The different answers to each request. One that is repeated unchanged counts once.
    pub answers: BTreeMap<String, Vec<Answer>>,
}

/// A promise, and each way in which it was broken.
pub struct Check {
    pub promise: &'static str,
    pub breaches: Vec<String>,
}

impl Evidence {
    pub fn record(&mut self, answer: Answer) {
        let answers = self.answers.entry(answer.request_id.clone()).or_default();
        if !answers.contains(&answer) {
            answers.push(answer);
        }
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.answers.values().flatten().flat_map(|answer| &answer.placements)
    }

    pub fn refusals(&self) -> impl Iterator<Item = (&Request, &Answer)> {
        self.answered().filter(|(_, answer)| answer.error.is_some())
    }

    /// Whether every request has an answer, and the nodes have as many casts as those promise.
    pub fn is_complete(&self) -> bool {
        self.answers.len() >= self.requests.len() && self.casts().count() >= self.placements().count()
    }

    pub fn audit(&self) -> Vec<Check> {
        let checks = [
            ("no host was sent more than it can hold", self.overbooked_hosts()),
            ("each dedicated CPU and GPU went to one instance, which asked for it", self.misgiven_hardware()),
            ("no instance was sent to two hosts", self.doubled_instances()),
            ("every request has one answer, for all its instances or none", self.bad_answers()),
            ("the answers match the casts", self.mismatches()),
            ("no refused request fits in the room that is left", self.false_refusals()),
        ];
        checks.into_iter().map(|(promise, breaches)| Check { promise, breaches }).collect()
    }

    fn answered(&self) -> impl Iterator<Item = (&Request, &Answer)> {
        self.requests.iter().filter_map(|request| Some((request, self.answers.get(&request.id)?.first()?)))
    }

    /// Each instance that a node received, with that node's host.
    fn casts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.nodes.iter().flat_map(|node| node.guests.keys().map(|instance| (instance, &node.host)))
    }

    fn overbooked_hosts(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        for node in &self.nodes {
            for ((used, total), unit) in node.gauges().zip(["MB of RAM", "vCPUs", "GB of disk"]) {
                if used > total {
                    breaches.push(format!("{} was sent {used} {unit}, and has {total}", node.label()));
                }
            }
        }
        breaches
    }

    fn misgiven_hardware(&self) -> Vec<String> {
        let mut asked = BTreeMap::new();
        for Request { flavor, instances, .. } in &self.requests {
            asked.extend(instances.iter().map(|instance| (instance, flavor.dedicated)));
        }
        let mut breaches = Vec::new();
        for node in &self.nodes {
            let (mut owners, cells) =
                (BTreeMap::new(), Vec::from_iter(node.dedicated.cpus_by_cell(node.capacity)));
            for (instance, guest) in &node.guests {
                let Dedicated { cpus, gpus } = asked.get(instance).copied().unwrap_or_default();
                if (guest.cpus.len() as u64, guest.gpus.len() as u64) != (cpus, gpus) {
                    breaches
                        .push(format!("{instance} did not get its {cpus} dedicated CPUs and {gpus} GPUs"));
                }
                if !cells.iter().any(|cell| guest.cpus.iter().all(|&cpu| cell.contains(cpu))) {
                    breaches.push(format!(
                        "{instance} has {:?}, which are not one cell's dedicated CPUs",
                        guest.cpus
                    ));
                }
                let cpus = guest.cpus.iter().map(|cpu| format!("CPU {cpu}"));
                for part in cpus.chain(guest.gpus.iter().map(|address| format!("GPU {address}"))) {
                    if let Some(first) = owners.insert(part.clone(), instance) {
                        breaches
                            .push(format!("{part} of {} went to {first} and to {instance}", node.label()));
                    }
                }
            }
        }
        breaches
    }

    fn doubled_instances(&self) -> Vec<String> {
        let mut homes = BTreeMap::new();
        let second_home = |(instance, host)| {
            homes.insert(instance, host).map(|first| format!("{instance} is on {first} and on {host}"))
        };
        self.casts().filter_map(second_home).collect()
    }

    fn bad_answers(&self) -> Vec<String> {
        let breach = |request: &Request| match self.answers.get(&request.id).map_or(&[][..], Vec::as_slice) {
            [] => Some(format!("{} has no answer", request.id)),
            [answer] => {
                let placed: BTreeSet<_> =
                    answer.placements.iter().map(|placement| &placement.instance).collect();
                let due: BTreeSet<_> = request.instances.iter().filter(|_| answer.error.is_none()).collect();
                (placed != due)
                    .then(|| format!("the answer to {} places {placed:?}, not {due:?}", request.id))
            }
            answers => Some(format!("{} has {} different answers", request.id, answers.len())),
        };
        self.requests.iter().filter_map(breach).collect()
    }

    fn mismatches(&self) -> Vec<String> {
        let cast: BTreeSet<_> = self.casts().collect();
        let answered: BTreeSet<_> =
            self.placements().map(|placed| (&placed.instance, &placed.host)).collect();
        let lost =
            answered.difference(&cast).map(|(instance, host)| format!("{instance} never reached {host}"));
        let stray =
            cast.difference(&answered).map(|(instance, host)| format!("no answer puts {instance} on {host}"));
        let misfiled = self.placements().filter_map(|Placement { instance, host, zone }| {
            let node = self.nodes.iter().find(|node| node.host == *host)?;
            (node.zone != zone.as_deref()).then(|| format!("the answer for {instance} names the wrong zone"))
        });
        lost.chain(stray).chain(misfiled).collect()
    }

    /// The demo deletes no instance, so whatever fits at the end also fitted when it was refused.
    fn false_refusals(&self) -> Vec<String> {
        let breach = |(request, _): (&Request, _)| {
            let slots: u64 = self.nodes.iter().map(|node| slots_left(node, request.flavor)).sum();
            (slots >= request.instances.len() as u64)
                .then(|| format!("{} was refused, with room left for {slots} of its size", request.id))
        };
        self.refusals().filter_map(breach).collect()
    }
}

fn slots_left(node: &Node, Flavor { size, dedicated, .. }: Flavor) -> u64 {
    let gpus = ((node.dedicated_used().gpus, node.dedicated.gpus), dedicated.gpus);
    let slots = |((used, total), each): ((u64, u64), u64)| total.saturating_sub(used).checked_div(each);
    // A guest's CPUs are all in one cell.
    let taken = node.guests.values().flat_map(|guest| guest.cpus.iter().copied()).collect();
    let cells = node.dedicated.cpus_by_cell(node.capacity);
    let by_cpus = cells
        .map(|cell| cell.count_without(&taken).cast_unsigned().checked_div(dedicated.cpus))
        .sum::<Option<u64>>();
    node.gauges().zip(size.amounts()).chain([gpus]).filter_map(slots).chain(by_cpus).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::super::node::Built;
    use super::super::scenario::Size;
    use super::*;

    const SLOT: Size = Size::new(1, 1, 1);

    fn answer(request: &str, host: Option<&str>) -> Answer {
        let placement =
            host.map(|host| Placement { instance: format!("vm-{request}"), host: host.into(), zone: None });
        let error = host.is_none().then(|| "NoValidHost".to_owned());
        Answer { request_id: request.into(), placements: Vec::from_iter(placement), error, reason: None }
    }

    /// Three requests for two hosts of one slot each: `a` and `b` are placed, and `c` is refused.
    fn faultless_run() -> Evidence {
        let request = |id: &str| Request {
            id: id.into(),
            flavor: Flavor::shared("slot", SLOT),
            instances: vec![format!("vm-{id}")],
        };
        let mut run = Evidence {
            requests: ["a", "b", "c"].map(request).into(),
            nodes: ["h1", "h2"].map(|host| Node::new(host.into(), SLOT)).into(),
            answers: BTreeMap::new(),
        };
        run.nodes[0].guests.insert("vm-a".into(), Built { size: SLOT, ..Built::default() });
        run.nodes[1].guests.insert("vm-b".into(), Built { size: SLOT, ..Built::default() });
        for (request, host) in [("a", Some("h1")), ("b", Some("h2")), ("c", None)] {
            run.record(answer(request, host));
        }
        run
    }

    #[test]
    fn a_cpu_or_gpu_that_is_given_twice_wrongly_or_not_at_all_is_found() {
        let cases: [(_, &[_], _, &[&str]); 6] = [
            // the CPU and the GPUs of `vm-b`, the GPUs of its host, the breaches
            (3, &["y"], 2, &[]),
            (1, &["y"], 2, &["CPU 1 of h1 went to vm-a and to vm-b"]),
            (3, &["x"], 2, &["GPU x of h1 went to vm-a and to vm-b"]),
            (3, &[], 2, &["vm-b did not get its 1 dedicated CPUs and 1 GPUs"]),
            (2, &["y"], 2, &["vm-b has [2], which are not one cell's dedicated CPUs"]),
            (
                1,
                &["y"],
                3,
                &["CPU 1 of h1 went to vm-a and to vm-b", "c was refused, with room left for 1 of its size"],
            ),
        ];
        for (cpu, gpus, host_gpus, expected) in cases {
            let (mut run, flavor) = (faultless_run(), Flavor::pinned("gpu", SLOT, 1));
            run.requests.iter_mut().for_each(|request| request.flavor = flavor);
            run.answers.insert("b".into(), vec![answer("b", Some("h1"))]);
            let mut node = Node::new("h1".into(), Size::new(9, 2, 9));
            node.dedicated = Dedicated::new(2, host_gpus);
            for (instance, cpu, gpus) in [("vm-a", 1, &["x"][..]), ("vm-b", cpu, gpus)] {
                let gpus = gpus.iter().map(ToString::to_string).collect();
                node.guests.insert(instance.into(), Built { size: flavor.size, cpus: vec![cpu], gpus });
            }
            run.nodes = vec![node];
            assert_eq!(Vec::from_iter(run.audit().into_iter().flat_map(|check| check.breaches)), expected);
        }
    }

    #[test]
    fn each_broken_promise_is_found() {
        type Fault = fn(&mut Evidence);
        let cases: [(Fault, &[&str]); 10] = [
            (|_| (), &[]),
            (|run| run.nodes[0].zone = Some("east"), &["the answer for vm-a names the wrong zone"]),
            (|run| run.record(answer("a", Some("h1"))), &[]),
            (|run| run.nodes[0].capacity.vcpus = 0, &["h1 was sent 1 vCPUs, and has 0"]),
            (
                |run| _ = run.nodes[1].guests.insert("vm-a".into(), Built::default()),
                &["vm-a is on h1 and on h2", "no answer puts vm-a on h2"],
            ),
            (|run| _ = run.answers.remove("c"), &["c has no answer"]),
            (|run| run.record(answer("a", None)), &["a has 2 different answers"]),
            (
                |run| run.requests[0].instances.push("vm-z".into()),
                &[r#"the answer to a places {"vm-a"}, not {"vm-a", "vm-z"}"#],
            ),
            (
                |run| run.nodes[1].guests.clear(),
                &["vm-b never reached h2", "c was refused, with room left for 1 of its size"],
            ),
            (|run| run.nodes[0].capacity = SLOT + SLOT, &["c was refused, with room left for 1 of its size"]),
        ];
        for (fault, expected) in cases {
            let mut run = faultless_run();
            fault(&mut run);
            assert_eq!(
                run.audit().into_iter().flat_map(|check| check.breaches).collect::<Vec<_>>(),
                expected
            );
        }
    }
}
