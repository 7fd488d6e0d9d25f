"""The Kubernetes releases that berth models. Code tests a `Feature`, never a version number."""

import re
from enum import Enum, auto

from msgspec import Struct

from berth.api.errors import InputError


class Feature(Enum):
    """A default behaviour that older releases lack. A comment names the upstream feature gate, where there is one."""

    # Scheduling
    BALANCE_IMPROVEMENT_SCORE = auto()
    IMAGE_VOLUME_LOCALITY = auto()
    IMAGE_VOLUMES_COUNT_AS_CONTAINERS = auto()
    NODE_DECLARED_FEATURES = auto()  # NodeDeclaredFeatures
    NOMINATE_BEFORE_PRE_BIND = auto()  # NominatedNodeNameForExpectation
    SKIP_TERMINATING_VICTIMS = auto()
    PREEMPTION_RESULT_MESSAGE = auto()
    SINGLE_BUDGET_VIOLATION = auto()
    REAL_NAMESPACE_LABELS = auto()
    STORAGE_CAPACITY_SCORING = auto()  # StorageCapacityScoring
    MISSING_CSI_DRIVER_FILTER = auto()  # VolumeLimitScaling
    PORTWORX_ALWAYS_MIGRATED = auto()  # CSIMigrationPortworx
    POD_LEVEL_RESIZE = auto()  # InPlacePodLevelResourcesVerticalScaling
    RESIZE_BY_TOTALS = auto()
    # Admission, controllers and the kubelet
    POD_TOPOLOGY_LABELS = auto()  # PodTopologyLabelsAdmission
    BINDING_CLEARS_NOMINATION = auto()  # ClearingNominatedNodeNameAfterBinding
    DETAILED_EVICTION_CAUSES = auto()
    TERMINATING_REPLICAS = auto()  # DeploymentReplicaSetTerminatingReplicas
    MUTABLE_SUSPENDED_JOBS = auto()  # MutablePodResourcesForSuspendedJobs and its sibling for scheduling
    INIT_CONTAINER_RESIZE = auto()  # InPlacePodVerticalScalingInitContainers
    RESIZE_ADMISSION = auto()
    STRICT_IP_VALIDATION = auto()  # StrictIPCIDRValidation
    RELAXED_SERVICE_NAMES = auto()  # RelaxedServiceNameValidation
    STATEFUL_SET_MAX_UNAVAILABLE = auto()  # MaxUnavailableStatefulSet
    ON_DELETE_CURRENT_REVISION = auto()
    LATE_POD_LEVEL_DEFAULTS = auto()
    QOS_IGNORES_EMPTY_RESOURCES = auto()
    EVICTION_EXCLUDES_HUGE_PAGES = auto()
    # API fields
    HOSTNAME_OVERRIDE = auto()  # HostnameOverride
    CONTAINER_RESTART_RULES = auto()  # ContainerRestartRules
    RESTART_ALL_CONTAINERS = auto()  # RestartAllContainersOnContainerExits
    ENV_FILES = auto()  # EnvFiles
    IMAGE_VOLUMES = auto()  # ImageVolume
    CERTIFICATE_PROJECTIONS = auto()  # ClusterTrustBundleProjection and PodCertificateRequest
    MUTABLE_CSI_NODE_ALLOCATABLE = auto()  # MutableCSINodeAllocatableCount
    KNOWS_TOLERATION_COMPARISONS = auto()  # Lt and Gt are still rejected, but with their own message
    PARTITIONABLE_DEVICES = auto()  # DRAPartitionableDevices
    CONSUMABLE_CAPACITY = auto()  # DRAConsumableCapacity
    DEVICE_BINDING_CONDITIONS = auto()  # DRADeviceBindingConditions
    # Dynamic resource allocation
    DEVICE_SCORING = auto()
    SKIP_UNUSABLE_POOLS = auto()
    ALL_DEVICES_IN_ALTERNATIVES = auto()
    DEVICE_TAINTS = auto()  # DRADeviceTaints
    DEVICE_TAINT_RULES = auto()  # DRADeviceTaintRules
    DEVICE_EXTENDED_RESOURCES = auto()  # DRAExtendedResource
    DEVICE_SEARCH_TIMEOUT_ERROR = auto()
    NODE_SCOPED_COUNTER_SLICES = auto()
    COMPACT_ALLOCATION_CONFIG = auto()
    DISTINCT_VALUES_BY_DEVICE = auto()
    ALL_INCLUDES_EXHAUSTED_DEVICES = auto()
    DETAILED_SELECTOR_ERRORS = auto()
    SILENT_DEVICE_POST_FILTER = auto()


# Each release has its own features and those of all earlier ones.
_RELEASE_TABLE: tuple[tuple[str, tuple[Feature, ...]], ...] = (
    ("v1.34.3", ()),
    (
        "v1.35.8",
        (
            Feature.NOMINATE_BEFORE_PRE_BIND,
            Feature.SKIP_TERMINATING_VICTIMS,
            Feature.POD_TOPOLOGY_LABELS,
            Feature.BINDING_CLEARS_NOMINATION,
            Feature.DETAILED_EVICTION_CAUSES,
            Feature.TERMINATING_REPLICAS,
            Feature.HOSTNAME_OVERRIDE,
            Feature.CONTAINER_RESTART_RULES,
            Feature.ENV_FILES,
            Feature.IMAGE_VOLUMES,
            Feature.MUTABLE_CSI_NODE_ALLOCATABLE,
            Feature.KNOWS_TOLERATION_COMPARISONS,
            Feature.DEVICE_SCORING,
            Feature.SKIP_UNUSABLE_POOLS,
        ),
    ),
    (
        "v1.36.4",
        (
            Feature.BALANCE_IMPROVEMENT_SCORE,
            Feature.IMAGE_VOLUME_LOCALITY,
            Feature.NODE_DECLARED_FEATURES,
            Feature.PORTWORX_ALWAYS_MIGRATED,
            Feature.POD_LEVEL_RESIZE,
            Feature.MUTABLE_SUSPENDED_JOBS,
            Feature.INIT_CONTAINER_RESIZE,
            Feature.RESIZE_ADMISSION,
            Feature.STRICT_IP_VALIDATION,
            Feature.RELAXED_SERVICE_NAMES,
            Feature.RESTART_ALL_CONTAINERS,
            Feature.PARTITIONABLE_DEVICES,
            Feature.CONSUMABLE_CAPACITY,
            Feature.DEVICE_BINDING_CONDITIONS,
            Feature.ALL_DEVICES_IN_ALTERNATIVES,
            Feature.DEVICE_TAINTS,
            Feature.DEVICE_EXTENDED_RESOURCES,
            Feature.DEVICE_SEARCH_TIMEOUT_ERROR,
        ),
    ),
    (
        "v1.37.0",
        (
            Feature.IMAGE_VOLUMES_COUNT_AS_CONTAINERS,
            Feature.PREEMPTION_RESULT_MESSAGE,
            Feature.SINGLE_BUDGET_VIOLATION,
            Feature.REAL_NAMESPACE_LABELS,
            Feature.STORAGE_CAPACITY_SCORING,
            Feature.MISSING_CSI_DRIVER_FILTER,
            Feature.RESIZE_BY_TOTALS,
            Feature.STATEFUL_SET_MAX_UNAVAILABLE,
            Feature.ON_DELETE_CURRENT_REVISION,
            Feature.LATE_POD_LEVEL_DEFAULTS,
            Feature.QOS_IGNORES_EMPTY_RESOURCES,
            Feature.EVICTION_EXCLUDES_HUGE_PAGES,
            Feature.CERTIFICATE_PROJECTIONS,
            Feature.DEVICE_TAINT_RULES,
            Feature.NODE_SCOPED_COUNTER_SLICES,
            Feature.COMPACT_ALLOCATION_CONFIG,
            Feature.DISTINCT_VALUES_BY_DEVICE,
            Feature.ALL_INCLUDES_EXHAUSTED_DEVICES,
            Feature.DETAILED_SELECTOR_ERRORS,
            Feature.SILENT_DEVICE_POST_FILTER,
        ),
    ),
)


class KubernetesRelease(Struct, frozen=True, cache_hash=True):
    version: str  # such as "1.37"
    git_version: str  # the patch release that berth's schemas and recordings come from
    features: frozenset[Feature]

    def __contains__(self, feature: Feature) -> bool:
        return feature in self.features


def parse_minor_version(text: str) -> tuple[int, int] | None:
    """Return the major and minor number of a version such as `1.36` or `v1.36.4-eks-1a2b`, or None."""
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])", text.strip())
    return (int(match[1]), int(match[2])) if match else None


def _build_releases() -> dict[str, KubernetesRelease]:
    releases, features = {}, frozenset[Feature]()
    for git_version, added_features in _RELEASE_TABLE:
        version, features = git_version.removeprefix("v").rpartition(".")[0], features.union(added_features)
        releases[version] = KubernetesRelease(version, git_version, features)
    return releases


RELEASES = _build_releases()  # oldest first
OLDEST_RELEASE, *_, LATEST_RELEASE = RELEASES.values()


def get_release(version: str) -> KubernetesRelease:
    """Return the release for a `version` that the user chose. Raises InputError if berth does not model it."""
    numbers = parse_minor_version(version)
    if numbers is None or (release := RELEASES.get(f"{numbers[0]}.{numbers[1]}")) is None:
        raise InputError(f"the Kubernetes version must be one of {', '.join(RELEASES)}, not {version!r}")
    return release


def find_nearest_release(numbers: tuple[int, int]) -> KubernetesRelease:
    """Return the release that is closest to the major and minor `numbers` of a cluster."""
    earlier = [release for release in RELEASES.values() if (parse_minor_version(release.version) or ()) <= numbers]
    return earlier[-1] if earlier else OLDEST_RELEASE
