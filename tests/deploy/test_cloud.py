"""The tutorial, the examples, the alerts and the schemas, on one real cloud with the least permissions."""

import json
import re
import subprocess
import sys
import time
import unittest
import urllib.request
from collections import Counter
from typing import Any
from unittest import addModuleCleanup

from cloud import CHECKOUT, FOLDER, PATIENCE_S, ZONECAST, Background, Tap, fenced_blocks, run
from test_schemas import VALIDATORS

(_, START), *STEPS = fenced_blocks("docs/tutorial.md")
cloud: Background
tap: Tap


def setUpModule() -> None:
    global cloud, tap
    cloud = Background(*START.split(), sign="Ctrl-C")
    addModuleCleanup(check_that_ctrl_c_leaves_nothing)
    tap = Tap()
    addModuleCleanup(tap.channel.connection.close)


def check_that_ctrl_c_leaves_nothing() -> None:
    pids = [int(path.read_text()) for path in FOLDER.rglob("*.pid") if path.parent.name in ("try", "broker")]
    cloud.interrupt()
    assert len(pids) == 8, "a broker, its epmd, two workers and four nodes"
    assert not FOLDER.exists()
    states = subprocess.getoutput(f"ps -o stat= -p {','.join(map(str, pids))}").split()
    assert all(state.startswith("Z") for state in states), states


def kind_of(key: str, method: str) -> str | None:
    """The schema for a message. Operators' calls have none."""
    if method in ("update_service_capabilities", "service_unchanged"):
        return "report"
    if key in ("scheduler", "scheduler.questions", "request"):
        kinds = ("request", "command", "agent", "lease")
        return next((kind for kind in kinds if f'"{method}"' in json.dumps(VALIDATORS[kind].schema)), None)
    return {"compute": "cast", "scheduler_results": "result", "scheduler_events": "event"}[key.split(".")[0]]


class CloudTest(unittest.TestCase):
    def check_traffic(self, unused: tuple[str, ...] = ()) -> None:
        """All that was sent fits its schema, every other kind was sent, and the broker refused nobody."""
        seen: Counter[str] = Counter()
        for key, message in tap.drain():
            if kind := kind_of(key, message["method"]):
                VALIDATORS[kind].validate(message)
                seen[kind] += 1
        # A lease's record is a reply, which the tap does not see.
        self.assertEqual({*seen, *unused, "lease-record"}, VALIDATORS.keys())
        for log in FOLDER.glob("*.log"):
            self.assertNotRegex(log.read_text(), "ACCESS_REFUSED|ERROR", log.name)

    def test_the_tutorial_runs_and_prints_what_it_shows(self) -> None:
        printed = run("bash", "-euc", "".join(text for language, text in STEPS if language == "sh"))
        shown = [line for language, text in STEPS if language == "text" for line in text.splitlines()]
        rest = " ".join(printed.split())
        for part in (part for line in shown for part in " ".join(line.split()).split("…")):
            _, found, rest = rest.partition(part.strip() or " ")
            self.assertTrue(found, f"no {part!r} at its place in:\n{printed}")
        self.check_traffic()

    def test_the_python_client_boots_and_deletes_on_the_python_node(self) -> None:
        node = Background(
            sys.executable, "examples/python/node.py", "python", sign="ready", account="node-python"
        )
        self.addCleanup(node.interrupt)
        # Or the tutorial would place instances on a node that has gone.
        self.addCleanup(run, ZONECAST, "host", "disable", "python", account="operator")
        client = (sys.executable, "-Wignore::DeprecationWarning", "examples/python/client.py")
        printed = run(*client, "CUSTOM_PYTHON", account="api")
        self.assertRegex(printed, r"^(\S+) is active on python\n\1 is gone on python\n$")
        self.assertIn("NoValidHost", run(*client, "CUSTOM_ABSENT", account="api", expect=1))
        self.check_traffic(unused=("agent", "lease"))

    def test_a_lease_runs_to_its_end_and_its_record_fits_the_schema(self) -> None:
        def lease(*arguments: str) -> Any:
            record = json.loads(run(ZONECAST, "lease", *arguments, "--json", account="operator"))
            VALIDATORS["lease-record"].validate(record)
            return record

        record = lease("create", "brief", "--flavor", "m1.tiny", "--start", "now", "--duration", "3s")
        deadline = time.monotonic() + PATIENCE_S
        while not record["has_ended"]:
            self.assertLess(time.monotonic(), deadline, record)
            time.sleep(0.2)
            record = lease("show", record["id"])
        self.assertEqual(record["state"], "done")
        self.check_traffic(unused=("request", "command", "agent", "result"))

    def test_every_metric_that_an_alert_names_is_exported(self) -> None:
        dashboard = re.findall(r"http://\S+", cloud.printed)[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{dashboard}/metrics"
        ) as reply:
            exported = reply.read().decode()
        named = set(re.findall(r"zonecast_\w+", (CHECKOUT / "deploy/prometheus/alerts.yaml").read_text()))
        self.assertGreater(len(named), 10)
        self.assertEqual(
            named - set(re.findall(r"^(?:# TYPE )?(zonecast_\w+)", exported, re.MULTILINE)), set()
        )
