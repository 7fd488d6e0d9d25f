"""The changes that a fix consists of, and the costs by which fixes are ranked."""

from collections.abc import Callable, Iterable
from enum import Enum, IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from berth.analysis.fixes.commands import Action
from berth.analysis.fixes.edits import Edit
from berth.analysis.fixes.patches import build_edit_actions, redirect_template_reference
from berth.api.types.devices import ResourceClaim, ResourceClaimTemplate
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster


class Cost(IntEnum):
    """The base cost of a change. A higher cost is more invasive."""

    CORRECTION = 1  # corrects a typo
    PERMISSION = 2  # permits more placements, or lets a rollout proceed
    ADDITION = 3  # uses capacity that the cluster already has
    RELAXATION = 5  # weakens a requirement
    FEATURE_LOSS = 6  # removes a feature, such as a host port
    NEW_CAPACITY = 7  # needs more machines
    SERVICE_REDUCTION = 12  # leaves fewer pods serving
    RESERVED_NODE = 40  # added for access to a reserved node, so that the fix ranks after every safe one
    UNSAFE = 100  # offered only if no other fix is found


class ChangeKind(Enum):
    """What a change does, regardless of its parameters."""

    ADD_BUDGET = auto()
    ADD_NODES = auto()
    ADD_SPREAD_CONSTRAINT = auto()
    ALLOW_NODE_LABEL_VALUE = auto()
    ALLOW_UNHEALTHY_EVICTION = auto()
    CAP_RESOURCE = auto()
    CHANGE_STORAGE_CLASS = auto()
    CORRECT_CLAIM_NAME = auto()
    CORRECT_CLASS_NAME = auto()
    CORRECT_DEVICE_CLASS_NAME = auto()
    CORRECT_NODE_CONSTRAINT = auto()
    CORRECT_POD_SELECTOR = auto()
    CORRECT_RESOURCE_CLAIM_NAME = auto()
    CORRECT_RESOURCE_NAME = auto()
    CORRECT_TOPOLOGY_KEY = auto()
    CREATE_CLAIM = auto()
    CREATE_STORAGE_CLASS = auto()
    CREATE_VOLUME = auto()
    DELETE_OUTDATED_POD = auto()
    DELETE_PODS = auto()
    EXTEND_AFFINITY_NAMESPACES = auto()
    HONOR_NODE_AFFINITY = auto()
    HONOR_NODE_TAINTS = auto()
    INSTALL_CSI_DRIVER = auto()
    LABEL_NODE = auto()
    LOWER_DEVICE_CAPACITY = auto()
    LOWER_DEVICE_COUNT = auto()
    LOWER_REQUEST = auto()
    PREFER_NODE_AFFINITY = auto()
    PREFER_POD_AFFINITY = auto()
    PREFER_POD_ANTI_AFFINITY = auto()
    RAISE_MAX_SKEW = auto()
    RAISE_MAX_UNAVAILABLE = auto()
    RAISE_QUOTA = auto()
    RELAX_BUDGET = auto()
    RELAX_SPREAD_CONSTRAINT = auto()
    REMOVE_CLASS_NAME = auto()
    REMOVE_DEVICE_CONSTRAINT = auto()
    REMOVE_DEVICE_SELECTOR = auto()
    REMOVE_HOST_PORT = auto()
    REMOVE_MIN_DOMAINS = auto()
    REMOVE_NODE_CONSTRAINT = auto()
    REMOVE_POD_LABEL = auto()
    REMOVE_RESOURCE_CLAIM = auto()
    REMOVE_SCHEDULING_GATES = auto()
    SCALE_DOWN = auto()
    SCALE_UP = auto()
    SET_MISSING_RESOURCES = auto()
    SPREAD_PER_REVISION = auto()
    TOLERATE_DEVICE_TAINT = auto()
    TOLERATE_SYSTEM_TAINT = auto()  # a control-plane or node-condition taint
    TOLERATE_TAINT = auto()
    UNCORDON_NODE = auto()
    UPGRADE_KUBELET = auto()
    USE_CLAIM_TEMPLATE = auto()
    USE_EMPTY_DIR = auto()
    USE_RECREATE_STRATEGY = auto()


class Change(Struct, frozen=True):
    kind: ChangeKind
    summary: str  # imperative, starting in lower case
    trade_off: str
    cost: float
    edits: tuple[Edit, ...] = ()
    actions: tuple[Action, ...] = ()
    resource: str = ""  # for LOWER_REQUEST and CAP_RESOURCE
    parameter_range: ParameterRange | None = None
    level: int = 0  # within `parameter_range`
    # The fields that name a ResourceClaimTemplate in `edits`, each with that name. A command points them at its copy.
    template_references: tuple[Edit, ...] = ()

    @property
    def key(self) -> str:
        """Identifies the change, regardless of its `level`."""
        if self.parameter_range is not None:
            return self.parameter_range.key
        return f"{self.summary} {[edit.path for edit in self.edits[:1]]}"

    @property
    def category(self) -> tuple[ChangeKind, str]:
        """Of two fixes with the same categories, only the first is offered."""
        return self.kind, self.resource


class ParameterRange(Struct, frozen=True, eq=False):
    """The variants of a change that has a numeric parameter. Level 0 is the smallest change."""

    key: str
    level_count: int
    build_variant: Callable[[int], Change]

    def build_change(self, level: int) -> Change:
        """Return the variant at `level`, which is clamped to the range."""
        level = min(max(level, 0), self.level_count - 1)
        return replace(self.build_variant(level), parameter_range=self, level=level)


type ChangeSet = tuple[Change, ...]


def deduplicate_changes(changes: Iterable[Change]) -> ChangeSet:
    """Return the first of `changes` with each key."""
    change_by_key: dict[str, Change] = {}
    for change in changes:
        change_by_key.setdefault(change.key, change)
    return tuple(change_by_key.values())


def sum_costs(changes: ChangeSet) -> float:
    return sum(change.cost for change in changes)


def build_actions(cluster: Cluster, changes: ChangeSet) -> list[Action]:
    """Return the actions for `changes`, with claims edited first and pods last. Raises ChangeRejectedError."""
    edits = [edit for change in changes for edit in change.edits]
    edits += [redirect_template_reference(cluster, edit) for change in changes for edit in change.template_references]
    edits.sort(
        key=lambda edit: (
            edit.target[0] == Pod.kind,
            edit.target[0] not in (ResourceClaim.kind, ResourceClaimTemplate.kind),
        )
    )
    return [*(action for change in changes for action in change.actions), *build_edit_actions(cluster, edits)]
