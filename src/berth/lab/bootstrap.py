"""The system objects of every cluster, and the kube-system workloads of the default lab."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from berth.api.codec import from_document
from berth.api.defaulting.documents import with_defaults
from berth.api.meta.objects import Json, Namespace, Object, get_unstructured_table, make_key
from berth.api.types.nodes import Node
from berth.api.well_known import CONFIG_SOURCE_ANNOTATION, CONTROL_PLANE_ROLE, MIRROR_POD_ANNOTATION
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.network.api_service import API_SERVICE_KEY, build_api_service
from berth.simulator.scheduling import SchedulerController
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

_SYSTEM_NAMESPACE = "kube-system"
_SCHEDULER_DISABLED = StateTable[str, bool]("scheduler_disabled")  # one entry, with the key ""
_SCHEDULER_POD_NODE = StateTable[str, str]("scheduler_pod_node")  # one entry, with the key ""
_SCHEDULER_POD_PREFIX = f"{_SYSTEM_NAMESPACE}/kube-scheduler-"
_SERVICE_ACCOUNT_TABLE = get_unstructured_table("v1", "ServiceAccount")


class SystemObjectController(Controller):
    """Recreates the objects that a real control plane restores after deletion, as by `kubectl delete all --all`."""

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Object: self._observe}

    def restore_checkpoint(self, checkpoint: Any) -> None:
        super().restore_checkpoint(checkpoint)
        # A rollback restores the state table, so the controller's flag must follow.
        self.cluster.get_controller(SchedulerController).enabled = is_scheduler_enabled(self.cluster)

    def _observe(self, changes: list[Change[Any]]) -> None:
        for old in (old for old, new in changes if old and new is None):
            if old.table == "Service" and old.key == API_SERVICE_KEY:
                self.dirty_keys[API_SERVICE_KEY] = None
            elif old.table == _SERVICE_ACCOUNT_TABLE and old.metadata.name == "default":
                self.dirty_keys[old.metadata.namespace] = None
            elif old.table == "Pod" and old.key.startswith(_SCHEDULER_POD_PREFIX):
                self.dirty_keys[_SCHEDULER_POD_PREFIX] = None

    def reconcile(self, key: str) -> None:
        if key == API_SERVICE_KEY:
            _create_if_absent(self.cluster, build_api_service())
        elif key == _SCHEDULER_POD_PREFIX:
            set_scheduler_enabled(self.cluster, enabled=is_scheduler_enabled(self.cluster))
        else:
            ensure_service_account(self.cluster, key)


def ensure_system_objects(cluster: Cluster) -> None:
    for name in cluster.store.get_all(Namespace):
        ensure_service_account(cluster, name)
    _create_if_absent(cluster, build_api_service())


def ensure_service_account(cluster: Cluster, namespace: str) -> None:
    """Create the `default` ServiceAccount of `namespace`, which clients wait for, unless it is terminating."""
    if (
        stored_namespace := cluster.store.get(Namespace, namespace)
    ) and not stored_namespace.metadata.deletion_timestamp:
        _ensure_object(cluster, "v1", "ServiceAccount", make_key(namespace, "default"), {})


def add_kube_system(cluster: Cluster) -> None:
    proxy_labels, dns_labels = {"k8s-app": "kube-proxy"}, {"k8s-app": "kube-dns"}
    proxy_pod = _build_pod_spec("kube-proxy", cluster.release.git_version, {}) | {
        "tolerations": [{"operator": "Exists"}]
    }
    dns_pod = {
        **_build_pod_spec("coredns", "v1.12.1", {"requests": {"cpu": "100m", "memory": "70Mi"}}),
        "hostNetwork": False,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {CONTROL_PLANE_ROLE: ""},  # so that all workers start with the same load
        "tolerations": [{"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}],
    }
    ports = [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]
    service = {"clusterIP": "10.96.0.10", "selector": dns_labels, "ports": ports}
    _ensure_object(
        cluster,
        "apps/v1",
        "DaemonSet",
        f"{_SYSTEM_NAMESPACE}/kube-proxy",
        proxy_labels,
        spec=_build_workload_spec(proxy_labels, proxy_pod),
    )
    _ensure_object(
        cluster,
        "apps/v1",
        "Deployment",
        f"{_SYSTEM_NAMESPACE}/coredns",
        dns_labels,
        spec=_build_workload_spec(dns_labels, dns_pod) | {"replicas": 2},
    )
    _ensure_object(cluster, "v1", "Service", f"{_SYSTEM_NAMESPACE}/kube-dns", dns_labels, spec=service)
    node_name = next(
        name for name, node in cluster.store.get_all(Node).items() if CONTROL_PLANE_ROLE in node.metadata.labels
    )
    cluster.state.set(_SCHEDULER_POD_NODE, "", node_name)
    set_scheduler_enabled(cluster, enabled=True)


def is_scheduler_enabled(cluster: Cluster) -> bool:
    return not cluster.state[_SCHEDULER_DISABLED].get("")


def set_scheduler_enabled(cluster: Cluster, *, enabled: bool) -> None:
    """Enable or disable the scheduler, and create or delete its static pod, as moving its manifest would."""
    cluster.get_controller(SchedulerController).enabled = enabled
    cluster.state.set(_SCHEDULER_DISABLED, "", not enabled)
    if (node := cluster.store.get(Node, cluster.state[_SCHEDULER_POD_NODE].get("", ""))) is None:
        return
    labels = {"component": "kube-scheduler", "tier": "control-plane"}
    spec = _build_pod_spec("kube-scheduler", cluster.release.git_version, {"requests": {"cpu": "100m"}})
    spec |= {"nodeName": node.key, "tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}
    pod = _build_object("v1", "Pod", _SCHEDULER_POD_PREFIX + node.key, labels, {"spec": spec})
    pod.metadata.annotations = {MIRROR_POD_ANNOTATION: "berth", CONFIG_SOURCE_ANNOTATION: "file"}
    if enabled:
        _create_if_absent(cluster, pod)
    elif pod.key in cluster.store.tables[pod.table]:
        operations.delete_object(cluster, pod, grace_seconds=0)


def _build_pod_spec(name: str, tag: str, resources: Json) -> Json:
    container = {"name": name, "image": f"{name}:{tag}", "resources": resources}
    return {"containers": [container], "hostNetwork": True, "priorityClassName": "system-node-critical"}


def _build_workload_spec(labels: Json, pod_spec: Json) -> Json:
    return {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec}}


def _build_object(api_version: str, kind: str, key: str, labels: Json, fields: Json) -> Object:
    namespace, name = key.split("/")
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return from_document(with_defaults({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}))


def _ensure_object(cluster: Cluster, api_version: str, kind: str, key: str, labels: Json, **fields: Json) -> None:
    _create_if_absent(cluster, _build_object(api_version, kind, key, labels, fields))


def _create_if_absent(cluster: Cluster, obj: Object) -> None:
    """Create `obj` unless it exists or is rejected: its cluster IP may be allocated, or a quota may forbid it."""
    if obj.key not in cluster.store.tables[obj.table]:
        with suppress(operations.StatusError):
            operations.create_object(cluster, obj)
