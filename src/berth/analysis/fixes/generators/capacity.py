"""Changes for insufficient capacity: lower requests, no host port, or more nodes."""

from collections.abc import Iterator, Sequence

from berth.analysis.fixes.changes import Change, ChangeKind, Cost, ParameterRange
from berth.analysis.fixes.commands import COUNTER_PLACEHOLDER, Action, build_local_patch_stages
from berth.analysis.fixes.edits import REMOVE, Edit, EditPath, NamedItem
from berth.analysis.fixes.targets import ADDED_NODES, FixTarget
from berth.analysis.node_devices import build_slice_patches, copy_slices, count_devices
from berth.analysis.taints import is_condition_taint, is_control_plane_node
from berth.analysis.typos import find_key_correction
from berth.api.codec import from_document, to_document
from berth.api.limits import MIB
from berth.api.meta.objects import Json, Object
from berth.api.meta.quantities import Quantity, format_quantity, format_resource_amount, parse_milli, to_scheduler_units
from berth.api.patch.patches import apply_merge_patch
from berth.api.types.containers import Container, ContainerPort
from berth.api.types.devices import ResourceSlice
from berth.api.types.nodes import Node
from berth.api.types.workloads import DaemonSet
from berth.api.well_known import HOSTNAME_LABEL
from berth.manifests.node_spec import VIRTUAL_OS_IMAGE
from berth.scheduler.framework.reasons import InsufficientResource
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster

_OVERCOMMITTABLE_RESOURCES = ("cpu", "memory", "ephemeral-storage")  # for others, the limit must equal the request
_BYTE_RESOURCES = ("memory", "ephemeral-storage")
_MAX_ADDED_NODES = 5000
_MAX_REQUEST_STEPS = 40  # the approximate number of round values to which a request may be lowered
_LOWER_REQUEST_TRADE_OFFS = {
    "cpu": "It is guaranteed less cpu, and may be slow on a busy node.",
    "memory": "If it uses more than that, it is among the first to be evicted under memory pressure.",
}
_PLACEHOLDER_REQUESTS = {"cpu": "100m", "memory": "256Mi"}


def propose_resource_changes(
    target: FixTarget, node: Node, insufficient_resource: InsufficientResource
) -> Iterator[Change]:
    resource = insufficient_resource.resource
    if insufficient_resource.requested <= insufficient_resource.allocatable:
        pod_count = 1 if target.is_pod else len(target.list_pending_pods())
        pods_per_node = insufficient_resource.allocatable // insufficient_resource.requested
        yield from propose_new_nodes(target, node, estimated_count=-(-pod_count // pods_per_node))
    if resource == "pods" or not (requested_amount := target.spec.requests.get_amount(resource)):
        return
    if (
        not insufficient_resource.allocatable
        and (correction := find_key_correction(resource, node.allocatable)) is not None
    ):
        edits = tuple(_build_rename_edits(target, resource, correction))
        summary = f"request {correction} instead of {resource}"
        yield Change(ChangeKind.CORRECT_RESOURCE_NAME, summary, "", Cost.CORRECTION, edits)
    amounts = _list_lower_amounts(resource, requested_amount, insufficient_resource)
    estimated_amount = max(insufficient_resource.free, 0)
    if not target.is_pod:  # the workload's own pods occupy some of the capacity that is not free
        estimated_amount = max(
            estimated_amount, min(insufficient_resource.allocatable, insufficient_resource.requested // 2)
        )
    variants = build_request_range(target, resource, amounts)
    yield variants.build_change(next(level for level, amount in enumerate(amounts) if amount <= estimated_amount))


def build_request_range(target: FixTarget, resource: str, amounts: Sequence[int]) -> ParameterRange:
    """Return the changes that lower the request of `resource` to each of `amounts`, which are in descending order."""
    return ParameterRange(
        f"lower {resource}", len(amounts), lambda level: _build_request_change(target, resource, amounts[level])
    )


def propose_resource_cap(target: FixTarget, resource: str, maximum: str) -> Iterator[Change]:
    """Yield the change that caps each container's request and limit of `resource` at a LimitRange's `maximum`."""
    edits = tuple(
        target.build_spec_edit((*path, "resources", field, resource), maximum)
        for path, container in _iter_containers(target)
        for field, quantities in (("requests", container.resources.requests), ("limits", container.resources.limits))
        if parse_milli(quantities.get(resource, 0)) > parse_milli(maximum)
    )
    if edits:
        summary = f"cap each container's {resource} at the LimitRange's {maximum}"
        trade_off = f"A container may use no more {resource} than that."
        yield Change(ChangeKind.CAP_RESOURCE, summary, trade_off, Cost.RELAXATION, edits, resource=resource)


def propose_missing_resources(target: FixTarget, required_fields: list[tuple[str, str]]) -> Iterator[Change]:
    """Yield the change that sets what a quota requires. `required_fields` has pairs such as ("limits", "cpu")."""
    edit_by_summary = {}
    for path, container in _iter_containers(target):
        requests, limits = container.resources.requests, container.resources.limits
        for field, resource in required_fields:
            if resource not in (limits if field == "limits" else limits | requests):
                quantity = requests.get(resource, _PLACEHOLDER_REQUESTS[resource])
                edit = target.build_spec_edit((*path, "resources", field, resource), quantity)
                edit_by_summary[f"{field}.{resource}={quantity} on {container.name}"] = edit
    if edit_by_summary:
        yield Change(
            ChangeKind.SET_MISSING_RESOURCES,
            f"set {', '.join(edit_by_summary)}",
            "The values are placeholders: set them to what the containers use.",
            Cost.RELAXATION,
            tuple(edit_by_summary.values()),
        )


def propose_host_port_changes(target: FixTarget, node: Node, conflicting_port: ContainerPort) -> Iterator[Change]:
    yield from propose_new_nodes(target, node)
    edits = tuple(
        target.build_spec_edit((*path, "ports", index, "hostPort"), REMOVE)
        for path, container in _iter_containers(target)
        for index, port in enumerate(container.ports)
        if port == conflicting_port
    )
    if edits and not target.spec.host_network:
        host_port = conflicting_port.host_port
        trade_off = f"It no longer listens on the node's port {host_port}: reach it through a Service."
        yield Change(ChangeKind.REMOVE_HOST_PORT, f"drop hostPort {host_port}", trade_off, Cost.FEATURE_LOSS, edits)


def propose_new_nodes(target: FixTarget, node: Node, *, estimated_count: int = 1) -> Iterator[Change]:
    """Yield the change that adds copies of `node`, starting the search at `estimated_count` copies."""
    added_names, node_names = target.cluster.state[ADDED_NODES], target.cluster.store.get_all(Node)
    if isinstance(target.owner, DaemonSet) or is_control_plane_node(node) or node.key in added_names:
        return
    prefix = "added"
    while any(name.startswith(f"{prefix}-") and name not in added_names for name in node_names):
        prefix += "x"
    max_count = min(1 if target.is_pod else target.pod_count + 1, _MAX_ADDED_NODES)
    slices = target.slices_by_node.get(node.key, [])
    variants = ParameterRange(
        f"add nodes like {node.key}", max_count, lambda level: _build_node_addition(node, slices, prefix, level + 1)
    )
    yield variants.build_change(estimated_count - 1)


def _build_node_addition(node: Node, slices: list[ResourceSlice], name_prefix: str, node_count: int) -> Change:
    """Return the change that adds `node_count` copies of `node` and `slices`. kubectl adds only virtual nodes."""
    document = to_document(node)
    system_info = document.get("status", {}).get("nodeInfo") or {}
    # A node from --nodes is virtual too, but has no resourceVersion.
    is_lab_node = system_info.get("osImage") == VIRTUAL_OS_IMAGE and bool(node.metadata.resource_version)

    def create_nodes(cluster: Cluster) -> None:
        for name in (f"{name_prefix}-{number}" for number in range(1, node_count + 1)):
            copy = apply_merge_patch(document, _build_copy_patch(node, document, name))
            operations.create_object(cluster, from_document(copy))
            cluster.state.set(ADDED_NODES, name, True)
            for resource_slice in copy_slices(slices, name):
                operations.create_object(cluster, resource_slice)

    def build_action(obj: Object, patch: Json) -> Action:
        pipeline = (*build_local_patch_stages(obj, "merge", patch), ("create", "-f", "-")) if is_lab_node else ()
        simulate = create_nodes if obj is node else lambda cluster: None  # `create_nodes` also creates the slices
        return Action(pipeline, simulate, repeat_count=node_count, requires_context=True)

    name = f"{name_prefix}-{COUNTER_PLACEHOLDER}"
    patches = [(node, _build_copy_patch(node, document, name)), *build_slice_patches(slices, name)]
    sizes = ", ".join(f"{resource} {_format_allocatable(node, resource)}" for resource in ("cpu", "memory"))
    sizes += "".join(f", devices {driver}:{count}" for driver, count in count_devices(slices).items())
    return Change(
        ChangeKind.ADD_NODES,
        f"add {'a node' if node_count == 1 else f'{node_count:,} nodes'} like {node.key} ({sizes})",
        "Higher cost. Outside a lab, kubectl cannot do this: scale up the node pool.",
        Cost.NEW_CAPACITY,
        actions=tuple(build_action(obj, patch) for obj, patch in patches),
    )


def _format_allocatable(node: Node, resource: str) -> str:
    return format_resource_amount(resource, _parse_amount(resource, node.allocatable.get(resource, 0)))


def _build_copy_patch(node: Node, document: Json, name: str) -> Json:
    """Return the merge patch that turns `document`, which encodes `node`, into a new Ready node called `name`."""
    patch: Json = {"metadata": {"name": name, "labels": {HOSTNAME_LABEL: name}, "resourceVersion": None, "uid": None}}
    per_node_fields = ("unschedulable", "podCIDR", "podCIDRs", "providerID")
    spec: Json = {field: None for field in per_node_fields if field in (document.get("spec") or {})}
    if any(map(is_condition_taint, node.spec.taints)):
        taint_pairs = zip(document["spec"]["taints"], node.spec.taints, strict=True)
        spec["taints"] = [encoded_taint for encoded_taint, taint in taint_pairs if not is_condition_taint(taint)]
    if any((condition.type == "Ready") != (condition.status == "True") for condition in node.status.conditions):
        patch["status"] = {"conditions": [{"type": "Ready", "status": "True"}]}
    return patch | {"spec": spec} if spec else patch


def _list_lower_amounts(resource: str, requested_amount: int, insufficient_resource: InsufficientResource) -> list[int]:
    """Return amounts below `requested_amount` in descending order: round values, free, allocatable, and 0."""
    unit = MIB if resource in _BYTE_RESOURCES else 1
    if resource.startswith("hugepages-"):
        unit = max(parse_milli(resource.removeprefix("hugepages-")) // 1000, 1)
    max_amount = min(requested_amount - 1, insufficient_resource.allocatable)
    multiples = (1, 5, 10, 25, 50, 100, 250, 500, 1000) if resource == "cpu" else [1 << bit for bit in range(64)]
    step = unit * next(
        (multiple for multiple in multiples if multiple * unit * _MAX_REQUEST_STEPS >= max_amount),
        max_amount // _MAX_REQUEST_STEPS + 1,
    )
    exact_amounts = (
        min(amount, max_amount) // unit * unit
        for amount in (insufficient_resource.free, insufficient_resource.allocatable)
        if 0 < amount < requested_amount
    )
    return sorted({*range(0, max_amount + 1, step), *exact_amounts, 0}, reverse=True)


def _build_request_change(target: FixTarget, resource: str, amount: int) -> Change:
    """Return the change that lowers the pod's total request of `resource` to `amount`, in scheduler units."""
    requested_amount = target.spec.requests.get_amount(resource)
    if amount:
        old_text, new_text = format_resource_amount(resource, requested_amount), _format_request(resource, amount)
        summary = f"lower the {resource} request from {old_text} to {new_text}"
        trade_off = _LOWER_REQUEST_TRADE_OFFS.get(resource, f"It gets less {resource}.")
        if target.spec.get_qos_class(target.cluster.release) == "Guaranteed" and resource in _LOWER_REQUEST_TRADE_OFFS:
            trade_off += " It is no longer in the Guaranteed QoS class."
        reduction = 1 - amount / requested_amount
        cost = 3 + 5 * reduction * reduction
    else:
        summary, trade_off = f"request no {resource}", f"It is guaranteed no {resource} at all."
        cost = Cost.SERVICE_REDUCTION + 1
    edits = tuple(_build_request_edits(target, resource, amount))
    return Change(ChangeKind.LOWER_REQUEST, summary, trade_off, cost, edits, resource=resource)


def _build_request_edits(target: FixTarget, resource: str, pod_amount: int) -> Iterator[Edit]:
    """Yield the edits that limit the pod's request to `pod_amount`. Concurrent containers keep their proportions."""
    spec = target.spec

    def get_request(container: Container) -> int:
        return _parse_amount(resource, container.resources.requests.get(resource, 0))

    new_total = max(pod_amount - _parse_amount(resource, (spec.overhead or {}).get(resource, 0)), 0)
    old_total = sum(map(get_request, spec.long_running_containers))
    granularity = MIB if resource in _BYTE_RESOURCES and new_total >= 16 * MIB else 1

    def scale_request(container: Container) -> int:
        request = get_request(container)
        return request if old_total <= new_total else request * new_total // old_total // granularity * granularity

    sidecar_total = sum(scale_request(container) for container in spec.init_containers if container.is_sidecar)
    new_requests: list[tuple[EditPath, int]] = []
    if spec.resources and resource in spec.resources.requests:
        new_requests.append(((), new_total))
    for path, container in _iter_containers(target):
        is_long_running = path[0] == "containers" or container.is_sidecar
        amount = scale_request(container) if is_long_running else new_total - sidecar_total
        if amount < get_request(container):
            new_requests.append((path, amount))
    is_overcommittable = resource in _OVERCOMMITTABLE_RESOURCES
    for path, amount in new_requests:
        # A request of 0 stays explicit, because a missing request defaults to the limit.
        value = _format_request(resource, amount) if amount or is_overcommittable else REMOVE
        for field in ("requests",) if is_overcommittable else ("requests", "limits"):
            yield target.build_spec_edit((*path, "resources", field, resource), value)


def _build_rename_edits(target: FixTarget, old_name: str, new_name: str) -> Iterator[Edit]:
    for path, container in _iter_containers(target):
        if (quantity := container.resources.requests.get(old_name)) is not None:
            for field in ("requests", "limits"):
                yield target.build_spec_edit((*path, "resources", field, old_name), REMOVE)
            yield target.build_spec_edit((*path, "resources", "limits", new_name), str(quantity))


def _iter_containers(target: FixTarget) -> Iterator[tuple[EditPath, Container]]:
    for field, containers in (("containers", target.spec.containers), ("initContainers", target.spec.init_containers)):
        for container in containers:
            yield (field, NamedItem(container.name)), container


def _parse_amount(resource: str, quantity: Quantity) -> int:
    return to_scheduler_units(resource, parse_milli(quantity))


def _format_request(resource: str, amount: int) -> str:
    """Return `amount`, in scheduler units, as an exact quantity."""
    if resource == "cpu" or "/" in resource:
        return format_resource_amount(resource, amount)
    return format_quantity(amount * 1000, binary=True)
