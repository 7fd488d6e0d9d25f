"""Benchmark inputs: a cluster and a stream of pending pods, as one Kubernetes List in JSON.

    python -m reference.workloads NAME [--nodes 5000] [--pods 10000] [--seed 0] > input.json

Pods belong to ReplicaSets, as in real clusters, so kube-scheduler's default spreading applies.
"""

import argparse
import json
import random
import sys
from collections.abc import Iterator
from typing import Any

type Json = dict[str, Any]
HOSTNAME_LABEL, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)
CONSTRAINT_TYPES = ["basic", "node-affinity", "anti-affinity", "preferred-affinity", "spread"]
# Pods per app, by workload name. "mixed" draws a constraint type for each app and interleaves the apps.
# In "unique", no two pods are equivalent.
WORKLOADS = {**dict.fromkeys(CONSTRAINT_TYPES, 500), "mixed": 20, "unique": 1}
DRIVER, RESOURCE_API, DEVICES_PER_NODE = "gpu.example.com", "resource.k8s.io/v1", 8
# The default numbers of nodes and pods, by workload name. Each pod has a claim from a template: for one device, or in
# "devices-impossible" for five on one NUMA node, which has four.
DEVICE_WORKLOADS = {"devices": (1000, 8000), "devices-small": (100, 800), "devices-impossible": (1000, 1)}
_DEFAULT_SIZE, _DEVICE_PODS_PER_APP = (5000, 10000), 500


def format_node_name(index: int) -> str:
    return f"node-{index:05}"


def generate_node(index: int, rng: random.Random) -> Json:
    name, cpu_count = format_node_name(index), rng.choice([16, 32, 64])
    resources = {"cpu": str(cpu_count), "memory": f"{cpu_count * rng.choice([4, 8])}Gi", "pods": "110"}
    taints = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}] if index % 10 == 9 else []
    labels = {
        HOSTNAME_LABEL: name,
        ZONE: f"zone-{index % 3}",
        "pool": f"pool-{index % 7}",
        "disk": rng.choice(["ssd", "hdd"]),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def generate_pod_spec(constraint_type: str, app: str, affinity_app: str, rng: random.Random) -> Json:
    requests = {"cpu": f"{rng.randrange(50, 1000)}m", "memory": f"{rng.randrange(64, 2048)}Mi"}
    spec: Json = {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}]}
    own_selector = {"labelSelector": {"matchLabels": {"app": app}}}
    if constraint_type == "node-affinity":
        pool_requirement = {
            "key": "pool",
            "operator": "In",
            "values": [f"pool-{pool_index}" for pool_index in rng.sample(range(7), 4)],
        }
        ssd_requirement = {"key": "disk", "operator": "In", "values": ["ssd"]}
        spec["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
        spec["affinity"] = {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [pool_requirement]}]},
                PREFERRED: [{"weight": 80, "preference": {"matchExpressions": [ssd_requirement]}}],
            }
        }
    elif constraint_type == "anti-affinity":
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [{**own_selector, "topologyKey": HOSTNAME_LABEL}]}}
    elif constraint_type == "preferred-affinity":
        affinity_term = {"labelSelector": {"matchLabels": {"app": affinity_app}}, "topologyKey": ZONE}
        spec["affinity"] = {
            "podAffinity": {PREFERRED: [{"weight": 40, "podAffinityTerm": affinity_term}]},
            "podAntiAffinity": {
                PREFERRED: [{"weight": 80, "podAffinityTerm": {**own_selector, "topologyKey": HOSTNAME_LABEL}}]
            },
        }
    elif constraint_type in DEVICE_WORKLOADS:
        spec["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
        spec["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
    elif constraint_type == "spread":
        spec["topologySpreadConstraints"] = [
            {**own_selector, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"},
            {**own_selector, "topologyKey": HOSTNAME_LABEL, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"},
        ]
    return spec


def generate_resource_slice(node_name: str) -> Json:
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "model": {"string": "large"},
                "numa": {"int": index // 4},
                "uuid": {"string": f"{node_name}-{index}"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(DEVICES_PER_NODE)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return {"apiVersion": RESOURCE_API, "kind": "ResourceSlice", "metadata": {"name": node_name}, "spec": spec}


def generate_device_objects(workload: str, node_count: int) -> Iterator[Json]:
    """Yield the class, the claim template, and the slice of each node."""
    class_spec = {"selectors": [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]}
    yield {"apiVersion": RESOURCE_API, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": class_spec}
    expression = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"
    request: Json = {"deviceClassName": DRIVER, "selectors": [{"cel": {"expression": expression}}]}
    devices: Json = {"requests": [{"name": "gpu", "exactly": request}]}
    if workload == "devices-impossible":
        request["count"], devices["constraints"] = 5, [{"matchAttribute": f"{DRIVER}/numa"}]
    spec = {"spec": {"devices": devices}}
    yield {"apiVersion": RESOURCE_API, "kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": spec}
    yield from (generate_resource_slice(format_node_name(index)) for index in range(node_count))


def add_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", type=int, help="default: 5000, or that of a device workload")
    parser.add_argument("--pods", type=int, help="default: 10000, or that of a device workload")
    parser.add_argument("--seed", type=int, default=0)


def with_default_size(options: argparse.Namespace, workload: str) -> argparse.Namespace:
    """Return a copy of `options` in which an unset `nodes` or `pods` has the default of `workload`."""
    node_count, pod_count = DEVICE_WORKLOADS.get(workload, _DEFAULT_SIZE)
    return argparse.Namespace(
        **vars(options) | {"nodes": options.nodes or node_count, "pods": options.pods or pod_count}
    )


def generate_objects(workload: str, node_count: int, pod_count: int, seed: int = 0) -> Iterator[Json]:
    """Yield nodes and their devices, then ReplicaSets, then their pending pods in arrival order."""
    rng, has_devices = random.Random(seed), workload in DEVICE_WORKLOADS
    pods_per_app = _DEVICE_PODS_PER_APP if has_devices else WORKLOADS[workload]
    yield from (generate_node(index, rng) for index in range(node_count))
    if has_devices:
        yield from generate_device_objects(workload, node_count)
    pending_pods = []
    for app_index, first_pod_index in enumerate(range(0, pod_count, pods_per_app)):
        app, replicas = f"app-{app_index}", min(pods_per_app, pod_count - first_pod_index)
        spec = generate_pod_spec(
            workload if workload in CONSTRAINT_TYPES or has_devices else rng.choice(CONSTRAINT_TYPES),
            app,
            f"app-{max(app_index - 1, 0)}",
            rng,
        )
        labels, uid = {"app": app}, f"00000000-0000-4000-8000-{app_index:012}"
        yield {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": app, "uid": uid},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        }
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": uid, "controller": True}
        pending_pods += [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "spec": spec,
                "metadata": {"name": f"{app}-{replica}", "labels": labels, "ownerReferences": [owner]},
            }
            for replica in range(replicas)
        ]
    if workload == "mixed":
        rng.shuffle(pending_pods)
    yield from pending_pods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=[*WORKLOADS, *DEVICE_WORKLOADS])
    add_size_options(parser)
    options = parser.parse_args()
    options = with_default_size(options, options.workload)
    items = list(generate_objects(options.workload, options.nodes, options.pods, options.seed))
    sys.stdout.write(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


if __name__ == "__main__":
    main()
