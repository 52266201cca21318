"""Scenarios of the service around a choice: faults, secrets, commands, notifications, discovery and the shadow."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from nova_stack import fleet
from nova_stack.rpc import Rpc, fields_of, rows_of, wrap
from nova_stack.stack import amqp_channel, consumers
from nova_suite.cloud import Cloud, eventually, expect

ZONECAST = os.environ["TEST_ZONECAST"]
SECRETS = (b"fake-token", b"-password", b"mysql+pymysql", b"guest:guest")

# More than a conductor has threads, so that all of them wait for the scheduler at once.
FLOOD = 80


def config_of(cloud: Cloud) -> str:
    return f"{cloud.stack.root}/etc/{cloud.stack.schedulers[0]}.conf"


@contextlib.contextmanager
def extra_copy(cloud: Cloud, *flags: str, **options: str) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """Run another scheduler, with these SECTION__OPTION changed, and yield it with its log."""
    environment = os.environ | {f"OS_{name}": value for name, value in options.items()}
    with tempfile.NamedTemporaryFile() as log:
        command = [ZONECAST, "nova-scheduler", "--config-file", config_of(cloud), *flags]
        process = subprocess.Popen(command, env=environment, stderr=log)
        try:
            eventually(lambda: expect("ready", " ready" in Path(log.name).read_text(), True))
            yield process, Path(log.name)
        finally:
            process.terminate()
            process.wait()


@contextlib.contextmanager
def frozen(cloud: Cloud, prefix: str) -> Iterator[None]:
    parents = [psutil.Process(pid) for name, pid in cloud.stack.pids.items() if name.startswith(prefix)]
    processes = [*parents, *(child for parent in parents for child in parent.children(recursive=True))]
    expect("something to freeze", bool(processes), True)
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def submit_many(cloud: Cloud, count: int) -> list[str]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: str(cloud.submit()), range(count)))


def expect_active(cloud: Cloud, reservations: list[str]) -> None:
    servers = [server for reservation in reservations for server in cloud.outcome(reservation)]
    expect("servers", [(s.status, s.fault) for s in servers], [("ACTIVE", "")] * len(reservations))


def calls_survive_a_copy_that_is_killed(cloud: Cloud) -> None:
    with extra_copy(cloud) as (copy, _):
        # With Placement frozen, the copy is sure to have calls in hand.
        with frozen(cloud, "placement"):
            reservations = submit_many(cloud, 6)
            time.sleep(3)
        time.sleep(0.15)
        copy.send_signal(signal.SIGKILL)
        expect_active(cloud, reservations)


def flood_that_takes_every_conductor_thread(cloud: Cloud) -> None:
    with frozen(cloud, "conductor"):
        reservations = submit_many(cloud, FLOOD)
    expect_active(cloud, reservations)


def frozen_cell_does_not_stop_the_others(cloud: Cloud) -> None:
    if cloud.stack.cells < 2:
        return
    both, second = cloud.zone("plain1", "cell2a"), cloud.zone("cell2b")
    cloud.boot_on("plain1", cloud.flavor(vcpus=4, ram=8192, disk=40))
    with frozen(cloud, "conductor2"):
        expect("host", cloud.boot(zone=both).host, "plain1")
        waiting = cloud.submit(zone=second)
    expect_active(cloud, [waiting])


def operator_sees_the_cloud_and_is_sent_to_openstack(cloud: Cloud) -> None:
    def says(code: int, line: str, *parts: str) -> None:
        command = [ZONECAST, *line.split(), "--config-file", config_of(cloud)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        output = done.stdout + done.stderr
        expect(f"{line}: {output}", (done.returncode, [p for p in parts if p not in output]), (code, []))
        expect(f"{line}: advice for a worker", "is not read" in output, False)

    server = cloud.boot()
    [refused] = cloud.outcome(cloud.submit(cloud.flavor(ram=fleet.MEMORY_MB)))
    expect("the tenant's reason", "short of RAM" in refused.fault, True)
    expect("hosts in it", [host.name for host in fleet.HOSTS if host.name in refused.fault], [])
    says(0, "hosts", "plain1", "gpu2")
    says(0, "status", "is healthy", "2 consumers")
    says(0, "capacity --memory 1024", "1024")
    says(0, f"show {server.id}", server.host)
    says(0, f"show {refused.id}", "short of RAM")
    says(0, "explain --memory 1024 --host arm1", "Best hosts", "Why not arm1")
    says(0, "doctor --listen 1", "keystone", "placement", "the conductor of cell1 answers", "0 problems")
    says(1, "host disable plain1", "openstack compute service set --disable")
    says(1, "aggregate create racks", "openstack aggregate create")
    says(3, f"delete {server.id}", "openstack server delete")
    says(3, "boot --memory 512", "openstack server create")


def drain(cloud: Cloud, queue: str, **arguments: str) -> list[bytes]:
    bodies = []
    with amqp_channel(cloud.stack.broker_url) as channel:
        channel.basic_qos(prefetch_count=500)
        for delivery, _, body in channel.consume(queue, arguments=arguments, inactivity_timeout=0.4):
            if delivery is None:
                break
            channel.basic_ack(delivery.delivery_tag)
            bodies.append(body)
    return bodies


def no_secret_is_kept(cloud: Cloud) -> None:
    server = cloud.boot_on("plain1")
    cloud.expect_move(server, "migrate", {"host": "plain2"}, "VERIFY_RESIZE", "plain2")
    cloud.expect_move(server, "confirmResize", None, "ACTIVE", "plain2")
    with amqp_channel(cloud.stack.broker_url) as channel:
        unreadable = {"method": "select_destinations", "version": "4.5", "_context_auth_token": "fake-token"}
        channel.basic_publish("nova", "scheduler", json.dumps(unreadable))
    rejected: list[bytes] = []

    def is_rejected() -> None:
        rejected.extend(drain(cloud, "zonecast.rejected"))
        expect("rejected", len(rejected), 1)

    eventually(is_rejected, 10)
    journal = drain(cloud, "zonecast.journal", **{"x-stream-offset": "first"})
    expect("the move is journalled", any(server.id.encode() in entry for entry in journal), True)
    logs = [path.read_bytes() for path in Path(cloud.stack.root, "logs").glob("scheduler*.log")]
    kept = [*rejected, *journal, *logs]
    expect("secrets", [secret for secret in SECRETS if any(secret in body for body in kept)], [])


def notifies_in_both_formats(cloud: Cloud) -> None:
    options = {
        "OSLO_MESSAGING_NOTIFICATIONS__DRIVER": "messagingv2",
        "NOTIFICATIONS__NOTIFICATION_FORMAT": "both",
    }
    with extra_copy(cloud, **options):
        ids = {cloud.boot().id for _ in range(consumers(cloud.stack.broker_url, "scheduler"))}
        bodies = [drain(cloud, f"{topic}.info") for topic in ("notifications", "versioned_notifications")]
    legacy, versioned = ([json.loads(json.loads(body)["oslo.message"]) for body in of] for of in bodies)
    events = [f"scheduler.select_destinations.{phase}" for phase in ("start", "end")]
    for messages in (legacy, versioned):
        expect("events", [message["event_type"] for message in messages], events)
    expect("server", legacy[0]["payload"]["request_spec"]["instance_properties"]["uuid"] in ids, True)
    expect("server", fields_of(versioned[0]["payload"])["instance_uuid"] in ids, True)
    expect("a token", any(b"fake-token" in body for of in bodies for body in of), False)


def discovers_a_host(cloud: Cloud) -> None:
    with contextlib.ExitStack() as stack:
        top = Rpc(stack.enter_context(amqp_channel(cloud.stack.broker_url)))
        url = rows_of(top.query("CellMappingList", "get_all"))[-1]["transport_url"]
        cell = Rpc(stack.enter_context(amqp_channel(url)))
        model: dict[str, Any] = rows_of(cell.query("ComputeNodeList", "get_all"))[0]
        row = {
            key: value for key, value in model.items() if key != "id" and not key.endswith(("_at", "deleted"))
        }
        row |= {"uuid": str(uuid.uuid4()), "host": "newcomer", "hypervisor_hostname": "newcomer", "mapped": 0}
        row |= cell.act(wrap("ComputeNode", row), "create")[0]
        stack.callback(cell.act, wrap("ComputeNode", {"id": row["id"], "host": "newcomer"}), "destroy")

        def is_mapped() -> None:
            [node] = rows_of(cell.query("ComputeNodeList", "get_all_by_uuids", [row["uuid"]]))
            expect("mapped", node["mapped"], 1)

        with extra_copy(cloud, SCHEDULER__DISCOVER_HOSTS_IN_CELLS_INTERVAL="1"):
            eventually(is_mapped, 20)
        mapping = top.query("HostMapping", "get_by_host", "newcomer")
        expect("cell", fields_of(fields_of(mapping)["cell_mapping"])["transport_url"], url)
        top.act(mapping, "destroy")


def shadow_compares_and_takes_nothing(cloud: Cloud) -> None:
    zone, before = cloud.zone("plain1", "plain2"), consumers(cloud.stack.broker_url, "scheduler")
    cloud.boot_on("plain1", cloud.flavor(vcpus=4, ram=8192, disk=40))
    packing = {f"FILTER_SCHEDULER__{name}_WEIGHT_MULTIPLIER": "-1" for name in ("RAM", "CPU", "DISK")}
    for options, words in (({}, "shadow: agrees"), (packing, "loses on RAMWeigher")):
        with extra_copy(cloud, "--shadow", DEFAULT__HOST="shadow", **options) as (_, log):
            expect("consumers", consumers(cloud.stack.broker_url, "scheduler"), before)
            expect("host", cloud.boot(zone=zone).host, "plain2")
            expect_logged(log, words)
    expect("its row", "shadow" in cloud.services("nova-scheduler"), False)


def expect_logged(log: Path, words: str) -> None:
    eventually(lambda: expect(log.read_text(), words in log.read_text(), True), 15)


scenario = [
    operator_sees_the_cloud_and_is_sent_to_openstack,
    no_secret_is_kept,
    notifies_in_both_formats,
    discovers_a_host,
    shadow_compares_and_takes_nothing,
    calls_survive_a_copy_that_is_killed,
    frozen_cell_does_not_stop_the_others,
    flood_that_takes_every_conductor_thread,
]
