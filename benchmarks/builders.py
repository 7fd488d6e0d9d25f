"""Builders of the manifests that the benchmarks share."""

import json

from reference.workloads import HOSTNAME_LABEL, REQUIRED, ZONE


def build_manifest(api_version, kind, name, namespace="default", **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}


def build_pod_spec(cpu="100m", image="app:1", **fields):
    return {"containers": [{"name": "main", "image": image, "resources": {"requests": {"cpu": cpu}}}], **fields}


def build_pod(name, cpu, **fields):
    return build_manifest("v1", "Pod", name, spec=build_pod_spec(cpu, **fields))


def build_selector(app):
    return {"matchLabels": {"app": app}}


def build_workload(name, pod_spec, kind="Deployment", namespace="default", **fields):
    spec = {"template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec}, **fields}
    if kind == "Job":  # the API server generates a Job's selector
        return build_manifest("batch/v1", kind, name, namespace, spec=spec)
    return build_manifest("apps/v1", kind, name, namespace, spec={"selector": build_selector(name), **spec})


def build_service(name, namespace="default", **port_fields):
    spec = {"selector": {"app": name}, "ports": [{"port": 80, **port_fields}]}
    return build_manifest("v1", "Service", name, namespace, spec=spec)


def build_disruption_budget(name, namespace="default"):
    spec = {"selector": build_selector(name), "maxUnavailable": 1}
    return build_manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)


def build_claim_templates(**fields):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **fields}
    return [{"metadata": {"name": "data"}, "spec": spec}]


def build_zone_spread(app):
    """Return the pod spec fields for a hard zone spread of `app` with a maxSkew of 1."""
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": build_selector(app)}]}


def build_host_anti_affinity(app):
    """Return the pod spec fields that allow one pod of `app` per node."""
    return {
        "affinity": {
            "podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME_LABEL, "labelSelector": build_selector(app)}]}
        }
    }


def write_list(path, items):
    """Write `items` to `path` as one Kubernetes List, and return `path`."""
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(items)}))
    return path
