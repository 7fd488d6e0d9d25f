"""The fields that a snapshot keeps and a diff may show. Any field that is not listed is sensitive.

A field filter is `KEEP` (the whole value), an `Alias` member, a pattern that a string must match, or a dict of filters
by field name, which also applies to each item of a list. An empty dict keeps the field and removes its content.
"""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from berth.api.types.devices import EXTENDED_CLAIM_ANNOTATION
from berth.api.well_known import (
    BETA_DEFAULT_CLASS_ANNOTATION,
    BETA_STORAGE_CLASS_ANNOTATION,
    BIND_COMPLETED_ANNOTATION,
    BOUND_BY_CONTROLLER_ANNOTATION,
    CONFIG_SOURCE_ANNOTATION,
    DEFAULT_CLASS_ANNOTATION,
    DESIRED_REPLICAS_ANNOTATION,
    JOB_COMPLETION_INDEX,
    MAX_REPLICAS_ANNOTATION,
    MIGRATED_PLUGINS_ANNOTATION,
    POD_DELETION_COST_ANNOTATION,
    PROVISIONED_BY_ANNOTATION,
    RESTARTED_AT_ANNOTATION,
    REVISION_ANNOTATION,
    SCHEDULED_TIMESTAMP_ANNOTATION,
    SELECTED_NODE_ANNOTATION,
    STORAGE_PROVISIONER_ANNOTATION,
    TEMPLATE_GENERATION_ANNOTATION,
)

type FieldFilter = Any
KEEP: FieldFilter = object()


class Alias(Enum):
    """The filter for a string, or a list of strings, that a snapshot replaces with an alias."""

    DIGEST = auto()  # a manifest may hold the same value, so the alias is computed from the value
    SERIAL = auto()  # only compared within the snapshot, so the alias is a serial number


def _alias_fields(names: str) -> dict[str, FieldFilter]:
    return dict.fromkeys(names.split(), Alias.DIGEST)


def _keep_fields(names: str, **nested_filters: FieldFilter) -> dict[str, FieldFilter]:
    return dict.fromkeys(names.split(), KEEP) | nested_filters


_NUMBER, _BOOLEAN, _NAME = re.compile(r"-?\d{1,10}"), re.compile("true|false|yes"), re.compile(r"[\w./,-]{1,253}")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+")

_ANNOTATIONS = {
    SCHEDULED_TIMESTAMP_ANNOTATION: _TIME,
    JOB_COMPLETION_INDEX: _NUMBER,
    POD_DELETION_COST_ANNOTATION: _NUMBER,
    DESIRED_REPLICAS_ANNOTATION: _NUMBER,
    MAX_REPLICAS_ANNOTATION: _NUMBER,
    REVISION_ANNOTATION: _NUMBER,
    TEMPLATE_GENERATION_ANNOTATION: _NUMBER,
    RESTARTED_AT_ANNOTATION: _TIME,
    CONFIG_SOURCE_ANNOTATION: re.compile("api|file|http"),
    BIND_COMPLETED_ANNOTATION: _BOOLEAN,
    BOUND_BY_CONTROLLER_ANNOTATION: _BOOLEAN,
    PROVISIONED_BY_ANNOTATION: _NAME,
    MIGRATED_PLUGINS_ANNOTATION: _NAME,
    BETA_DEFAULT_CLASS_ANNOTATION: _BOOLEAN,
    DEFAULT_CLASS_ANNOTATION: _BOOLEAN,
    BETA_STORAGE_CLASS_ANNOTATION: _NAME,
    SELECTED_NODE_ANNOTATION: _NAME,
    STORAGE_PROVISIONER_ANNOTATION: _NAME,
    EXTENDED_CLAIM_ANNOTATION: _BOOLEAN,
    "resource.kubernetes.io/pod-claim-name": _NAME,
}
_METADATA = _keep_fields(
    "name generateName namespace uid generation labels ownerReferences finalizers "
    "creationTimestamp deletionTimestamp deletionGracePeriodSeconds",
    annotations=_ANNOTATIONS,
)
_CONDITIONS = _keep_fields(  # `message` is omitted: it may quote any value
    "type status lastTransitionTime lastUpdateTime lastHeartbeatTime", reason=re.compile(r"[A-Za-z]{1,80}")
)
_REFERENCE = _keep_fields("apiVersion kind namespace name uid")

_HEALTH_PATH = re.compile(r"(/([_-]|_?(health|ready|live)(z|check)?|readiness|liveness|ping|status|metrics))*/?")
_HANDLER = _keep_fields(
    "sleep",
    exec={},
    grpc=_keep_fields("port"),
    httpGet=_keep_fields("port scheme", path=_HEALTH_PATH),
    tcpSocket=_keep_fields("port"),
)
_PROBE = _HANDLER | _keep_fields(
    "initialDelaySeconds periodSeconds timeoutSeconds successThreshold failureThreshold terminationGracePeriodSeconds"
)
_SECURITY_CONTEXT = _keep_fields(
    "allowPrivilegeEscalation capabilities fsGroup fsGroupChangePolicy privileged procMount readOnlyRootFilesystem "
    "runAsGroup runAsNonRoot runAsUser supplementalGroups",
    appArmorProfile=_keep_fields("type"),
    seccompProfile=_keep_fields("type"),
)
_CONTAINER = _keep_fields(
    "name image imagePullPolicy resources resizePolicy restartPolicy restartPolicyRules stdin stdinOnce tty "
    "terminationMessagePolicy",
    ports=_keep_fields("name containerPort hostPort protocol", hostIP=Alias.DIGEST),
    terminationMessagePath=re.compile("/dev/termination-log"),
    volumeMounts=_keep_fields("name mountPath readOnly mountPropagation"),
    securityContext=_SECURITY_CONTEXT,
    livenessProbe=_PROBE,
    readinessProbe=_PROBE,
    startupProbe=_PROBE,
    lifecycle={"postStart": _HANDLER, "preStop": _HANDLER},
)

# Scheduling needs the identity of a disk, and only the type of any other volume.
_OPAQUE_VOLUMES = (
    "azureFile cephfs configMap downwardAPI fc flocker gitRepo glusterfs hostPath local nfs "
    "photonPersistentDisk projected quobyte scaleIO secret storageos"
)
_DISK = _keep_fields("readOnly fsType")
_VOLUME_SOURCES: dict[str, FieldFilter] = {name: {} for name in _OPAQUE_VOLUMES.split()} | {
    "awsElasticBlockStore": _DISK | _alias_fields("volumeID"),
    "azureDisk": _DISK | _alias_fields("diskName diskURI"),
    "cinder": _DISK | _alias_fields("volumeID"),
    "csi": _DISK | _keep_fields("driver") | _alias_fields("volumeHandle"),
    "flexVolume": _keep_fields("driver"),
    "gcePersistentDisk": _DISK | _alias_fields("pdName"),
    "image": _keep_fields("reference pullPolicy"),
    "iscsi": _DISK | _keep_fields("lun") | _alias_fields("iqn"),
    "portworxVolume": _DISK | _alias_fields("volumeID"),
    "rbd": _DISK | _alias_fields("monitors pool image"),
    "vsphereVolume": _alias_fields("volumePath"),
}
PERSISTENT_VOLUME_CLAIM_FIELDS = _keep_fields(
    "apiVersion kind",
    metadata=_METADATA,
    spec=_keep_fields(
        "accessModes resources selector storageClassName volumeAttributesClassName volumeMode volumeName"
    ),
    status=_keep_fields("phase accessModes capacity currentVolumeAttributesClassName modifyVolumeStatus"),
)
_VOLUME = _VOLUME_SOURCES | _keep_fields(
    "name emptyDir persistentVolumeClaim", ephemeral={"volumeClaimTemplate": PERSISTENT_VOLUME_CLAIM_FIELDS}
)

_POD_SPEC = _keep_fields(
    "nodeName nodeSelector affinity tolerations topologySpreadConstraints resources overhead resourceClaims "
    "schedulerName schedulingGates schedulingGroup priority priorityClassName preemptionPolicy runtimeClassName os "
    "hostNetwork hostPID hostIPC hostUsers shareProcessNamespace restartPolicy terminationGracePeriodSeconds "
    "activeDeadlineSeconds readinessGates hostname subdomain setHostnameAsFQDN dnsPolicy "
    "serviceAccount serviceAccountName automountServiceAccountToken enableServiceLinks",
    dnsConfig=_alias_fields("nameservers searches") | {"options": _keep_fields("name", value=_NUMBER)},
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_VOLUME,
    securityContext=_SECURITY_CONTEXT | {"sysctls": _keep_fields("name")},
)
_CONTAINER_STATE = dict.fromkeys(
    ("waiting", "running", "terminated"), _keep_fields("exitCode startedAt finishedAt", reason=_CONDITIONS["reason"])
)
_CONTAINER_STATUS = _keep_fields(
    "name image ready started restartCount resources allocatedResources",
    state=_CONTAINER_STATE,
    lastState=_CONTAINER_STATE,
)
_POD_STATUS = _keep_fields(
    "phase startTime nominatedNodeName qosClass resources allocatedResources resourceClaimStatuses "
    "extendedResourceClaimStatus",
    hostIP=Alias.SERIAL,
    podIP=Alias.SERIAL,
    podIPs={"ip": Alias.SERIAL},
    reason=_CONDITIONS["reason"],
    conditions=_CONDITIONS,
    containerStatuses=_CONTAINER_STATUS,
    initContainerStatuses=_CONTAINER_STATUS,
)

POD_TEMPLATE_FIELDS = _keep_fields("$patch", metadata=_METADATA, spec=_POD_SPEC)
WORKLOAD_FIELDS = {
    "spec": _keep_fields(
        "replicas selector minReadySeconds strategy updateStrategy paused progressDeadlineSeconds revisionHistoryLimit "
        "serviceName podManagementPolicy ordinals persistentVolumeClaimRetentionPolicy",
        template=POD_TEMPLATE_FIELDS,
        volumeClaimTemplates=PERSISTENT_VOLUME_CLAIM_FIELDS,
    ),
    "status": _keep_fields(
        "observedGeneration collisionCount replicas fullyLabeledReplicas readyReplicas availableReplicas "
        "unavailableReplicas updatedReplicas currentReplicas currentRevision updateRevision "
        "desiredNumberScheduled currentNumberScheduled updatedNumberScheduled numberMisscheduled numberReady "
        "numberAvailable numberUnavailable",
        conditions=_CONDITIONS,
    ),
}
_JOB_SPEC = _keep_fields(
    "selector manualSelector parallelism completions completionMode backoffLimit backoffLimitPerIndex "
    "maxFailedIndexes activeDeadlineSeconds ttlSecondsAfterFinished suspend podFailurePolicy successPolicy "
    "podReplacementPolicy managedBy",
    template=POD_TEMPLATE_FIELDS,
)
_ADDRESS = _keep_fields("hostname nodeName", ip=Alias.SERIAL, targetRef=_REFERENCE)

# The kind registry combines COMMON_FIELDS with the fields of each kind.
COMMON_FIELDS = _keep_fields("apiVersion kind", metadata=_METADATA)
NAMESPACE_FIELDS = {"status": _keep_fields("phase")}
NODE_FIELDS = {
    "spec": _keep_fields("taints unschedulable"),
    "status": _keep_fields(
        "capacity allocatable images declaredFeatures",
        addresses=_keep_fields("type", address=Alias.SERIAL),
        conditions=_CONDITIONS,
        nodeInfo=_keep_fields("kubeletVersion operatingSystem architecture"),
    ),
}
POD_FIELDS = {"spec": _POD_SPEC, "status": _POD_STATUS}
CONTROLLER_REVISION_FIELDS = _keep_fields("revision", data={"spec": {"template": POD_TEMPLATE_FIELDS}})
JOB_FIELDS = {
    "spec": _JOB_SPEC,
    "status": _keep_fields(
        "active ready terminating succeeded failed completedIndexes startTime completionTime",
        conditions=_CONDITIONS,
    ),
}
CRON_JOB_FIELDS = {
    "spec": _keep_fields(
        "schedule timeZone suspend concurrencyPolicy startingDeadlineSeconds successfulJobsHistoryLimit "
        "failedJobsHistoryLimit",
        jobTemplate={"metadata": _METADATA, "spec": _JOB_SPEC},
    ),
    "status": _keep_fields("lastScheduleTime lastSuccessfulTime", active=_REFERENCE),
}
SERVICE_FIELDS = {
    "spec": _keep_fields(
        "type selector ports ipFamilies ipFamilyPolicy sessionAffinity "
        "publishNotReadyAddresses internalTrafficPolicy externalTrafficPolicy trafficDistribution "
        "allocateLoadBalancerNodePorts healthCheckNodePort loadBalancerClass"
    )
    | _alias_fields("clusterIP clusterIPs externalName")
}
ENDPOINTS_FIELDS = {"subsets": _keep_fields("ports", addresses=_ADDRESS, notReadyAddresses=_ADDRESS)}
ENDPOINT_SLICE_FIELDS = _keep_fields(
    "addressType ports",
    endpoints=_keep_fields("conditions hostname nodeName zone", addresses=Alias.SERIAL, targetRef=_REFERENCE),
)
PRIORITY_CLASS_FIELDS = _keep_fields("value globalDefault preemptionPolicy")
RUNTIME_CLASS_FIELDS = _keep_fields("handler overhead scheduling")
LIMIT_RANGE_FIELDS = {"spec": _keep_fields("limits")}
RESOURCE_QUOTA_FIELDS = {"spec": _keep_fields("hard scopes scopeSelector"), "status": _keep_fields("hard used")}
POD_DISRUPTION_BUDGET_FIELDS = {
    "spec": _keep_fields("selector minAvailable maxUnavailable unhealthyPodEvictionPolicy"),
    "status": _keep_fields(
        "observedGeneration disruptionsAllowed currentHealthy desiredHealthy expectedPods disruptedPods",
        conditions=_CONDITIONS,
    ),
}
PERSISTENT_VOLUME_FIELDS = {
    "spec": _VOLUME_SOURCES
    | _keep_fields(
        "capacity accessModes nodeAffinity persistentVolumeReclaimPolicy storageClassName "
        "volumeAttributesClassName volumeMode",
        claimRef=_REFERENCE,
    ),
    "status": _keep_fields("phase"),
}
STORAGE_CLASS_FIELDS = _keep_fields(
    "provisioner volumeBindingMode reclaimPolicy allowedTopologies allowVolumeExpansion"
)
CSI_NODE_FIELDS = {"spec": {"drivers": _keep_fields("name allocatable topologyKeys")}}
CSI_DRIVER_FIELDS = {
    "spec": _keep_fields(
        "attachRequired storageCapacity podInfoOnMount volumeLifecycleModes fsGroupPolicy preventPodSchedulingIfMissing"
    )
}
CSI_STORAGE_CAPACITY_FIELDS = _keep_fields("storageClassName nodeTopology capacity maximumVolumeSize")
VOLUME_ATTACHMENT_FIELDS = {
    "spec": _keep_fields("attacher nodeName", source=_keep_fields("persistentVolumeName")),
    "status": _keep_fields("attached"),
}

# A driver's `config`, and the `data` and `networkData` of an allocated device, are opaque and may hold credentials.
_DEVICE_CLAIM_SPEC = {"devices": _keep_fields("requests constraints")}
DEVICE_CLASS_FIELDS = {"spec": _keep_fields("selectors extendedResourceName")}
RESOURCE_SLICE_FIELDS = {
    "spec": _keep_fields(
        "driver pool nodeName nodeSelector allNodes perDeviceNodeSelection sharedCounters",
        devices=_keep_fields(
            "name attributes capacity taints consumesCounters allowMultipleAllocations nodeName nodeSelector allNodes "
            "bindsToNode bindingConditions bindingFailureConditions"
        ),
    )
}
DEVICE_TAINT_RULE_FIELDS = {"spec": _keep_fields("deviceSelector taint")}
RESOURCE_CLAIM_FIELDS = {
    "spec": _DEVICE_CLAIM_SPEC,
    "status": _keep_fields(
        "reservedFor",
        allocation=_keep_fields("nodeSelector allocationTimestamp", devices=_keep_fields("results")),
        devices=_keep_fields("driver pool device shareID", conditions=_CONDITIONS),
    ),
}
RESOURCE_CLAIM_TEMPLATE_FIELDS = {"spec": {"metadata": _METADATA, "spec": _DEVICE_CLAIM_SPEC}}

RemovedFields = list[tuple[str, Any]]


def filter_fields(
    value: Any,
    field_filter: dict[str, FieldFilter],
    removed_fields: RemovedFields,
    get_alias: Callable[[Alias, str], str] = lambda _, text: text,
) -> Any:
    """Return the part of `value`, an object or a list, that `field_filter` allows.

    Each removed field that is not empty is appended to `removed_fields`. Each string whose filter is an `Alias` member
    is replaced with the result of `get_alias`.
    """
    if isinstance(value, list):
        return [
            filter_fields(item, field_filter, removed_fields, get_alias) for item in value if isinstance(item, dict)
        ]
    filtered: dict[str, Any] = {}
    for name, item in value.items():
        item_filter = field_filter.get(name)
        if item_filter is KEEP:
            filtered[name] = item
        elif item_filter == {} and isinstance(item, dict) and item:
            filtered[name] = {}
            removed_fields.append((name, item))
        elif isinstance(item_filter, dict) and isinstance(item, dict | list):
            filtered[name] = filter_fields(item, item_filter, removed_fields, get_alias)
        elif isinstance(item_filter, Alias) and isinstance(item, str):
            filtered[name] = get_alias(item_filter, item)
        elif isinstance(item_filter, Alias) and isinstance(item, list):
            filtered[name] = [get_alias(item_filter, element) for element in item if isinstance(element, str)]
        elif isinstance(item_filter, re.Pattern) and isinstance(item, str) and item_filter.fullmatch(item):
            filtered[name] = item
        elif item not in (None, "", [], {}):
            removed_fields.append(("annotations" if field_filter is _ANNOTATIONS else name, (name, item)))
    if filtered.get("annotations") == {}:
        del filtered["annotations"]
    return filtered
