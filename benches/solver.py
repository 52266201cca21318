#!/usr/bin/env python3
"""Measures `zonecast plan --joint`: how fast it is, and what it gains over greedy placement.

    benches/solver.py [cases] [large] [fill] [--binary FILE] [--cases BATCH.jsonl]

Times are wall times of the whole process. Every allocation ratio is 1.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parent.parent
MEASURES = ("cases", "large", "fill")
# Memory in GB, vCPUs, disk in GB, and how often it is asked for.
FLAVORS = [
    *[(2, 1, 20, 14), (4, 2, 40, 20), (8, 4, 80, 16), (16, 8, 160, 8), (32, 16, 160, 3), (64, 32, 320, 1)],
    *[(4, 4, 20, 8), (8, 8, 40, 5), (8, 1, 40, 9), (16, 2, 80, 8), (32, 4, 80, 5), (64, 8, 160, 3)],
]
MACHINES = [(128, 64, 2000), (256, 96, 4000), (384, 128, 4000)]
# Any message but a build ends a batch.
END_OF_BATCH = {"method": "release_instance", "args": {"instance_uuid": "none"}}


@dataclass
class Run:
    seconds: float
    # For each build, whether it was placed.
    placed: list[bool]
    account: str


def plan(binary: Path, hosts: Iterable[Json], requests: Iterable[Json], settings: Json, *flags: str) -> Run:
    ratios = {f"{resource}_allocation_ratio": 1.0 for resource in ("ram", "cpu", "disk")}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps({"DEFAULT": ratios} | settings))
        for file, messages in (("hosts", map(report, hosts)), ("requests", requests)):
            (folder / file).write_text("".join(json.dumps(message) + "\n" for message in messages))
        command = [str(binary), "plan", "--json", "--config", "config.json", "--hosts", "hosts", "requests"]
        started = time.perf_counter()
        done = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - started
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    placed = [bool(line["placements"]) for line in lines if "released" not in line]
    return Run(seconds, placed, done.stderr.strip().rpartition("INFO ")[2])


def report(host: Json) -> Json:
    args = {"service_name": "compute", "host": host["host"], "capabilities": host}
    return {"method": "update_service_capabilities", "args": args}


def build(instance: Json) -> Json:
    flavor = {size: instance[size] for size in ("memory_mb", "vcpus", "root_gb")}
    group = instance.get("group")
    rules = {"instance_group": {"uuid": group, "policy": "anti-affinity"}} if group else {}
    spec = {"instance_type": flavor, "instance_uuids": [instance["id"]]}
    return {"method": "run_instance", "args": {"request_spec": spec, "filter_properties": rules}}


def draw_instances(rng: random.Random, count: int) -> list[Json]:
    flavors = rng.choices(FLAVORS, weights=[flavor[3] for flavor in FLAVORS], k=count)
    return [
        {"id": f"i{at}", "memory_mb": memory_gb * 1024, "vcpus": vcpus, "root_gb": root_gb}
        for at, (memory_gb, vcpus, root_gb, _) in enumerate(flavors)
    ]


def draw_hosts(rng: random.Random, count: int) -> list[Json]:
    return [
        {"host": f"h{at}", "memory_mb": memory_gb * 1024, "vcpus": vcpus, "local_gb": local_gb}
        | {"memory_mb_used": 0, "vcpus_used": 0, "local_gb_used": 0}
        for at, (memory_gb, vcpus, local_gb) in enumerate(rng.choices(MACHINES, k=count))
    ]


def measure_cases(binary: Path, path: Path) -> None:
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    runs = [plan(binary, case["hosts"], map(build, case["instances"]), {}, "--joint") for case in cases]
    times_ms = [run.seconds * 1000 for run in runs]
    optimal = sum(sum(run.placed) == case["most_placed"] for run, case in zip(runs, cases))
    proved = sum(run.account.count("; proved optimal") for run in runs)
    print(f"{len(cases)} cases: {optimal} at the optimum, {proved} proved")
    print(f"  median {statistics.median(times_ms):.0f} ms (target: under 100), worst {max(times_ms):.0f} ms")


def measure_large(binary: Path) -> None:
    rng = random.Random(1)
    hosts, builds = draw_hosts(rng, 10_000), [build(one) for one in draw_instances(rng, 500)]
    for host in hosts:
        # Most have only scraps left, and one in a hundred has a real gap.
        has_gap = rng.random() < 0.01
        free_gb, free_vcpus = (
            (rng.randint(8, 80), rng.randint(4, 36)) if has_gap else rng.choices(range(6), k=2)
        )
        host["memory_mb_used"] = host["memory_mb"] - free_gb * 1024
        host["vcpus_used"] = host["vcpus"] - free_vcpus
    loading = plan(binary, hosts, [], {}).seconds
    run = plan(binary, hosts, builds, {}, "--joint", "--budget", "1")
    print(
        f"500 instances on 10,000 nearly full hosts: {run.seconds - loading:.2f} s (budget: 1), without loading"
    )
    print(f"  {run.account}")


def filled(binary: Path, seed: int, multiplier: float, batch: int, *flags: str) -> float:
    """The percentage of a fleet's memory that is in use before the first batch with a refusal."""
    rng = random.Random(seed)
    hosts, instances = draw_hosts(rng, 40), draw_instances(rng, 1000)
    total_mb = sum(host["memory_mb"] for host in hosts)
    requests: list[Json] = []
    for start in range(0, len(instances), batch):
        if sum(one["memory_mb"] for one in instances[:start]) <= total_mb:
            requests += [*map(build, instances[start : start + batch]), END_OF_BATCH]
    weights = {f"{resource}_weight_multiplier": multiplier for resource in ("ram", "cpu")}
    settings = {
        "filter_scheduler": {"weight_classes": ["RAMWeigher", "CPUWeigher"]} | weights,
        "solver_scheduler": {"scheduler_host_solver": "fast"},
    }
    whole = plan(binary, hosts, requests, settings, *flags).placed.index(False) // batch * batch
    return float(100 * sum(one["memory_mb"] for one in instances[:whole]) / total_mb)


def measure_fill(binary: Path, seeds: int) -> None:
    print(f"Memory in use before the first refusal, the mean of {seeds} fleets:")
    for policy, multiplier in (("spreading", 1.0), ("packing", -1.0)):
        for batch in (8, 32):
            greedy, joint = (
                statistics.mean(filled(binary, seed, multiplier, batch, *flags) for seed in range(seeds))
                for flags in ([], ["--joint", "--budget", "0.2"])
            )
            print(f"  {policy}, batches of {batch}: greedy {greedy:.1f}%, joint {joint:.1f}%", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; by default, all")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/zonecast")
    parser.add_argument("--cases", type=Path, help="JSON Lines of hosts, instances and most_placed")
    parser.add_argument("--seeds", type=int, default=3, help="how many fleets to fill")
    args = parser.parse_args()
    measures, binary = args.measures or MEASURES[0 if args.cases else 1 :], args.binary.resolve()
    if unknown := set(measures) - set(MEASURES):
        parser.error(f"no such measure: {', '.join(unknown)}")
    if "cases" in measures:
        measure_cases(binary, args.cases or parser.error("cases needs --cases"))
    if "large" in measures:
        measure_large(binary)
    if "fill" in measures:
        measure_fill(binary, args.seeds)


if __name__ == "__main__":
    main()
