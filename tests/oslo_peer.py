"""Plays a compute node and an API server through oslo.messaging, against a running worker.

oslo_peer.py URL CONTROL_EXCHANGE SCHEDULER_TOPIC
"""

import queue
import sys
import types
from typing import Any

import oslo_messaging
from oslo_config import cfg

Json = dict[str, Any]

PATIENCE_SECONDS = 60
CONTEXT: Json = {"request_id": "req-oslo", "auth_token": "token", "roles": ["member"]}


class NoValidHost(Exception):
    """Stands in for Nova's class, which oslo.messaging rebuilds from a failure reply."""

    def __init__(self, *args: str, reason: str) -> None:
        super().__init__(*args)
        self.reason = reason


class Endpoint:
    """Receives casts. The signatures are strict, as Nova's are, so an unknown argument fails."""

    target = oslo_messaging.Target(version="2.19")

    def __init__(self) -> None:
        self.builds: queue.Queue[tuple[Json, Json]] = queue.Queue()

    def run_instance(
        self,
        context: Json,
        instance: Json,
        request_spec: Json,
        filter_properties: Json | None = None,
        requested_networks: list[Any] | None = None,
        injected_files: list[Any] | None = None,
        admin_password: str | None = None,
        is_first_time: bool = False,
        node: str | None = None,
    ) -> None:
        self.builds.put((context, {"uuid": instance["uuid"], "node": node, "password": admin_password}))


class Results:
    """Receives `schedule_result` casts."""

    def __init__(self) -> None:
        self.received: queue.Queue[Json] = queue.Queue()

    def schedule_result(self, context: Json, **result: Any) -> None:
        self.received.put(result)


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"{what}: got {got!r}, wanted {wanted!r}")


def spec(instance: str) -> Json:
    return {"instance_type": {"memory_mb": 2048, "vcpus": 1, "root_gb": 10}, "instance_uuids": [instance]}


def connect(url: str, exchange: str) -> Any:
    exceptions = types.ModuleType("nova.exception")
    vars(exceptions)["NoValidHost"] = NoValidHost
    sys.modules.update({"nova": types.ModuleType("nova"), "nova.exception": exceptions})

    cfg.CONF([], default_config_files=[])
    oslo_messaging.set_transport_defaults(exchange)
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, url, allowed_remote_exmods=["nova.exception"])
    cfg.CONF.set_override("amqp_durable_queues", True, group="oslo_messaging_rabbit")
    return transport


def exercise(scheduler: Any, host: str, node: Endpoint, results: Results) -> None:
    capabilities = {"memory_mb": 4096, "memory_mb_used": 0, "hypervisor_hostname": "node-1", "instances": []}
    scheduler.prepare(fanout=True, version="2.4").cast(
        CONTEXT, "update_service_capabilities", service_name="compute", host=host, capabilities=[capabilities]
    )

    scheduler.cast(CONTEXT, "run_instance", request_spec=spec("cast"), admin_password="hunter2")
    context, build = node.builds.get(timeout=PATIENCE_SECONDS)
    expect("the node's cast", build, {"uuid": "cast", "node": "node-1", "password": "hunter2"})
    expect("its context", {key: context.get(key) for key in CONTEXT}, CONTEXT)
    result = results.received.get(timeout=PATIENCE_SECONDS)
    expect("the result", result["placements"], [{"instance": "cast", "host": host}])

    monitored = scheduler.prepare(version="2.6", call_monitor_timeout=PATIENCE_SECONDS // 2)
    expect("select_hosts", monitored.call(CONTEXT, "select_hosts", request_spec=spec("asked")), [host])

    reply = scheduler.call(CONTEXT, "run_instance", request_spec=spec("called"))
    expect("the call's reply", reply["placements"], [{"instance": "called", "host": host}])
    expect("the call's cast", node.builds.get(timeout=PATIENCE_SECONDS)[1]["uuid"], "called")

    try:
        reply = scheduler.call(CONTEXT, "run_instance", request_spec=spec("one-too-many"))
    except NoValidHost as refusal:
        expect(f"RAM in {refusal.reason!r}", "short of RAM" in refusal.reason, True)
    else:
        sys.exit(f"a full host took another instance: {reply}")

    scheduler.call(CONTEXT, "release_instance", instance_uuid="called")
    reply = scheduler.call(CONTEXT, "run_instance", request_spec=spec("after-release"))
    expect("the freed room", reply["placements"], [{"instance": "after-release", "host": host}])


def main(url: str, exchange: str, topic: str) -> None:
    transport = connect(url, exchange)
    host = f"{topic}-host"
    node, results = Endpoint(), Results()
    servers = [
        oslo_messaging.get_rpc_server(transport, oslo_messaging.Target(topic=key, server=host), [endpoint])
        for key, endpoint in [("compute", node), (f"{topic}_results", results)]
    ]
    for server in servers:
        server.start()
    try:
        target = oslo_messaging.Target(topic=topic, version="2.0")
        exercise(
            oslo_messaging.get_rpc_client(transport, target, timeout=PATIENCE_SECONDS), host, node, results
        )
    finally:
        for server in servers:
            server.stop()
            server.wait()
        transport.cleanup()
    print("all steps passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
