"""Builders of manifests for dynamic resource allocation."""

DRIVER = "gpu.example.com"
FROM_TEMPLATE = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
FROM_CLAIM = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}]}


def build_resource(kind, name, spec, **fields):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec, **fields}


def build_claim_spec(**request):
    return {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, **request}}]}}


def build_claim_template(name="gpu", **request):
    return build_resource("ResourceClaimTemplate", name, {"spec": build_claim_spec(**request)})


def build_resource_claim(name="shared", **request):
    return build_resource("ResourceClaim", name, build_claim_spec(**request))


def build_allocated_claim(node, consumers, name="shared", device="gpu-0"):
    claim = build_resource_claim(name)
    claim["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    results = [{"request": "gpu", "driver": DRIVER, "pool": node, "device": device}]
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    reserved_for = [{"resource": "pods", "name": consumer, "uid": f"uid-{consumer}"} for consumer in consumers]
    return claim | {"status": {"allocation": allocation, "reservedFor": reserved_for}}


def build_resource_slice(node="node-1", devices=({"name": "gpu-0"},), **spec):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": list(devices)} | spec
    return build_resource("ResourceSlice", f"{node}-{DRIVER}", spec)


def format_node_spec(node_count, device_count):
    return f"count={node_count},devices={DRIVER}:{device_count}"
