//! Reads a guest's [`Needs`] from its flavor and its image. The checks are in Nova's order, and have its errors.

use super::aliases::{ALIAS_SPEC, NUMA_POLICIES};
use super::{
    Aliases, CpuPolicy, CpuSet, EmulatorPolicy, MAX_CELLS, MAX_CPUS, Needs, Node, NumaPolicy, PageSize,
    ThreadPolicy,
};
use crate::model::ErrorClass::*;
use crate::model::{ApiError, ErrorClass, Flavor, Name, Properties, flag};

/// The extra specs that are read here, without the numbered `hw:numa_cpus.N` and `hw:numa_mem.N`.
pub const HARDWARE_SPECS: [&str; 10] = [
    CPU_POLICY.spec,
    THREAD_POLICY.spec,
    REALTIME,
    REALTIME_MASK.spec,
    DEDICATED_MASK,
    EMULATOR_POLICY,
    NODE_COUNT.spec,
    PAGE_SIZE.spec,
    PCI_POLICY.spec,
    ALIAS_SPEC,
];

/// The image properties that are read here, without the numbered ones.
pub const HARDWARE_PROPERTIES: [&str; 6] = [
    CPU_POLICY.property,
    THREAD_POLICY.property,
    REALTIME_MASK.property,
    NODE_COUNT.property,
    PAGE_SIZE.property,
    PCI_POLICY.property,
];

/// A setting that the flavor, the image or both may give.
#[derive(Clone, Copy)]
struct Key {
    spec: &'static str,
    property: &'static str,
}

macro_rules! key {
    ($name:literal) => {
        Key { spec: concat!("hw:", $name), property: concat!("hw_", $name) }
    };
}

const CPU_POLICY: Key = key!("cpu_policy");
const THREAD_POLICY: Key = key!("cpu_thread_policy");
const REALTIME_MASK: Key = key!("cpu_realtime_mask");
const NODE_COUNT: Key = key!("numa_nodes");
const NODE_CPUS: Key = key!("numa_cpus");
const NODE_MEMORY: Key = key!("numa_mem");
const PAGE_SIZE: Key = key!("mem_page_size");
const PCI_POLICY: Key = key!("pci_numa_affinity_policy");
const REALTIME: &str = "hw:cpu_realtime";
const DEDICATED_MASK: &str = "hw:cpu_dedicated_mask";
const EMULATOR_POLICY: &str = "hw:emulator_threads_policy";
const HYPERTHREADING: &str = "HW_CPU_HYPERTHREADING";

const CPU_POLICIES: [(&str, CpuPolicy); 3] =
    [("shared", CpuPolicy::Shared), ("mixed", CpuPolicy::Mixed), ("dedicated", CpuPolicy::Dedicated)];
const THREAD_POLICIES: [(&str, ThreadPolicy); 3] = [
    ("prefer", ThreadPolicy::Prefer),
    ("isolate", ThreadPolicy::Isolate),
    ("require", ThreadPolicy::Require),
];
const EMULATOR_POLICIES: [(&str, EmulatorPolicy); 2] =
    [("share", EmulatorPolicy::Share), ("isolate", EmulatorPolicy::Isolate)];

impl Needs {
    /// Whether a flavor or an image has any key that [`Self::read`] could act on. Most have none.
    pub fn may_be_in(flavor: &Flavor, image: &Properties) -> bool {
        let is_read = |key: &Name| {
            key.starts_with("hw:")
                || **key == *ALIAS_SPEC
                || key.ends_with("CPU")
                || key.ends_with(HYPERTHREADING)
                || HARDWARE_PROPERTIES.contains(&&**key)
        };
        flavor.extra_specs.keys().chain(image.keys()).any(is_read)
    }

    /// `None` for a guest without nodes or devices.
    pub fn read(flavor: &Flavor, image: &Properties, aliases: &Aliases) -> Result<Option<Self>, ApiError> {
        if !Self::may_be_in(flavor, image) {
            return Ok(None);
        }
        let given = Given { flavor, image };
        let pci_policy_of_image = one_of(given.property(PCI_POLICY), &NUMA_POLICIES, InvalidRequest)?;
        let cpus = given.cpus()?;
        let (count, page_size) = (given.node_count()?, given.page_size()?);
        let mut needs = Self::default();
        if count.is_some() || page_size.is_some() || cpus.policy != CpuPolicy::Shared {
            let node = |(vcpus, memory_mb): (CpuSet, i64)| Node {
                pinned: vcpus.intersection(&cpus.pinned),
                realtime: vcpus.intersection(&cpus.realtime),
                vcpus,
                memory_mb,
                page_size,
            };
            needs = Self {
                nodes: given.nodes(count.unwrap_or(1))?.into_iter().map(node).collect(),
                cpu_policy: cpus.policy,
                thread_policy: cpus.threads.unwrap_or_default(),
                emulator_threads: cpus.emulator,
                needs_divided_host: cpus.is_by_resource || cpus.policy == CpuPolicy::Mixed,
                ..Self::default()
            };
        }
        let pci_policy = given.pci_policy(pci_policy_of_image)?;
        if let Some(list) = given.spec(ALIAS_SPEC) {
            needs.devices = aliases.requests(list.text, pci_policy)?;
        }
        Ok((!needs.nodes.is_empty() || !needs.devices.is_empty()).then_some(needs))
    }
}

struct Given<'a> {
    flavor: &'a Flavor,
    image: &'a Properties,
}

/// A value, with its key for an error to name.
#[derive(Clone, Copy)]
struct Entry<'a> {
    key: &'a str,
    text: &'a str,
}

/// What is asked of the vCPUs.
struct Cpus {
    policy: CpuPolicy,
    threads: Option<ThreadPolicy>,
    emulator: Option<EmulatorPolicy>,
    pinned: CpuSet,
    realtime: CpuSet,
    /// It asks by `resources:PCPU`.
    is_by_resource: bool,
}

impl<'a> Given<'a> {
    fn spec(&self, key: &str) -> Option<Entry<'a>> {
        entry(&self.flavor.extra_specs, key)
    }

    fn property(&self, key: Key) -> Option<Entry<'a>> {
        entry(self.image, key.property)
    }

    fn all_vcpus(&self) -> CpuSet {
        CpuSet::span(0, self.flavor.vcpus.clamp(0, MAX_CPUS.into()) as u32)
    }

    fn cpus(&self) -> Result<Cpus, ApiError> {
        let (stated, mut threads) = (self.cpu_policy()?, self.thread_policy()?);
        let (realtime, dedicated) = (self.realtime_vcpus()?, self.dedicated_vcpus()?);
        let emulator = one_of(self.spec(EMULATOR_POLICY), &EMULATOR_POLICIES, InvalidEmulatorThreadsPolicy)?;
        let by_resource = self.policy_by_resource(stated, emulator)?;
        if let Some(by_trait) = self.thread_policy_by_trait() {
            let conflict = || format!("give either a cpu_thread_policy or trait:{HYPERTHREADING}, not both");
            ensure(threads.replace(by_trait).is_none(), InvalidRequest, conflict)?;
        }
        let policy = stated.or(by_resource).unwrap_or_default();
        let is_pinning = policy != CpuPolicy::Shared;
        let needs_pinning = |what: &str| format!("{what} needs {}=dedicated or mixed", CPU_POLICY.spec);
        ensure(is_pinning || threads.is_none(), CPUThreadPolicyConfigurationInvalid, || {
            needs_pinning(&format!("a cpu_thread_policy, or trait:{HYPERTHREADING},"))
        })?;
        ensure(
            is_pinning || emulator != Some(EmulatorPolicy::Isolate),
            BadRequirementEmulatorThreadsPolicy,
            || needs_pinning(&format!("{EMULATOR_POLICY}=isolate")),
        )?;
        ensure(policy == CpuPolicy::Mixed || dedicated.is_none(), RequiredMixedInstancePolicy, || {
            format!("{DEDICATED_MASK} needs {}=mixed", CPU_POLICY.spec)
        })?;
        ensure(is_pinning || realtime.is_none(), RealtimeConfigurationInvalid, || needs_pinning(REALTIME))?;
        let pinned = match (policy, dedicated, &realtime) {
            (CpuPolicy::Shared, ..) => CpuSet::default(),
            (CpuPolicy::Dedicated, ..) => self.all_vcpus(),
            (CpuPolicy::Mixed, Some(pinned), None) => pinned,
            (CpuPolicy::Mixed, None, Some(pinned)) => pinned.clone(),
            (CpuPolicy::Mixed, ..) => {
                let reason =
                    format!("the mixed cpu_policy needs either {DEDICATED_MASK} or {REALTIME}, not both");
                return Err(ApiError::new(RequiredMixedOrRealtimeCPUMask, reason));
            }
        };
        let is_by_resource = by_resource == Some(CpuPolicy::Dedicated);
        Ok(Cpus { policy, threads, emulator, pinned, realtime: realtime.unwrap_or_default(), is_by_resource })
    }

    fn cpu_policy(&self) -> Result<Option<CpuPolicy>, ApiError> {
        let of_image = one_of(self.property(CPU_POLICY), &CPU_POLICIES, InvalidRequest)?;
        let of_flavor = one_of(self.spec(CPU_POLICY.spec), &CPU_POLICIES, InvalidCPUAllocationPolicy)?;
        ensure(of_flavor.is_none() || of_image <= of_flavor, ImageCPUPinningForbidden, || {
            format!(
                "the image's {} may not pin more than the flavor's {}",
                CPU_POLICY.property, CPU_POLICY.spec
            )
        })?;
        Ok(of_flavor.or(of_image))
    }

    fn thread_policy(&self) -> Result<Option<ThreadPolicy>, ApiError> {
        let Key { spec, property } = THREAD_POLICY;
        let of_image = one_of(self.property(THREAD_POLICY), &THREAD_POLICIES, InvalidRequest)?;
        let of_flavor = one_of(self.spec(spec), &THREAD_POLICIES, InvalidCPUThreadAllocationPolicy)?;
        let agree =
            of_flavor.zip(of_image).is_none_or(|(own, other)| own == other || own == ThreadPolicy::Prefer);
        ensure(agree, ImageCPUThreadPolicyForbidden, || {
            format!("the image's {property} must equal the flavor's {spec}, unless that is prefer")
        })?;
        Ok(of_flavor.or(of_image))
    }

    fn realtime_vcpus(&self) -> Result<Option<CpuSet>, ApiError> {
        if self.spec(REALTIME).and_then(|entry| flag(entry.text)) != Some(true) {
            return Ok(None);
        }
        let (all, mask) = (self.all_vcpus(), self.property(REALTIME_MASK).or(self.spec(REALTIME_MASK.spec)));
        let vcpus = mask.map_or_else(|| Ok(all.clone()), |mask| self.mask(mask))?;
        let is_sound = !vcpus.is_empty() && vcpus.count_without(&all) == 0;
        ensure(
            is_sound && (vcpus != all || self.spec(EMULATOR_POLICY).is_some()),
            RealtimeMaskNotFoundOrInvalid,
            || {
                let key = mask.map_or(REALTIME_MASK.spec, |mask| mask.key);
                format!(
                    "{key} must name some of the vCPUs {all}, and all of them only with {EMULATOR_POLICY}"
                )
            },
        )?;
        Ok(Some(vcpus))
    }

    fn dedicated_vcpus(&self) -> Result<Option<CpuSet>, ApiError> {
        let Some(mask) = self.spec(DEDICATED_MASK) else { return Ok(None) };
        let (all, vcpus) = (self.all_vcpus(), self.mask(mask)?);
        let is_sound = !vcpus.is_empty() && vcpus.count_without(&all) == 0 && vcpus != all;
        ensure(is_sound, InvalidMixedInstanceDedicatedMask, || {
            format!("{DEDICATED_MASK} must name some of the vCPUs {all}, but not all")
        })?;
        Ok(Some(vcpus))
    }

    /// A mask that starts with an exclusion excludes from all vCPUs.
    fn mask(&self, mask: Entry) -> Result<CpuSet, ApiError> {
        match mask.text.starts_with('^') {
            true => cpu_list(Entry { text: &format!("{},{}", self.all_vcpus(), mask.text), ..mask }),
            false => cpu_list(mask),
        }
    }

    fn policy_by_resource(
        &self,
        stated: Option<CpuPolicy>,
        emulator: Option<EmulatorPolicy>,
    ) -> Result<Option<CpuPolicy>, ApiError> {
        let amount = |name| {
            let amounts = suffixed(&self.flavor.extra_specs, "resources", name).filter_map(number);
            amounts.fold(0, i64::saturating_add)
        };
        let (shared, dedicated) = (amount("VCPU"), amount("PCPU"));
        let ways = [shared > 0, dedicated > 0, stated.is_some()];
        ensure(ways.iter().filter(|&&way| way).count() <= 1, InvalidRequest, || {
            "give only one of resources:VCPU, resources:PCPU and a cpu_policy".into()
        })?;
        if dedicated == 0 {
            return Ok((shared > 0).then_some(CpuPolicy::Shared));
        }
        let right = self.flavor.vcpus + i64::from(emulator == Some(EmulatorPolicy::Isolate));
        ensure(dedicated == right, InvalidRequest, || {
            format!(
                "resources:PCPU must be {right}: the vCPUs, and one more just if the emulator is isolated"
            )
        })?;
        Ok(Some(CpuPolicy::Dedicated))
    }

    fn thread_policy_by_trait(&self) -> Option<ThreadPolicy> {
        let words = [("required", ThreadPolicy::Require), ("forbidden", ThreadPolicy::Isolate)];
        let in_table =
            |table| suffixed(table, "trait", HYPERTHREADING).filter_map(|text| choose(text, &words));
        let of_image = in_table(self.image).filter(|&policy| policy == ThreadPolicy::Require);
        in_table(&self.flavor.extra_specs).chain(of_image).next()
    }

    fn node_count(&self) -> Result<Option<usize>, ApiError> {
        let (of_flavor, of_image) = (self.spec(NODE_COUNT.spec), self.property(NODE_COUNT));
        ensure(of_flavor.is_none() || of_image.is_none(), ImageNUMATopologyForbidden, || twice(NODE_COUNT))?;
        let Some(Entry { key, text }) = of_flavor.or(of_image) else { return Ok(None) };
        let count = number(text).filter(|count| (1..=MAX_CELLS as i64).contains(count));
        let reason = || format!("{key} must be a whole number from 1 to {MAX_CELLS}");
        Ok(Some(count.ok_or_else(|| ApiError::new(InvalidNUMANodesNumber, reason()))? as usize))
    }

    fn page_size(&self) -> Result<Option<PageSize>, ApiError> {
        let of_flavor = self.spec(PAGE_SIZE.spec).map(page_size).transpose()?;
        let Some(of_image) = self.property(PAGE_SIZE) else { return Ok(of_flavor) };
        ensure(matches!(of_flavor, Some(PageSize::Large | PageSize::Any)), MemoryPageSizeForbidden, || {
            format!(
                "an image may give {} only if the flavor's {} is large or any",
                PAGE_SIZE.property, PAGE_SIZE.spec
            )
        })?;
        page_size(of_image).map(Some)
    }

    /// Each node's vCPUs, and its memory in MB.
    fn nodes(&self, count: usize) -> Result<Vec<(CpuSet, i64)>, ApiError> {
        let &Flavor { vcpus, memory_mb, .. } = self.flavor;
        ensure((1..MAX_CPUS.into()).contains(&vcpus) && memory_mb > 0, InvalidRequest, || {
            format!("a guest with NUMA nodes needs some memory, and from 1 to {} vCPUs", MAX_CPUS - 1)
        })?;
        let (cpu_lists, sizes) = (self.numbered(NODE_CPUS)?, self.numbered(NODE_MEMORY)?);
        if cpu_lists.is_empty() && sizes.is_empty() {
            let count = count as i64;
            ensure(vcpus % count == 0 && memory_mb % count == 0, ImageNUMATopologyAsymmetric, || {
                format!(
                    "{vcpus} vCPUs and {memory_mb} MB do not divide evenly among {count} nodes; \
                     change numa_nodes, or give numa_cpus.N and numa_mem.N"
                )
            })?;
            let each = (vcpus / count) as u32;
            let node = |at| (CpuSet::span(at * each, (at + 1) * each), memory_mb / count);
            return Ok((0..count as u32).map(node).collect());
        }
        let cpus = cpu_lists.iter().map(|&entry| cpu_list(entry)).collect::<Result<Vec<_>, _>>()?;
        let size_mb = |Entry { key, text }| {
            let reason = || ApiError::invalid(format!("{key} must be a whole number of MB"));
            number(text).filter(|&size_mb| size_mb >= 0).ok_or_else(reason)
        };
        let sizes_mb = sizes.into_iter().map(size_mb).collect::<Result<Vec<_>, _>>()?;
        ensure(cpus.len() == count && sizes_mb.len() == count, ImageNUMATopologyIncomplete, || {
            let (last, lists, sizes) = (count - 1, cpus.len(), sizes_mb.len());
            format!(
                "numa_cpus.N and numa_mem.N must each be given for N from 0 to {last}; there are {lists} and {sizes}"
            )
        })?;
        self.check_each_vcpu_once(cpus.iter().zip(cpu_lists.iter().map(|entry| entry.key)))?;
        let sum_mb = sizes_mb.iter().copied().fold(0, i64::saturating_add);
        ensure(sum_mb == memory_mb, ImageNUMATopologyMemoryOutOfRange, || {
            format!("numa_mem.N adds up to {sum_mb} MB, and must to the flavor's {memory_mb}")
        })?;
        Ok(cpus.into_iter().zip(sizes_mb).collect())
    }

    fn check_each_vcpu_once<'l>(
        &self,
        lists: impl Iterator<Item = (&'l CpuSet, &'l str)>,
    ) -> Result<(), ApiError> {
        let all = self.all_vcpus();
        let mut left = all.clone();
        for (vcpus, key) in lists {
            if let Some(vcpu) = vcpus.without(&left).iter().next() {
                return Err(match all.contains(vcpu) {
                    true => ApiError::new(
                        ImageNUMATopologyCPUDuplicates,
                        format!("{key} names vCPU {vcpu}, which an earlier node has"),
                    ),
                    false => ApiError::new(
                        ImageNUMATopologyCPUOutOfRange,
                        format!("{key} may name only the vCPUs {all}"),
                    ),
                });
            }
            left = left.without(vcpus);
        }
        ensure(left.is_empty(), ImageNUMATopologyCPUsUnassigned, || {
            format!("no numa_cpus.N names the vCPUs {left}")
        })
    }

    /// The entries of a list, from 0 to its first gap.
    fn numbered(&self, key: Key) -> Result<Vec<Entry<'a>>, ApiError> {
        let list =
            |table, name| -> Vec<_> { (0..).map_while(|at| entry(table, &format!("{name}.{at}"))).collect() };
        let (of_flavor, of_image) =
            (list(&self.flavor.extra_specs, key.spec), list(self.image, key.property));
        ensure(of_flavor.is_empty() || of_image.is_empty(), ImageNUMATopologyForbidden, || twice(key))?;
        Ok([of_flavor, of_image].concat())
    }

    fn pci_policy(&self, of_image: Option<NumaPolicy>) -> Result<Option<NumaPolicy>, ApiError> {
        let Some(of_flavor) = self.spec(PCI_POLICY.spec) else { return Ok(of_image) };
        let agree = of_image.is_none() || of_image == choose(of_flavor.text, &NUMA_POLICIES);
        ensure(agree, ImagePCINUMAPolicyForbidden, || {
            format!("the image's {} must equal the flavor's {}", PCI_POLICY.property, PCI_POLICY.spec)
        })?;
        one_of(Some(of_flavor), &NUMA_POLICIES, InvalidPCINUMAAffinity)
    }
}

fn entry<'a>(table: &'a Properties, key: &str) -> Option<Entry<'a>> {
    let (key, text) = table.get_key_value(key)?;
    Some(Entry { key, text: text.trim() }).filter(|entry| !entry.text.is_empty())
}

/// The values of `prefix:name`, and of the same with a suffix, as in `resources1:VCPU`.
fn suffixed<'a>(
    table: &'a Properties,
    prefix: &'static str,
    name: &'static str,
) -> impl Iterator<Item = &'a str> {
    let is_it = move |key: &str| {
        key.split_once(':').is_some_and(|(head, tail)| head.starts_with(prefix) && tail == name)
    };
    table.iter().filter(move |(key, _)| is_it(key)).map(|(_, text)| &**text)
}

/// Spreadsheets and templates write 2 as 2.0.
fn number(text: &str) -> Option<i64> {
    let text = text.trim();
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

pub(super) fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|&(_, choice)| choice)
}

fn one_of<T: Copy>(
    entry: Option<Entry>,
    choices: &[(&str, T)],
    class: ErrorClass,
) -> Result<Option<T>, ApiError> {
    let Some(Entry { key, text }) = entry else { return Ok(None) };
    let words = || choices.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", ");
    choose(text, choices)
        .map(Some)
        .ok_or_else(|| ApiError::new(class, format!("{key} must be one of: {}", words())))
}

fn cpu_list(Entry { key, text }: Entry) -> Result<CpuSet, ApiError> {
    CpuSet::parse(text).map_err(|item| {
        let item: String = item.chars().take(32).collect();
        ApiError::new(Invalid, format!("{key} has the item {item:?}; items are like 3, 0-5, ^2 and ^1-2"))
    })
}

impl PageSize {
    /// Reads a word such as `large`, a number of KiB, or a size such as `2MB`.
    pub fn named(text: &str) -> Option<Self> {
        let words = [("small", PageSize::Small), ("large", PageSize::Large), ("any", PageSize::Any)];
        let units = [
            ("", 0),
            ("KB", 0),
            ("KiB", 0),
            ("MB", 10),
            ("MiB", 10),
            ("GB", 20),
            ("GiB", 20),
            ("TB", 30),
            ("TiB", 30),
        ];
        let in_kb = || {
            let (amount, unit) =
                text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
            let size_kb = amount.trim().parse::<f64>().ok()? * f64::from(1 << choose(unit, &units)?);
            (size_kb >= 1.0 && size_kb.fract() == 0.0).then_some(PageSize::Kb(size_kb as i64))
        };
        choose(text, &words).or_else(in_kb)
    }
}

fn page_size(Entry { key, text }: Entry) -> Result<PageSize, ApiError> {
    PageSize::named(text).ok_or_else(|| {
        let reason =
            format!("{key} must be small, large, any, a number of KiB, or a size such as 2MB or 1GB");
        ApiError::new(MemoryPageSizeInvalid, reason)
    })
}

fn twice(Key { spec, property }: Key) -> String {
    format!("the image may not give {property}, since the flavor gives {spec}")
}

fn ensure(holds: bool, class: ErrorClass, reason: impl FnOnce() -> String) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(ApiError::new(class, reason())) }
}
