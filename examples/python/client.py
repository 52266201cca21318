"""Boots an instance, waits until it is active, and deletes it: python client.py [TRAIT...]

The broker is named by ZONECAST_TRANSPORT_URL.
"""

import json
import os
import sys
import time
from typing import Any
from uuid import uuid4

import pika

instance = str(uuid4())
channel = pika.BlockingConnection(pika.URLParameters(os.environ["ZONECAST_TRANSPORT_URL"])).channel()
channel.confirm_delivery()

# Bind before asking, or the answer may come first.
queue = f"scheduler_results_{uuid4().hex}"
channel.queue_declare(queue, exclusive=True)
channel.queue_bind(queue, "nova", "scheduler_results")
channel.queue_bind(queue, "nova", "scheduler_events")


def ask(method: str, until: str, **args: Any) -> None:
    """Casts to the scheduler, and follows the instance until an event of the kind `until`."""
    request_id, deadline = f"req-{uuid4()}", time.monotonic() + 60
    context = {"_unique_id": uuid4().hex, "_context_request_id": request_id, "_context_project_id": "example"}
    request = json.dumps({"method": method, "args": args, **context})
    properties = pika.BasicProperties("application/json", delivery_mode=2)
    channel.basic_publish("nova", "scheduler", request, properties, mandatory=True)

    for _, _, body in channel.consume(queue, auto_ack=True, inactivity_timeout=1):
        news = json.loads(body)["args"] if body else {}
        if news.get("request_id") == request_id and news.get("error"):
            sys.exit(f"{news['error']}: {news['reason']}")
        if news.get("instance") == instance and news["kind"] == until:
            print(f"{instance} is {until} on {news['host']}")
            return
        if time.monotonic() > deadline:
            sys.exit(f"{instance} is still not {until}")


flavor = {"memory_mb": 512, "vcpus": 1, "extra_specs": {f"trait:{name}": "required" for name in sys.argv[1:]}}
ask("run_instance", until="active", request_spec={"instance_type": flavor, "instance_uuids": [instance]})
ask("delete", until="gone", instance_uuid=instance)
