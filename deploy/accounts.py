#!/usr/bin/env python3
"""Makes RabbitMQ accounts that have the least permissions for their roles.

It writes FOLDER/definitions.json, for `rabbitmqctl import_definitions`, and for each account
FOLDER/<account>.env, which holds its URL. An account that has a file there keeps its password.
"""

import argparse
import base64
import hashlib
import json
import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote


class Role(NamedTuple):
    """Patterns that a whole name must match. An empty one allows nothing."""

    configure: str
    write: str
    read: str
    # Keys of the control exchange. Without these, whoever may read it could bind to `#`.
    publish_keys: str
    bind_keys: str


ZONE_QUEUES = r"{topic}(\.(journal|snapshots|archive|rejected(\.kept|\.unsorted)?|questions|answers))?"
LISTENERS = r"{topic}_(results|events)_.+"
OPERATED = r"{exchange}|reply_.+|{topic}([._].+)?"

ROLES = {
    # Declares the zone, replies through amq.default, and asks for reports on compute_fanout.
    "worker": Role(
        configure=r"{exchange}|{topic}_fanout|" + ZONE_QUEUES,
        write=r"{exchange}|compute_fanout|amq\.default|" + ZONE_QUEUES,
        read=r"{exchange}|{topic}_fanout|{topic}\.nodes|" + ZONE_QUEUES,
        publish_keys=r"{topic}_(results|events)|[^.]+\..+",
        bind_keys=r"{topic}(\.questions)?",
    ),
    # Takes its own host's casts. It sends only to the nodes' exchange, where workers demand its user_id.
    "node": Role(
        configure=r"compute\.{host}",
        write=r"{topic}\.nodes|compute\.{host}",
        read=r"{exchange}|compute\.{host}",
        publish_keys="",
        bind_keys=r"compute\.{host}",
    ),
    # Sends requests, and receives replies, results and events on queues of its own.
    "api": Role(
        configure=r"reply_.+|" + LISTENERS,
        write=r"{exchange}|reply_.+|" + LISTENERS,
        read=r"{exchange}|reply_.+|" + LISTENERS,
        publish_keys=r"{topic}",
        bind_keys=r"{topic}_(results|events)",
    ),
    # Runs every command, and so reads the rejected queue, and exports and imports the ledger.
    "operator": Role(
        # `doctor` can learn the type of a host's queue only by declaring it again.
        configure=OPERATED + r"|compute\..+",
        write=OPERATED,
        read=OPERATED,
        publish_keys=r"{topic}(\.questions)?",
        bind_keys=r"{topic}(\.questions|_results|_events)?",
    ),
    # Hears events, and sends nothing.
    "observer": Role(
        configure=r"{topic}_events_.+",
        write=r"{topic}_events_.+",
        read=r"{exchange}|{topic}_events_.+",
        publish_keys="",
        bind_keys=r"{topic}_events",
    ),
}


def name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,199}", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be up to 200 letters, digits, -, _, . and :")
    return text


def account(text: str) -> str:
    role, _, host = name(text).partition("-")
    if role not in ROLES or (role == "node" and not host):
        raise argparse.ArgumentTypeError(f"{text!r} must be worker, api, operator, observer or node-HOST")
    return text


def broker(text: str) -> str:
    if not re.fullmatch(r"amqps?://[\w.:\[\]-]+/?", text):
        raise argparse.ArgumentTypeError("must be amqp://HOST[:PORT] or amqps://HOST[:PORT]")
    return text.rstrip("/")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker", type=broker, help="as its clients reach it, such as amqp://rabbit1")
    parser.add_argument("folder", type=Path)
    roles = "worker, api, operator, observer or node-HOST; a suffix, as in api-shop, makes another"
    parser.add_argument("accounts", type=account, nargs="+", metavar="account", help=roles)
    parser.add_argument("--vhost", default="cloud", help="the virtual host (default: cloud)")
    parser.add_argument("--topic", type=name, default="scheduler", help="scheduler_topic")
    parser.add_argument("--exchange", type=name, default="nova", help="control_exchange")
    return parser.parse_args()


def write_environment(user: str, options: argparse.Namespace) -> str:
    """Writes an account's file, and returns its password."""
    path = options.folder / f"{user}.env"
    earlier = path.read_text() if path.exists() else ""

    def secret(pattern: str) -> str:
        kept = re.search(pattern, earlier)
        return kept[1] if kept else secrets.token_hex(24)

    password = secret(r"://[^:]+:(\w+)@")
    url = options.broker.replace("://", f"://{quote(user)}:{password}@")
    lines = [f"ZONECAST_TRANSPORT_URL={url}/{quote(options.vhost, safe='')}\n"]
    if user.startswith("worker"):
        lines.append("ZONECAST_HTTP__TOKEN=" + secret(r"TOKEN=(\S+)") + "\n")
    path.write_text("".join(lines))
    return password


def password_hash(password: str) -> str:
    salt = secrets.token_bytes(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def role_of(user: str, options: argparse.Namespace) -> Role:
    role, _, host = user.partition("-")
    names = {"host": host, "topic": options.topic, "exchange": options.exchange}
    escaped = {key: re.escape(value) for key, value in names.items()}
    return Role(*(f"^({pattern.format(**escaped)})$" for pattern in ROLES[role]))


def main() -> None:
    options = arguments()
    os.umask(0o077)
    options.folder.mkdir(parents=True, exist_ok=True)
    users, permissions, topic_permissions = [], [], []
    for user in dict.fromkeys(options.accounts):
        hashed = password_hash(write_environment(user, options))
        algorithm = "rabbit_password_hashing_sha256"
        users.append({"name": user, "password_hash": hashed, "hashing_algorithm": algorithm, "tags": ""})
        role, who = role_of(user, options), {"user": user, "vhost": options.vhost}
        permissions.append({**who, "configure": role.configure, "write": role.write, "read": role.read})
        keys = {"write": role.publish_keys, "read": role.bind_keys}
        topic_permissions.append({**who, "exchange": options.exchange, **keys})

    # Workers that find this exchange hold each account to its role.
    flags = {"durable": True, "auto_delete": False, "internal": False, "arguments": {}}
    nodes = {"name": f"{options.topic}.nodes", "vhost": options.vhost, "type": "direct", **flags}
    definitions = {
        "vhosts": [{"name": options.vhost}],
        "exchanges": [nodes],
        "users": users,
        "permissions": permissions,
        "topic_permissions": topic_permissions,
    }
    path = options.folder / "definitions.json"
    path.write_text(json.dumps(definitions, indent=2) + "\n")
    # The broker's own user must read it, and it holds only hashes of long random passwords.
    path.chmod(0o644)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        raise SystemExit(f"accounts.py: {error}") from None
