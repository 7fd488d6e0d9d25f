"""Table cells that are computed from several fields."""

from berth.api.meta.objects import Json
from berth.api.meta.timestamps import parse_timestamp
from berth.api.well_known import (
    BETA_STORAGE_CLASS_ANNOTATION,
    DEFAULT_CLASS_ANNOTATION,
    LEGACY_NODE_ROLE_LABEL,
    NODE_ROLE_PREFIX,
)
from berth.lab.resources.conversion import get_nested_value
from berth.lab.tables.columns import (
    NONE,
    format_age,
    format_duration,
    get_condition_status,
    join_truncated,
    join_values,
)

_ACCESS_MODES = {"ReadWriteOnce": "RWO", "ReadOnlyMany": "ROX", "ReadWriteMany": "RWX", "ReadWriteOncePod": "RWOP"}


def format_pod_ready(pod: Json) -> str:
    sidecars = {
        container["name"]
        for container in get_nested_value(pod, "spec.initContainers", ())
        if container.get("restartPolicy") == "Always"
    }
    statuses = [
        status for status in get_nested_value(pod, "status.initContainerStatuses", ()) if status.get("name") in sidecars
    ]
    statuses += get_nested_value(pod, "status.containerStatuses", ())
    ready_count = sum(bool(status.get("ready")) for status in statuses)
    return f"{ready_count}/{len(get_nested_value(pod, 'spec.containers', ())) + len(sidecars)}"


def format_pod_status(pod: Json) -> str:
    phase = get_nested_value(pod, "status.phase", "")
    if get_nested_value(pod, "metadata.deletionTimestamp") and phase not in ("Succeeded", "Failed"):
        return "Unknown" if get_nested_value(pod, "status.reason") == "NodeLost" else "Terminating"
    reasons = [
        *(
            get_nested_value(status, "state.waiting.reason") or get_nested_value(status, "state.terminated.reason")
            for status in _get_container_statuses(pod)
        ),
        *(
            condition["reason"]
            for condition in get_nested_value(pod, "status.conditions", ())
            if condition.get("reason") == "SchedulingGated"
        ),
        get_nested_value(pod, "status.reason"),
    ]
    return str(next(filter(None, reasons), phase))


def format_pod_restarts(pod: Json, now: float) -> str:
    restarts = sum(get_nested_value(status, "restartCount", 0) for status in _get_container_statuses(pod))
    last_finished_at = max(
        (get_nested_value(status, "lastState.terminated.finishedAt", "") for status in _get_container_statuses(pod)),
        default="",
    )
    return f"{restarts} ({format_age(last_finished_at, now)} ago)" if restarts and last_finished_at else str(restarts)


def format_readiness_gates(pod: Json) -> str:
    gates = get_nested_value(pod, "spec.readinessGates", ())
    passed_count = sum(get_condition_status(pod, gate.get("conditionType")) == "True" for gate in gates)
    return f"{passed_count}/{len(gates)}" if gates else NONE


def _get_container_statuses(pod: Json) -> list[Json]:
    return list(get_nested_value(pod, "status.containerStatuses", ()))


def format_node_status(node: Json) -> str:
    ready_status = {None: "Unknown", "True": "Ready"}.get(get_condition_status(node, "Ready"), "NotReady")
    return ready_status + (",SchedulingDisabled" if get_nested_value(node, "spec.unschedulable") else "")


def format_node_roles(node: Json) -> str:
    labels = get_nested_value(node, "metadata.labels", {})
    roles = {key.removeprefix(NODE_ROLE_PREFIX) for key in labels if key.startswith(NODE_ROLE_PREFIX)}
    roles.add(labels.get(LEGACY_NODE_ROLE_LABEL))
    return join_values(sorted(filter(None, roles)))


def get_node_address(node: Json, address_type: str) -> str:
    return next(
        (
            address["address"]
            for address in get_nested_value(node, "status.addresses", ())
            if address.get("type") == address_type
        ),
        NONE,
    )


def get_load_balancer_addresses(document: Json) -> list[str]:
    return [
        ingress.get("ip") or ingress.get("hostname", "")
        for ingress in get_nested_value(document, "status.loadBalancer.ingress", ())
    ]


def format_external_ips(service: Json) -> str:
    service_type = get_nested_value(service, "spec.type")
    if service_type == "ExternalName":
        return str(get_nested_value(service, "spec.externalName", ""))
    addresses = [*get_load_balancer_addresses(service), *get_nested_value(service, "spec.externalIPs", ())]
    return join_values(addresses, "<pending>" if service_type == "LoadBalancer" else NONE)


def format_service_ports(service: Json) -> str:
    return join_values(
        ":".join(str(port[key]) for key in ("port", "nodePort") if port.get(key)) + f"/{port.get('protocol')}"
        for port in get_nested_value(service, "spec.ports", ())
    )


def format_endpoints(document: Json) -> str:
    addresses = [
        f"{address.get('ip')}:{port.get('port')}" if port else address.get("ip", "")
        for subset in get_nested_value(document, "subsets", ())
        for port in subset.get("ports") or [None]
        for address in get_nested_value(subset, "addresses", ())
    ]
    return join_truncated(addresses, "" if document.get("subsets") else NONE)


def format_slice_ports(document: Json) -> str:
    return join_truncated(
        [str(port.get("port") or port.get("name") or "*") for port in get_nested_value(document, "ports", ())],
        "<unset>",
    )


def format_slice_endpoints(document: Json) -> str:
    return join_truncated(
        [
            ip
            for endpoint in get_nested_value(document, "endpoints", ())
            for ip in get_nested_value(endpoint, "addresses", ())
        ],
        "<unset>",
    )


def format_job_status(job: Json) -> str:
    if get_nested_value(job, "metadata.deletionTimestamp"):
        return "Terminating"
    states = ("Complete", "Failed", "Suspended", "FailureTarget", "SuccessCriteriaMet")
    return next((state for state in states if get_condition_status(job, state) == "True"), "Running")


def format_job_completions(job: Json) -> str:
    completions, parallelism = get_nested_value(job, "spec.completions"), get_nested_value(job, "spec.parallelism", 1)
    target = completions if completions is not None else f"1 of {parallelism}" if parallelism > 1 else 1
    return f"{get_nested_value(job, 'status.succeeded', 0)}/{target}"


def format_job_duration(job: Json, now: float) -> str:
    start, end = get_nested_value(job, "status.startTime"), get_nested_value(job, "status.completionTime")
    return format_duration((parse_timestamp(end) if end else now) - parse_timestamp(start)) if start else ""


def format_volume_phase(document: Json) -> str:
    return (
        "Terminating"
        if get_nested_value(document, "metadata.deletionTimestamp")
        else str(get_nested_value(document, "status.phase", ""))
    )


def format_access_modes(document: Json, path: str) -> str:
    return join_values(
        (short for mode, short in _ACCESS_MODES.items() if mode in get_nested_value(document, path, ())), ""
    )


def get_storage_class(document: Json) -> str:
    annotation = get_nested_value(document, "metadata.annotations", {}).get(BETA_STORAGE_CLASS_ANNOTATION)
    return str(annotation or get_nested_value(document, "spec.storageClassName", ""))


def format_storage_class_name(document: Json) -> str:
    is_default = get_nested_value(document, "metadata.annotations", {}).get(DEFAULT_CLASS_ANNOTATION) == "true"
    return f"{document['metadata']['name']}{' (default)' if is_default else ''}"


def format_quota_usage(document: Json, *, limits: bool) -> str:
    hard, used = get_nested_value(document, "status.hard", {}), get_nested_value(document, "status.used", {})
    names = sorted(name for name in hard if name.startswith("limits.") == limits)
    return ", ".join(f"{name}: {used.get(name, 0)}/{hard[name]}" for name in names)


def format_reference(document: Json, *paths: str) -> str:
    return "/".join(filter(None, (get_nested_value(document, path) for path in paths)))


def format_event_object(event: Json) -> str:
    involved_object = event.get("involvedObject") or event.get("regarding") or {}
    return f"{involved_object.get('kind', '').lower()}/{involved_object.get('name', '')}"


def format_event_source(event: Json) -> str:
    return str(
        get_nested_value(event, "source.component")
        or event.get("reportingComponent")
        or event.get("reportingController", "")
    )


def format_subjects(binding: Json, kind: str) -> str:
    subjects = (subject for subject in get_nested_value(binding, "subjects", ()) if subject.get("kind") == kind)
    return ", ".join(format_reference(subject, "namespace", "name") for subject in subjects)


def format_controller(document: Json) -> str:
    for owner in get_nested_value(document, "metadata.ownerReferences", ()):
        if owner.get("controller"):
            group = owner.get("apiVersion", "").rpartition("/")[0]
            return f"{owner.get('kind', '').lower()}{'.' if group else ''}{group}/{owner.get('name')}"
    return NONE


def format_resource_claim_state(claim: Json) -> str:
    is_allocated = get_nested_value(claim, "status.allocation") is not None
    states = {
        "deleted": get_nested_value(claim, "metadata.deletionTimestamp"),
        "allocated": is_allocated,
        "reserved": is_allocated and get_nested_value(claim, "status.reservedFor"),
    }
    return ",".join(state for state, applies in states.items() if applies) or "pending"
