"""One node's view of a resource pool: the devices that are available there, and whether it is usable."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import msgspec

from berth.api.meta.quantities import parse_milli
from berth.api.types.devices import Device, DeviceAttribute, NodeScope, ResourceSlice
from berth.api.types.nodes import Taint
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.plugins.devices.selectors import SelectorInput

type CounterId = tuple[str, str]  # the counter set, and the counter in it


class PoolId(NamedTuple):
    driver: str
    name: str

    def __str__(self) -> str:
        return f"{self.driver}/{self.name}"


class PoolDevice(NamedTuple):
    pool: PoolId
    spec: Device
    scope: NodeScope
    taints: tuple[Taint, ...]  # its own, and those of DeviceTaintRules
    selector_input: SelectorInput

    def __str__(self) -> str:
        return f"{self.pool}/{self.spec.name}"

    def get_attribute(self, qualified_name: str) -> DeviceAttribute | None:
        """An attribute without a domain belongs to the driver's."""
        attributes = self.spec.attributes
        return attributes.get(qualified_name) or attributes.get(qualified_name.removeprefix(f"{self.pool.driver}/"))


class PoolView:
    """`slices` is the whole pool, and `accessible` holds the id of each of its scopes that includes the node."""

    def __init__(
        self,
        pool: PoolId,
        slices: Sequence[ResourceSlice],
        accessible: Container[int],
        build_device: Callable[[PoolId, Device, NodeScope], PoolDevice],
        *,
        counts_all_slices: bool,
    ) -> None:
        self.pool = pool
        visible = [item for item in slices if any(id(scope) in accessible for scope in (item.spec, *list_scopes(item)))]
        generation = max(item.spec.pool.generation for item in visible)
        current = [item for item in visible if item.spec.pool.generation == generation]
        visible, expected_count = sorted(current, key=lambda item: item.key), current[0].spec.pool.resource_slice_count
        self.is_obsolete = False
        if len(current) != expected_count and counts_all_slices:
            self.is_obsolete = any(item.spec.pool.generation > generation for item in slices)
            current = [item for item in slices if item.spec.pool.generation == generation]
        self.is_incomplete = len(current) != expected_count
        self.all_devices = [device for item in current for device in item.spec.devices]  # all can consume counters
        self.counters = {
            (counter_set.name, name): parse_milli(counter.value)
            for item in current
            for counter_set in item.spec.shared_counters
            for name, counter in counter_set.counters.items()
        }
        self.invalid_reason = self._find_invalid_reason(visible, current)
        self.devices = [
            build_device(pool, device, scope)
            for item in visible
            for device in item.spec.devices
            if id(scope := device if item.spec.per_device_node_selection else item.spec) in accessible
        ]
        self.has_independent_devices = not (
            self.counters or any(item.allow_multiple_allocations for item in self.all_devices)
        )
        self._signatures: BoundedCache[frozenset[str] | None, bytes] = BoundedCache()
        # Pools whose devices need preparation before binding are searched last.
        has_conditions = any(device.binding_conditions for item in visible for device in item.spec.devices)
        self.sort_key = (has_conditions and not self.is_incomplete, pool)

    def get_signature(self, attribute_names: frozenset[str] | None) -> bytes:
        """Return a value that is equal for views that requests which read only `attribute_names` cannot distinguish."""
        if (signature := self._signatures.get(attribute_names)) is None:
            devices = [
                (
                    msgspec.Raw(device.selector_input.get_signature(attribute_names)),
                    device.taints,
                    device.spec.consumes_counters,
                )
                for device in self.devices
            ]
            signature = self._signatures.put(attribute_names, msgspec.json.encode((devices, list(self.counters))))
        return signature

    def _find_invalid_reason(self, visible: list[ResourceSlice], current: list[ResourceSlice]) -> str:
        device_names = [device.name for item in visible for device in item.spec.devices]
        set_names = [counter_set.name for item in current for counter_set in item.spec.shared_counters]
        for description, names in (("device", device_names), ("counter set", set_names)):
            if len(set(names)) < len(names):
                return f"duplicate {description} name {next(name for name in names if names.count(name) > 1)}"
        for device in self.all_devices:
            for (set_name, name), _ in list_consumed_counters(device):
                if (set_name, name) not in self.counters:
                    return f"counter {name} not found in counter set {set_name}"
        return ""


def list_scopes(resource_slice: ResourceSlice) -> Sequence[NodeScope]:
    return resource_slice.spec.devices if resource_slice.spec.per_device_node_selection else [resource_slice.spec]


def list_consumed_counters(device: Device) -> Iterator[tuple[CounterId, int]]:
    for consumption in device.consumes_counters:
        for name, counter in consumption.counters.items():
            yield (consumption.counter_set, name), parse_milli(counter.value)
