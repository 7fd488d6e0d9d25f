"""The kinds of dynamic resource allocation (resource.k8s.io/v1)."""

from functools import cached_property

import msgspec
from msgspec import Raw, field

from berth.api.meta.objects import EMPTY_JSON, ApiStruct, Condition, FrozenApiStruct, Json, Object
from berth.api.meta.quantities import Quantity
from berth.api.types.nodes import NodeSelector, Taint, Toleration

RESOURCE_API = "resource.k8s.io/v1"
CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
MAX_DEVICES_PER_SLICE, MAX_DRIVER_LENGTH = 128, 63
MAX_DEVICES_PER_CLAIM, MAX_ALTERNATIVES, MAX_CLAIM_CONSUMERS = 32, 8, 256


class CelSelector(FrozenApiStruct, frozen=True):
    expression: str = ""


class DeviceSelector(FrozenApiStruct, frozen=True):
    cel: CelSelector = CelSelector()


class DeviceClassSpec(ApiStruct):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Json, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object):
    group_version = RESOURCE_API
    namespaced = False

    spec: DeviceClassSpec = field(default_factory=DeviceClassSpec)


class DeviceAttribute(FrozenApiStruct, frozen=True):
    """Exactly one of the fields is set."""

    int_value: int | None = field(default=None, name="int")
    bool_value: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class CapacityRange(FrozenApiStruct, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class CapacityRequestPolicy(FrozenApiStruct, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: CapacityRange | None = None


class DeviceCapacity(FrozenApiStruct, frozen=True):
    value: Quantity = 0
    request_policy: CapacityRequestPolicy | None = None


class DeviceCounter(FrozenApiStruct, frozen=True):
    value: Quantity = 0


class CounterSet(ApiStruct):
    name: str = ""
    counters: dict[str, DeviceCounter] = {}


class CounterConsumption(ApiStruct):
    counter_set: str = ""
    counters: dict[str, DeviceCounter] = {}


class NodeScope(ApiStruct):
    """The nodes that can access a slice, or a device under `perDeviceNodeSelection`."""

    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class Device(NodeScope):
    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[CounterConsumption, ...] = ()
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class ResourcePool(ApiStruct):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class ResourceSliceSpec(NodeScope):
    driver: str = ""
    pool: ResourcePool = field(default_factory=ResourcePool)
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object):
    group_version = RESOURCE_API
    namespaced = False

    spec: ResourceSliceSpec = field(default_factory=ResourceSliceSpec)

    def list_taints(self) -> list[Taint]:
        return [taint for device in self.spec.devices for taint in device.taints]


class DeviceTaintSelector(ApiStruct):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class DeviceTaintRuleSpec(ApiStruct):
    device_selector: DeviceTaintSelector | None = None
    taint: Taint = Taint()

    def selects_device(self, driver: str, pool: str, device: str) -> bool:
        selector = self.device_selector
        if selector is None:
            return False
        return selector.driver in (None, driver) and selector.pool in (None, pool) and selector.device in (None, device)


class DeviceTaintRule(Object):
    group_version = RESOURCE_API
    namespaced = False

    spec: DeviceTaintRuleSpec = field(default_factory=DeviceTaintRuleSpec)

    def list_taints(self) -> list[Taint]:
        return [self.spec.taint]


class CapacityRequirements(ApiStruct):
    requests: dict[str, Quantity] = {}


class DeviceSubRequest(ApiStruct):
    """The value of `exactly`, which has no name, or one entry of `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements | None = None


class DeviceRequest(ApiStruct):
    name: str = ""
    exactly: DeviceSubRequest | None = None
    first_available: tuple[DeviceSubRequest, ...] = ()

    def list_alternatives(self) -> list[tuple[str, DeviceSubRequest]]:
        """Return each way to satisfy the request, under the name that an allocation result gives it."""
        if self.exactly is not None:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{alternative.name}", alternative) for alternative in self.first_available]


class DeviceConstraint(FrozenApiStruct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(ApiStruct):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[Json, ...] = ()


class ResourceClaimSpec(ApiStruct, dict=True, gc=True):
    """The claims of one template share one of these."""

    devices: DeviceClaim = field(default_factory=DeviceClaim)

    @cached_property
    def signature(self) -> bytes:
        """Equal for equal specs."""
        return msgspec.json.encode(self.devices)


class DeviceResult(ApiStruct):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class DeviceAllocation(ApiStruct):
    results: tuple[DeviceResult, ...] = ()
    config: tuple[Json, ...] = ()


class Allocation(ApiStruct):
    devices: DeviceAllocation = field(default_factory=DeviceAllocation)
    node_selector: NodeSelector | None = None
    allocation_timestamp: str | None = None


class ClaimConsumer(FrozenApiStruct, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group


class AllocatedDeviceStatus(ApiStruct):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")
    conditions: tuple[Condition, ...] = ()


class ResourceClaimStatus(ApiStruct):
    allocation: Allocation | None = None
    reserved_for: tuple[ClaimConsumer, ...] = ()
    devices: tuple[AllocatedDeviceStatus, ...] = ()


class ResourceClaim(Object):
    group_version = RESOURCE_API

    spec: ResourceClaimSpec = field(default_factory=ResourceClaimSpec)
    status: ResourceClaimStatus = field(default_factory=ResourceClaimStatus)

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()


class ResourceClaimTemplate(Object):
    group_version = RESOURCE_API

    spec: Raw = EMPTY_JSON  # the `metadata` and `spec` of each claim, and so fit to be its `source`
