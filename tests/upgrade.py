"""The steps and checks of tests/upgrade, on the broker in TEST_BROKER_URL."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pika

URL = os.environ["TEST_BROKER_URL"]
PATIENCE_S = 180
OPEN_HOSTS = ["h1", "h2", "h3", "h4", "h5"]
HOSTS = [*OPEN_HOSTS, "slow", "off"]
PROJECTS = ["red", "blue"]
PLAN_KEYS = ["instances", "periods", "reason"]
# Frequent snapshots make new workers start from one of the old format.
SETTINGS = {"SNAPSHOT_ENTRIES": "25", "SERVICE_DOWN_TIME": "600", "SIMULATED__VCPUS": "4000"}

Rows = dict[str, dict[str, Any]]


def wait_until(what: str, is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not is_done():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


class Daemon:
    """A worker or an agent. It has started once it is ready."""

    def __init__(self, zone: "Zone", command: list[str], settings: dict[str, str]) -> None:
        self.log = zone.folder / f"{zone.topic}-{len(zone.daemons)}-{command[1]}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=zone.environment(settings), stderr=log)
        zone.daemons.append(self)
        wait_until(str(command), lambda: " ready" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()


class Zone:
    def __init__(self, topic: str, folder: Path) -> None:
        self.topic, self.folder = topic, folder
        self.daemons: list[Daemon] = []

    def close(self) -> None:
        for daemon in self.daemons:
            daemon.process.kill()
            daemon.process.wait()

    def environment(self, settings: dict[str, str]) -> dict[str, str]:
        names = {"TRANSPORT_URL": URL, "SCHEDULER_TOPIC": self.topic, "CONTROL_EXCHANGE": self.topic}
        own = {f"ZONECAST_{name}": value for name, value in (SETTINGS | names | settings).items()}
        return {name: value for name, value in os.environ.items() if not name.startswith("ZONECAST_")} | own

    def worker(self, program: str) -> Daemon:
        return Daemon(self, [program, "worker"], {})

    def agent(self, program: str, host: str, action_time_s: float = 0.2) -> Daemon:
        state = str(self.folder / host)
        command = [program, "node", "--driver", "simulated", "--host", host, "--state-dir", state]
        return Daemon(self, command, {"SIMULATED__BUILD_TIME": str(action_time_s)})

    def run(self, program: str, line: str, expect: int = 0) -> list[dict[str, Any]]:
        command = [program, *line.split(), "--json", f"--timeout={PATIENCE_S}"]
        done = subprocess.run(command, env=self.environment({}), capture_output=True, text=True, check=False)
        assert done.returncode == expect, f"{line}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        return [json.loads(row) for row in done.stdout.splitlines()]

    def instances(self, program: str) -> Rows:
        return {row["id"]: row for row in self.run(program, "list")}

    def contents(self, program: str) -> Rows:
        """All that an upgrade must keep."""
        rows = {f"instance {row['name']}": row for row in self.run(program, "list") if row["name"]}
        rows |= {f"lease {row['name']}": row for row in self.run(program, "lease list")}
        rows |= {f"aggregate {row['name']}": row for row in self.run(program, "aggregate list")}
        for row in self.run(program, "hosts"):
            kept = ("disabled", "disabled_reason", "aggregates")
            rows[f"host {row['host']}"] = {key: row[key] for key in kept}
        return rows

    def guests(self, host: str) -> list[str]:
        """What the host's hypervisor runs."""
        path = self.folder / host / f"{host}.simulated"
        return list(json.loads(path.read_text())) if path.exists() else []


class Load(threading.Thread):
    """Casts five builds a second, and gathers the hosts that their results name."""

    def __init__(self, topic: str) -> None:
        super().__init__(daemon=True)
        self.topic, self.is_sending = topic, True
        self.hosts: dict[str, set[str]] = {}

    def run(self) -> None:
        connection = pika.BlockingConnection(pika.URLParameters(URL))
        channel = connection.channel()
        channel.confirm_delivery()
        queue = f"{self.topic}_results_load"
        channel.queue_declare(queue, exclusive=True)
        channel.queue_bind(queue, self.topic, f"{self.topic}_results")
        channel.basic_consume(queue, lambda _channel, _delivery, _properties, body: self.note(body), True)
        while self.is_sending or not all(self.hosts.values()):
            if self.is_sending:
                instance = str(uuid.uuid4())
                self.hosts[instance] = set()
                spec = {"instance_type": {"memory_mb": 16, "vcpus": 1}, "instance_uuids": [instance]}
                request = {"method": "run_instance", "args": {"request_spec": spec}, "_unique_id": instance}
                channel.basic_publish(self.topic, self.topic, json.dumps(request), mandatory=True)
            connection.sleep(0.2)
        connection.close()

    def note(self, body: bytes) -> None:
        for placement in json.loads(body)["args"].get("placements", []):
            self.hosts.get(placement["instance"], set()).add(placement["host"])

    def wait_for_more(self) -> None:
        def placed() -> int:
            return sum(map(bool, list(self.hosts.values())))

        enough = placed() + 10
        wait_until("ten more placements", lambda: placed() >= enough)

    def finish(self) -> None:
        self.is_sending = False
        self.join(PATIENCE_S)
        assert all(len(hosts) == 1 for hosts in self.hosts.values()), self.hosts


def assert_kept(before: Rows, after: Rows) -> None:
    for name, row in before.items():
        assert name in after, f"{name} is gone"
        changes = {key: (value, after[name].get(key)) for key, value in row.items()}
        changes = {key: pair for key, pair in changes.items() if pair[0] != pair[1]}
        assert not changes, f"{name} has changed: {changes}"


def fill(zone: Zone, old: str, agents: dict[str, Daemon]) -> None:
    zone.run(old, "host disable off --reason unplugged")
    zone.run(old, "boot mover --memory 1G --project red --zone nova:slow")
    agents["slow"].stop()
    agents["slow"] = zone.agent(old, "slow", action_time_s=3600)
    zone.run(old, "host disable slow --reason draining")
    zone.run(old, "aggregate create rack h1 h2")
    zone.run(old, "aggregate set rack ssd=true")
    zone.run(old, "boot plain --flavor m1.small --project red --image cirros")
    zone.run(old, "boot halted --memory 512M --project blue --zone nova:h1")
    zone.run(old, "instance stop halted")
    for project in PROJECTS:
        zone.run(
            old, f"boot db-{project} -n 2 --memory 1G --project {project} --group db --policy anti-affinity"
        )
    zone.run(old, "boot web -n 2 --memory 1G --project red --group web --policy affinity")
    zone.run(old, "lease create running --memory 1G --project red --start now --duration 2h")
    zone.run(old, "lease create booked -n 3 --memory 2G --project blue --start +24h --duration 1h")
    wait_until("the lease to start", lambda: zone.contents(old)["lease running"]["state"] == "active")
    zone.run(old, "instance migrate mover --to h1 --no-wait")
    wait_until("the move to begin", lambda: '"destination"' in (zone.folder / "slow/slow.json").read_text())


def check_groups(zone: Zone, new: str) -> None:
    """Each project's group has kept its policy and its own members, so it fills the other open hosts."""
    for project in PROJECTS:
        boot = f"boot db-{project}-more --memory 1G --project {project} --group db"
        zone.run(new, f"{boot} -n {len(OPEN_HOSTS) - 2}")
        zone.run(new, boot, expect=3)
        members = [row for row in zone.instances(new).values() if f"db-{project}" in (row["name"] or "")]
        assert sorted(row["host"] for row in members) == OPEN_HOSTS, members
    (joined,) = zone.run(new, "boot web-more --memory 1G --project red --group web")
    assert {row["host"] for row in zone.run(new, "list") if "web" in (row["name"] or "")} == {joined["host"]}


def upgrade(zone: Zone, restored: Zone, old: str, new: str, fixtures: Path | None) -> None:
    print("Filling a zone of the released commit")
    first, second = zone.worker(old), zone.worker(old)
    agents = {host: zone.agent(old, host) for host in HOSTS}
    fill(zone, old, agents)
    export = zone.folder / "export"
    zone.run(old, f"state export {export}")
    before, ids = zone.contents(old), set(zone.instances(old))
    if fixtures:
        shutil.copyfile(export, fixtures / "export")
        shutil.copyfile(zone.folder / "slow/slow.json", fixtures / "agent-moving.json")
        shutil.copyfile(zone.folder / "h1/h1.json", fixtures / "agent.json")

    print("Replacing its workers under load")
    load = Load(zone.topic)
    load.start()
    load.wait_for_more()
    first.stop()
    load.wait_for_more()
    workers = [zone.worker(new)]
    assert "loaded a snapshot" in workers[0].log.read_text()
    assert second.process.wait(PATIENCE_S) != 0 and "format 2" in second.log.read_text()
    load.wait_for_more()
    workers.append(zone.worker(new))
    load.wait_for_more()
    assert_kept(before, zone.contents(new))

    print("Replacing its agents under load")
    for host, agent in agents.items():
        agent.stop()
        zone.agent(new, host)
    load.wait_for_more()
    load.finish()

    def is_settled() -> bool:
        rows = zone.instances(new).values()
        is_built = all(row["confirmed"] and row["state"] not in ("building", "unknown") for row in rows)
        return is_built and all(row["host"] != "slow" for row in rows)

    wait_until("the builds and the move to end", is_settled)
    moved = before["instance mover"] | {"host": "h1", "state": "active"}
    # An agent that stops says that its host is down, and the reservations there move to others.
    replanned = {key: value for key, value in before["lease booked"].items() if key not in PLAN_KEYS}
    assert_kept(before | {"instance mover": moved, "lease booked": replanned}, zone.contents(new))
    listed = {instance: {row["host"]} for instance, row in zone.instances(new).items()}
    assert set(listed) == ids | set(load.hosts) and load.hosts.items() <= listed.items()
    running = Counter((guest, host) for host in HOSTS for guest in zone.guests(host))
    assert running == Counter((instance, host) for instance, hosts in listed.items() for host in hosts)
    check_groups(zone, new)
    (status,) = zone.run(new, "status")
    assert status["problems"] == [], status
    for worker in workers:
        log = worker.log.read_text()
        assert not any(sign in log for sign in ("ERROR", "new epoch", "skipped")), log

    print("Opening its export")
    restored.run(new, f"state import {export}")
    restored.worker(new)
    assert_kept(before, restored.contents(new))
    print(f"Nothing was lost, of {len(before)} things in the zone and {len(load.hosts)} requests.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/upgrade")
    parser.add_argument("--old", required=True)
    parser.add_argument("--new", required=True)
    parser.add_argument("--fixtures", type=Path)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="zonecast-upgrade-"))
    print(f"The logs are in {folder}, which stays if a check fails")
    with ExitStack() as stack:
        zones = Zone("upgraded", folder), Zone("restored", folder)
        for zone in zones:
            stack.callback(zone.close)
        upgrade(*zones, options.old, options.new, options.fixtures)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
