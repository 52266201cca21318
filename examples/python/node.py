"""A compute node whose guests are entries in a dict: python node.py HOST

The broker is named by ZONECAST_TRANSPORT_URL. A real node keeps both dicts on disk.
"""

import json
import os
import sys
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import pika
from pika.exceptions import ChannelClosedByBroker

host = sys.argv[1]
guests: dict[str, dict[str, Any]] = {}
newest_cast: dict[str, tuple[int, int]] = {}
url = os.environ["ZONECAST_TRANSPORT_URL"]
account = unquote(urlsplit(url).username or "guest")
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
channel.confirm_delivery()


# A node that has an account of its own sends everything to one exchange, and names that account.
if account == f"node-{host}":
    reports, requests = ("scheduler.nodes", "report"), ("scheduler.nodes", "request")
else:
    reports, requests = ("scheduler_fanout", ""), ("nova", "scheduler")


def send(to: tuple[str, str], method: str, **args: Any) -> None:
    properties = pika.BasicProperties("application/json", delivery_mode=2, user_id=account)
    channel.basic_publish(*to, json.dumps({"method": method, "args": args}), properties, mandatory=True)


def report() -> None:
    capabilities = {
        "memory_mb": 8192,
        "memory_mb_used": sum(guest["memory_mb"] for guest in guests.values()),
        "traits": ["CUSTOM_PYTHON"],
        "instances": list(guests.values()),
        "sequence": time.time_ns(),
        "confirms_deletes": True,
    }
    send(reports, "update_service_capabilities", host=host, capabilities=capabilities)


def obey(cast: dict[str, Any]) -> None:
    if "zonecast" not in cast:
        return  # It asks for a report at most, and one follows each cast.
    args, place = cast["args"], (cast["zonecast"]["epoch"], cast["zonecast"]["position"])
    uuid = args.get("instance_uuid") or args["instance"]["uuid"]
    if place < newest_cast.get(uuid, place):
        return  # A newer cast has overtaken it.
    newest_cast[uuid] = place
    if cast["method"] == "run_instance":
        guests[uuid] = {"uuid": uuid, "memory_mb": int(args["instance"]["memory_mb"]), "state": "active"}
    elif cast["method"] == "terminate_instance":
        guests.pop(uuid, None)
        send(requests, "instance_deleted", instance_uuid=uuid, host=host, position=place[1])


queue = f"compute.{host}"
replicated = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1, "x-single-active-consumer": True}
# A queue that exists with other arguments refuses these and closes the channel. It will do as it is.
with pika.BlockingConnection(pika.URLParameters(url)) as declaring, suppress(ChannelClosedByBroker):
    declaring.channel().queue_declare(queue, durable=True, arguments=replicated)
channel.queue_bind(queue, "nova", queue)
report()
print("ready", flush=True)
for delivery, _, body in channel.consume(queue, inactivity_timeout=10):
    if delivery and delivery.delivery_tag and body:
        obey(json.loads(body))
        channel.basic_ack(delivery.delivery_tag)
    report()
