"""The columns of the built-in kinds. Any other kind shows its name and age."""

from berth.lab.resources.conversion import get_nested_value
from berth.lab.tables import cells
from berth.lab.tables.columns import (
    AGE,
    NAME,
    NONE,
    Column,
    build_age_column,
    build_computed_column,
    build_count_column,
    build_field_column,
    format_labels,
    format_selector,
    join_values,
)

UNKNOWN, UNSET = "<unknown>", "<unset>"


def _build_container_columns(spec_path: str = "spec") -> tuple[Column, Column]:
    path = f"{spec_path}.template.spec.containers"
    return (
        build_computed_column(
            "Containers",
            lambda obj: join_values(container.get("name", "") for container in get_nested_value(obj, path, ())),
            wide=True,
        ),
        build_computed_column(
            "Images",
            lambda obj: join_values(container.get("image", "") for container in get_nested_value(obj, path, ())),
            wide=True,
        ),
    )


_CREATED_AT = build_field_column("Created At", "metadata.creationTimestamp")
_SELECTOR = build_computed_column(
    "Selector", lambda obj: format_selector(get_nested_value(obj, "spec.selector", {})), wide=True
)
_LABEL_SELECTOR = build_computed_column(
    "Selector", lambda obj: format_labels(get_nested_value(obj, "spec.selector", {})), wide=True
)
_READY = build_computed_column(
    "Ready",
    lambda obj: f"{get_nested_value(obj, 'status.readyReplicas', 0)}/{get_nested_value(obj, 'spec.replicas', 0)}",
)
_REPLICA_COLUMNS = (
    NAME,
    build_field_column("Desired", "spec.replicas", 0),
    build_field_column("Current", "status.replicas", 0),
    build_field_column("Ready", "status.readyReplicas", 0),
    AGE,
    *_build_container_columns(),
)
_ROLE_BINDING_COLUMNS = (
    NAME,
    build_computed_column("Role", lambda obj: cells.format_reference(obj, "roleRef.kind", "roleRef.name")),
    AGE,
    build_computed_column("Users", lambda obj: cells.format_subjects(obj, "User"), wide=True),
    build_computed_column("Groups", lambda obj: cells.format_subjects(obj, "Group"), wide=True),
    build_computed_column("ServiceAccounts", lambda obj: cells.format_subjects(obj, "ServiceAccount"), wide=True),
)

SCALE_COLUMNS = (
    NAME,
    build_field_column("Desired", "spec.replicas", 0),
    build_field_column("Available", "status.replicas", 0),
    AGE,
)
COLUMNS: dict[str, tuple[Column, ...]] = {
    "Pod": (
        NAME,
        build_computed_column("Ready", cells.format_pod_ready),
        build_computed_column("Status", cells.format_pod_status),
        Column("Restarts", cells.format_pod_restarts),
        AGE,
        build_field_column("IP", "status.podIP", NONE, wide=True),
        build_field_column("Node", "spec.nodeName", NONE, wide=True),
        build_field_column("Nominated Node", "status.nominatedNodeName", NONE, wide=True),
        build_computed_column("Readiness Gates", cells.format_readiness_gates, wide=True),
    ),
    "Node": (
        NAME,
        build_computed_column("Status", cells.format_node_status),
        build_computed_column("Roles", cells.format_node_roles),
        AGE,
        build_field_column("Version", "status.nodeInfo.kubeletVersion"),
        build_computed_column("Internal-IP", lambda obj: cells.get_node_address(obj, "InternalIP"), wide=True),
        build_computed_column("External-IP", lambda obj: cells.get_node_address(obj, "ExternalIP"), wide=True),
        build_field_column("OS-Image", "status.nodeInfo.osImage", UNKNOWN, wide=True),
        build_field_column("Kernel-Version", "status.nodeInfo.kernelVersion", UNKNOWN, wide=True),
        build_field_column("Container-Runtime", "status.nodeInfo.containerRuntimeVersion", UNKNOWN, wide=True),
    ),
    "Namespace": (NAME, build_field_column("Status", "status.phase"), AGE),
    "Event": (
        build_age_column(
            "Last Seen", "series.lastObservedTime", "lastTimestamp", "deprecatedLastTimestamp", "eventTime"
        ),
        build_field_column("Type", "type"),
        build_field_column("Reason", "reason"),
        build_computed_column("Object", cells.format_event_object),
        build_field_column("Subobject", "involvedObject.fieldPath", wide=True),
        build_computed_column("Source", cells.format_event_source, wide=True),
        build_computed_column("Message", lambda obj: obj.get("message") or obj.get("note", "")),
        build_age_column("First Seen", "firstTimestamp", "deprecatedFirstTimestamp", "eventTime", wide=True),
        build_field_column("Count", "count", 1, wide=True),
        NAME._replace(wide=True),
    ),
    "Deployment": (
        NAME,
        _READY,
        build_field_column("Up-to-date", "status.updatedReplicas", 0),
        build_field_column("Available", "status.availableReplicas", 0),
        AGE,
        *_build_container_columns(),
        _SELECTOR,
    ),
    "ReplicaSet": (*_REPLICA_COLUMNS, _SELECTOR),
    "ReplicationController": (*_REPLICA_COLUMNS, _LABEL_SELECTOR),
    "StatefulSet": (NAME, _READY, AGE, *_build_container_columns()),
    "DaemonSet": (
        NAME,
        build_field_column("Desired", "status.desiredNumberScheduled", 0),
        build_field_column("Current", "status.currentNumberScheduled", 0),
        build_field_column("Ready", "status.numberReady", 0),
        build_field_column("Up-to-date", "status.updatedNumberScheduled", 0),
        build_field_column("Available", "status.numberAvailable", 0),
        build_computed_column(
            "Node Selector", lambda obj: format_labels(get_nested_value(obj, "spec.template.spec.nodeSelector", {}))
        ),
        AGE,
        *_build_container_columns(),
        _SELECTOR,
    ),
    "ControllerRevision": (
        NAME,
        build_computed_column("Controller", cells.format_controller),
        build_field_column("Revision", "revision", 0),
        AGE,
    ),
    "Job": (
        NAME,
        build_computed_column("Status", cells.format_job_status),
        build_computed_column("Completions", cells.format_job_completions),
        Column("Duration", cells.format_job_duration),
        AGE,
        *_build_container_columns(),
        _SELECTOR,
    ),
    "CronJob": (
        NAME,
        build_field_column("Schedule", "spec.schedule"),
        build_field_column("Timezone", "spec.timeZone", NONE),
        build_computed_column("Suspend", lambda obj: str(bool(get_nested_value(obj, "spec.suspend")))),
        build_count_column("Active", "status.active"),
        build_age_column("Last Schedule", "status.lastScheduleTime", default=NONE),
        AGE,
        *_build_container_columns("spec.jobTemplate.spec"),
    ),
    "HorizontalPodAutoscaler": (
        NAME,
        build_computed_column(
            "Reference", lambda obj: cells.format_reference(obj, "spec.scaleTargetRef.kind", "spec.scaleTargetRef.name")
        ),
        build_computed_column("Targets", lambda _: UNKNOWN),
        build_field_column("MinPods", "spec.minReplicas", 1),
        build_field_column("MaxPods", "spec.maxReplicas", 0),
        build_field_column("Replicas", "status.currentReplicas", 0),
        AGE,
    ),
    "Service": (
        NAME,
        build_field_column("Type", "spec.type"),
        build_field_column("Cluster-IP", "spec.clusterIP", NONE),
        build_computed_column("External-IP", cells.format_external_ips),
        build_computed_column("Port(s)", cells.format_service_ports),
        AGE,
        _LABEL_SELECTOR,
    ),
    "Endpoints": (NAME, build_computed_column("Endpoints", cells.format_endpoints), AGE),
    "EndpointSlice": (
        NAME,
        build_field_column("AddressType", "addressType"),
        build_computed_column("Ports", cells.format_slice_ports),
        build_computed_column("Endpoints", cells.format_slice_endpoints),
        AGE,
    ),
    "Ingress": (
        NAME,
        build_field_column("Class", "spec.ingressClassName", NONE),
        build_computed_column(
            "Hosts",
            lambda obj: join_values(
                (rule["host"] for rule in get_nested_value(obj, "spec.rules", ()) if rule.get("host")), "*"
            ),
        ),
        build_computed_column("Address", lambda obj: join_values(cells.get_load_balancer_addresses(obj), "")),
        build_computed_column("Ports", lambda obj: "80, 443" if get_nested_value(obj, "spec.tls") else "80"),
        AGE,
    ),
    "IngressClass": (
        NAME,
        build_field_column("Controller", "spec.controller"),
        build_computed_column(
            "Parameters",
            lambda obj: cells.format_reference(obj, "spec.parameters.kind", "spec.parameters.name") or NONE,
        ),
        AGE,
    ),
    "NetworkPolicy": (
        NAME,
        build_computed_column(
            "Pod-Selector", lambda obj: format_selector(get_nested_value(obj, "spec.podSelector", {}))
        ),
        AGE,
    ),
    "PersistentVolumeClaim": (
        NAME,
        build_computed_column("Status", cells.format_volume_phase),
        build_field_column("Volume", "spec.volumeName"),
        build_field_column("Capacity", "status.capacity.storage"),
        build_computed_column("Access Modes", lambda obj: cells.format_access_modes(obj, "status.accessModes")),
        build_computed_column("StorageClass", cells.get_storage_class),
        build_field_column("VolumeAttributesClass", "spec.volumeAttributesClassName", UNSET),
        AGE,
        build_field_column("VolumeMode", "spec.volumeMode", UNSET, wide=True),
    ),
    "PersistentVolume": (
        NAME,
        build_field_column("Capacity", "spec.capacity.storage"),
        build_computed_column("Access Modes", lambda obj: cells.format_access_modes(obj, "spec.accessModes")),
        build_field_column("Reclaim Policy", "spec.persistentVolumeReclaimPolicy"),
        build_computed_column("Status", cells.format_volume_phase),
        build_computed_column(
            "Claim", lambda obj: cells.format_reference(obj, "spec.claimRef.namespace", "spec.claimRef.name")
        ),
        build_computed_column("StorageClass", cells.get_storage_class),
        build_field_column("VolumeAttributesClass", "spec.volumeAttributesClassName", UNSET),
        build_field_column("Reason", "status.reason"),
        AGE,
        build_field_column("VolumeMode", "spec.volumeMode", UNSET, wide=True),
    ),
    "StorageClass": (
        build_computed_column("Name", cells.format_storage_class_name),
        build_field_column("Provisioner", "provisioner"),
        build_field_column("ReclaimPolicy", "reclaimPolicy", "Delete"),
        build_field_column("VolumeBindingMode", "volumeBindingMode", "Immediate"),
        build_field_column("AllowVolumeExpansion", "allowVolumeExpansion", False),
        AGE,
    ),
    "CSINode": (NAME, build_count_column("Drivers", "spec.drivers"), AGE),
    "PodDisruptionBudget": (
        NAME,
        build_computed_column("Min Available", lambda obj: str(get_nested_value(obj, "spec.minAvailable", "N/A"))),
        build_computed_column("Max Unavailable", lambda obj: str(get_nested_value(obj, "spec.maxUnavailable", "N/A"))),
        build_field_column("Allowed Disruptions", "status.disruptionsAllowed", 0),
        AGE,
    ),
    "PriorityClass": (
        NAME,
        build_field_column("Value", "value", 0),
        build_field_column("Global-Default", "globalDefault", False),
        AGE,
        build_field_column("PreemptionPolicy", "preemptionPolicy"),
    ),
    "ResourceQuota": (
        NAME,
        build_computed_column("Request", lambda obj: cells.format_quota_usage(obj, limits=False)),
        build_computed_column("Limit", lambda obj: cells.format_quota_usage(obj, limits=True)),
        AGE,
    ),
    "ResourceClaim": (NAME, build_computed_column("State", cells.format_resource_claim_state), AGE),
    "ResourceSlice": (
        NAME,
        build_field_column("Node", "spec.nodeName"),
        build_field_column("Driver", "spec.driver"),
        build_field_column("Pool", "spec.pool.name"),
        AGE,
    ),
    "DeviceTaintRule": (
        NAME,
        *(build_field_column(name.title(), f"spec.taint.{name}") for name in ("key", "value", "effect")),
        build_age_column("TimeAdded", "spec.taint.timeAdded", default=""),
        AGE,
    ),
    "RuntimeClass": (NAME, build_field_column("Handler", "handler"), AGE),
    "ConfigMap": (NAME, build_count_column("Data", "data", "binaryData"), AGE),
    "Secret": (NAME, build_field_column("Type", "type"), build_count_column("Data", "data"), AGE),
    "ServiceAccount": (NAME, build_count_column("Secrets", "secrets"), AGE),
    "Lease": (NAME, build_field_column("Holder", "spec.holderIdentity"), AGE),
    "RoleBinding": _ROLE_BINDING_COLUMNS,
    "ClusterRoleBinding": _ROLE_BINDING_COLUMNS,
    **dict.fromkeys(("Role", "ClusterRole", "LimitRange", "CustomResourceDefinition"), (NAME, _CREATED_AT)),
    **dict.fromkeys(
        ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
        (NAME, build_count_column("Webhooks", "webhooks"), AGE),
    ),
}
