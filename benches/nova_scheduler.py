"""Measures nova-scheduler and then `zonecast nova-scheduler`, under one real Nova.

    tests/nova/run --install
    tests/with-broker target/nova/bin/python benches/nova_scheduler.py SUITE target/release/zonecast [NODES]

SUITE is the folder that has peers/nova_stack. Its eight hosts are copied in the databases until there are NODES.
CPU is that of the scheduler, Placement, the conductor and MariaDB together.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import statistics
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import pymysql

SERVICES = ("scheduler", "placement", "conductor", "mariadb")

# The copies send no heartbeats, and the real hosts should add little to the figures.
QUIET = ("DEFAULT.service_down_time=86400", "DEFAULT.report_interval=3600", "DEFAULT.periodic_enable=false")


class Database:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        login = {"user": parts.username, "password": parts.password}
        self.cursor = pymysql.connect(host=parts.hostname, port=parts.port, autocommit=True, **login).cursor()

    def column(self, query: str) -> list[Any]:
        self.cursor.execute(query)
        return [row[0] for row in self.cursor.fetchall()]

    def copy(self, table: str, where: str, **changes: object) -> int:
        """Copy the rows that match, and return the id of the first copy."""
        names = [name for name in self.column(f"SHOW COLUMNS FROM {table}") if name != "id"]
        values = ", ".join(f"%({name})s" if name in changes else f"`{name}`" for name in names)
        columns = ", ".join(f"`{name}`" for name in names)
        self.cursor.execute(
            f"INSERT INTO {table} ({columns}) SELECT {values} FROM {table} WHERE {where}", changes
        )
        return int(self.cursor.lastrowid)

    def grow(self, count: int) -> list[str]:
        """Return the names of all hosts."""
        hosts = self.column("SELECT host FROM nova_cell1.compute_nodes")
        for number, model in enumerate((hosts * count)[: count - len(hosts)]):
            host, node = f"copy{number:05}", str(uuid.uuid4())
            service = self.copy("nova_cell1.services", f"host = '{model}'", host=host, uuid=str(uuid.uuid4()))
            names = {"host": host, "hypervisor_hostname": host, "uuid": node, "service_id": service}
            self.copy("nova_cell1.compute_nodes", f"host = '{model}'", **names)
            [old] = self.column(
                f"SELECT id FROM placement.resource_providers WHERE name = '{model}.nodes.test'"
            )
            new = self.copy("placement.resource_providers", f"id = {old}", uuid=node, name=host)
            self.cursor.execute(
                f"UPDATE placement.resource_providers SET root_provider_id = id WHERE id = {new}"
            )
            for table in ("inventories", "resource_provider_traits"):
                self.copy(f"placement.{table}", f"resource_provider_id = {old}", resource_provider_id=new)
        for table in ("resource_providers", "inventories", "resource_provider_traits"):
            self.column(f"ANALYZE TABLE placement.{table}")
        return self.column("SELECT host FROM nova_cell1.compute_nodes")


class Bench:
    def __init__(self, cloud: Any, rpc: Any, sample: Path) -> None:
        self.cloud, self.rpc = cloud, rpc
        self.arguments = json.loads(sample.read_text())["request"]["message"]["args"]

    def processes(self, prefix: str) -> list[Any]:
        pids = [pid for name, pid in self.cloud.launcher.pids.items() if name.startswith(prefix)]
        parents = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
        return [*parents, *(child for parent in parents for child in parent.children(recursive=True))]

    def cpu_ms(self) -> list[float]:
        return [sum(sum(p.cpu_times()[:2]) for p in self.processes(name)) * 1000 for name in SERVICES]

    def await_quiet(self) -> None:
        while True:
            before = sum(self.cpu_ms())
            time.sleep(2)
            if sum(self.cpu_ms()) - before < 150:
                return

    def select(self) -> None:
        arguments = self.arguments | {"instance_uuids": [str(uuid.uuid4())]}
        [hosts] = self.rpc.call("scheduler", "select_destinations", "4.5", **arguments)
        assert len(hosts) == 3, "a host and two alternates"

    def measure(self, label: str, times: int, work: Callable[[], None]) -> tuple[float, float]:
        """Print a row, and return the median latency and the mean CPU."""
        walls, before = [], self.cpu_ms()
        for _ in range(times):
            began = time.monotonic()
            work()
            walls.append((time.monotonic() - began) * 1000)
        cpus = [(after - earlier) / times for after, earlier in zip(self.cpu_ms(), before, strict=True)]
        memory_mb = max(process.memory_info().rss for process in self.processes("scheduler")) / 1e6
        figures = (statistics.median(walls), sum(cpus), *cpus, memory_mb)
        print(f"| {label} | {' | '.join(f'{figure:,.1f}' for figure in figures)} |", flush=True)
        return figures[0], figures[1]

    def start(self, role: str, *words: object) -> None:
        config = self.cloud.config.scheduler("scheduler1", 1)
        self.cloud.launcher.start("scheduler1", role, *words, "--config-file", config)
        self.cloud.await_consumers(self.cloud.args.broker_url, "scheduler")

    def stop(self) -> None:
        for process in self.processes("scheduler"):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.cloud.wait_until("its end", lambda: self.cloud.launcher.exit_status("scheduler1") is not None)

    def measure_nova(self, hosts: list[str]) -> tuple[float, float]:
        self.start("nova_program", "scheduler")
        # It would query each host's servers on every call, until that host has listed them twice.
        for host in hosts * 2:
            self.rpc.fanout("scheduler", "sync_instance_info", "4.2", host_name=host, instance_uuids=[])
        self.select()
        self.await_quiet()
        figures = self.measure("nova-scheduler, a placement", 15, self.select)
        self.stop()
        return figures

    def measure_zonecast(self, program: Path, idle_s: int) -> tuple[float, float]:
        self.start("command", program, "nova-scheduler")
        self.select()
        self.await_quiet()
        self.measure("zonecast, an idle second", idle_s, lambda: time.sleep(1))
        self.await_quiet()
        figures = self.measure("zonecast, a placement", 100, self.select)
        status = Path(f"/proc/{self.cloud.launcher.pids['scheduler1']}/status").read_text()
        print("\nzonecast's peak:", *status.partition("VmHWM:")[2].split()[:2])
        self.stop()
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("zonecast", type=Path)
    parser.add_argument("nodes", type=int, nargs="?", default=1000)
    parser.add_argument("--idle", type=int, default=120, metavar="SECONDS", help="give it a whole sweep")
    args = parser.parse_args()
    sys.path.insert(0, str(args.suite / "peers"))
    stack, rpc = (importlib.import_module(f"nova_stack.{name}") for name in ("stack", "rpc"))
    stack.add_arguments(options := argparse.ArgumentParser())
    own = options.parse_args(["--scheduler=none", *(f"--set={setting}" for setting in QUIET)])
    own.broker_url = stack.loopback_broker(os.environ["TEST_BROKER_URL"])

    with stack.running(own) as cloud, stack.amqp_channel(own.broker_url) as channel:
        hosts = Database(cloud.config.database_url).grow(args.nodes)
        bench = Bench(cloud, rpc.Rpc(channel), args.suite / "samples/nova-34/select_boot.json")
        print(f"{len(hosts)} nodes, load average {os.getloadavg()[0]:.1f}\n")
        print(f"| | median ms | CPU ms | {' | '.join(SERVICES)} | MB |\n{'|---' * 8}|", flush=True)
        theirs = bench.measure_nova(hosts)
        ours = bench.measure_zonecast(args.zonecast.resolve(), args.idle)
        print(
            f"nova-scheduler takes {theirs[0] / ours[0]:.1f} times as long, and {theirs[1] / ours[1]:.1f} times the CPU"
        )


if __name__ == "__main__":
    main()
