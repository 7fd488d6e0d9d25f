"""Valid documents that each set one feature-gated field or value. Each case is the document and the field's path."""

import copy

_METADATA = {"name": "probe", "namespace": "default"}
_POD_SPEC = {
    "containers": [{"name": "app", "image": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    "volumes": [{"name": "data", "emptyDir": {}}],
}
_LABELS = {"app": "probe"}
_TEMPLATE = {"metadata": {"labels": _LABELS}, "spec": _POD_SPEC}
_DEVICE_POOL = {"driver": "gpu.example.com", "pool": {"name": "pool", "generation": 1, "resourceSliceCount": 2}}
_BASE_DOCUMENTS = {
    "Pod": ("v1", {"spec": _POD_SPEC}),
    "Node": ("v1", {}),
    "StatefulSet": ("apps/v1", {"spec": {"selector": {"matchLabels": _LABELS}, "template": _TEMPLATE}}),
    "Job": ("batch/v1", {"spec": {"template": {"spec": _POD_SPEC | {"restartPolicy": "Never"}}}}),
    "CSIDriver": ("storage.k8s.io/v1", {"spec": {}}),
    "DeviceClass": ("resource.k8s.io/v1", {"spec": {}}),
    "ResourceSlice": (
        "resource.k8s.io/v1",
        {"spec": _DEVICE_POOL | {"nodeName": "node", "devices": [{"name": "gpu"}]}},
    ),
    "ResourceClaim": (
        "resource.k8s.io/v1",
        {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}},
    ),
}
_CONTAINER, _VOLUME, _DEVICE = "spec.containers.0", "spec.volumes.0", "spec.devices.0"
_REQUEST = "spec.devices.requests.0.exactly"
_SOURCE = f"{_VOLUME}.projected.sources.0"
_EXIT_CODES = {"operator": "In", "values": [42]}
_TRUST_BUNDLE = {"name": "bundle", "path": "bundle"}
_CERTIFICATE = {"signerName": "example.com/signer", "keyType": "ED25519", "credentialBundlePath": "bundle"}
_FIELD_FILE = {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}


def _split_path(path):
    return [int(segment) if segment.isdigit() else segment for segment in path.split(".")]


def get_path_value(document, path):
    """Return the value at the dotted `path`, or None if it is absent."""
    for segment in _split_path(path):
        if not document:
            return None
        document = document[segment] if isinstance(segment, int) else document.get(segment)
    return document


def _build_case(kind, path, value, other_values=None):
    api_version, fields = _BASE_DOCUMENTS[kind]
    document = copy.deepcopy({"apiVersion": api_version, "kind": kind, "metadata": _METADATA, **fields})
    for field_path, field_value in [*(other_values or {}).items(), (path, value)]:
        *parents, name = _split_path(field_path)
        parent = document
        for segment in parents:
            parent = parent[segment] if isinstance(segment, int) else parent.setdefault(segment, {})
        parent[name] = copy.deepcopy(field_value)
    return document, path


def _build_volume_case(path, value, **source):
    return _build_case("Pod", path, value, {_VOLUME: {"name": "data", **source}})


def _build_projection_case(path, value, **source):
    return _build_volume_case(f"{_SOURCE}.{path}", value, projected={"sources": [source]})


def _build_restart_rule_case(path, value):
    rules = [{"action": "Restart", "exitCodes": _EXIT_CODES}]
    other_values = {f"{_CONTAINER}.restartPolicy": "Never", f"{_CONTAINER}.restartPolicyRules": rules}
    return _build_case("Pod", f"{_CONTAINER}.{path}", value, other_values)


GATED_CASES = {
    "hostnameOverride": _build_case("Pod", "spec.hostnameOverride", "host"),
    "restartPolicy": _build_case("Pod", f"{_CONTAINER}.restartPolicy", "Never"),
    "init restartPolicy": _build_case(
        "Pod", "spec.initContainers.0.restartPolicy", "Never", {"spec.initContainers": [{"name": "init", "image": "a"}]}
    ),
    "restartPolicyRules": _build_restart_rule_case(
        "restartPolicyRules", [{"action": "Restart", "exitCodes": _EXIT_CODES}]
    ),
    "RestartAllContainers": _build_restart_rule_case("restartPolicyRules.0.action", "RestartAllContainers"),
    "stopSignal": _build_case("Pod", f"{_CONTAINER}.lifecycle.stopSignal", "SIGINT", {"spec.os.name": "linux"}),
    "fileKeyRef": _build_case(
        "Pod",
        f"{_CONTAINER}.env.0.valueFrom.fileKeyRef",
        {"volumeName": "data", "path": "env", "key": "KEY"},
        {f"{_CONTAINER}.env": [{"name": "KEY"}]},
    ),
    "image volume": _build_volume_case(f"{_VOLUME}.image", {"reference": "data:1"}),
    "clusterTrustBundle": _build_projection_case("clusterTrustBundle", _TRUST_BUNDLE),
    "podCertificate": _build_projection_case("podCertificate", _CERTIFICATE),
    "clusterTrustBundle user": _build_projection_case("clusterTrustBundle.user", 1, clusterTrustBundle=_TRUST_BUNDLE),
    "podCertificate user": _build_projection_case("podCertificate.user", 1, podCertificate=_CERTIFICATE),
    "projected defaultUser": _build_volume_case(f"{_VOLUME}.projected.defaultUser", 1, projected={"sources": []}),
    "configMap defaultUser": _build_volume_case(f"{_VOLUME}.configMap.defaultUser", 1, configMap={"name": "a"}),
    "secret defaultUser": _build_volume_case(f"{_VOLUME}.secret.defaultUser", 1, secret={"secretName": "a"}),
    "downwardAPI defaultUser": _build_volume_case(f"{_VOLUME}.downwardAPI.defaultUser", 1),
    "downwardAPI user": _build_volume_case(
        f"{_VOLUME}.downwardAPI.items.0.user", 1, downwardAPI={"items": [_FIELD_FILE]}
    ),
    "item user": _build_volume_case(
        f"{_VOLUME}.configMap.items.0.user", 1, configMap={"name": "a", "items": [{"key": "a", "path": "a"}]}
    ),
    "emptyDir mode": _build_case("Pod", f"{_VOLUME}.emptyDir.mode", 0o700),
    "bindMountOptions": _build_case("Pod", f"{_CONTAINER}.volumeMounts.0.bindMountOptions", ["noexec"]),
    "grpc mode": _build_case(
        "Pod", f"{_CONTAINER}.livenessProbe.grpc.mode", "TLS", {f"{_CONTAINER}.livenessProbe.grpc.port": 80}
    ),
    "httpGet protocol": _build_case(
        "Pod", f"{_CONTAINER}.livenessProbe.httpGet.protocol", "HTTP2", {f"{_CONTAINER}.livenessProbe.httpGet.port": 80}
    ),
    "schedulingGroup": _build_case("Pod", "spec.schedulingGroup", {"podGroupName": "group"}),
    "evictionResponders": _build_case("Pod", "spec.evictionResponders", [{"name": "example.com/a", "priority": 1}]),
    "toleration Gt": _build_case(
        "Pod", "spec.tolerations.0.operator", "Gt", {"spec.tolerations": [{"key": "tier", "value": "1"}]}
    ),
    "toleration typo": _build_case(
        "Pod", "spec.tolerations.0.operator", "Exist", {"spec.tolerations": [{"key": "tier"}]}
    ),
    "maxUnavailable": _build_case("StatefulSet", "spec.updateStrategy.rollingUpdate.maxUnavailable", 2),
    "Recreate": _build_case("StatefulSet", "spec.updateStrategy.type", "Recreate"),
    "Job scheduling": _build_case("Job", "spec.scheduling", {"schedulingPolicy": {"basic": {}}}),
    "podPreemptionPolicy": _build_case(
        "Node", "spec.podPreemptionPolicy", {"disableResizePreemption": ["example.com/a"]}
    ),
    "declaredFeatures": _build_case("Node", "status.declaredFeatures", ["RestartAllContainersOnContainerExits"]),
    "runningInUserNamespace": _build_case("Node", "status.nodeInfo.runningInUserNamespace", True),
    "nodeAllocatableUpdatePeriodSeconds": _build_case("CSIDriver", "spec.nodeAllocatableUpdatePeriodSeconds", 60),
    "serviceAccountTokenInSecrets": _build_case(
        "CSIDriver", "spec.serviceAccountTokenInSecrets", True, {"spec.tokenRequests": [{"audience": "a"}]}
    ),
    "preventPodSchedulingIfMissing": _build_case("CSIDriver", "spec.preventPodSchedulingIfMissing", True),
    "extendedResourceName": _build_case("DeviceClass", "spec.extendedResourceName", "example.com/gpu"),
    "device taints": _build_case("ResourceSlice", f"{_DEVICE}.taints", [{"key": "a", "effect": "NoSchedule"}]),
    "allowMultipleAllocations": _build_case("ResourceSlice", f"{_DEVICE}.allowMultipleAllocations", True),
    "requestPolicy": _build_case(
        "ResourceSlice",
        f"{_DEVICE}.capacity.memory.requestPolicy",
        {"default": "1"},
        {f"{_DEVICE}.allowMultipleAllocations": True, f"{_DEVICE}.capacity.memory.value": "8"},
    ),
    "bindsToNode": _build_case("ResourceSlice", f"{_DEVICE}.bindsToNode", True),
    "bindingConditions": _build_case(
        "ResourceSlice", f"{_DEVICE}.bindingConditions", ["Ready"], {f"{_DEVICE}.bindingFailureConditions": ["Failed"]}
    ),
    "consumesCounters": _build_case(
        "ResourceSlice", f"{_DEVICE}.consumesCounters", [{"counterSet": "gpu", "counters": {"memory": {"value": "1"}}}]
    ),
    "perDeviceNodeSelection": _build_case(
        "ResourceSlice", "spec.perDeviceNodeSelection", True, {"spec.nodeName": None, f"{_DEVICE}.allNodes": True}
    ),
    "request capacity": _build_case("ResourceClaim", f"{_REQUEST}.capacity", {"requests": {"memory": "1"}}),
}
