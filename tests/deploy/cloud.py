"""The cloud of deploy/try, started as the tutorial says, with a tap on all that it sends."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pika

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CHECKOUT / "target/try"
ZONECAST = Path(os.environ.get("TEST_ZONECAST", CHECKOUT / "target/debug/zonecast"))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("ZONECAST_")}
ENVIRONMENT["PATH"] = f"{ZONECAST.parent}{os.pathsep}{os.environ['PATH']}"
PATIENCE_S = 180


def fenced_blocks(page: str) -> list[tuple[str, str]]:
    """The language and the text of each."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (CHECKOUT / page).read_text(), re.DOTALL | re.MULTILINE)


def url_of(account: str) -> str:
    return (FOLDER / f"{account}.env").read_text().split()[0].partition("=")[2]


def environment_of(account: str | None) -> dict[str, str]:
    return {**ENVIRONMENT, "ZONECAST_TRANSPORT_URL": url_of(account)} if account else ENVIRONMENT


def run(*command: str | Path, account: str | None = None, expect: int = 0) -> str:
    """Returns what it printed, to either stream."""
    done = subprocess.run(
        command,
        cwd=CHECKOUT,
        env=environment_of(account),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    assert done.returncode == expect, f"{command} exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


class Background:
    """A command in a process group of its own, as in a terminal. It has started once it prints `sign`."""

    def __init__(self, *command: str | Path, sign: str, account: str | None = None) -> None:
        self.process = subprocess.Popen(
            command,
            cwd=CHECKOUT,
            env=environment_of(account),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell's background job inherits a SIGINT that is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        )
        self.printed = ""
        self.read_until(sign)

    def read_until(self, sign: str) -> None:
        assert self.process.stdout
        while sign not in self.printed:
            line = self.process.stdout.readline()
            assert line, f"{self.process.args!r} ended before {sign!r}:\n{self.printed}"
            self.printed += line

    def interrupt(self) -> None:
        os.killpg(self.process.pid, signal.SIGINT)
        self.process.communicate(timeout=PATIENCE_S)


class Tap:
    """Copies of all reports, and of all messages on the control exchange."""

    def __init__(self) -> None:
        run("tests/broker", "ctl", FOLDER / "broker", "set_permissions", "-p", "cloud", "guest", *[".*"] * 3)
        url = re.sub(r"//.*@", "//guest:guest@", url_of("worker")) + "?heartbeat=0"
        self.channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
        self.channel.queue_declare("tap", exclusive=True)
        self.channel.queue_bind("tap", "nova", "#")
        for key in ("report", "request"):
            self.channel.queue_bind("tap", "scheduler.nodes", key)

    def drain(self) -> Iterator[tuple[str, Any]]:
        """The routing key and the body of each."""
        while True:
            delivery, _, body = self.channel.basic_get("tap", auto_ack=True)
            if not delivery or not body:
                return
            yield str(delivery.routing_key), json.loads(body)
