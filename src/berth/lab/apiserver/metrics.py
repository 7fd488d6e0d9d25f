"""The metrics API behind `kubectl top`. A container's usage equals its requests unless `berth lab use` overrides it."""

from collections.abc import Mapping

from berth.api.kinds import KINDS
from berth.api.meta.objects import Json, Object
from berth.api.meta.quantities import format_quantity
from berth.api.types.pod_resources import get_container_requests
from berth.api.types.pods import Pod
from berth.lab.apiserver.errors import build_not_found_error
from berth.lab.apiserver.request_info import ObjectSelector, RequestTarget
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet.memory_usage import get_container_usage
from berth.simulator.kubelet.node_liveness import is_node_down


def build_metrics_response(cluster: Cluster, target: RequestTarget, query: Mapping[str, str]) -> Json:
    core_kind = next(kind for kind in KINDS if (kind.api_version, kind.plural) == ("v1", target.kind.plural))
    selector = ObjectSelector(RequestTarget(core_kind, target.namespace, target.name), query)
    objects = selector.select_objects(cluster.store)
    type_meta = {"kind": target.kind.kind, "apiVersion": target.kind.api_version}
    window = {"timestamp": cluster.timestamp, "window": "10s"}
    items = [
        {**type_meta, "metadata": _build_metadata(obj), **window, **usage}
        for obj in objects
        if (usage := _measure_object(cluster, obj))
    ]
    if not target.name:
        return type_meta | {"kind": f"{target.kind.kind}List", "metadata": {}, "items": items}
    if not items:
        raise build_not_found_error(target.kind, target.name)
    return items[0]


def _build_metadata(obj: Object) -> Json:
    meta = obj.metadata
    return {"name": meta.name, "namespace": meta.namespace, "labels": meta.labels}


def _measure_object(cluster: Cluster, obj: Object) -> Json:
    """Return the usage fields of the pod or node `obj`, or {} if no kubelet reports it."""
    if is_node_down(cluster, obj.node if isinstance(obj, Pod) else obj.key):
        return {}
    if isinstance(obj, Pod):
        containers = [
            {"name": name, "usage": _format_usage(cpu, memory)}
            for name, cpu, memory in _measure_containers(cluster, obj)
        ]
        return {"containers": containers} if containers else {}
    container_usages = [
        usage for pod in cluster.store.list_node_pods(obj.key) for usage in _measure_containers(cluster, pod)
    ]
    return {
        "usage": _format_usage(
            sum(cpu for _, cpu, _ in container_usages), sum(memory for _, _, memory in container_usages)
        )
    }


def _measure_containers(cluster: Cluster, pod: Pod) -> list[tuple[str, int, int]]:
    """Return the name, CPU millicores and memory bytes of each running container of `pod`."""
    memory = get_container_usage(cluster, pod)
    running_containers = (container for container in pod.spec.long_running_containers if container.name in memory)
    return [
        (container.name, get_container_requests(container).get("cpu", 0), memory[container.name])
        for container in running_containers
    ]


def _format_usage(millicores: int, memory_bytes: int) -> Json:
    return {"cpu": format_quantity(millicores), "memory": format_quantity(memory_bytes * 1000, binary=True)}
