"""Generators of `kubectl get -o json` dumps of running clusters."""

import uuid

import msgspec

from benchmarks.builders import (
    build_disruption_budget,
    build_host_anti_affinity,
    build_manifest,
    build_pod_spec,
    build_service,
    build_workload,
    build_zone_spread,
)
from berth.api.codec import to_document
from berth.api.defaulting.documents import with_defaults
from berth.manifests.node_spec import NodeGroupSpec, make_nodes

REPLICA_COUNT = 10
START_TIME = "2025-01-31T09:00:00Z"


def _build_managed_fields(value):
    """Return the field set of `value`, in the format of managedFields."""
    if isinstance(value, list):
        return {f'k:{{"name":"{item["name"]}"}}': _build_managed_fields(item) for item in value if "name" in item}
    return {f"f:{key}": _build_managed_fields(item) for key, item in value.items()} if isinstance(value, dict) else {}


def _build_replica_base(app_index):
    """Return the fields that the pods of one ReplicaSet have in common."""
    app = f"app-{app_index}"
    resources = {"requests": {"cpu": f"{50 + app_index % 200}m", "memory": f"{64 + app_index % 448}Mi"}}
    container = {
        "name": "main",
        "image": f"registry.example/team/{app}:1.{app_index % 40}",
        "env": [{"name": f"SETTING_{index}", "value": f"value-{app_index}-{index}"} for index in range(6)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": resources,
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "initialDelaySeconds": 5},
    }
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-7d4b9c8f6d", "controller": True}
    metadata = {
        "namespace": f"team-{app_index % 100}",
        "creationTimestamp": START_TIME,
        "labels": {"app": app, "pod-template-hash": "7d4b9c8f6d", "tier": "backend"},
        "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
        "ownerReferences": [owner | {"uid": str(uuid.UUID(int=app_index))}],
    }
    spec = {"containers": [container], "tolerations": tolerations, "priority": 0, "serviceAccountName": app}
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {
        "phase": "Running",
        "qosClass": "Burstable",
        "startTime": START_TIME,
        "conditions": [{"type": name, "status": "True", "lastTransitionTime": START_TIME} for name in conditions],
        "containerStatuses": [
            {
                "name": "main",
                "image": container["image"],
                "imageID": f"registry.example/team/{app}@sha256:{app_index:064x}",
                "containerID": f"containerd://{app_index:064x}",
                "ready": True,
                "started": True,
                "state": {"running": {"startedAt": START_TIME}},
                "resources": resources,
            }
        ],
    }
    pod = with_defaults({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
    pod["metadata"]["managedFields"] = [
        {"manager": "kube-controller-manager", "fieldsV1": _build_managed_fields(pod["spec"])}
    ]
    return pod


def _generate_pods(pod_count, nodes):
    """Yield `pod_count` pods bound to `nodes`. Each dict is mutated for the next replica, so encode it at once."""
    for pod_index in range(pod_count):
        if pod_index % REPLICA_COUNT == 0:
            pod = _build_replica_base(pod_index // REPLICA_COUNT)
        token_volume_name = f"kube-api-access-{pod_index:05x}"  # differs between replicas, as in a real cluster
        source = {"sources": [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]}
        pod["metadata"] |= {
            "name": f"{pod['metadata']['ownerReferences'][0]['name']}-{pod_index:05x}",
            "uid": str(uuid.UUID(int=2**64 + pod_index)),
            "resourceVersion": str(pod_index + 1),
        }
        pod["spec"] |= {
            "nodeName": nodes[pod_index % len(nodes)].key,
            "volumes": [{"name": token_volume_name, "projected": source}],
        }
        pod["spec"]["containers"][0]["volumeMounts"] = [
            {"name": token_volume_name, "mountPath": "/var/run/secrets/token"}
        ]
        pod["status"]["podIP"] = _format_pod_ip(pod_index)
        yield pod


def write_realistic_dump(path, pod_count, node_count):
    """Write a dump to `path` whose pods are as large as real ones, about 4 KB each."""
    nodes = _build_nodes(node_count, cpu="32", memory="128Gi")
    with path.open("wb") as file:
        file.write(b'{"apiVersion":"v1","kind":"List","items":[')
        file.write(b",".join(msgspec.json.encode(to_document(node)) for node in nodes))
        for pod in _generate_pods(pod_count, nodes):
            file.write(b"," + msgspec.json.encode(pod))
        file.write(b"]}")


def generate_spread_cluster(node_count):
    """Yield a running cluster in three zones with 30 pods per node, in Deployments of six with a Service and a PDB.

    A third of the Deployments have a hard zone spread, so a zone failure leaves their replacement pods Pending.
    Another third have anti-affinity by host. `node_count` must be a multiple of 3, and at least 6.
    """
    replica_count = 6
    nodes = _build_nodes(node_count, cpu="12", memory="64Gi")
    yield from map(to_document, nodes)
    for app_index in range(node_count * 30 // replica_count):
        name, namespace = f"app-{app_index}", f"team-{app_index % 10}"
        constraints = (build_zone_spread(name), build_host_anti_affinity(name), {})[app_index % 3]
        pod_spec = build_pod_spec(f"{100 + app_index % 200}m", f"{name}:1", **constraints)
        pod_spec["containers"][0]["resources"]["requests"]["memory"] = f"{200 + app_index % 300}Mi"
        deployment = build_workload(name, pod_spec, namespace=namespace, replicas=replica_count)
        deployment["metadata"]["uid"] = f"Deployment-{name}"
        labels = {"app": name, "pod-template-hash": "abc"}
        template = {"metadata": {"labels": labels}, "spec": pod_spec}
        spec = {"replicas": replica_count, "selector": {"matchLabels": labels}, "template": template}
        replica_set = _build_owned_object(deployment, "apps/v1", "ReplicaSet", f"{name}-abc", labels, spec=spec)
        yield from (deployment, build_service(name, namespace), build_disruption_budget(name, namespace), replica_set)
        for pod_index in range(app_index * replica_count, (app_index + 1) * replica_count):
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": START_TIME}
            status = {
                "phase": "Running",
                "podIP": _format_pod_ip(pod_index),
                "startTime": START_TIME,
                "conditions": [ready],
            }
            spec = pod_spec | {"nodeName": nodes[pod_index % node_count].key}
            yield _build_owned_object(
                replica_set, "v1", "Pod", f"{name}-abc-{pod_index}", labels, spec=spec, status=status
            )


def _build_nodes(node_count, **allocatable):
    return make_nodes([NodeGroupSpec(node_count, zones=3, allocatable=allocatable | {"pods": "110"})])


def _build_owned_object(owner, api_version, kind, name, labels, **body):
    obj = build_manifest(api_version, kind, name, owner["metadata"]["namespace"], **body)
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    reference |= {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    obj["metadata"] |= {
        "uid": f"{kind}-{name}",
        "creationTimestamp": START_TIME,
        "labels": labels,
        "ownerReferences": [reference],
    }
    return obj


def _format_pod_ip(pod_index):
    return f"10.{pod_index >> 16}.{pod_index >> 8 & 255}.{pod_index & 255}"
