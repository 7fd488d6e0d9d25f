"""Selects the existing devices whose attributes and capacity generated devices copy."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from berth.api.codec import from_document
from berth.api.meta.objects import Object
from berth.api.meta.quantities import parse_milli
from berth.api.types.devices import Device, ResourceSlice
from berth.manifests.loader import Manifest


def list_resource_slices(objects: Iterable[Object], manifests: Iterable[Manifest]) -> list[ResourceSlice]:
    """Return the slices of `objects` and `manifests`. A manifest replaces the object of the same name."""
    applied = [from_document(item.document) for item in manifests if item.document.get("kind") == ResourceSlice.kind]
    return list({obj.metadata.name: obj for obj in (*objects, *applied) if type(obj) is ResourceSlice}.values())


def find_template_devices(slices: Iterable[ResourceSlice], driver: str) -> list[Device]:
    """Return the whole devices of the most common kind that `driver` has in `slices`, or [] if it has no device.

    Devices of one kind have equal capacity and attributes, except attributes that vary within a pool, such as a UUID.
    """
    devices_by_pool = defaultdict[str, list[Device]](list)
    for item in sorted(slices, key=lambda item: item.metadata.name):
        if item.spec.driver == driver:
            devices_by_pool[item.spec.pool.name] += item.spec.devices
    entries = [(pool, device) for pool, devices in devices_by_pool.items() for device in _list_whole_devices(devices)]
    entries = entries or [(pool, device) for pool, devices in devices_by_pool.items() for device in devices]
    entries = _select_largest_group(entries, _compute_device_signature)
    first_device_by_pool = dict(reversed(entries))
    varying_names = {
        name
        for pool, device in entries
        for name, value in device.attributes.items()
        if value != first_device_by_pool[pool].attributes[name]
    }
    entries = _select_largest_group(
        entries, lambda device: frozenset(item for item in device.attributes.items() if item[0] not in varying_names)
    )
    return [device for _, device in entries]


def _list_whole_devices(pool_devices: list[Device]) -> list[Device]:
    """Return `pool_devices` without partitions, which consume less of a shared counter than another device does."""
    maximums = defaultdict[str, dict[str, int]](dict)
    for consumption in (entry for device in pool_devices for entry in device.consumes_counters):
        amounts = maximums[consumption.counter_set]
        for name, counter in consumption.counters.items():
            amounts[name] = max(amounts.get(name, 0), parse_milli(counter.value))
    return [
        device
        for device in pool_devices
        if all(
            {name: parse_milli(counter.value) for name, counter in entry.counters.items()}
            == maximums[entry.counter_set]
            for entry in device.consumes_counters
        )
    ]


def _compute_device_signature(device: Device) -> Hashable:
    capacity = frozenset((name, parse_milli(entry.value)) for name, entry in device.capacity.items())
    return frozenset(device.attributes), capacity


def _select_largest_group(
    entries: list[tuple[str, Device]], get_key: Callable[[Device], Hashable]
) -> list[tuple[str, Device]]:
    """Return the (pool, device) `entries` with the most common key. In a tie, the first key is selected."""
    groups = defaultdict[Hashable, list[tuple[str, Device]]](list)
    for pool, device in entries:
        groups[get_key(device)].append((pool, device))
    return max(groups.values(), key=len, default=[])
