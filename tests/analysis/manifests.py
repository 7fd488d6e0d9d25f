"""Builders of pods, Deployments and PriorityClasses for the analysis tests."""


def build_pod_spec(cpu="100m", **spec_fields):
    return {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}], **spec_fields}


def build_pod(name, cpu="100m", namespace="default", labels=None, **spec_fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": build_pod_spec(cpu, **spec_fields)}


def build_deployment(name, replicas=1, cpu="100m", namespace="default", **spec_fields):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": build_pod_spec(cpu, **spec_fields)},
        },
    }


def build_priority_class(name, value):
    return {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def list_names(references):
    return [reference.name for reference in references]
