"""Nodes from the `--nodes` shorthand: `count=6,zones=3,cpu=4,memory=16Gi,label=disk=ssd`."""

from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice

import msgspec

from berth.api.codec import from_document
from berth.api.errors import InputError
from berth.api.limits import MAX_NODES, MIB, TOO_MANY_NODES
from berth.api.meta.objects import Json, Object
from berth.api.meta.quantities import canonicalize_quantity, format_quantity, parse_milli, parse_option_milli
from berth.api.node_features import get_default_node_features
from berth.api.releases import LATEST_RELEASE, KubernetesRelease
from berth.api.suggestions import format_suggestion
from berth.api.types.devices import (
    MAX_DEVICES_PER_SLICE,
    MAX_DRIVER_LENGTH,
    RESOURCE_API,
    Device,
    DeviceAttribute,
    DeviceClass,
    ResourceSlice,
)
from berth.api.types.nodes import Node
from berth.api.validation import formats
from berth.api.well_known import (
    ARCH_LABEL,
    BETA_ARCH_LABEL,
    BETA_INSTANCE_TYPE_LABEL,
    BETA_OS_LABEL,
    BETA_REGION,
    BETA_ZONE,
    CONTROL_PLANE_ROLE,
    HOSTNAME_LABEL,
    INSTANCE_TYPE_LABEL,
    OS_LABEL,
    REGION,
    ZONE,
)
from berth.manifests.device_templates import find_template_devices

VIRTUAL_OS_IMAGE = "berth virtual node"
_DEFAULT_ALLOCATABLE = {"cpu": "4", "memory": "16Gi", "pods": "110", "ephemeral-storage": "100Gi"}
_KEYS = ("count", "zones", "name", "label", "taint", "devices", *_DEFAULT_ALLOCATABLE)
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_EVICTION_THRESHOLD = 100 * MIB
_MAX_NAME_LENGTH = 63 - len("-1000000")  # the whole name is also the hostname label
_BETA_LABELS = {
    OS_LABEL: BETA_OS_LABEL,
    ARCH_LABEL: BETA_ARCH_LABEL,
    INSTANCE_TYPE_LABEL: BETA_INSTANCE_TYPE_LABEL,
    REGION: BETA_REGION,
    ZONE: BETA_ZONE,
}
_HEALTHY_CONDITIONS = [
    {"type": condition_type, "status": status, "reason": reason, "message": message}
    for condition_type, status, reason, message in (
        ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
    )
]


class NodeGroupSpec(msgspec.Struct, frozen=True):
    count: int = 1
    zones: int | None = None  # None if the shorthand omits it
    name: str = "node"
    allocatable: dict[str, str] = msgspec.field(default_factory=_DEFAULT_ALLOCATABLE.copy)
    labels: dict[str, str] = {}
    taints: tuple[dict[str, str], ...] = ()
    devices: dict[str, int] = {}  # the number on each node, by driver
    topologies: tuple[dict[str, str], ...] = ()  # the labels of each zone, from `assign_zones`; generated if empty

    @property
    def labelled_zone(self) -> str:
        return self.labels.get(ZONE) or self.labels.get(BETA_ZONE, "")

    @property
    def zone_count(self) -> int:
        return len(self.topologies) or (1 if self.labelled_zone else self.zones or 1)

    def get_topology(self, node_index: int) -> dict[str, str]:
        """Return the zone and region labels of node `node_index`. Zones are assigned round-robin."""
        zone_index = node_index % self.zone_count
        return (
            self.topologies[zone_index]
            if self.topologies
            else {REGION: "region-1", ZONE: _format_zone_name(zone_index)}
        )

    def with_count(self, count: int) -> NodeGroupSpec:
        return msgspec.structs.replace(self, count=count)


def parse_node_group(spec: str) -> NodeGroupSpec:
    try:
        return _parse_spec(spec)
    except ValueError as error:
        raise InputError(f"nodes {spec[:200]!r}: {error}") from None


def make_nodes(
    groups: Iterable[NodeGroupSpec], existing_names: Collection[str] = (), release: KubernetesRelease = LATEST_RELEASE
) -> list[Node]:
    """Return the nodes of `groups`, numbered from 1 under each group's name, skipping `existing_names`."""
    groups = list(groups)
    if sum(group.count for group in groups) > MAX_NODES:
        raise InputError(f"the nodes asked for are {TOO_MANY_NODES}")
    used_names = frozenset(existing_names)
    names = {group.name: _generate_names(group.name, used_names) for group in groups}
    nodes: list[Node] = []
    for group in groups:
        capacity = group.allocatable | {"memory": _compute_memory_capacity(group.allocatable)}
        for node_index, name in enumerate(islice(names[group.name], group.count)):
            nodes.append(
                _build_node(
                    group, name, group.get_topology(node_index), capacity, len(used_names) + len(nodes), release
                )
            )
    return nodes


def make_device_objects(
    group: NodeGroupSpec,
    nodes: Iterable[Node],
    class_names: Collection[str],
    existing_slices: Collection[ResourceSlice],
) -> list[Object]:
    """Return the ResourceSlices of `nodes`, which belong to `group`, and each DeviceClass not in `class_names`.

    The devices copy the attributes and capacity of their driver's devices in `existing_slices`, if there are any.
    """
    devices_by_driver = {
        driver: _build_devices(driver, device_count, find_template_devices(existing_slices, driver))
        for driver, device_count in group.devices.items()
    }
    classes = [_build_device_class(driver) for driver in group.devices if driver not in class_names]
    return classes + [_build_resource_slice(node, *entry) for node in nodes for entry in devices_by_driver.items()]


def make_default_nodes(release: KubernetesRelease = LATEST_RELEASE) -> list[Node]:
    """Return the nodes that are assumed when the input has none."""
    control_plane = NodeGroupSpec(
        name="control-plane",
        labels={CONTROL_PLANE_ROLE: ""},
        taints=({"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"},),
    )
    return make_nodes([control_plane, NodeGroupSpec(count=6, zones=3, name="worker")], release=release)


def _parse_spec(spec: str) -> NodeGroupSpec:
    settings: Json = {}
    resources: dict[str, str] = {}
    labels: dict[str, str] = {}
    devices: dict[str, int] = {}
    taints: dict[tuple[str, str], dict[str, str]] = {}
    for part in filter(None, map(str.strip, spec.split(","))):
        key, equals, value = map(str.strip, part.partition("="))
        if not equals:
            raise ValueError(f"expected KEY=VALUE, as in count={part if part.isdigit() else 3}, but found {part!r}")
        if key in settings or key in resources:
            raise ValueError(f"{key} is given twice; repeat the option for another node group")
        if key in ("count", "zones"):
            settings[key] = _parse_count(key, value, minimum=int(key == "zones"))
        elif key == "name":
            settings[key] = _parse_name(value)
        elif key == "label":
            label_key, label_value = _parse_key_value("label", value)
            if labels.setdefault(label_key, label_value) != label_value:
                raise ValueError(f"label {label_key} is given twice; repeat the option for another node group")
        elif key == "taint":
            taint = parse_taint(value)
            if taints.setdefault((taint["key"], taint["effect"]), taint) != taint:
                raise ValueError(f"taint {taint['key']} is given twice with the effect {taint['effect']}")
        elif key == "devices":
            driver, device_count = _parse_devices(value)
            if devices.setdefault(driver, device_count) != device_count:
                raise ValueError(f"devices of {driver} are given twice; repeat the option for another node group")
        else:
            resources[key] = _parse_resource(key, value)
    if not (settings or resources or labels or taints or devices):
        raise ValueError("expected something like count=3,cpu=4,memory=16Gi")
    return NodeGroupSpec(
        **settings,
        allocatable=_DEFAULT_ALLOCATABLE | resources,
        labels=labels,
        taints=tuple(taints.values()),
        devices=devices,
    )


def _parse_count(key: str, value: str, minimum: int) -> int:
    if not (value.isascii() and value.isdigit()):
        raise ValueError(f"{key} must be an integer, not {value!r}")
    if len(value) > 18 or not minimum <= int(value) <= MAX_NODES:
        raise ValueError(f"{key} must be between {minimum} and berth's limit of {MAX_NODES:,}")
    return int(value)


def _raise_if_invalid(description: str, messages: list[str]) -> None:
    if messages:
        raise ValueError(f"{description}: {messages[0]}")


def _parse_name(name: str) -> str:
    _raise_if_invalid("name", formats.validate_dns_subdomain(name))
    if len(name) > _MAX_NAME_LENGTH:
        raise ValueError(f"name: must be no more than {_MAX_NAME_LENGTH} characters")
    return name


def _parse_key_value(description: str, text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    _raise_if_invalid(f"{description} key {key!r}", formats.validate_qualified_name(key))
    _raise_if_invalid(f"{description} value {value!r}", formats.validate_label_value(value))
    return key, value


def parse_taint(text: str) -> dict[str, str]:
    key_value, _, effect = text.rpartition(":")
    if not key_value or effect not in _EFFECTS:
        hint = format_suggestion(effect, _EFFECTS) or f"the effects are {', '.join(_EFFECTS)}"
        raise ValueError(f"a taint is KEY[=VALUE]:EFFECT, not {text!r}; {hint}")
    key, value = _parse_key_value("taint", key_value)
    return {"key": key, "value": value, "effect": effect} if value else {"key": key, "effect": effect}


def _parse_devices(text: str) -> tuple[str, int]:
    driver, _, count_text = text.rpartition(":")
    if not (driver and count_text.isascii() and count_text.isdigit()):
        raise ValueError(f"devices must be DRIVER:COUNT, as in gpu.example.com:4, not {text!r}")
    _raise_if_invalid(f"driver {driver!r}", formats.validate_dns_subdomain(driver))
    if len(driver) > MAX_DRIVER_LENGTH:
        raise ValueError(f"driver {driver!r}: must be no more than {MAX_DRIVER_LENGTH} characters")
    if len(count_text) > 18 or not 1 <= int(count_text) <= MAX_DEVICES_PER_SLICE:
        raise ValueError(f"the number of devices must be between 1 and {MAX_DEVICES_PER_SLICE}, not {count_text}")
    return driver, int(count_text)


def _parse_resource(resource: str, quantity: str) -> str:
    if resource not in _DEFAULT_ALLOCATABLE and "/" not in resource and not resource.startswith("hugepages-"):
        hint = (
            format_suggestion(resource, _KEYS)
            or f"the keys are {', '.join(_KEYS)} and resources such as nvidia.com/gpu"
        )
        raise ValueError(f"unknown key {resource!r}; {hint}")
    _raise_if_invalid(f"resource {resource!r}", formats.validate_qualified_name(resource))
    try:
        milli = parse_option_milli(quantity)
    except InputError:
        raise ValueError(f"{resource} must be a quantity such as 4, 500m or 16Gi, not {quantity!r}") from None
    if milli < 0:
        raise ValueError(f"{resource} must not be negative")
    if resource == "memory" and 0 < milli < 1000 * MIB:
        raise ValueError(f"memory={quantity} is less than 1Mi; give it a unit, as in 16Gi")
    if milli % 1000 and (resource == "pods" or "/" in resource):
        raise ValueError(f"{resource} must be an integer, not {quantity!r}")
    return canonicalize_quantity(quantity)


def _generate_names(prefix: str, used_names: frozenset[str]) -> Iterator[str]:
    return (name for number in count(1) if (name := f"{prefix}-{number}") not in used_names)


def _compute_memory_capacity(allocatable: dict[str, str]) -> str:
    """Return the allocatable memory plus the huge pages and the eviction threshold, which a kubelet subtracts."""
    milli = sum(parse_milli(size) for name, size in allocatable.items() if name.startswith("hugepages-"))
    return format_quantity(milli + parse_milli(allocatable["memory"]) + _EVICTION_THRESHOLD * 1000, binary=True)


def _format_zone_name(zone_index: int) -> str:
    """Return the name for `zone_index`: zone-a to zone-z, then zone-aa."""
    quotient, letter_index = divmod(zone_index, 26)
    return (_format_zone_name(quotient - 1) if quotient else "zone-") + chr(ord("a") + letter_index)


def _build_device_class(driver: str) -> Object:
    spec = {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]}
    return from_document(
        {"apiVersion": RESOURCE_API, "kind": DeviceClass.kind, "metadata": {"name": driver}, "spec": spec}
    )


def _build_devices(driver: str, device_count: int, templates: list[Device]) -> list[Json]:
    """Return `device_count` devices that copy `templates` round-robin. Without templates, they have only `index`."""
    devices = []
    for index in range(device_count):
        index_attribute = {"index": DeviceAttribute(int_value=index)}
        template = templates[index % len(templates)] if templates else Device(attributes=index_attribute)
        has_index = template.attributes.get("index", DeviceAttribute()).int_value is not None
        device = Device(
            name=f"{driver.partition('.')[0][:59]}-{index}",
            attributes=template.attributes | index_attribute if has_index else template.attributes,
            capacity=template.capacity,
            allow_multiple_allocations=template.allow_multiple_allocations,  # a `requestPolicy` requires it
        )
        devices.append(msgspec.to_builtins(device))
    return devices


def _build_resource_slice(node: Node, driver: str, devices: list[Json]) -> Object:
    """The node owns the slice, as it does a driver's, so that deleting the node deletes the slice."""
    name = node.metadata.name
    owner = {"apiVersion": "v1", "kind": Node.kind, "name": name, "uid": node.metadata.uid, "controller": True}
    spec = {
        "driver": driver,
        "nodeName": name,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
        "devices": devices,
    }
    metadata = {"name": f"{name}-{driver}", "ownerReferences": [owner]}
    return from_document({"apiVersion": RESOURCE_API, "kind": ResourceSlice.kind, "metadata": metadata, "spec": spec})


def _build_node(
    group: NodeGroupSpec,
    name: str,
    topology: dict[str, str],
    capacity: dict[str, str],
    serial: int,
    release: KubernetesRelease,
) -> Node:
    labels = {
        HOSTNAME_LABEL: name,
        OS_LABEL: "linux",
        ARCH_LABEL: "amd64",
        **topology,
    } | group.labels
    labels = {beta_key: labels[key] for key, beta_key in _BETA_LABELS.items() if key in labels} | labels
    subnet, host = divmod(serial, 250)
    address = f"172.{18 + subnet // 256}.{subnet % 256}.{host + 2}"
    status = {
        "capacity": capacity,
        "allocatable": group.allocatable,
        "conditions": _HEALTHY_CONDITIONS,
        "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
        "nodeInfo": {
            "architecture": labels[ARCH_LABEL],
            "operatingSystem": labels[OS_LABEL],
            "kubeletVersion": release.git_version,
            "osImage": VIRTUAL_OS_IMAGE,
        },
    }
    if declared_features := get_default_node_features(release):
        status["declaredFeatures"] = declared_features
    spec = {"taints": group.taints} if group.taints else {}
    node = from_document(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
            "status": status,
        }
    )
    assert isinstance(node, Node)
    return node
