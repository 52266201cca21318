"""The published schemas and zonecast agree on which messages are good."""

import json
import tempfile
import unittest
from pathlib import Path
from typing import Any

from cloud import CHECKOUT, ZONECAST, fenced_blocks, run
from jsonschema import Draft202012Validator

VALIDATORS = {
    path.stem: Draft202012Validator(json.loads(path.read_text()))
    for path in (CHECKOUT / "docs/schemas").glob("*.json")
}


def report(host: Any = "h1", **capabilities: Any) -> dict[str, Any]:
    args = {"host": host, "capabilities": {"memory_mb": 8192, **capabilities}}
    return {"method": "update_service_capabilities", "args": args}


def request(hosts: Any = None, **spec: Any) -> dict[str, Any]:
    args = {"request_spec": {"instance_type": {"memory_mb": 512}, **spec}, "filter_properties": hosts}
    return {"method": "run_instance", "args": args}


def lease(**terms: Any) -> dict[str, Any]:
    return {"method": "create_lease", "args": {**request()["args"], "lease": terms}}


GOOD_REPORTS = [
    report(),
    report(vcpus="8", vcpus_used=1.0, local_gb=None, free_disk_gb=-3, disabled="No", sequence=1.5, rack="r1"),
    report(instances=["vm-1", 7, {"uuid": "vm-2", "memory_mb": 1, "state": "active", "fixed_ips": ["::1"]}]),
    report(resources={"VGPU": 2, "CUSTOM_FPGA": {"total": 2, "used": 1}}, traits=["CUSTOM_A"]),
]
BAD_REPORTS = [
    report(host=""),
    report(host="two\nlines"),
    report(host="h" * 201),
    report(memory_mb=-1),
    report(vcpus="many"),
    report(vcpus=1.5),
    report(disabled="perhaps"),
    report(ram_allocation_ratio=-1),
    report(instances=[{"memory_mb": 1}]),
    report(instances=[None]),
    report(resources={"VGPU": {"used": 1}}),
    report(traits="CUSTOM_A"),
]
GOOD_REQUESTS = [
    request(),
    request(instance_type={"memory_mb": "512", "vcpus": 1.0, "swap": "", "extra_specs": None}, min_count="1"),
    request({"ignore_hosts": "h2", "retry": {"num_attempts": 1, "hosts": ["h3", ["h4", None]]}}),
    request({"instance_group": {"uuid": "g", "policy": "anti-affinity"}}, instance_uuids=["vm-1"]),
]
BAD_REQUESTS = [
    {"method": "run_instance", "args": {}},
    {**request(), "version": "4.0"},
    request(instance_type=None),
    request(instance_type={"vcpus": 1}),
    request(instance_type={"memory_mb": None}),
    request(instance_type={"memory_mb": "4G"}),
    request(instance_type={"memory_mb": 2**40}),
    request(instance_uuids="vm-1"),
    request(instance_uuids=["vm-1", "vm-1"]),
    request({"scheduler_hints": []}),
]


class SchemaTest(unittest.TestCase):
    def plan(self, hosts: object, requests: object, expect: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "hosts.jsonl"), Path(folder, "requests.jsonl")
            for path, message in zip(files, (hosts, requests), strict=True):
                path.write_text(json.dumps(message))
            run(ZONECAST, "plan", "--hosts", *files, expect=expect)

    def test_each_is_a_valid_schema(self) -> None:
        self.assertEqual(
            VALIDATORS.keys(),
            {"report", "request", "command", "lease", "lease-record", "agent", "cast", "result", "event"},
        )
        for validator in VALIDATORS.values():
            Draft202012Validator.check_schema(validator.schema)

    def test_a_report_is_valid_exactly_if_zonecast_reads_it(self) -> None:
        for message in GOOD_REPORTS + BAD_REPORTS:
            with self.subTest(message):
                self.assertEqual(VALIDATORS["report"].is_valid(message), message in GOOD_REPORTS)
                self.plan(message, request(), expect=0 if message in GOOD_REPORTS else 2)

    def test_a_request_is_valid_exactly_if_zonecast_reads_it(self) -> None:
        for message in GOOD_REQUESTS + BAD_REQUESTS:
            with self.subTest(message):
                self.assertEqual(VALIDATORS["request"].is_valid(message), message in GOOD_REQUESTS)
                self.plan(report(), message, expect=0 if message in GOOD_REQUESTS else 2)

    def test_each_message_in_the_manual_fits_one_schema(self) -> None:
        blocks = fenced_blocks("docs/protocol.md") + fenced_blocks("docs/events.md")
        messages = [json.loads(text) for language, text in blocks if language == "json"]
        self.assertGreater(len(messages), 5)
        for message in messages:
            self.assertEqual(sum(schema.is_valid(message) for schema in VALIDATORS.values()), 1, message)

    def test_each_kind_of_lease_is_valid(self) -> None:
        nine, ten = "2027-03-01T09:00:00Z", "2027-03-01T11:00:00+01:00"
        for message in (
            lease(duration="60"),
            lease(start="now", duration=60, name="a"),
            lease(start=nine, end=ten),
            lease(duration=60, deadline=ten),
            {"method": "update_lease", "args": {"lease_id": "a", "extend_by": -60}},
            {"method": "list_leases", "args": {}},
        ):
            VALIDATORS["lease"].validate(message)

    def test_what_lacks_an_essential_is_invalid(self) -> None:
        place = {"zonecast": {"epoch": 0, "position": 1}, "_unique_id": "1"}
        cases = [
            ("command", {"method": "delete", "args": {}}),
            ("command", {"method": "destroy", "args": {"instance_uuid": "vm-1"}}),
            ("command", {"method": "instance_deleted", "args": {"instance_uuid": "vm-1", "host": "h1"}}),
            ("cast", {"method": "terminate_instance", "args": {"instance_uuid": "vm-1"}}),
            ("cast", {"method": "terminate_instance", "args": {}, **place}),
            ("cast", {**request(), **place}),
            (
                "cast",
                {
                    "method": "send_instance",
                    "namespace": "zonecast",
                    "args": {},
                    "zonecast": place["zonecast"],
                },
            ),
            ("lease", lease(start="now")),
            ("lease", lease(duration=60, start="2027-03-01 09:00")),
            ("lease", lease(duration=60, strat="now")),
            ("lease", {"method": "cancel_lease", "args": {}}),
            ("cast", {"method": "cache_image", "args": {}, **place}),
            ("agent", {"method": "fetch_instance", "args": {"host": "h1"}}),
            ("result", {"method": "schedule_result", "args": {"request_id": "req-1"}}),
            ("event", {"method": "scheduler_event", "args": {"id": "1", "kind": "exploded"}}),
        ]
        for kind, message in cases:
            self.assertFalse(VALIDATORS[kind].is_valid(message), message)
