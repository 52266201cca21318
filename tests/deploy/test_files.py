"""What no other tool checks of the files in deploy/."""

import json
import re
import stat
import tempfile
import unittest
from pathlib import Path

from cloud import CHECKOUT, ZONECAST, fenced_blocks, run


class FilesTest(unittest.TestCase):
    def test_zonecast_knows_every_flag_that_the_files_give_it(self) -> None:
        commands = []
        for unit in CHECKOUT.glob("deploy/systemd/*"):
            commands += re.findall(r"^Exec\w+=\S+/zonecast (.*)", unit.read_text(), re.MULTILINE)
        for manifest in CHECKOUT.glob("deploy/*.yaml"):
            commands += re.findall(r"(?:command|args): \[(.*)\]", manifest.read_text())
        self.assertGreater(len(commands), 8)
        for command in commands:
            words = re.findall(r'[^\s,"]+', command.replace("${HTTP_ADDRESS}", "127.0.0.1:8080"))
            run(ZONECAST, *words, "--help")

    def test_the_guide_s_settings_load(self) -> None:
        settings = [text for language, text in fenced_blocks("docs/deploying.md") if language == "toml"]
        self.assertTrue(settings)
        for text in settings:
            with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
                print(text, file=file, flush=True)
                self.assertNotIn("WARN", run(ZONECAST, "config", "--config", file.name))

    def test_accounts_are_private_and_keep_their_secrets(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            worker = Path(folder, "worker.env")
            run("deploy/accounts.py", "amqp://old", folder, "worker")
            first = worker.read_text()
            run("deploy/accounts.py", "amqp://new", folder, "worker", "node-kvm.1")
            self.assertEqual(worker.read_text(), first.replace("@old", "@new"))
            self.assertEqual(stat.S_IMODE(worker.stat().st_mode), 0o600)

            definitions = Path(folder, "definitions.json").read_text()
            self.assertNotIn(re.findall(r":(\w+)@", first)[0], definitions)
            pattern = json.loads(definitions)["permissions"][1]["configure"]
            queues = ["compute.kvm.1", "compute.kvm-1", "compute.kvm.10"]
            self.assertEqual([queue for queue in queues if re.search(pattern, queue)], queues[:1])

    def test_a_bad_account_is_refused_before_anything_is_written(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for account in ["root", "node", "node-../h1", "node-.*"]:
                self.assertIn(
                    account, run("deploy/accounts.py", "amqp://b", folder, "api", account, expect=2)
                )
            self.assertEqual(list(Path(folder).iterdir()), [])
