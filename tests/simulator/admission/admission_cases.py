"""Admission test cases: each is a list of policies and an object to create under them."""

from tests.simulator.workload_builders import build_claim_spec, build_deployment, build_document, build_pod, build_quota

SANDBOX = {
    "handler": "runsc",
    "overhead": {"podFixed": {"cpu": "50m"}},
    "scheduling": {"nodeSelector": {"pool": "main"}},
}
TOLERATIONS = [
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300},
    {"key": "a", "operator": "Exists"},
    {"key": "a", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 10},
    {"key": "a", "operator": "Equal", "value": "x", "effect": "NoExecute", "tolerationSeconds": 20},
    {"key": "a", "operator": "Equal", "value": "x"},
    {"key": "a", "value": "x"},
    {"key": "a", "value": "x", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600},
]
CLASSES = [
    build_document("PriorityClass", "high", value=1000),
    build_document("RuntimeClass", "sandbox", **SANDBOX),
    *(
        build_document("RuntimeClass", f"tolerant-{index}", handler="runsc", scheduling={"tolerations": [toleration]})
        for index, toleration in enumerate(TOLERATIONS)
    ),
]


def build_limit_range(kind="Container", **bounds):
    return build_document("LimitRange", "limits", spec={"limits": [{"type": kind, **bounds}]})


def build_volume_class_quota(operator, *values):
    scope = {"scopeName": "VolumeAttributesClass", "operator": operator} | ({"values": list(values)} if values else {})
    spec = {"hard": {"requests.storage": "1Gi"}, "scopeSelector": {"matchExpressions": [scope]}}
    return build_document("ResourceQuota", "q", spec=spec)


def build_pod_with_resources(requests=None, limit=None):
    return build_pod("p", resources={"requests": requests or {}, "limits": limit or {}})


ADMISSION_CASES = {
    "default tolerations": (
        [],
        build_pod("p", tolerations=[{"key": "node.kubernetes.io/unreachable", "operator": "Exists"}]),
    ),
    "a priority class": ([], build_pod("p", priorityClassName="high")),
    "a system class": ([], build_pod("p", priorityClassName="system-cluster-critical")),
    "a missing class": ([], build_pod("p", priorityClassName="absent")),
    "an explicit priority": ([], build_pod("p", priority=5)),
    "an explicit preemption policy": ([], build_pod("p", priorityClassName="high", preemptionPolicy="Never")),
    "a runtime class": ([], build_pod("p", runtimeClassName="sandbox")),
    "a runtime class that tolerates every taint": ([], build_pod("p", runtimeClassName="tolerant-0")),
    "a missing runtime": ([], build_pod("p", runtimeClassName="absent")),
    "a conflicting selector": ([], build_pod("p", runtimeClassName="sandbox", nodeSelector={"pool": "other"})),
    "mismatched overhead": ([], build_pod("p", runtimeClassName="sandbox", overhead={"cpu": "1"})),
    "overhead alone": ([], build_pod("p", overhead={"cpu": "1"})),
    "gates": ([], build_pod("p", schedulingGates=[{"name": "example.com/wait"}])),
    "limits become requests": ([], build_pod_with_resources(limit={"cpu": "1", "memory": "1Gi"})),
    "default limits": (
        [build_limit_range(max={"memory": "1Gi"}, defaultRequest={"cpu": "100m"})],
        build_pod("p", initContainers=[{"name": "i", "image": "i"}]),
    ),
    "above the default limit": ([build_limit_range(default={"cpu": "500m"})], build_pod_with_resources({"cpu": "1"})),
    "below the minimum": ([build_limit_range(min={"cpu": "500m"})], build_pod_with_resources({"cpu": "100m"})),
    "above two maxima": (
        [
            build_limit_range(max={"cpu": "1"}),
            build_limit_range("Pod", max={"cpu": "1500m"}) | {"metadata": {"name": "more"}},
        ],
        build_pod_with_resources(limit={"cpu": "1200m"}),
    ),
    "no limit for the pod": ([build_limit_range("Pod", max={"cpu": "1"})], build_pod("p")),
    "above the pod's maximum": (
        [build_limit_range("Pod", max={"memory": "1Gi"})],
        build_pod_with_resources(limit={"memory": "2Gi"}),
    ),
    "above the maximum ratio": (
        [build_limit_range(maxLimitRequestRatio={"cpu": "2"})],
        build_pod_with_resources({"cpu": "100m"}, {"cpu": "350m"}),
    ),
    "too large a claim": (
        [build_limit_range("PersistentVolumeClaim", max={"storage": "1Gi"})],
        build_document("PersistentVolumeClaim", "c", spec=build_claim_spec("2Gi")),
    ),
    "missing requests and limits": ([build_quota(requests_cpu="1", limits_memory="1Gi")], build_pod("p")),
    "over quota": (
        [
            build_quota(cpu="1", limits_memory="1Gi"),
            build_pod_with_resources({"cpu": "600m"}, {"memory": "768Mi"}) | {"metadata": {"name": "first"}},
        ],
        build_pod_with_resources({"cpu": "600m"}, {"memory": "512Mi"}),
    ),
    "decimal amounts in a binary quota": ([build_quota(memory="1Gi")], build_pod_with_resources({"memory": "2G"})),
    "binary amounts in a decimal quota": ([build_quota(memory="1G")], build_pod_with_resources({"memory": "2Gi"})),
    "overhead counts": ([build_quota(cpu="1")], build_pod("p", cpu="1", runtimeClassName="sandbox")),
    "out of scope": ([build_quota(scopes=["BestEffort"], pods="0")], build_pod("p", cpu="1")),
    "in scope": ([build_quota(scopes=["NotTerminating"], pods="0")], build_pod("p")),
    "too much storage": (
        [build_quota(requests_storage="1Gi")],
        build_document("PersistentVolumeClaim", "c", spec=build_claim_spec("2Gi")),
    ),
    "too many deployments": (
        [build_document("ResourceQuota", "q", spec={"hard": {"count/deployments.apps": "0"}})],
        build_deployment(0),
    ),
}
