#!/usr/bin/env python3
"""Measures the placement of guests with NUMA nodes and devices beside Nova's, on one core, in one run.

    benches/numa.py --peers DIR --nova-python PYTHON

DIR holds nova_numa_bench.py, and PYTHON has nova installed. Each figure of zonecast's is the median
over the rounds, in CPU time, less loading the hosts.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from placement import ROOT, plan_seconds, row

REQUESTS = 3000
# Each has cells, nodes, and whether the guests want a GPU.
TIGHT = [(8, 4, False), (16, 4, False), (8, 8, False), (16, 6, False), (16, 4, True), (16, 8, False)]
TIGHT_HOSTS = 100


def peer(args: argparse.Namespace, *arguments: object) -> bytes:
    command = [args.nova_python, args.peers / "nova_numa_bench.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def microseconds_a_request(folder: Path, rounds: int, count: int = REQUESTS) -> float:
    (folder / "none.jsonl").touch()

    def median(requests: str) -> float:
        return statistics.median(plan_seconds(folder, "hosts.jsonl", requests) for _ in range(rounds))

    return (median("requests.jsonl") - median("none.jsonl")) / count * 1e6


def drop_roomy_hosts(folder: Path) -> int:
    """Leaves the hosts that just fail. Each request is then refused, and so searches them all."""
    hosts = [line for n, line in enumerate((folder / "hosts.jsonl").open()) if n % 10]
    (folder / "hosts.jsonl").write_text("".join(hosts))
    return len(hosts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--nova-python", required=True)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peer(args, "write", folder, "--requests", REQUESTS)
        nova = json.loads(peer(args, "time", folder))["placements_per_cpu_second"]
        print(f"Nova, among 1,000 hosts: {nova:.2f} placements a CPU second")
        small = microseconds_a_request(folder, args.rounds)
        times = 1e6 / small / nova
        row("A placement, 1,000 hosts", small, f"{times:,.0f} times Nova", "at least 5,000", times >= 5000)

        # The first request of each shape asks every host, which weighs more in the shorter run.
        for count in (REQUESTS, 10 * REQUESTS):
            peer(args, "write", folder, "--requests", count, "--hosts", 10_000)
            large = microseconds_a_request(folder, args.rounds, count)
            label = f"Of {count:,}, on 10,000 hosts"
            row(label, large, f"{large / small:.2f} times", "at most 2", large <= 2 * small)

        for cells, nodes, has_gpu in TIGHT:
            tight = ["--tight", cells, nodes, *["--gpu"] * has_gpu]
            peer(args, "write", folder, "--requests", REQUESTS, "--hosts", TIGHT_HOSTS, *tight)
            hosts = drop_roomy_hosts(folder)
            each = microseconds_a_request(folder, 3) / hosts
            row(f"One host, {' '.join(map(str, tight))}", each, "", "under 1,000 µs", each < 1000)


if __name__ == "__main__":
    main()
