"""The ResourceQuota usage of an object, in thousandths, under each name that a quota can restrict."""

from collections import Counter
from collections.abc import Mapping

from berth.api.meta.objects import Object
from berth.api.meta.quantities import format_quantity, parse_milli
from berth.api.meta.selectors import Requirement
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.devices import (
    CLASS_RESOURCE_PREFIX,
    EXTENDED_CLAIM_ANNOTATION,
    MAX_DEVICES_PER_CLAIM,
    DeviceClass,
    ResourceClaim,
)
from berth.api.types.network import Service
from berth.api.types.pod_resources import MilliAmounts, compute_effective_limits, compute_effective_requests
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.policy import ResourceQuota, ScopeRequirement
from berth.api.types.resizing import compute_resizing_limits
from berth.api.types.storage import PersistentVolumeClaim
from berth.simulator.apiserver.denials import Denial, DenialCause
from berth.simulator.apiserver.errors import get_resource_name

_ONE_OBJECT = 1000
_UNPREFIXED_COUNT_NAMES = ("configmaps", "secrets", "services", "persistentvolumeclaims", "replicationcontrollers")
_REQUIRED_NAMES = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


def compute_usage(obj: Object, release: KubernetesRelease, *, overdue: bool = False) -> MilliAmounts:
    """Return the usage of `obj`. `overdue` means that a pod is past its grace period, as on a failed node."""
    if isinstance(obj, Pod):
        return {"count/pods": _ONE_OBJECT} if overdue or obj.finished else _compute_pod_usage(obj, release)
    resource = get_resource_name(obj)
    usage = {f"count/{resource}": _ONE_OBJECT}
    if resource in _UNPREFIXED_COUNT_NAMES or isinstance(obj, ResourceQuota):
        usage[resource] = _ONE_OBJECT
    if isinstance(obj, PersistentVolumeClaim):
        usage["requests.storage"] = parse_milli(obj.spec.resources.requests.get("storage", 0))
        for name in ("requests.storage", resource):
            usage[f"{obj.class_name}.storageclass.storage.k8s.io/{name}"] = usage[name]
    elif isinstance(obj, Service) and obj.spec.type in ("NodePort", "LoadBalancer"):
        allocates_node_ports = obj.spec.allocate_load_balancer_node_ports is not False
        usage["services.nodeports"] = _ONE_OBJECT * sum(
            allocates_node_ports or bool(port.node_port) for port in obj.spec.ports
        )
        usage["services.loadbalancers"] = _ONE_OBJECT * (obj.spec.type == "LoadBalancer")
    return usage


def compute_device_usage(
    claim: ResourceClaim, release: KubernetesRelease, classes: Mapping[str, DeviceClass]
) -> MilliAmounts:
    """Return the most devices that `claim` can get from each class, under each name that a quota can restrict."""
    amounts: Counter[str] = Counter()
    for request in claim.spec.devices.requests:
        largest: Counter[str] = Counter()
        for _, alternative in request.list_alternatives():
            count = MAX_DEVICES_PER_CLAIM if alternative.allocation_mode == "All" else alternative.count
            largest |= Counter({alternative.device_class_name: count * _ONE_OBJECT})
        amounts += largest
    usage = {f"{name}.deviceclass.resource.k8s.io/devices": milli for name, milli in amounts.items()}
    # The pod that a claim for extended resources serves is already charged for them.
    if Feature.DEVICE_EXTENDED_RESOURCES in release and EXTENDED_CLAIM_ANNOTATION not in claim.metadata.annotations:
        for name, milli in amounts.items():
            usage[f"requests.{CLASS_RESOURCE_PREFIX}{name}"] = milli
            if name in classes and (resource := classes[name].spec.extended_resource_name):
                usage[f"requests.{resource}"] = milli
    return usage


def is_in_scope(obj: Object, quota: ResourceQuota, release: KubernetesRelease) -> bool:
    """Return whether `quota` applies to `obj`. A scoped quota needs a pod or claim that matches every scope."""
    spec = quota.spec
    scopes = [ScopeRequirement(name, "Exists") for name in spec.scopes]
    scopes += spec.scope_selector.match_expressions if spec.scope_selector else ()
    if isinstance(obj, PersistentVolumeClaim):
        return all(_claim_matches_scope(obj, scope) for scope in scopes)
    return all(isinstance(obj, Pod) and _pod_matches_scope(obj, scope, release) for scope in scopes)


def check_required_resources(spec: PodSpec, quota: ResourceQuota) -> Denial | None:
    """Return a denial if a container of `spec` omits a cpu or memory request or limit that `quota` restricts."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return None
    descriptions, missing = [], []
    for name in sorted(quota.spec.hard.keys() & _REQUIRED_NAMES):
        field, _, resource = name.rpartition(".")
        container_names = sorted(
            container.name
            for container in spec.containers + spec.init_containers
            if resource not in (container.resources.limits if field == "limits" else container.resources.requests)
        )
        if container_names:
            descriptions.append(f"{name} for: {','.join(container_names)}")
            missing.append((field or "requests", resource))
    if not missing:
        return None
    detail = f"failed quota: {quota.metadata.name}: must specify {'; '.join(descriptions)}"
    return Denial(detail, DenialCause.QUOTA_REQUIRES_RESOURCES, quota.key, missing_resources=tuple(missing))


def format_usage(name: str, milli: int) -> str:
    """Format `milli` of the resource `name`. Bytes use the shorter of the binary and decimal forms."""
    is_bytes = name.endswith(("memory", "storage")) or "hugepages-" in name
    return min(format_quantity(milli, binary=is_bytes), format_quantity(milli), key=len)


def _compute_pod_usage(pod: Pod, release: KubernetesRelease) -> MilliAmounts:
    """Return the usage of `pod`. During a resize, the larger of the old and new values counts."""
    spec, status = pod.spec, pod.status
    requests = compute_effective_requests(spec)
    if (resizing := pod.get_requests(release)) is not spec.requests:
        requests = requests | {"cpu": resizing.cpu, "memory": resizing.memory * 1000}
    has_actual_limits = status.resources or any(item.resources for item in status.container_statuses)
    limits = compute_resizing_limits(spec, status, release) if has_actual_limits else compute_effective_limits(spec)
    usage = {"count/pods": _ONE_OBJECT, "pods": _ONE_OBJECT}
    for name, milli in requests.items():
        usage[f"requests.{name}"] = milli
        if "/" not in name:
            usage[name] = milli
    return usage | {f"limits.{name}": milli for name, milli in limits.items() if "/" not in name}


def _claim_matches_scope(claim: PersistentVolumeClaim, scope: ScopeRequirement) -> bool:
    """Return whether the requested, current or target VolumeAttributesClass of `claim` matches `scope`."""
    if scope.scope_name != "VolumeAttributesClass":
        return False
    modification = claim.status.modify_volume_status
    names = (
        claim.spec.volume_attributes_class_name,
        claim.status.current_volume_attributes_class_name,
        modification.target_volume_attributes_class_name if modification else None,
    )
    requirement = Requirement("", scope.operator, scope.values)
    return any(map(requirement.matches_value, filter(None, names))) if any(names) else requirement.matches_value(None)


def _pod_matches_scope(pod: Pod, scope: ScopeRequirement, release: KubernetesRelease) -> bool:
    spec = pod.spec
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return (pod.get_qos_class(release) == "BestEffort") == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            return Requirement("", scope.operator, scope.values).matches_value(spec.priority_class_name or None)
        case "CrossNamespacePodAffinity" if spec.affinity:
            return any(
                term.namespaces or term.namespace_selector is not None
                for terms in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
                if terms
                for term in (*terms.required, *(weighted_term.pod_affinity_term for weighted_term in terms.preferred))
            )
    return False
