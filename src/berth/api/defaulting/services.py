"""The fields that the API server drops, before validation, from a Service whose type changes."""

from berth.api.meta.objects import Json

_TYPES_WITH_CLUSTER_IP = ("ClusterIP", "NodePort", "LoadBalancer")
_TYPES_WITH_NODE_PORTS = ("NodePort", "LoadBalancer")
_TYPES_BY_FIELD = {
    **dict.fromkeys(
        ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"), _TYPES_WITH_CLUSTER_IP
    ),
    **dict.fromkeys(("allocateLoadBalancerNodePorts", "loadBalancerClass", "healthCheckNodePort"), ("LoadBalancer",)),
    "externalTrafficPolicy": _TYPES_WITH_NODE_PORTS,
}


def drop_type_dependent_fields(before: Json, after: Json) -> Json:
    """Return `after` without the unchanged fields that only the type of `before` uses. `after` may be invalid."""
    if after.get("kind") != "Service" or after.get("apiVersion") != "v1" or not isinstance(after.get("spec"), dict):
        return after
    old_spec, spec = before.get("spec") or {}, after["spec"]

    def is_leaving_types(types: tuple[str, ...]) -> bool:
        return old_spec.get("type") in types and (spec.get("type") or "ClusterIP") not in types

    new_spec = {
        key: value
        for key, value in spec.items()
        if value != old_spec.get(key) or not is_leaving_types(_TYPES_BY_FIELD.get(key, ()))
    }
    if spec.get("externalIPs") and spec.get("type") == "ClusterIP" and "externalTrafficPolicy" in spec:
        new_spec["externalTrafficPolicy"] = spec["externalTrafficPolicy"]
    ports = spec.get("ports")
    if (
        is_leaving_types(_TYPES_WITH_NODE_PORTS)
        and isinstance(ports, list)
        and all(isinstance(port, dict) for port in ports)
    ):
        old_node_ports = [("nodePort", port.get("nodePort")) for port in old_spec.get("ports", ())]
        new_spec["ports"] = [dict(field for field in port.items() if field not in old_node_ports) for port in ports]
    return after | {"spec": new_spec}
