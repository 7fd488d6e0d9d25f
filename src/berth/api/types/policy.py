"""PriorityClass, RuntimeClass, LimitRange, ResourceQuota and PodDisruptionBudget."""

from msgspec import field

from berth.api.meta.objects import ApiStruct, Condition, FrozenApiStruct, Labels, Object, make_serialized_default
from berth.api.meta.quantities import Quantity
from berth.api.meta.selectors import LabelSelector
from berth.api.types.nodes import Toleration


class PriorityClass(Object):
    group_version = "scheduling.k8s.io/v1"
    namespaced = False

    value: int = make_serialized_default(0)
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class Overhead(ApiStruct):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(ApiStruct):
    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object):
    group_version = "node.k8s.io/v1"
    namespaced = False

    overhead: Overhead | None = None
    scheduling: RuntimeScheduling | None = None


class LimitRangeItem(ApiStruct):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(ApiStruct):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class ScopeRequirement(FrozenApiStruct, frozen=True):
    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class ScopeSelector(FrozenApiStruct, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(ApiStruct):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None


class ResourceQuotaStatus(ApiStruct):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object):
    spec: ResourceQuotaSpec = field(default_factory=ResourceQuotaSpec)
    status: ResourceQuotaStatus = field(default_factory=ResourceQuotaStatus)


class BudgetSpec(ApiStruct):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class BudgetStatus(ApiStruct):
    disruptions_allowed: int = make_serialized_default(0)
    current_healthy: int = make_serialized_default(0)
    desired_healthy: int = make_serialized_default(0)
    expected_pods: int = make_serialized_default(0)
    disrupted_pods: dict[str, str] = {}
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()


class PodDisruptionBudget(Object):
    group_version = "policy/v1"

    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)
