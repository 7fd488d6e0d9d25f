"""Changes for a device request that a node cannot meet. They edit the claim, or the template that it came from."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from berth.analysis.device_references import find_subrequest, get_reference
from berth.analysis.fixes.changes import Change, ChangeKind, Cost, ParameterRange
from berth.analysis.fixes.edits import APPEND, REMOVE, Edit, EditPath, NamedItem
from berth.analysis.fixes.generators.capacity import build_request_range, propose_new_nodes
from berth.analysis.fixes.generators.pod_topology import propose_pod_deletion
from berth.analysis.fixes.generators.resource_claims import find_claim_entry, propose_claim_removal
from berth.analysis.fixes.generators.taints import build_toleration
from berth.analysis.fixes.targets import FixTarget
from berth.api.meta.objects import make_key
from berth.api.meta.quantities import parse_milli
from berth.api.suggestions import find_typo_correction
from berth.api.types.devices import DeviceClass, DeviceSubRequest, ResourceClaimTemplate
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.scheduler.framework.reasons import InsufficientDevices
from berth.scheduler.plugins.devices.explanation import format_selector
from berth.scheduler.plugins.devices.lister import DeviceLister


def propose_class_changes(target: FixTarget, node: Node, insufficient_devices: InsufficientDevices) -> Iterator[Change]:
    old_name = _get_subrequest(insufficient_devices).device_class_name
    if new_name := find_typo_correction(old_name, target.cluster.store.get_all(DeviceClass)):
        summary = f"use the device class {new_name} instead of {old_name}"
        change = Change(ChangeKind.CORRECT_DEVICE_CLASS_NAME, summary, "", Cost.CORRECTION)
        yield from _add_claim_edits(change, target, insufficient_devices, {("deviceClassName",): new_name})
    yield from propose_claim_removal(target, insufficient_devices.claim)


def propose_count_changes(target: FixTarget, node: Node, insufficient_devices: InsufficientDevices) -> Iterator[Change]:
    """Yield the change that requests fewer devices, but at least one."""
    yield from propose_claim_removal(target, insufficient_devices.claim)
    subrequest, name = _get_subrequest(insufficient_devices), insufficient_devices.request_name
    is_all = subrequest.allocation_mode == "All"
    if insufficient_devices.needed_count < 2:
        return
    if (entry := find_claim_entry(target, insufficient_devices.claim)) is None:
        yield from _propose_lower_extended_request(target, subrequest.device_class_name)
        return

    def build_variant(level: int) -> Change:
        count = insufficient_devices.needed_count - 1 - level
        summary = (
            f"lower the device count of the request {name} from {'all' if is_all else subrequest.count} to {count}"
        )
        cost = Cost.RELAXATION + 1 - count / insufficient_devices.needed_count
        change = Change(ChangeKind.LOWER_DEVICE_COUNT, summary, "Each pod gets fewer devices.", cost)
        values: dict[EditPath, Any] = {("allocationMode",): "ExactCount"} if is_all else {}
        return next(_add_claim_edits(change, target, insufficient_devices, values | {("count",): count}))

    variants = ParameterRange(
        f"lower device count {entry.name} {name}", insufficient_devices.needed_count - 1, build_variant
    )
    yield variants.build_change(insufficient_devices.needed_count - 1 - insufficient_devices.available_count)


def propose_selector_changes(
    target: FixTarget, node: Node, insufficient_devices: InsufficientDevices
) -> Iterator[Change]:
    yield from propose_count_changes(target, node, insufficient_devices)
    if (
        insufficient_devices.selector_index is not None
    ):  # otherwise it is a selector of the class, which other claims also use
        selector = _get_subrequest(insufficient_devices).selectors[insufficient_devices.selector_index]
        summary = f"drop the selector {format_selector(selector)} from the request {insufficient_devices.request_name}"
        trade_off = "The pod may get devices that the selector rejects."
        change = Change(ChangeKind.REMOVE_DEVICE_SELECTOR, summary, trade_off, Cost.RELAXATION)
        path = "selectors", NamedItem(selector.cel.expression, "cel.expression")
        yield from _add_claim_edits(change, target, insufficient_devices, {path: REMOVE})


def propose_capacity_changes(
    target: FixTarget, node: Node, insufficient_devices: InsufficientDevices
) -> Iterator[Change]:
    """Yield, for each capacity request, the change that lowers it to the most that a device of `node` has."""
    yield from propose_count_changes(target, node, insufficient_devices)
    lister, requirements = _get_lister(target), _get_subrequest(insufficient_devices).capacity
    views = lister.list_node_views(lister.cache.infos[node.key].row)
    for name, requested in requirements.requests.items() if requirements else ():
        capacities = filter(None, (device.spec.capacity.get(name) for view in views for device in view.devices))
        lower_values = (item.value for item in capacities if parse_milli(item.value) < parse_milli(requested))
        value = max(lower_values, key=parse_milli, default=None)
        summary = (
            f"drop the {name} capacity" if value is None else f"lower the {name} capacity from {requested} to {value}"
        )
        trade_off = f"The pod may get a device with less {name}."
        summary += f" in the request {insufficient_devices.request_name}"
        change = Change(ChangeKind.LOWER_DEVICE_CAPACITY, summary, trade_off, Cost.RELAXATION)
        path = "capacity", "requests", name
        yield from _add_claim_edits(
            change, target, insufficient_devices, {path: REMOVE if value is None else str(value)}
        )


def propose_taint_changes(target: FixTarget, node: Node, insufficient_devices: InsufficientDevices) -> Iterator[Change]:
    assert insufficient_devices.taint is not None
    yield from propose_count_changes(target, node, insufficient_devices)
    summary = (
        f"tolerate the device taint {insufficient_devices.taint} in the request {insufficient_devices.request_name}"
    )
    trade_off = f"The pod may get a device that the taint {insufficient_devices.taint.key} marks as faulty or reserved."
    change = Change(ChangeKind.TOLERATE_DEVICE_TAINT, summary, trade_off, Cost.RESERVED_NODE)
    yield from _add_claim_edits(
        change, target, insufficient_devices, {("tolerations", APPEND): build_toleration(insufficient_devices.taint)}
    )


def propose_in_use_changes(
    target: FixTarget, node: Node, insufficient_devices: InsufficientDevices
) -> Iterator[Change]:
    yield from propose_count_changes(target, node, insufficient_devices)
    yield from propose_new_nodes(target, node)
    missing_count, holder_pods = insufficient_devices.needed_count - insufficient_devices.available_count, list[Pod]()
    for claim in sorted(insufficient_devices.holders, key=lambda claim: -len(claim.results)):
        keys = (make_key(claim.metadata.namespace, consumer.name) for consumer in claim.status.reserved_for)
        pods = [pod for key in keys if (pod := target.cluster.store.get(Pod, key))]
        if missing_count > 0 and pods and not any(pod.metadata.owner_references for pod in pods):
            holder_pods += [pod for pod in pods if pod not in holder_pods]
            missing_count -= len(claim.results)
    yield from propose_pod_deletion(tuple(holder_pods))


def propose_constraint_changes(
    target: FixTarget, node: Node, insufficient_devices: InsufficientDevices
) -> Iterator[Change]:
    yield from propose_new_nodes(target, node)
    if insufficient_devices.request_name:
        yield from propose_count_changes(target, node, insufficient_devices)
    for constraint in insufficient_devices.claim.spec.devices.constraints:
        field = "matchAttribute" if constraint.match_attribute else "distinctAttribute"
        attribute = constraint.match_attribute or constraint.distinct_attribute
        trade_off = f"The pod's devices may {'differ in' if constraint.match_attribute else 'share one'} {attribute}."
        summary = f"drop the constraint {field}: {attribute}"
        change = Change(ChangeKind.REMOVE_DEVICE_CONSTRAINT, summary, trade_off, Cost.RELAXATION)
        values: dict[EditPath, Any] = {("constraints", NamedItem(attribute, field)): REMOVE}
        yield from _add_claim_edits(change, target, insufficient_devices._replace(request_name=""), values)


def _propose_lower_extended_request(target: FixTarget, class_name: str) -> Iterator[Change]:
    """Yield the change that lowers each extended resource that `class_name` serves, to at least 1."""
    for resource, device_class in _get_lister(target).extended_classes.items():
        if device_class.key == class_name and (requested := target.spec.requests.get_amount(resource)) > 1:
            yield build_request_range(target, resource, range(requested - 1, 0, -1)).build_change(0)


def _get_lister(target: FixTarget) -> DeviceLister:
    lister = target.scheduler.listers[DeviceLister]
    assert isinstance(lister, DeviceLister)
    return lister


def _get_subrequest(insufficient_devices: InsufficientDevices) -> DeviceSubRequest:
    subrequest = find_subrequest(insufficient_devices)
    assert subrequest is not None
    return subrequest


def _add_claim_edits(
    change: Change, target: FixTarget, insufficient_devices: InsufficientDevices, values: dict[EditPath, Any]
) -> Iterator[Change]:
    """Yield `change` with the edits that set `values`, unless the claim is for an extended resource.

    The paths are relative to the request of `insufficient_devices`, or to `spec.devices` if it names none.
    """
    if (entry := find_claim_entry(target, insufficient_devices.claim)) is None:
        return
    kind, name = get_reference(entry)
    prefix: EditPath = ("spec", "devices")
    references: tuple[Edit, ...] = ()
    if kind is ResourceClaimTemplate:
        prefix = ("spec", *prefix)
        path = "resourceClaims", NamedItem(entry.name), "resourceClaimTemplateName"
        references = (target.build_spec_edit(path, name),)
    if insufficient_devices.request_name:
        request_name, _, alternative = insufficient_devices.request_name.partition("/")
        prefix += ("requests", NamedItem(request_name))
        prefix += ("firstAvailable", NamedItem(alternative)) if alternative else ("exactly",)
    object_id = kind.kind, make_key(target.namespace, name)
    edits = tuple(Edit(object_id, prefix + path, value) for path, value in values.items())
    yield replace(change, summary=f"{change.summary} ({kind.kind} {name})", edits=edits, template_references=references)
