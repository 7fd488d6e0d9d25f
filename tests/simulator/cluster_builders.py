"""Builders of minimal manifests for Services, disruption budgets and memory, and helpers for lifecycle tests."""

from berth.simulator import faults
from berth.simulator.history import PodEvicted
from berth.simulator.loading.loader import DEFAULT_START_TIME
from tests.simulator.workload_builders import build_document

MIB, GIB = 2**20, 2**30


def build_service(name="web", selector=True, ports=({"port": 80},), **spec):
    selector = {"app": name} if selector is True else selector
    return build_document(
        "Service", name, spec={"ports": list(ports), **spec} | ({"selector": selector} if selector else {})
    )


def build_endpoints(name, *addresses, port=5433, unready=()):
    subset = {"addresses": [{"ip": ip} for ip in addresses], "ports": [{"port": port}]}
    subset |= {"notReadyAddresses": [{"ip": ip} for ip in unready]} if unready else {}
    return build_document("Endpoints", name, subsets=[subset])


def build_disruption_budget(name="web", app="web", **spec):
    return build_document("PodDisruptionBudget", name, spec={"selector": {"matchLabels": {"app": app}}, **spec})


def build_broker_definition(has_scale):
    """Return the CustomResourceDefinition of the kind Broker in example.com/v1."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    if has_scale:
        paths = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
        version["subresources"] = {"scale": paths}
    names = {"plural": "brokers", "kind": "Broker"}
    spec = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]}
    definition = build_document("CustomResourceDefinition", "brokers.example.com", spec=spec)
    return definition | {"apiVersion": "apiextensions.k8s.io/v1"}


def build_broker(quantity):
    return build_document("Broker", "main", spec={"size": quantity}) | {"apiVersion": "example.com/v1"}


def build_priority_class(name, value):
    return build_document("PriorityClass", name, value=value)


def build_memory_resources(request=None, limit=None, cpu=None):
    quantities = {"requests": request, "limits": limit}
    return {
        field_name: {"memory": quantity} | ({"cpu": cpu} if cpu else {})
        for field_name, quantity in quantities.items()
        if quantity
    }


def build_containers_with_ports(**ports):
    """Return a `containers` list that declares `ports`, a mapping of names to numbers."""
    named_ports = [{"name": name, "containerPort": number} for name, number in ports.items()]
    return [{"name": "main", "image": "app:1", "ports": named_ports}]


def build_toleration(key, seconds=None, **fields):
    toleration = {"key": key, "operator": "Exists", "effect": "NoExecute", **fields}
    return toleration | ({} if seconds is None else {"tolerationSeconds": seconds})


def build_running_status(ready=True, address="10.1.0.1"):
    conditions = [{"type": condition_type, "status": str(ready)} for condition_type in ("Ready", "ContainersReady")]
    return {"phase": "Running", "podIP": address, "conditions": conditions}


def fail_nodes(cluster, *nodes):
    for name in nodes:
        faults.fail_node(cluster, name)


def run_until(harness, seconds):
    """Run until `seconds` after the default start time, even if timers remain."""
    harness.cluster.run_until_idle(until=DEFAULT_START_TIME + seconds)


def get_eviction_times(harness):
    """Return the eviction time of each pod by name, in seconds since the default start time."""
    return {
        record.pod.metadata.name: record.time - DEFAULT_START_TIME
        for record in harness.cluster.history
        if type(record) is PodEvicted
    }


def get_node_taints(harness, name):
    return sorted(str(taint).removeprefix("node.kubernetes.io/") for taint in harness.get("Node", name).spec.taints)
