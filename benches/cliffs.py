#!/usr/bin/env python3
"""Measures work that must not grow with the zone, at its usual size and at ten times that.

    benches/cliffs.py [CASE]... [--binary FILE] [--shrink N]

A figure is the CPU time of `zonecast plan --json` for one operation, less that of loading and setting up.
`benches/run revisions` does the same for a change of a lease, which only a worker makes.
"""

from __future__ import annotations

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parent.parent
RUNS = 3
HOSTS_IN_RACK = 40
GUESTS = 4
SMALL = {"memory_mb": 2048, "vcpus": 1, "root_gb": 10}


@dataclass
class Job:
    hosts: list[Json]
    # The messages that are timed, and those that come before them.
    operations: list[Json]
    setup: list[Json] = field(default_factory=list)
    filters: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    quota: Json = field(default_factory=dict)
    # Whether the operations get a host. None if some do and some do not.
    are_placed: bool | None = True


@dataclass
class Case:
    title: str
    usual: int
    # It takes the size, and what to divide any other size by.
    job: Callable[[int, int], Job]


def report(number: int, guests: Iterable[str] = (), **capabilities: Any) -> Json:
    rng, scale = random.Random(number), 2 + number % 5
    usual = {
        "memory_mb": scale * 65_536,
        "memory_mb_used": rng.randrange(scale * 6_000, scale * 45_000),
        "vcpus": scale * 32,
        "vcpus_used": rng.randrange(scale * 3, scale * 22),
        "local_gb": scale * 1_000,
        "local_gb_used": rng.randrange(scale * 100, scale * 700),
        "hypervisor_type": "QEMU",
        "hypervisor_version": 8_002_002,
        "stats": {"benchmark": rng.randrange(100_000)},
        "instances": [{"uuid": guest, **SMALL} for guest in guests],
    }
    args = {"service_name": "compute", "host": f"h{number}", "capabilities": usual | capabilities}
    return {"method": "update_service_capabilities", "args": args}


def fleet(count: int) -> list[Json]:
    return [report(number) for number in range(count)]


def boot(instance: str, flavor: Json | None = None, project: str = "p", **properties: Any) -> Json:
    spec = {
        "instance_type": SMALL | (flavor or {}),
        "instance_uuids": [instance],
        "instance_properties": {"project_id": project},
    }
    return {"method": "run_instance", "args": {"request_spec": spec, "filter_properties": properties}}


def migrate(instance: str, **args: Any) -> Json:
    args |= {"instance": {"uuid": instance}, "dest": None, "block_migration": False}
    return {"method": "live_migration", "args": args, "_context_is_admin": True}


def at_random(count: int, shrink: int, rule: str, request: Callable[[str, int], Json]) -> Job:
    """Each of `count` classes once, and then requests of classes that are drawn at random."""
    rng = random.Random(1)
    setup = [request(f"first-{number}", number) for number in range(count)]
    operations = [request(f"vm-{number}", rng.randrange(count)) for number in range(10_000 // shrink)]
    return Job(fleet(2_500 // shrink), operations, setup, [rule])


def with_spec(instance: str, number: int) -> Json:
    return boot(instance, {"extra_specs": {"capabilities:benchmark": f">= {40_000 + number}"}})


def projects(count: int, shrink: int) -> Job:
    rule = "AggregateMultiTenancyIsolation"
    return at_random(count, shrink, rule, lambda instance, number: boot(instance, project=f"p{number}"))


def extra_specs(count: int, shrink: int) -> Job:
    return at_random(count, shrink, "ComputeCapabilitiesFilter", with_spec)


def disk_sizes(count: int, shrink: int) -> Job:
    return at_random(count, shrink, "DiskFilter", lambda instance, number: boot(instance, {"swap": number}))


def new_classes(hosts: int, shrink: int) -> Job:
    boots = [with_spec(f"vm-{number}", number) for number in range(1_000 // shrink)]
    return Job(fleet(hosts), boots, filters=["ComputeCapabilitiesFilter"])


def group(members: int, shrink: int, policy: str = "anti-affinity") -> Job:
    rule = {"uuid": "g", "policy": policy}
    boots = [boot(f"vm-{number}", instance_group=rule) for number in range(members)]
    return Job(fleet(12_000 // shrink), boots)


def soft_group(members: int, shrink: int) -> Job:
    return group(members, shrink, "soft-anti-affinity")


def joint(count: int, _: int) -> Job:
    rng = random.Random(1)
    boots = [boot(f"vm-{number}", {"memory_mb": rng.randrange(2_000, 70_000)}) for number in range(count)]
    flags = ["--joint", "--budget", "1"]
    return Job(fleet(count // 5), boots, flags=flags, quota={"instances": count}, are_placed=None)


def moves(hosts: int, shrink: int) -> Job:
    guests = [[f"vm-{host}-{number}" for number in range(GUESTS)] for host in range(1_000 // shrink)]
    reports = [report(number, guests[number] if number < len(guests) else ()) for number in range(hosts)]
    return Job(reports, [migrate(guest) for own in guests for guest in own])


def moves_together(hosts: int, shrink: int) -> Job:
    job = Job(fleet(hosts), [])
    for host in range(1_000 // shrink):
        pair, rule = [f"vm-{host}-a", f"vm-{host}-b"], {"uuid": f"g{host}", "policy": "affinity"}
        job.setup += [boot(guest, instance_group=rule, force_hosts=[f"h{host}"]) for guest in pair]
        job.setup.append(report(host, pair))
        job.operations.append(migrate(pair[0], together=True))
    return job


def explanations(hosts: int, shrink: int) -> Job:
    return Job(fleet(hosts), [boot(f"vm-{number}") for number in range(2_000 // shrink)], flags=["--explain"])


def refusals(hosts: int, shrink: int) -> Job:
    boots = [boot(f"vm-{number}", {"memory_mb": 1 << 20}) for number in range(500 // shrink)]
    return Job(fleet(hosts), boots, flags=["--explain"], are_placed=False)


def evictions(hosts: int, shrink: int) -> Job:
    full = [
        report(number, memory_mb=GUESTS * SMALL["memory_mb"], memory_mb_used=0) for number in range(hosts)
    ]
    spot = [boot(f"spot-{number}", zonecast_preemptible=True) for number in range(GUESTS * hosts)]
    # Each needs a whole host, so that none can share the victims of another.
    whole = {"memory_mb": GUESTS * SMALL["memory_mb"]}
    return Job(full, [boot(f"vm-{number}", whole) for number in range(300 // shrink)], spot)


CASES = {
    "projects": Case("A placement, by projects with a class each", 1_000, projects),
    "specs": Case("A placement, by classes of extra specs", 1_000, extra_specs),
    "disks": Case("A placement, by classes that read usage", 1_000, disk_sizes),
    "misses": Case("The first request of a class, by hosts", 1_000, new_classes),
    "group": Case("A placement, by members of an anti-affinity group", 1_000, group),
    "soft": Case("A placement, by members of a soft-anti-affinity group", 1_000, soft_group),
    "joint": Case("A request of `--joint --budget 1`, by sizes", 1_500, joint),
    "moves": Case("A live migration, by hosts", 1_000, moves),
    "together": Case("A move of an affinity group, by hosts", 1_000, moves_together),
    "explain": Case("Explaining a placement, by hosts", 1_000, explanations),
    "refusals": Case("Explaining a refusal, by hosts", 1_000, refusals),
    "evictions": Case("A placement that evicts, by hosts", 1_000, evictions),
}


def settings(job: Job) -> Json:
    names = [host["args"]["host"] for host in job.hosts]
    racks = [
        {
            "name": f"r{first}",
            "hosts": names[first : first + HOSTS_IN_RACK],
            "metadata": {"rack": f"r{first}"},
        }
        for first in range(0, len(names), HOSTS_IN_RACK)
    ]
    filters = ["ComputeFilter", "ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter", *job.filters]
    return {
        "DEFAULT": {"ram_allocation_ratio": 1.0},
        "filter_scheduler": {"enabled_filters": filters},
        "aggregates": racks,
        "quota": job.quota,
    }


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def plan(binary: Path, job: Job, messages: list[Json]) -> tuple[float, list[Json]]:
    """The CPU time of a run, and its answers."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(settings(job)))
        for file, lines in (("hosts", job.hosts), ("requests", messages)):
            (folder / file).write_text("".join(json.dumps(line) + "\n" for line in lines))
        command = [str(binary), "plan", "--json", "--config", "config.json", "--hosts", "hosts", "requests"]
        before = cpu_seconds()
        done = subprocess.run([*command, *job.flags], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return cpu_seconds() - before, [json.loads(line) for line in done.stdout.splitlines()]


def microseconds_each(binary: Path, job: Job) -> float:
    # Other work on the machine only ever adds time, and loading may take longer than the operations.
    without = min(plan(binary, job, job.setup)[0] for _ in range(RUNS))
    runs = (plan(binary, job, job.setup + job.operations) for _ in range(RUNS))
    whole, answers = min(runs, key=lambda run: run[0])
    for answer in answers[-len(job.operations) :]:
        if job.are_placed not in (None, bool(answer.get("placements"))):
            sys.exit(f"an operation did not go as it should: {answer}")
    return (whole - without) * 1e6 / len(job.operations)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default, all")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/zonecast")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this, for a debug build")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    print(f"| {'Operation':52} | Usual size | {'Cost':>11} | At ten times |")
    print(f"|{'':-<54}|{'':-<12}|{'':-<13}|{'':-<14}|")
    for case in (CASES[name] for name in args.cases or CASES):
        size = case.usual // args.shrink
        usual, tenfold = (
            microseconds_each(args.binary.resolve(), case.job(size * times, args.shrink)) for times in (1, 10)
        )
        print(f"| {case.title:52} | {size:10,} | {usual:8,.0f} µs | {tenfold:9,.0f} µs |", flush=True)


if __name__ == "__main__":
    main()
