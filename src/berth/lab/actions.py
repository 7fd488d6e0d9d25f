"""The actions of `berth lab` and of the page's buttons. Each returns a message for the user."""

from berth.analysis.lookup import find_pod
from berth.api.errors import InputError
from berth.api.formatting import format_truncated_list
from berth.api.meta.objects import Json
from berth.api.meta.quantities import format_resource_amount
from berth.api.meta.timestamps import parse_duration
from berth.api.types.nodes import Node
from berth.lab import bootstrap
from berth.lab.apiserver.errors import build_path_not_found_error
from berth.lab.realtime import RealTimeEngine
from berth.simulator import faults
from berth.simulator.cluster import Cluster

_MAX_SKIP_DAYS = 30
_MAX_LISTED_NAMES = 5


async def perform_action(engine: RealTimeEngine, action: str, arguments: Json) -> str:
    """Perform `action` with `arguments`, run the cluster until it is idle, and return the message."""

    def get_argument(name: str) -> str:
        if not isinstance(value := arguments.get(name), str):
            raise InputError(f"{action} requires the string argument {name!r}")
        return value

    cluster = engine.cluster
    if action == "skip":
        await engine.advance_clock(_parse_skip_seconds(get_argument("duration")))
        return f"Skipped {get_argument('duration')}. The lab's clock now reads {cluster.timestamp}."
    engine.sync_clock()
    with engine.begin_write():
        if action == "fail":
            message = _fail_nodes(cluster, faults.find_nodes(cluster, get_argument("target")))
        elif action == "recover":
            message = _recover_nodes(cluster, faults.find_nodes(cluster, get_argument("target")))
        elif action == "use":
            message = _set_memory_usage(cluster, get_argument("pod"), get_argument("memory"))
        elif action == "scheduler":
            message = _set_scheduler_state(cluster, get_argument("state"))
        else:
            raise build_path_not_found_error()
    await engine.run_until_idle()
    return message


def _fail_nodes(cluster: Cluster, nodes: list[Node]) -> str:
    for node in nodes:
        faults.fail_node(cluster, node.key)
    return (
        f"Failed {_format_node_names(nodes)}. Kubernetes detects the failure within a minute "
        "and evicts most pods five minutes later; `berth lab skip 6m` skips the wait."
    )


def _recover_nodes(cluster: Cluster, nodes: list[Node]) -> str:
    for node in nodes:
        faults.recover_node(cluster, node.key)
    return f"Recovered {_format_node_names(nodes)}."


def _set_memory_usage(cluster: Cluster, name: str, memory: str) -> str:
    pod, usage_bytes = find_pod(cluster.store, name), faults.parse_memory_usage(f"memory={memory}")
    faults.set_memory_usage(cluster, pod, usage_bytes)
    return f"{pod.key} now uses {format_resource_amount('memory', usage_bytes)} on {pod.node}."


def _set_scheduler_state(cluster: Cluster, state: str) -> str:
    if state not in ("on", "off"):
        raise InputError(f"state must be 'on' or 'off', not {state!r}")
    bootstrap.set_scheduler_enabled(cluster, enabled=state == "on")
    return "The scheduler is on." if state == "on" else "The scheduler is off: new pods wait for a Binding."


def _format_node_names(nodes: list[Node]) -> str:
    return format_truncated_list([node.key for node in nodes], _MAX_LISTED_NAMES)


def _parse_skip_seconds(duration: str) -> int:
    seconds = parse_duration(duration)
    if seconds > _MAX_SKIP_DAYS * 86400:
        raise InputError(f"duration must be at most {_MAX_SKIP_DAYS} days, not {duration}")
    return seconds
