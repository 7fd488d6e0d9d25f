"""Measure how `berth plan` scales on input shapes that the seven workloads lack. Linear growth is 10×.

python -m benchmarks.shapes [SHAPE...] [--scale 1.0] [--seed 0] [--baseline BERTH]
"""

import random
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.builders import (
    build_claim_templates,
    build_host_anti_affinity,
    build_manifest,
    build_pod,
    build_pod_spec,
    build_service,
    build_workload,
    build_zone_spread,
    write_list,
)
from benchmarks.timing import ResultTable, create_parser, time_process
from reference.workloads import HOSTNAME_LABEL, generate_node, generate_objects


def generate_nodes(count, rng):
    return [generate_node(index, rng) for index in range(count)]


def generate_small_nodes(count, rng):
    allocatable = {"cpu": "8", "memory": "32Gi", "pods": "110"}
    return [node | {"spec": {}, "status": {"allocatable": allocatable}} for node in generate_nodes(count, rng)]


def generate_full_nodes(count, rng):
    """Return `count` nodes, and eight pods on each that request all of its cpu."""
    nodes = generate_small_nodes(count, rng)
    names = [node["metadata"]["name"] for node in nodes]
    return nodes + [build_pod(f"{name}-{index}", "1", nodeName=name) for name in names for index in range(8)]


def build_database(replicas, **claim_fields):
    claim_templates = build_claim_templates(**claim_fields)
    return build_workload(
        "db", build_pod_spec(), "StatefulSet", replicas=replicas, volumeClaimTemplates=claim_templates
    )


def build_local_volume(node_name):
    term = {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node_name]}]}
    spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return build_manifest("v1", "PersistentVolume", node_name, spec=spec)


def generate_reference_workload(name, size, rng):
    return generate_objects(name, 5000, 30 * size, rng.randrange(2**32)), []


def generate_full_cluster(size, rng):
    return generate_full_nodes(size, rng), [build_pod(f"late-{index}", f"{index + 1}m") for index in range(2 * size)]


def generate_mass_preemption(size, rng):
    priority_class = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 9,
    }
    deployment = build_workload("urgent", build_pod_spec("2", priorityClassName="urgent"), replicas=size)
    return generate_full_nodes(size, rng), [priority_class, deployment]


def generate_rollout(size, rng):
    old, new = (build_workload("web", build_pod_spec(image=image), replicas=size) for image in ("app:1", "app:2"))
    return [*generate_nodes(size, rng), old], [new]


def generate_daemon_sets(size, rng):
    daemon_sets = [build_workload(f"agent-{index}", build_pod_spec("10m"), "DaemonSet") for index in range(50)]
    return generate_nodes(size, rng), daemon_sets


def generate_services(size, rng):
    objects = generate_nodes(size, rng)
    for index in range(2 * size):
        objects += [build_workload(f"app-{index}", build_pod_spec()), build_service(f"app-{index}")]
    return objects, []


def generate_namespaces(size, rng):
    pod_spec, manifests = build_pod_spec(**build_host_anti_affinity("web"), **build_zone_spread("web")), []
    for index in range(size // 5):
        namespace = f"team-{index}"
        manifests += [
            build_workload("web", pod_spec, namespace=namespace, replicas=10),
            build_service("web", namespace),
        ]
    return generate_nodes(size, rng), manifests


def generate_stateful_set(size, rng):
    return generate_nodes(size, rng), [build_database(size)]


def generate_local_volumes(size, rng):
    nodes = generate_small_nodes(size, rng)
    volumes = [build_local_volume(node["metadata"]["name"]) for node in nodes]
    storage_class = build_manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        "local",
        provisioner="kubernetes.io/no-provisioner",
        volumeBindingMode="WaitForFirstConsumer",
    )
    return [*nodes, *volumes, storage_class], [build_database(size, storageClassName="local")]


def generate_tenants(size, rng):
    taints = [{"key": "tenant", "value": f"team-{index}", "effect": "NoSchedule"} for index in range(size)]
    nodes = [
        node | {"spec": {"taints": [taint]}}
        for node, taint in zip(generate_small_nodes(size, rng), taints, strict=True)
    ]
    return nodes, [build_workload(taint["value"], build_pod_spec(tolerations=[taint])) for taint in taints]


# By shape: its description at a size of 5,000, and a function that returns the cluster and the manifests to apply.
SHAPES = {
    "mixed": ("150,000 pods of `mixed` (always 5,000 nodes)", partial(generate_reference_workload, "mixed")),
    "unique": ("150,000 pods of `unique` (always 5,000 nodes)", partial(generate_reference_workload, "unique")),
    "full": ("10,000 distinct pods that do not fit beside 40,000", generate_full_cluster),
    "preemption": ("5,000 replicas that each preempt two of 40,000", generate_mass_preemption),
    "rollout": ("a rollout of 5,000 replicas", generate_rollout),
    "daemon-sets": ("50 DaemonSets", generate_daemon_sets),
    "services": ("10,000 Deployments with a Service each", generate_services),
    "namespaces": ("1,000 namespaces of 10 spread replicas", generate_namespaces),
    "stateful-set": ("an ordered StatefulSet of 5,000, with claims", generate_stateful_set),
    "local-volumes": ("the same, with a local volume on each node", generate_local_volumes),
    "tenants": ("5,000 Deployments that each tolerate one node's taint", generate_tenants),
}


def time_plan(options, cluster, manifests):
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["-c", write_list(Path(directory, "cluster.json"), cluster)]
        arguments += ["-f", write_list(Path(directory, "manifests.json"), manifests)] if manifests else []
        return time_process(options, "berth", "plan", *arguments, "-o", "json")


def main():
    parser = create_parser(__doc__, default_runs=1)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", choices=SHAPES, help=", ".join(SHAPES))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    full_size = int(5000 * options.scale)
    columns = "On 5,000 nodes", "Placed", "Pending", "Evicted", "A tenth of it", "Full size", "Growth", "Peak memory"
    table = ResultTable(*columns, baseline=options.baseline)
    for name in options.shapes or SHAPES:
        description, generate_input = SHAPES[name]
        small, large = (
            time_plan(options, *generate_input(size, random.Random(options.seed)))
            for size in (full_size // 10, full_size)
        )
        result = large.result
        table.print_row(
            description,
            *(f"{len(result[key]):,}" for key in ("placements", "pending", "evictions")),
            f"{small.seconds:.2f} s",
            f"{large.seconds:.2f} s",
            f"{large.seconds / small.seconds:.1f}×",
            f"{large.peak_mib:,.0f} MiB",
            timings=[large],
        )


if __name__ == "__main__":
    main()
