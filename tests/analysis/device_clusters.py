"""Builders of nodes with ResourceSlices, and of selectors for their devices."""

from tests.analysis.builders import build_node
from tests.simulator.device_builders import DRIVER, build_resource

DEVICE_CLASS = build_resource(
    "DeviceClass", DRIVER, {"selectors": [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]}
)
DEVICE_TAINTS = [{"key": "example.com/unhealthy", "effect": "NoSchedule"}]
NUMA_CONSTRAINT = {"matchAttribute": f"{DRIVER}/numa"}


def build_device_node(name, device_count=2, model="a100", slice_count=1, **device_fields):
    """Return a node and its ResourceSlice. Each device has 40Gi of memory and a `numa` attribute of its own."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"model": {"string": model}, "numa": {"int": index}},
            "capacity": {"memory": {"value": "40Gi"}},
            **device_fields,
        }
        for index in range(device_count)
    ]
    pool = {"name": name, "generation": 1, "resourceSliceCount": slice_count}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
    return [build_node(name, model=model), build_resource("ResourceSlice", f"{name}-gpu", spec)]


def build_selectors(*conditions):
    return [{"cel": {"expression": f"device.attributes['{DRIVER}'].{condition}"}} for condition in conditions]


def with_device_fields(template, **fields):
    """Return the ResourceClaimTemplate `template` with `fields` in its `spec.spec.devices`."""
    return template | {"spec": {"spec": {"devices": template["spec"]["spec"]["devices"] | fields}}}
