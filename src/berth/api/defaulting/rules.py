"""The API server's defaults, by OpenAPI type name. `documents.py` applies them to children before parents."""

import re
from binascii import b2a_base64
from collections.abc import Callable

from berth.api.meta.objects import Json
from berth.api.well_known import NAMESPACE_NAME_LABEL

_FILE_MODE = {"defaultMode": 0o644}
_TERMINATION_MESSAGE = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}

CONSTANT_DEFAULTS: dict[str, Json] = {
    "PodSpec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
    },
    "Container": _TERMINATION_MESSAGE,
    "EphemeralContainer": _TERMINATION_MESSAGE,
    "Probe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
    "HTTPGetAction": {"path": "/", "scheme": "HTTP"},
    "ObjectFieldSelector": {"apiVersion": "v1"},
    "ResourceFieldSelector": {"divisor": "0"},
    "SecretVolumeSource": _FILE_MODE,
    "ConfigMapVolumeSource": _FILE_MODE,
    "DownwardAPIVolumeSource": _FILE_MODE,
    "ProjectedVolumeSource": _FILE_MODE,
    "ServiceAccountTokenProjection": {"expirationSeconds": 3600},
    "HostPathVolumeSource": {"type": ""},
    "DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
    "ReplicaSetSpec": {"replicas": 1},
    "DaemonSetSpec": {"revisionHistoryLimit": 10},
    "StatefulSetSpec": {"replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady"},
    "CronJobSpec": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
    "PodFailurePolicyOnPodConditionsPattern": {"status": "True"},
    "HorizontalPodAutoscalerSpec": {"minReplicas": 1},
    "ServiceSpec": {"type": "ClusterIP", "sessionAffinity": "None"},
    "NetworkPolicyPort": {"protocol": "TCP"},
    "EndpointPort": {"protocol": "TCP"},
    "PersistentVolumeClaimSpec": {"volumeMode": "Filesystem"},
    "PersistentVolumeClaimStatus": {"phase": "Pending"},
    "PersistentVolumeSpec": {"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"},
    "PersistentVolumeStatus": {"phase": "Pending"},
    "StorageClass": {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"},
    "NamespaceStatus": {"phase": "Active"},
    "PriorityClass": {"preemptionPolicy": "PreemptLowerPriority"},
}


def _get_default_pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    repository, _, tag = name.rpartition("/")[2].partition(":")
    is_latest = tag == "latest" or not (tag or digest)
    return "Always" if is_latest and re.fullmatch("[a-z0-9._-]+", repository) else "IfNotPresent"


def _default_container(container: Json) -> None:
    container.setdefault("imagePullPolicy", _get_default_pull_policy(container.get("image", "")))


def _default_volume(volume: Json) -> None:
    if volume.keys() <= {"name"}:
        volume["emptyDir"] = {}
    elif "image" in volume:
        volume["image"].setdefault("pullPolicy", _get_default_pull_policy(volume["image"].get("reference", "")))


def _default_pod_spec(spec: Json) -> None:
    spec.setdefault("securityContext", {})
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec["serviceAccountName"] = spec["serviceAccount"] = account


def _default_pod(pod: Json) -> None:
    pod["spec"].setdefault("enableServiceLinks", True)


def _make_rolling_update_defaulter(**parameters: int | str) -> Callable[[Json], None]:
    def default_strategy(strategy: Json) -> None:
        if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
            strategy["rollingUpdate"] = parameters | strategy.get("rollingUpdate", {})

    return default_strategy


def _default_stateful_set_strategy(strategy: Json) -> None:
    if "type" not in strategy:
        strategy["type"] = "RollingUpdate"
        strategy.setdefault("rollingUpdate", {})
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" in strategy:
        strategy["rollingUpdate"].setdefault("partition", 0)


def _default_stateful_set_spec(spec: Json) -> None:
    retention = "persistentVolumeClaimRetentionPolicy"
    spec[retention] = {"whenDeleted": "Retain", "whenScaled": "Retain"} | spec.get(retention, {})
    for claim in spec.get("volumeClaimTemplates", ()):
        claim.update(apiVersion="v1", kind="PersistentVolumeClaim")


def _inherit_template_labels(workload: Json) -> None:
    if labels := workload["spec"].get("template", {}).get("metadata", {}).get("labels"):
        workload["metadata"].setdefault("labels", dict(labels))


def _default_replication_controller(controller: Json) -> None:
    _inherit_template_labels(controller)
    spec = controller["spec"]
    if labels := spec.get("template", {}).get("metadata", {}).get("labels"):
        spec.setdefault("selector", dict(labels))


def _default_job(job: Json) -> None:
    _inherit_template_labels(job)
    spec = job["spec"]
    if "parallelism" not in spec:
        spec.setdefault("completions", 1)
        spec["parallelism"] = 1
    spec.setdefault("backoffLimit", 2**31 - 1 if "backoffLimitPerIndex" in spec else 6)
    spec.setdefault("completionMode", "NonIndexed")
    spec.setdefault("suspend", False)
    spec.setdefault("manualSelector", False)
    spec.setdefault("podReplacementPolicy", "Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed")


def _default_service_port(port: Json) -> None:
    if not port.get("targetPort"):
        port["targetPort"] = port["port"]


def _default_service_spec(spec: Json) -> None:
    if spec["sessionAffinity"] == "None":
        spec.pop("sessionAffinityConfig", None)
    elif spec["sessionAffinity"] == "ClientIP":
        spec.setdefault("sessionAffinityConfig", {}).setdefault("clientIP", {}).setdefault("timeoutSeconds", 10800)
    if spec["type"] in ("NodePort", "LoadBalancer") or (spec["type"] == "ClusterIP" and "externalIPs" in spec):
        spec.setdefault("externalTrafficPolicy", "Cluster")
    if spec["type"] != "ExternalName":
        spec.setdefault("internalTrafficPolicy", "Cluster")
    if spec["type"] == "LoadBalancer":
        spec.setdefault("allocateLoadBalancerNodePorts", True)


def _default_limit_range_item(item: Json) -> None:
    if item["type"] != "Container":
        return
    if limits := item.get("max", {}) | item.get("default", {}):
        item["default"] = limits
    if requests := item.get("min", {}) | limits | item.get("defaultRequest", {}):
        item["defaultRequest"] = requests


def _default_namespace(namespace: Json) -> None:
    if name := namespace["metadata"].get("name"):
        namespace["metadata"].setdefault("labels", {})[NAMESPACE_NAME_LABEL] = name


def _default_secret(secret: Json) -> None:
    secret.setdefault("type", "Opaque")
    for key, text in secret.pop("stringData", {}).items():
        secret.setdefault("data", {})[key] = b2a_base64(text.encode(), newline=False).decode()


def _default_endpoint_slice(endpoint_slice: Json) -> None:
    for port in endpoint_slice.get("ports", ()):
        port.setdefault("name", "")


def _default_node_status(status: Json) -> None:
    if "capacity" in status and "allocatable" not in status:
        status["allocatable"] = status["capacity"].copy()


def _default_role_reference(reference: Json) -> None:
    reference["apiGroup"] = reference["apiGroup"] or "rbac.authorization.k8s.io"


def _default_subject(subject: Json) -> None:
    if subject.get("kind") in ("User", "Group") and isinstance(subject.get("name"), str):
        subject.setdefault("apiGroup", "rbac.authorization.k8s.io")


def _default_network_policy_spec(spec: Json) -> None:
    spec.setdefault("policyTypes", ["Ingress", "Egress"] if "egress" in spec else ["Ingress"])


def _default_device_request(request: Json) -> None:
    if request.setdefault("allocationMode", "ExactCount") == "ExactCount" and not request.get("count"):
        request["count"] = 1


DEFAULTERS: dict[str, Callable[[Json], None]] = {
    "Container": _default_container,
    "EphemeralContainer": _default_container,
    "Volume": _default_volume,
    "PodSpec": _default_pod_spec,
    "Pod": _default_pod,
    "DeploymentStrategy": _make_rolling_update_defaulter(maxUnavailable="25%", maxSurge="25%"),
    "DaemonSetUpdateStrategy": _make_rolling_update_defaulter(maxUnavailable=1, maxSurge=0),
    "StatefulSetUpdateStrategy": _default_stateful_set_strategy,
    "StatefulSetSpec": _default_stateful_set_spec,
    "ReplicationController": _default_replication_controller,
    "Job": _default_job,
    "ServicePort": _default_service_port,
    "ServiceSpec": _default_service_spec,
    "LimitRangeItem": _default_limit_range_item,
    "Namespace": _default_namespace,
    "Secret": _default_secret,
    "EndpointSlice": _default_endpoint_slice,
    "NodeStatus": _default_node_status,
    "RoleRef": _default_role_reference,
    "Subject": _default_subject,
    "ExactDeviceRequest": _default_device_request,
    "DeviceSubRequest": _default_device_request,
    "NetworkPolicySpec": _default_network_policy_spec,
}
