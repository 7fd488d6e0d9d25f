"""Builders for the objects of dynamic resource allocation."""

from tests.live.harness import DEVICE_API, build_object, build_pod

DRIVER = "gpu.example.com"


def build_class(**spec):
    selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]
    return build_object(DEVICE_API, "DeviceClass", "gpu", spec={"selectors": selectors, **spec})


def build_slice(node_name, device_count=1, **device_fields):
    devices = [{"name": f"gpu-{index}", **device_fields} for index in range(device_count)]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return build_object(DEVICE_API, "ResourceSlice", node_name, spec=spec)


def build_claim(name, count=1, **devices):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]
    return build_object(DEVICE_API, "ResourceClaim", name, spec={"devices": {"requests": requests, **devices}})


def build_device_pod(name, claim_name=None, cpu_millis=10, **spec):
    claims = [{"name": "gpu", "resourceClaimName": claim_name or name}]
    return build_pod(name, cpu_millis, resourceClaims=claims, **spec)


def build_allocated_status(node_name):
    """Return the status of a claim that has the first device of `node_name`, and no consumer."""
    results = [{"request": "gpu", "driver": DRIVER, "pool": node_name, "device": "gpu-0"}]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    return {"allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}}


def list_devices(claim_status):
    results = claim_status.get("allocation", {}).get("devices", {}).get("results", [])
    return [(result["pool"], result["device"]) for result in results]
