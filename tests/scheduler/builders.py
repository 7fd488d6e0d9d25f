"""Builders of minimal documents for scheduler tests."""

from berth.api.well_known import HOSTNAME_LABEL
from reference.random_clusters import build_manifest
from reference.workloads import REQUIRED

PRIORITY_CLASSES = [
    build_manifest("PriorityClass", name, "scheduling.k8s.io/v1", value=value)
    for name, value in [("low", 1), ("mid", 10), ("high", 100)]
]


def build_node(name="a", cpu="4", labels=None, extra_allocatable=None, **spec):
    resources = {"cpu": cpu, "memory": "8Gi", "pods": "110", **(extra_allocatable or {})}
    meta = {"labels": {HOSTNAME_LABEL: name, **(labels or {})}}
    return build_manifest("Node", name, metadata=meta, spec=spec, status={"allocatable": resources})


def build_pod(
    name="p",
    node_name=None,
    cpu="100m",
    app_label=None,
    priority_class_name=None,
    host_ports=(),
    extra_requests=None,
    **spec,
):
    resources = {"requests": {"cpu": cpu, **(extra_requests or {})}}
    container_ports = [{"containerPort": port, "hostPort": port} for port in host_ports]
    spec["containers"] = [{"name": "main", "image": "app:1", "resources": resources, "ports": container_ports}]
    spec.update(
        {"nodeName": node_name} if node_name else {},
        **({"priorityClassName": priority_class_name} if priority_class_name else {}),
    )
    document = build_manifest("Pod", name, metadata={"labels": {"app": app_label} if app_label else {}}, spec=spec)
    return document | {"status": {"phase": "Running"}} if node_name else document


def add_nomination(document, node_name):
    return document | {"status": {"nominatedNodeName": node_name}}


def _build_required_term(app_label, topology_key):
    return {REQUIRED: [{"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": app_label}}}]}


def build_pod_affinity(app_label, topology_key=HOSTNAME_LABEL):
    return {"podAffinity": _build_required_term(app_label, topology_key)}


def build_pod_anti_affinity(app_label, topology_key=HOSTNAME_LABEL):
    return {"podAntiAffinity": _build_required_term(app_label, topology_key)}


def build_spread_constraints(app_label, topology_key=HOSTNAME_LABEL, **overrides):
    selector = {"matchLabels": {"app": app_label}}
    return [
        {
            "topologyKey": topology_key,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector,
            **overrides,
        }
    ]


def build_node_affinity(*terms):
    """Return a required node affinity. Each of `terms` is one requirement: (key, operator, *values)."""
    expressions = [{"key": key, "operator": operator, "values": values} for key, operator, *values in terms]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [item]} for item in expressions]}}}
