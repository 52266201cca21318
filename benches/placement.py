#!/usr/bin/env python3
"""Measures `zonecast plan` beside Nova's own filters and weighers, on one core, in one run.

    benches/placement.py --peers DIR --nova-python PYTHON [--binary FILE]

DIR holds workload.py and nova_bench.py, and PYTHON has nova installed. Without it, only
zonecast is measured. Each figure is the median over the rounds, in CPU time, user and system.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

REQUESTS = 60_000
ROOT = Path(__file__).resolve().parent.parent
# Fleet size, and how many times Nova's rate it must reach.
TARGETS = {10_000: 20_000, 100_000: 12_000}


def plan_seconds(folder: Path, hosts: str, requests: str) -> float:
    command = ["./zonecast", "plan", "--json", "--config", "config.json", "--hosts", hosts, requests]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        sys.exit(f"{' '.join(command)} failed in {folder}")
    return usage.ru_utime + usage.ru_stime


def microseconds_each(folder: Path, hosts: str, requests: str, baseline: str = "none.jsonl") -> float:
    """The time for one line of `requests`, beyond what `baseline` takes on the same hosts."""
    seconds = plan_seconds(folder, hosts, requests) - plan_seconds(folder, hosts, baseline)
    return seconds / REQUESTS * 1e6


def nova_rate(args: argparse.Namespace, folder: Path) -> float:
    command = [args.nova_python, args.peers / "nova_bench.py", "--limit", "1000", "--seconds", "4"]
    command += ["--config", "config.json", "hosts.jsonl", "requests.jsonl"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return float(json.loads(done.stdout)["placements_per_cpu_second"])


def write_workload(peers: Path, hosts: int, folder: Path) -> None:
    sizes = ["--hosts", str(hosts), "--requests", str(REQUESTS)]
    subprocess.run([sys.executable, peers / "workload.py", *sizes, folder], check=True)
    (folder / "none.jsonl").touch()


def write_variations(folder: Path) -> None:
    """Adds the same fleet with its memory used up, and the requests with a report before each."""
    rng = random.Random(1)
    reports = [json.loads(line) for line in (folder / "hosts.jsonl").open()]

    def using(report: dict[str, dict[str, dict[str, int]]], used_mb: int) -> str:
        capabilities = report["args"]["capabilities"] | {"memory_mb_used": used_mb}
        changed = report | {"args": report["args"] | {"capabilities": capabilities}}
        return json.dumps(changed, separators=(",", ":")) + "\n"

    with (folder / "full.jsonl").open("w") as full:
        for report in reports:
            full.write(using(report, report["args"]["capabilities"]["memory_mb"] - rng.randrange(512)))
    with (folder / "mixed.jsonl").open("w") as mixed:
        for request in (folder / "requests.jsonl").open():
            report = rng.choice(reports)
            mixed.write(
                using(report, report["args"]["capabilities"]["memory_mb_used"] + rng.randrange(1, 64))
            )
            mixed.write(request)


def row(measure: str, microseconds: float, result: str, target: str, met: bool | None) -> None:
    verdict = {True: "yes", False: "NO", None: ""}[met]
    print(
        f"| {measure:<38} | {microseconds:>6.1f} µs | {result:<22} | {target:<17} | {verdict:<3} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--nova-python")
    parser.add_argument("--binary", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if not args.binary:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    binary = (args.binary or ROOT / "target/release/zonecast").resolve()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def median(folder: Path, *files: str) -> float:
        return statistics.median(microseconds_each(folder, *files) for _ in range(args.rounds))

    with tempfile.TemporaryDirectory() as name:
        # With its cap on candidates, Nova's rate is the same for any larger fleet.
        nova_folder = Path(name) / str(min(TARGETS))
        for hosts, target in TARGETS.items():
            folder = Path(name) / str(hosts)
            folder.mkdir()
            (folder / "zonecast").symlink_to(binary)
            write_workload(args.peers, hosts, folder)
            costs, ratios = [], []
            # The two take turns, since the machine's speed drifts by more than any tuning gains.
            for _ in range(args.rounds):
                costs.append(microseconds_each(folder, "hosts.jsonl", "requests.jsonl"))
                if args.nova_python:
                    nova = nova_rate(args, nova_folder)
                    ratios.append(1e6 / costs[-1] / nova)
                    print(f"{costs[-1]:.1f} µs; Nova places {nova:.1f} a CPU second", file=sys.stderr)
            placement = statistics.median(costs)
            times = statistics.median(ratios) if ratios else None
            result = f"{times:,.0f} times Nova" if times else ""
            met = times >= target if times else None
            row(f"A placement, {hosts:,} hosts", placement, result, f"at least {target:,}", met)
            if hosts > min(TARGETS):
                continue
            write_variations(folder)
            for measure, files, most in [
                ("A report that changes only usage", ("hosts.jsonl", "mixed.jsonl", "requests.jsonl"), 1),
                ("A refusal on a full zone, with reason", ("full.jsonl", "requests.jsonl"), 10),
            ]:
                cost = median(folder, *files)
                row(
                    measure,
                    cost,
                    f"{cost / placement:.1f} placements",
                    f"at most {most}",
                    cost <= most * placement,
                )


if __name__ == "__main__":
    main()
