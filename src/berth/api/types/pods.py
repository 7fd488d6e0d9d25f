"""Pods and pod templates."""

from functools import cached_property

from msgspec import Raw, field

from berth.api.meta.objects import (
    EMPTY_JSON,
    INTERNAL_FIELD_PREFIX,
    ApiStruct,
    Condition,
    FrozenApiStruct,
    Json,
    Labels,
    Object,
    ObjectMeta,
    find_condition,
)
from berth.api.meta.quantities import Quantity
from berth.api.node_features import RESTART_ALL_CONTAINERS
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.affinity import Affinity, AffinityTerm, SpreadConstraint, compile_affinity_terms
from berth.api.types.containers import Container, ContainerPort, ContainerStatus, Resources
from berth.api.types.nodes import Toleration
from berth.api.types.pod_resources import (
    PodRequests,
    compute_pod_requests,
    compute_qos_class,
)
from berth.api.types.resizing import compute_resizing_requests, may_be_resizing
from berth.api.types.storage import Volume

DEFAULT_SCHEDULER = "default-scheduler"


class NamedEntry(FrozenApiStruct, frozen=True):
    name: str = ""


class DnsOption(FrozenApiStruct, frozen=True):
    name: str = ""
    value: str | None = None


class DnsConfig(FrozenApiStruct, frozen=True):
    nameservers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: tuple[DnsOption, ...] = ()


class ReadinessGate(FrozenApiStruct, frozen=True):
    condition_type: str = ""


class PodSecurityContext(FrozenApiStruct, frozen=True):
    sysctls: tuple[NamedEntry, ...] = ()


class PodResourceClaim(FrozenApiStruct, frozen=True):
    """An entry of `spec.resourceClaims`, or of `status.resourceClaimStatuses`, which names no template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class ExtendedRequestMapping(FrozenApiStruct, frozen=True):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedClaimStatus(FrozenApiStruct, frozen=True):
    resource_claim_name: str = ""
    request_mappings: tuple[ExtendedRequestMapping, ...] = ()


class PodSpec(ApiStruct, dict=True, gc=True):
    """Replicas share one instance, and therefore its cached properties."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None
    node_name: str = ""  # only in templates: a pod's is `Pod.node`, so that binding leaves the spec shared
    node_selector: Labels | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[NamedEntry, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_group: Json | None = None
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    runtime_class_name: str | None = None
    host_network: bool = False
    os: NamedEntry | None = None
    security_context: PodSecurityContext = PodSecurityContext()
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    active_deadline_seconds: int | None = None
    readiness_gates: tuple[ReadinessGate, ...] = ()
    hostname: str = ""
    subdomain: str = ""
    dns_policy: str = "ClusterFirst"
    dns_config: DnsConfig | None = None

    def precompute_properties(self) -> object:
        """Fill the cached properties that scheduling reads, which is faster in a batch than between cycles."""
        return self.requests, self.affinity_terms, self.may_use_exclusive_resources

    @cached_property
    def requests(self) -> PodRequests:
        return compute_pod_requests(self)

    @cached_property
    def affinity_terms(self) -> tuple[AffinityTerm, ...]:
        return compile_affinity_terms(self.affinity) if self.affinity else ()

    @property
    def host_ports(self) -> list[ContainerPort]:
        return [port for container in self.long_running_containers for port in container.ports if port.host_port > 0]

    @cached_property
    def uses_storage(self) -> bool:
        """Whether any volume is a claim or an in-tree disk, as opposed to a token or a ConfigMap."""
        return any(volume.is_storage for volume in self.volumes)

    @cached_property
    def may_use_exclusive_resources(self) -> bool:
        """Whether the pod has a host port, or storage that may conflict with another pod's."""
        for container in self.containers + self.init_containers:
            for port in container.ports:
                if port.host_port:
                    return True
        return bool(self.volumes) and self.uses_storage

    @property
    def required_node_features(self) -> tuple[str, ...]:
        """The entries of `status.declaredFeatures` that a node needs to run this pod."""
        for container in self.containers + self.init_containers:
            for rule in container.restart_policy_rules:
                if rule.action == "RestartAllContainers":
                    return (RESTART_ALL_CONTAINERS,)
        return ()

    @cached_property
    def container_qos_class(self) -> str:
        return compute_qos_class(container.resources for container in self.containers + self.init_containers)

    def get_qos_class(self, release: KubernetesRelease) -> str:
        """Return the QoS class of a new pod. Pod-level resources override those of the containers."""
        resources = self.resources
        if resources and (resources.requests or resources.limits or Feature.QOS_IGNORES_EMPTY_RESOURCES not in release):
            return compute_qos_class([resources])
        return self.container_qos_class

    @property
    def long_running_containers(self) -> tuple[Container, ...]:
        """Regular containers, then sidecars."""
        if not self.init_containers:
            return self.containers
        return (*self.containers, *(container for container in self.init_containers if container.is_sidecar))


class PodIP(FrozenApiStruct, frozen=True):
    ip: str = ""


class PodStatus(ApiStruct):
    phase: str = ""  # empty means Pending
    conditions: tuple[Condition, ...] = ()
    reason: str = ""
    message: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    qos_class: str = ""
    host_ip: str = field(default="", name="hostIP")
    pod_ip: str = field(default="", name="podIP")
    pod_ips: tuple[PodIP, ...] = field(default=(), name="podIPs")
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus | None = None

    def copy_claim_statuses(self, source: PodStatus) -> None:
        """Set the fields that the kubelet does not own, in place, to those of the `source` that this replaces."""
        self.resource_claim_statuses = source.resource_claim_statuses
        self.extended_resource_claim_status = source.extended_resource_claim_status


DISRUPTION_TARGET = "DisruptionTarget"


def build_disruption_target(reason: str, message: str, timestamp: str | None) -> Condition:
    """Return the condition of a pod that is about to be terminated by a disruption."""
    return Condition(DISRUPTION_TARGET, "True", reason, message, timestamp)


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
    node: str = field(default="", name=f"{INTERNAL_FIELD_PREFIX}node")  # the document's spec.nodeName

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_active(self) -> bool:
        """Whether the pod is neither terminating nor finished."""
        return self.metadata.deletion_timestamp is None and self.status.phase not in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        ready_condition = find_condition(self.status.conditions, "Ready")
        return ready_condition is not None and ready_condition.status == "True"

    @property
    def priority(self) -> int:
        return self.spec.priority or 0

    def get_requests(self, release: KubernetesRelease) -> PodRequests:
        """Return the spec's requests, unless the status shows a resize in progress."""
        status = self.status
        if (status.phase == "Running" or status.container_statuses or status.resources) and may_be_resizing(
            self.spec, status
        ):
            return compute_resizing_requests(self.spec, status, release)
        return self.spec.requests

    def get_qos_class(self, release: KubernetesRelease) -> str:
        """Return the QoS class that the pod got at creation."""
        return self.status.qos_class or self.spec.get_qos_class(release)

    def get_resource_claim_name(self, entry: PodResourceClaim) -> str | None:
        """Return the name of the claim of `entry`: None until it is generated, and "" if none is needed."""
        if entry.resource_claim_name:
            return entry.resource_claim_name
        for status in self.status.resource_claim_statuses:
            if status.name == entry.name:
                return status.resource_claim_name
        return None

    def list_resource_claim_keys(self) -> list[str]:
        """Return the keys of the claims that are named so far, including the one for extended resources."""
        names = [self.get_resource_claim_name(entry) for entry in self.spec.resource_claims]
        if extended := self.status.extended_resource_claim_status:
            names.append(extended.resource_claim_name)
        return [f"{self.metadata.namespace}/{name}" for name in dict.fromkeys(names) if name]


class PodTemplateSpec(ApiStruct):
    """The decoded form of a workload's raw JSON template; see `codec.decode_template`."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: PodSpec = field(default_factory=PodSpec)
    # Also valid as the `source` of its pods.
    source: Raw = field(default=EMPTY_JSON, name=f"{INTERNAL_FIELD_PREFIX}source")
