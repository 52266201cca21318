//! Holds the search for cells and devices to a plain one, which tries every permutation as Nova does.

use std::cmp::Reverse;

use fastrand::Rng;

use super::*;
use crate::model::hardware::*;

/// With the hosts of these tests, a cell's CPUs may be promised twice over, and its memory once.
const CPU_RATIO: i64 = 2;

fn node_in(cell: &Cell, needs: &Needs, at: usize) -> Option<AssignedNode> {
    let node = &needs.nodes[at];
    let pages = match node.page_size {
        None | Some(PageSize::Small) => cell.pages[..1].to_vec(),
        Some(PageSize::Large) => cell.pages[1..].to_vec(),
        Some(PageSize::Any) => cell.pages.to_vec(),
        Some(PageSize::Kb(size)) => cell.pages.iter().filter(|it| it.size_kb == size).copied().collect(),
    };
    let is_loose = node.page_size.is_none() && needs.cpu_policy == CpuPolicy::Shared;
    let pages = pages.into_iter().rfind(|it| {
        let free = if is_loose { it.total } else { it.total - it.used - it.reserved };
        node.memory_mb * 1024 % it.size_kb == 0 && node.memory_mb * 1024 <= free * it.size_kb
    })?;
    let (shared, cpus) = (node.vcpus.count() - node.pinned.count(), cell.cpuset.count());
    let is_over = shared > cpus
        || (shared > 0 && shared + cell.cpu_usage > cpus * CPU_RATIO)
        || node.memory_mb + cell.memory_used_mb > cell.memory_mb;
    if is_over && needs.cpu_policy != CpuPolicy::Dedicated {
        return None;
    }
    let is_free = |cpu: &u32| cell.pcpuset.contains(*cpu) && !cell.pinned_cpus.contains(*cpu);
    let cores: Vec<Vec<u32>> =
        cell.siblings.iter().map(|core| core.iter().copied().filter(is_free).collect()).collect();
    let (count, threads) = (node.pinned.count() as usize, cell.siblings.iter().map(|core| core.len()).max()?);
    let having = |least: usize| cores.iter().filter(move |core| core.len() >= least);
    let each = |t: usize| having(t).flat_map(|core| core[..t].to_vec()).collect::<Vec<_>>();
    let is_isolated = needs.thread_policy == ThreadPolicy::Isolate;
    let usable = match needs.thread_policy {
        ThreadPolicy::Isolate if threads > 1 && cell.cpuset != cell.pcpuset => Vec::new(),
        ThreadPolicy::Isolate => having(threads).map(|core| core[0]).collect(),
        ThreadPolicy::Require => {
            (2..=threads).rev().map(each).find(|it| it.len() >= count).unwrap_or_default()
        }
        ThreadPolicy::Prefer => {
            (1..=threads).rev().map(each).find(|it| it.len() >= count).unwrap_or(cores.concat())
        }
    };
    let pins = usable.get(..count)?;
    let spare =
        if is_isolated { usable.clone() } else { cores.concat() }.into_iter().find(|cpu| !pins.contains(cpu));
    let emulator_cpu = if needs.has_emulator_cpu(at) { Some(spare?) } else { None };
    let held = cores.iter().filter(|core| {
        is_isolated && core.first().is_some_and(|it| pins.contains(it) || Some(*it) == emulator_cpu)
    });
    Some(AssignedNode {
        host_cell: cell.id,
        vcpus: node.vcpus.clone(),
        memory_mb: node.memory_mb,
        page_size_kb: node.page_size.map(|_| pages.size_kb),
        pinning: node.pinned.iter().zip(pins.iter().copied()).collect(),
        emulator_cpu,
        idle_cpus: held.flat_map(|core| core[1..].to_vec()).collect(),
        ..AssignedNode::default()
    })
}

/// How many of each pool the guest takes, if its nodes are in `cells`.
fn devices_near(topology: &Topology, needs: &Needs, cells: &[&Cell]) -> Option<Vec<i64>> {
    let pools = topology.pools();
    let (mut left, mut taken): (Vec<i64>, _) =
        (pools.iter().map(|it| it.count).collect(), vec![0; pools.len()]);
    for request in &needs.devices {
        let those = |is_in: &dyn Fn(Option<u32>) -> bool| -> Vec<usize> {
            (0..pools.len())
                .filter(|&at| request.accepts(&pools[at].kind) && is_in(pools[at].kind.numa_node))
                .collect()
        };
        let is_local = |id: Option<u32>| cells.iter().any(|cell| Some(cell.id) == id);
        let socket =
            |id| topology.cells().iter().find(|cell| Some(cell.id) == id).and_then(|cell| cell.socket);
        let is_enough =
            |among: &[usize]| among.iter().map(|&at| left[at]).sum::<i64>() >= request.count.into();
        let (local, legacy) = (those(&is_local), those(&|id| is_local(id) || id.is_none()));
        let among = match request.numa_policy {
            _ if cells.is_empty() => those(&|_| true),
            _ if is_enough(&local) => local,
            NumaPolicy::Socket if topology.cells().iter().all(|cell| cell.socket.is_some()) => {
                those(&|id| cells.iter().any(|cell| cell.socket == socket(id)))
            }
            NumaPolicy::Required | NumaPolicy::Socket => return None,
            NumaPolicy::Legacy => legacy,
            NumaPolicy::Preferred => [legacy, those(&|id| !is_local(id) && id.is_some())].concat(),
        };
        is_enough(&among).then_some(())?;
        let mut wanted = i64::from(request.count);
        for at in among {
            let count = wanted.min(left[at]);
            (wanted, left[at], taken[at]) = (wanted - count, left[at] - count, taken[at] + count);
            (0..pools.len())
                .filter(|&other| count > 0 && pools[other].kind.excludes(&pools[at].kind))
                .for_each(|other| left[other] = 0);
        }
    }
    Some(taken)
}

fn permutations(cells: usize, nodes: usize) -> Vec<Vec<usize>> {
    let longer = |shorter: Vec<usize>| {
        (0..cells)
            .filter(|cell| !shorter.contains(cell))
            .map(|cell| [&shorter[..], &[cell]].concat())
            .collect::<Vec<_>>()
    };
    (0..nodes).fold(vec![Vec::new()], |all, _| all.into_iter().flat_map(longer).collect())
}

/// The nodes, and how many devices of each pool.
type Answer = Option<(Vec<AssignedNode>, Vec<i64>)>;

/// Also says how many permutations it passed over for want of devices alone.
fn plain_search(topology: &Topology, needs: &Needs, packs: bool) -> (Answer, usize) {
    let mut cells: Vec<&Cell> = topology.cells().iter().collect();
    if cells.len() > needs.nodes.len() {
        let sign = if packs { -1 } else { 1 };
        let pools = |cell: &Cell| {
            topology
                .pools()
                .iter()
                .filter(|it| it.kind.numa_node == Some(cell.id))
                .map(|it| it.count)
                .sum::<i64>()
        };
        cells.sort_by_key(|cell| Reverse(sign * (cell.memory_mb - cell.memory_used_mb)));
        cells.sort_by_key(|cell| match needs.cpu_policy {
            CpuPolicy::Shared => sign * cell.cpu_usage,
            _ => -sign * cell.pcpuset.without(&cell.pinned_cpus).count(),
        });
        cells.sort_by_key(|cell| if needs.devices.is_empty() { pools(cell) } else { -pools(cell) });
    }
    let is_barred = needs.cpu_policy == CpuPolicy::Mixed && topology.is_undivided();
    let mut passed_over = 0;
    for places in permutations(cells.len(), needs.nodes.len()).into_iter().filter(|_| !is_barred) {
        let chosen: Vec<&Cell> = places.iter().map(|&at| cells[at]).collect();
        let nodes = chosen.iter().enumerate().map(|(node, cell)| node_in(cell, needs, node)).collect();
        match (nodes, devices_near(topology, needs, &chosen)) {
            (Some(nodes), Some(devices)) => return (Some((nodes, devices)), passed_over),
            (Some(_), None) => passed_over += 1,
            (None, _) => {}
        }
    }
    (None, passed_over)
}

#[test]
fn the_search_for_cells_and_devices_gives_the_plain_searchs_answers() {
    let mut planner = fleet(json!({"pci": {"alias": random_hardware::aliases()}}), &[]);
    let (mut fitted, mut refused, mut steered) = (0, 0, 0);
    for seed in 0..1200 {
        let rng = &mut Rng::with_seed(seed);
        let mut capabilities = json!({"memory_mb": 1 << 20, "vcpus": 64, "cpu_allocation_ratio": CPU_RATIO, "ram_allocation_ratio": 1});
        random_hardware::equip(&mut capabilities, rng);
        planner.hear("h", &capabilities);
        let mut vacancy = planner.ledger.view().host(HostId::from_index(0)).vacancy();
        for step in 0..12 {
            let mut flavor = json!({});
            random_hardware::lay_out(&mut flavor, rng);
            let request = small(&json!({"request_spec": {"instance_type": flavor}}));
            let needs = &*planner.view().read_needs(&request).unwrap().unwrap();
            let (topology, packs, label) =
                (vacancy.as_topology(), rng.bool(), format!("seed {seed}, step {step}"));
            let (expected, passed_over) = plain_search(&topology, needs, packs);

            let assignment = vacancy.assign(needs, packs).ok();
            let counts = |assignment: &Assignment| -> Vec<i64> {
                let count = |pool: &Pool| {
                    assignment.pci.iter().find(|it| it.kind == pool.kind).map_or(0, |it| it.count.into())
                };
                topology.pools().iter().map(count).collect()
            };
            assert_eq!(assignment.as_ref().map(|it| (it.numa.clone(), counts(it))), expected, "{label}");
            let passes =
                if needs.nodes.is_empty() { vacancy.has_devices(needs) } else { vacancy.has_cells(needs) };
            assert_eq!(passes.is_ok(), expected.is_some(), "{label}");
            if let Some(assignment) = assignment {
                assert!(vacancy.is_free(needs, &assignment), "{label}");
                vacancy.take(&assignment, 1);
                assert!(needs.pinned_vcpus() == 0 || !vacancy.is_free(needs, &assignment), "{label}");
                (fitted, steered) = (fitted + 1, steered + usize::from(passed_over > 0));
            } else {
                refused += 1;
            }
        }
    }
    assert!(fitted > 700 && refused > 700 && steered > 20, "{fitted}, {refused} and {steered} prove little");
}
