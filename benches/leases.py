#!/usr/bin/env python3
"""Measures `zonecast simulate`: how its cost grows with a trace, and what binding hosts late gains.

    benches/leases.py year
    benches/leases.py binding TRACE.swf --hosts N

Time is CPU time, user and system, and memory is the peak resident set. Each is the median over the rounds.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOSTS = 1_000
LOAD = 0.85
YEAR_SECONDS = 365 * 86_400
YEAR_JOBS = 100_000
MAX_GROWTH = 15


def write_jobs(path: Path, count: int, seed: int) -> None:
    """An SWF log whose jobs arrive at random, at the year's rate, and ask for LOAD of the hosts' time."""
    rng = random.Random(seed)
    gap = YEAR_SECONDS / YEAR_JOBS

    def job() -> tuple[int, float]:
        width = 2 ** rng.uniform(0, 8)
        width = 2 ** round(math.log2(width)) if rng.random() < 0.75 else round(width)
        return int(width), math.exp(rng.uniform(0, math.log(1_000)))

    # Drawn twice and never held, since a child's peak memory is at least its parent's.
    scale = LOAD * HOSTS * gap * count / sum(math.prod(job()) for _ in range(count))
    rng.seed(seed)
    times, arrival = random.Random(seed + 1), 0.0
    with path.open("w") as file:
        for number in range(1, count + 1):
            width, length = job()
            ran = max(1, round(length * scale))
            asked = math.ceil(ran * times.uniform(1, 4) / 900) * 900
            fields = [number, int(arrival), -1, ran, width, -1, -1, width, asked, 1 << 20, 1] + [-1] * 7
            print(*fields, file=file)
            arrival += times.expovariate(1 / gap)


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds and megabytes."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status):
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def mean_of(runs: int, command: list[str]) -> tuple[float, float]:
    seconds, megabytes = zip(*(measure(command) for _ in range(runs)), strict=True)
    return statistics.mean(seconds), statistics.mean(megabytes)


def summary(command: list[str]) -> dict[str, float]:
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout)["summary"])


def simulate(args: argparse.Namespace, trace: Path, hosts: int, *options: str) -> list[str]:
    flags = [f"--set={option}" for option in ("backfilling=aggressive", *options, *args.set)]
    return [str(args.binary.resolve()), "simulate", str(trace), f"--hosts={hosts}", *flags]


def year(args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        commands = {}
        for count in (args.jobs // 10, args.jobs):
            trace = Path(args.keep or scratch) / f"{count}.swf"
            write_jobs(trace, count, args.seed)
            commands[count] = simulate(args, trace, HOSTS)
        short, long = commands.values()
        # Ten short runs take as long as the long one, so a busy spell weighs on both sides alike.
        rounds = [(mean_of(10, short), measure(long)) for _ in range(args.rounds)]
        seconds, megabytes = (
            [statistics.median(taken[size][figure] for taken in rounds) for size in (0, 1)]
            for figure in (0, 1)
        )
        for size, (count, command) in enumerate(commands.items()):
            figures = summary(command)
            if figures["completed"] != count:
                sys.exit(f"only {figures['completed']} of {count} jobs were completed")
            print(
                f"{count:>7} jobs: {seconds[size]:.2f} s, {megabytes[size]:.0f} MB; "
                f"utilisation {figures['utilisation']:.1%}, mean wait {figures['mean_wait']:.0f} s, "
                f"longest queue {figures['longest_queue']}"
            )
    time, memory = seconds[1] / seconds[0], megabytes[1] / megabytes[0]
    print(f"growth: {time:.1f} times the time, {memory:.1f} times the memory; target: at most {MAX_GROWTH}")
    return max(time, memory) <= MAX_GROWTH


def binding(args: argparse.Namespace) -> bool:
    waits = {}
    for mode in ("early", "late"):
        command = simulate(args, args.trace, args.hosts, "override-memory=1024", f"binding={mode}")
        seconds = statistics.median(measure(command)[0] for _ in range(args.rounds))
        figures = summary(command)
        waits[mode] = figures["mean_wait"]
        print(
            f"{mode:>5}: {figures['completed']} completed, mean wait {figures['mean_wait']:.1f} s, "
            f"slowdown {figures['mean_bounded_slowdown']:.2f}, utilisation {figures['utilisation']:.2%}, "
            f"makespan {figures['makespan']} s; {seconds:.2f} s"
        )
    return waits["late"] <= waits["early"]


def main() -> int:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--binary", type=Path, help="measure this program, instead of a release build")
    shared.add_argument("--rounds", type=int, default=3)
    shared.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    measures = parser.add_subparsers(required=True)
    growth = measures.add_parser("year", parents=[shared], help="a generated year, against a tenth of it")
    growth.add_argument("--jobs", type=int, default=YEAR_JOBS)
    growth.add_argument("--seed", type=int, default=1)
    growth.add_argument("--keep", metavar="DIR", help="leave the generated traces here")
    growth.set_defaults(run=year)
    modes = measures.add_parser("binding", parents=[shared], help="early against late binding of hosts")
    modes.add_argument("trace", type=Path)
    modes.add_argument("--hosts", type=int, required=True)
    modes.set_defaults(run=binding)
    args = parser.parse_args()
    if not args.binary:
        subprocess.run(["cargo", "build", "--locked", "--release"], cwd=ROOT, check=True)
        args.binary = ROOT / "target/release/zonecast"
    return 0 if args.run(args) else 1


if __name__ == "__main__":
    sys.exit(main())
