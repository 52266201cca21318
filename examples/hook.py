#!/usr/bin/env python3
"""A hook for `zonecast node --driver hook`, whose guests are plain processes.

    [hook]
    command = ["/usr/local/lib/zonecast/hook.py", "/var/lib/zonecast/guests"]

Put your own hypervisor's command in `guest_command`. docs/drivers.md gives the protocol.
"""

import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

UNSUPPORTED = 3

Guest = dict[str, Any]


def guest_command(guest: Guest) -> list[str]:
    return ["sleep", "infinity"]


def cells() -> list[dict[str, Any]]:
    """The agent divides each cell's CPUs by its own settings. A real hook would add `mempages`."""
    found = []
    for node in sorted(Path("/sys/devices/system/node").glob("node[0-9]*")):
        cpus = [cpu for cpu in sorted(os.sched_getaffinity(0)) if (node / f"cpu{cpu}").exists()]
        cores: dict[str, list[int]] = {}
        for cpu in cpus:
            cores.setdefault((node / f"cpu{cpu}/topology/thread_siblings_list").read_text(), []).append(cpu)
        memory_mb = int((node / "meminfo").read_text().split("MemTotal:")[1].split()[0]) // 1024
        found.append(
            {"id": int(node.name[4:]), "cpuset": cpus, "siblings": [*cores.values()], "memory": memory_mb}
        )
    return found


def cpus_of(guest: Guest) -> set[int]:
    """A process has no vCPUs, so it gets the CPUs of them all. An empty set stands for any."""
    shared = guest.get("shared_cpus", {})
    nodes = guest.get("assignment", {}).get("numa", [])
    if not nodes:
        return {cpu for cpus in shared.values() for cpu in cpus}
    cpus = set()
    for node in nodes:
        pinning = node.get("pinning", {})
        cpus.update(pinning.values())
        if len(pinning) < len(node["vcpus"]):
            cpus.update(shared.get(str(node["host_cell"]), []))
    return cpus


def is_running(record: Path) -> bool:
    """A guest holds the lock on its pid file for as long as it lives."""
    try:
        with record.with_suffix(".pid").open() as pid_file:
            fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def save(record: Path, guest: Guest) -> None:
    """A survey may run meanwhile, and must not read half a record."""
    record.with_suffix(".new").write_text(json.dumps(guest))
    record.with_suffix(".new").replace(record)


def start(record: Path, guest: Guest) -> None:
    if is_running(record):
        return
    if cpus := cpus_of(guest):
        # The guest inherits this.
        os.sched_setaffinity(0, cpus)
    with record.with_suffix(".pid").open("w") as pid_file, record.with_suffix(".log").open("a") as log:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        # A guest that ends well removes this mark, as a stop does. One that leaves it has crashed.
        mark = record.with_suffix(".started")
        mark.touch()
        # With its own session and streams, it outlives this hook and the agent.
        process = subprocess.Popen(
            ["sh", "-c", '"$@" && rm -f -- "$0"', str(mark), *guest_command(guest)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=[pid_file.fileno()],
        )
        pid_file.write(str(process.pid))


def stop(record: Path) -> None:
    if is_running(record):
        with record.with_suffix(".pid").open() as pid_file:
            os.killpg(int(pid_file.read()), signal.SIGKILL)
            fcntl.flock(pid_file, fcntl.LOCK_SH)
    record.with_suffix(".started").unlink(missing_ok=True)


def state_of(record: Path) -> str:
    if is_running(record):
        return "active"
    return "error" if record.with_suffix(".started").exists() else "stopped"


def survey(folder: Path) -> list[Guest]:
    guests = []
    for record in folder.glob("*.json"):
        # It may have been destroyed just now.
        with suppress(FileNotFoundError):
            guests.append(json.loads(record.read_text()) | {"state": state_of(record)})
    return guests


def main() -> None:
    request = json.load(sys.stdin)
    if request["version"] != 1:
        sys.exit(f"this hook does not know version {request['version']}")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if request["action"] == "survey":
        json.dump({"hypervisor_type": "process", "cells": cells(), "guests": survey(folder)}, sys.stdout)
        return

    guest = request["guest"]
    # The id is a tenant's text, and may be `../x`.
    record = folder / f"{hashlib.sha256(guest['uuid'].encode()).hexdigest()}.json"
    match request["action"]:
        case "build":
            save(record, guest)
            if not request.get("evacuation", {}).get("stopped"):
                start(record, guest)
        case "start" | "reboot":
            if request["action"] == "reboot":
                stop(record)
            start(record, guest)
        case "stop" | "power_off":
            stop(record)
        case "resize":
            save(record, guest)
        # These guests have no disks. With shared ones, only `destroy` would remove them.
        case "destroy" | "clear_leftover":
            stop(record)
            for suffix in (".pid", ".log", ".json"):
                record.with_suffix(suffix).unlink(missing_ok=True)
        case _:
            sys.exit(UNSUPPORTED)


if __name__ == "__main__":
    main()
