"""Reserve and PreBind for resource claims: the allocation and reservation that each gets, and their readiness."""

from collections.abc import Iterator, Sequence
from functools import partial
lazy import uuid

from msgspec.structs import replace

from berth.api.meta.objects import Json, ObjectMeta, OwnerReference, make_key
from berth.api.meta.quantities import format_quantity
from berth.api.meta.selectors import Requirement
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.devices import (
    CLAIM_FINALIZER,
    EXTENDED_CLAIM_ANNOTATION,
    Allocation,
    ClaimConsumer,
    DeviceAllocation,
    DeviceResult,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimStatus,
)
from berth.api.types.nodes import NodeSelector, NodeSelectorTerm
from berth.api.types.pods import ExtendedClaimStatus, ExtendedRequestMapping, Pod
from berth.scheduler.framework.results import ObjectGetter, ObjectWrite, PreBindError, Reservation
from berth.scheduler.plugins.devices import claim_patches
from berth.scheduler.plugins.devices.pools import PoolDevice
from berth.scheduler.plugins.devices.requests import Alternative

type SelectedDevices = Sequence[tuple[Alternative, PoolDevice]]


def build_allocation(
    claim: ResourceClaim, selected_devices: SelectedDevices, node_name: str, release: KubernetesRelease
) -> Allocation:
    results = []
    for index, (alternative, device) in enumerate(selected_devices):
        spec, request = device.spec, alternative.spec
        result = DeviceResult(alternative.name, *device.pool, spec.name, request.admin_access, request.tolerations)
        result.binding_conditions = spec.binding_conditions
        result.binding_failure_conditions = spec.binding_failure_conditions
        if spec.allow_multiple_allocations:
            demands = alternative.compute_demands(device) or ()
            result.share_id = str(_derive_uuid(f"{claim.key}/{claim.metadata.uid}/{index}"))
            result.consumed_capacity = {
                name: format_quantity(demand, binary=str(capacity.value).endswith("i"))
                for (name, capacity), demand in zip(spec.capacity.items(), demands, strict=True)
            }
        results.append(result)
    devices = DeviceAllocation(tuple(results), _collect_config(claim.spec, selected_devices, release))
    return Allocation(devices, _build_node_selector([device for _, device in selected_devices], node_name))


def build_claim_write(claim: ResourceClaim, pod: Pod, allocation: Allocation | None, *, is_new: bool) -> ObjectWrite:
    """Return the write that reserves `claim` for `pod`, and sets its `allocation` if that is not None."""
    metadata, consumer = claim.metadata, ClaimConsumer("", "pods", pod.metadata.name, pod.metadata.uid)
    if allocation is not None and CLAIM_FINALIZER not in metadata.finalizers:
        metadata = replace(metadata, finalizers=(*metadata.finalizers, CLAIM_FINALIZER))
    consumers = (*claim.status.reserved_for, consumer)
    status = replace(claim.status, allocation=allocation or claim.status.allocation, reserved_for=consumers)
    updated = replace(claim, metadata=metadata, status=status)
    generate_patches = partial(
        claim_patches.generate_reservation_patches, updated, consumer, allocates=allocation is not None
    )
    return ObjectWrite(updated, generate_patches=generate_patches, is_new=is_new)


def build_deallocation_write(claim: ResourceClaim) -> ObjectWrite:
    return ObjectWrite(replace(claim, status=ResourceClaimStatus()), (claim_patches.DEALLOCATION_PATCH,))


def build_extended_claim(pod: Pod, spec: ResourceClaimSpec) -> ResourceClaim:
    """The name follows from the pod, so that a repeated attempt cannot create a second claim."""
    namespace, uid = pod.metadata.namespace, pod.metadata.uid
    suffix = _derive_uuid(f"{pod.key}/{uid}").hex[:5]
    name = f"{f'{pod.metadata.name}-extended-resources-'[:58]}{suffix}"
    metadata = ObjectMeta(
        name=name,
        namespace=namespace,
        annotations={EXTENDED_CLAIM_ANNOTATION: "true"},
        owner_references=(OwnerReference("v1", Pod.kind, pod.metadata.name, uid, controller=True),),
        finalizers=(CLAIM_FINALIZER,),
    )
    return ResourceClaim(metadata=metadata, spec=spec, key=make_key(namespace, name))


def build_pod_status_write(pod: Pod, claim: ResourceClaim, mappings: tuple[ExtendedRequestMapping, ...]) -> ObjectWrite:
    claim_status = ExtendedClaimStatus(claim.metadata.name, mappings)
    updated = replace(pod, status=replace(pod.status, extended_resource_claim_status=claim_status))
    return ObjectWrite(updated, generate_patches=partial(claim_patches.generate_pod_status_patches, claim_status))


def build_reservation(
    plugin_name: str, pod: Pod, writes: list[ObjectWrite], claims: list[ResourceClaim]
) -> Reservation:
    """`claims` are all those of `pod`, as they are before `writes`."""
    is_ready, rollback = partial(_are_claims_ready, pod, claims), partial(_generate_rollback, pod, claims)
    return Reservation(plugin_name, tuple(writes), tuple(claims), is_ready, generate_rollback=rollback)


def has_failed_binding(claim: ResourceClaim) -> bool:
    return any(
        claim_patches.is_condition_true(claim, result, condition_type)
        for result in claim.results
        for condition_type in result.binding_failure_conditions
    )


def _are_claims_ready(pod: Pod, claims: list[ResourceClaim], get_object: ObjectGetter) -> bool:
    is_ready = True
    for expected in claims:
        claim = get_object(ResourceClaim, expected.key)
        if claim is None or not claim_patches.is_reserved_for(claim, pod.metadata.uid):
            raise PreBindError(f"claim {expected.key} got deallocated elsewhere")
        if has_failed_binding(claim):
            raise PreBindError(f"claim {claim.metadata.name} binding failed")
        is_ready &= claim_patches.has_ready_devices(claim)
    return is_ready


def _generate_rollback(pod: Pod, claims: list[ResourceClaim]) -> Iterator[ObjectWrite]:
    """The claim of extended resources is not deleted: the API server may not let the pod's status stop naming it."""
    for claim in claims:
        was_allocated = claim.status.allocation is not None
        generate_patches = partial(
            claim_patches.generate_rollback_patches, pod.metadata.uid, was_allocated=was_allocated
        )
        yield ObjectWrite(claim, generate_patches=generate_patches)


def _collect_config(
    spec: ResourceClaimSpec, selected_devices: SelectedDevices, release: KubernetesRelease
) -> tuple[Json, ...]:
    """Return the configuration of the classes, then that of the claim. An entry without `requests` applies to all."""
    class_by_request = {alternative.name: alternative.device_class for alternative, _ in selected_devices}
    entries: list[tuple[str, Json, list[str]]] = [
        ("FromClass", config, [name for name, other in class_by_request.items() if other is device_class])
        for device_class in {item.key: item for item in class_by_request.values()}.values()
        for config in device_class.spec.config
    ]
    entries += [("FromClaim", config, config.get("requests") or []) for config in spec.devices.config]
    configs: list[Json] = []
    for source, config, requests in entries:
        entry = {"source": source, "opaque": config.get("opaque")}
        match_count = sum(name in requests or name.partition("/")[0] in requests for name in class_by_request)
        is_compact = Feature.COMPACT_ALLOCATION_CONFIG in release
        if not requests or (is_compact and match_count == len(class_by_request)):
            configs.append(entry)
        elif match_count:  # older releases repeat an entry of the claim for each request that it matches
            configs += [entry | {"requests": requests}] * (1 if is_compact or source == "FromClass" else match_count)
    return tuple(configs)


def _build_node_selector(devices: list[PoolDevice], node_name: str) -> NodeSelector | None:
    if any(device.scope.node_name or device.spec.binds_to_node for device in devices):
        return NodeSelector((NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (node_name,)),)),))
    selectors = [device.scope.node_selector for device in devices if device.scope.node_selector]
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    expressions = tuple({requirement: None for term in terms for requirement in term.match_expressions})
    fields = tuple({requirement: None for term in terms for requirement in term.match_fields})
    return NodeSelector((NodeSelectorTerm(expressions, fields),)) if expressions or fields else None


def _derive_uuid(text: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, text)
