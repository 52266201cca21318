"""A compute node whose guests are entries in a dict: python node.py HOST

The broker is named by ZONECAST_TRANSPORT_URL. A real node keeps both dicts on disk.
"""

import json
import os
import sys
import time
from typing import Any

import pika

host = sys.argv[1]
guests: dict[str, dict[str, Any]] = {}
newest_cast: dict[str, tuple[int, int]] = {}
channel = pika.BlockingConnection(pika.URLParameters(os.environ["ZONECAST_TRANSPORT_URL"])).channel()
channel.confirm_delivery()


def send(exchange: str, key: str, method: str, **args: Any) -> None:
    body = json.dumps({"method": method, "args": args})
    channel.basic_publish(exchange, key, body, pika.BasicProperties("application/json", delivery_mode=2))


def report() -> None:
    capabilities = {
        "memory_mb": 8192,
        "memory_mb_used": sum(guest["memory_mb"] for guest in guests.values()),
        "traits": ["CUSTOM_PYTHON"],
        "instances": list(guests.values()),
        "sequence": time.time_ns(),
        "confirms_deletes": True,
    }
    send("scheduler_fanout", "", "update_service_capabilities", host=host, capabilities=capabilities)


def obey(cast: dict[str, Any]) -> None:
    args, place = cast["args"], (cast["zonecast"]["epoch"], cast["zonecast"]["position"])
    uuid = args.get("instance_uuid") or args["instance"]["uuid"]
    if place < newest_cast.get(uuid, place):
        return  # A newer cast has overtaken it.
    newest_cast[uuid] = place
    if cast["method"] == "run_instance":
        guests[uuid] = {"uuid": uuid, "memory_mb": int(args["instance"]["memory_mb"]), "state": "active"}
    elif cast["method"] == "terminate_instance":
        guests.pop(uuid, None)
        send("nova", "scheduler", "instance_deleted", instance_uuid=uuid, host=host, position=place[1])


queue = f"compute.{host}"
channel.queue_declare(queue, durable=True)
channel.queue_bind(queue, "nova", queue)
report()
print("ready", flush=True)
for delivery, _, body in channel.consume(queue, inactivity_timeout=10):
    if delivery and delivery.delivery_tag and body:
        obey(json.loads(body))
        channel.basic_ack(delivery.delivery_tag)
    report()
