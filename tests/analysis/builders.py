"""Builders of nodes, workloads, policies and pod spec fragments for the analysis tests."""

from berth.api.types.affinity import REQUIRED
from berth.api.well_known import HOSTNAME_LABEL, ZONE
from tests.analysis.manifests import build_deployment, build_pod_spec


def build_node(name, cpu="4", taints=(), zone="a", cordoned=False, **labels):
    resources = {"cpu": cpu, "memory": "16Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME_LABEL: name, ZONE: zone, **labels}},
        "spec": {"taints": [_parse_taint(text) for text in taints], "unschedulable": cordoned},
        "status": {"capacity": resources, "allocatable": resources},
    }


def _parse_taint(text):
    key_and_value, _, effect = text.rpartition(":")
    key, _, value = key_and_value.partition("=")
    return {"key": key, "value": value, "effect": effect}


def build_object(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def build_stateful_set(name, replicas=1, cpu="100m", **fields):
    return build_deployment(name, replicas, cpu, **fields) | {"kind": "StatefulSet"}


def build_daemon_set(name, cpu="100m", **fields):
    deployment_spec = build_deployment(name, 1, cpu, **fields)["spec"]
    return build_object(
        "apps/v1", "DaemonSet", name, spec={key: deployment_spec[key] for key in ("selector", "template")}
    )


def build_job(name, cpu="100m", **fields):
    return build_object(
        "batch/v1", "Job", name, spec={"template": {"spec": build_pod_spec(cpu, restartPolicy="Never", **fields)}}
    )


def build_cron_job(name, **fields):
    return build_object(
        "batch/v1",
        "CronJob",
        name,
        spec={"schedule": "@daily", "jobTemplate": {"spec": build_job(name, **fields)["spec"]}},
    )


def build_service(name, app=None):
    return build_object("v1", "Service", name, spec={"selector": {"app": app or name}, "ports": [{"port": 80}]})


def build_disruption_budget(name, app=None, **spec):
    return build_object(
        "policy/v1", "PodDisruptionBudget", name, spec={"selector": {"matchLabels": {"app": app or name}}, **spec}
    )


def build_quota(**hard):
    return build_object("v1", "ResourceQuota", "team", spec={"hard": hard})


def build_anti_affinity(app, key=HOSTNAME_LABEL, field="podAntiAffinity"):
    return {"affinity": {field: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}}


def build_spread_constraint(app, key=ZONE, **fields):
    constraint = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": {"app": app}}} | fields]}


def build_claim_volume(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
