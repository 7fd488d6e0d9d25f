"""The plugin interface. A plugin evaluates all nodes at once, and explains one node only on demand."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Flag, auto
from typing import ClassVar, NamedTuple, Protocol, cast

from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import SCORE_DTYPE, Mask, Scores, to_operand
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.cache.exclusive_resources import ResourceKey, get_resource_keys
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.diagnosis import Diagnosis
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.lister import Lister
from berth.scheduler.framework.profile import PluginArgs, Profile
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.results import FilterResult, PostFilterResult, PreFilterFailure

MAX_SCORE = 100


class ExtensionPoint(Flag):
    NONE = 0
    PRE_ENQUEUE = auto()
    FILTER = auto()  # with PreFilter
    POST_FILTER = auto()
    SCORE = auto()  # with PreScore
    RESERVE = auto()  # with PreBind and Unreserve, which the returned `Reservation` describes


class Handle(NamedTuple):
    """What a plugin is created with."""

    cache: SchedulerCache
    listers: Mapping[type[Lister], Lister]
    profile: Profile

    def get_lister[SomeLister: Lister](self, lister_type: type[SomeLister]) -> SomeLister:
        return cast(SomeLister, self.listers[lister_type])


class FilterRunner(Protocol):
    """The part of the framework that a PostFilter plugin may call."""

    def get_cycle_state(self, pod: Pod) -> CycleState: ...
    def get_signature(self, pod: Pod) -> Hashable: ...
    def has_cross_node_dependency(self, pod: Pod) -> bool: ...
    def run_pre_filters(self, pod: Pod, state: CycleState | None) -> list[PreFilterFailure]: ...
    def run_filters(self, pod: Pod, removal: PodDelta | None, state: CycleState | None) -> list[FilterResult]: ...
    def run_dynamic_filters(self, pod: Pod, state: CycleState, removal: PodDelta | None) -> list[FilterResult]: ...
    def merge_rejected(self, results: list[FilterResult]) -> Mask: ...
    def diagnose_results(self, results: list[FilterResult], nodes: Mask) -> Diagnosis: ...


class Plugin:
    """One instance is created for each profile. The class attributes are all the metadata that the framework reads."""

    name: ClassVar[str]
    extension_points: ClassVar[ExtensionPoint] = ExtensionPoint.NONE
    default_weight: ClassVar[int] = 1
    args_type: ClassVar[type[PluginArgs] | None] = None  # None means that no argument changes a result
    lister_types: ClassVar[tuple[type[Lister], ...]] = ()  # their kinds are watched, beside nodes and pods
    requeue_events: ClassVar[ClusterEvent] = ClusterEvent.NONE  # those that can lift one of its rejections
    # The points at which kube-scheduler fails every attempt unless the matching PreFilter or PreScore is enabled.
    stateful_points: ClassVar[ExtensionPoint] = ExtensionPoint.NONE
    needs_ports_or_volumes: ClassVar[bool] = False  # it is skipped for a pod without host ports or storage
    reports_every_result: ClassVar[bool] = False  # a node reports all its results of this plugin, not just the first

    def __init__(self, handle: Handle) -> None:
        self.cache, self.nodes = handle.cache, handle.cache.nodes
        self.pre_filter_enabled = self.name in handle.profile.pre_filters
        self.filter_enabled = self.name in handle.profile.filters
        self.weight = handle.profile.weights.get(self.name, 0)  # 0 if it does not score
        self.weight_operand = to_operand(self.weight, SCORE_DTYPE)

    def is_gated(self, pod: Pod) -> bool:
        """PreEnqueue: return whether `pod` must not be attempted yet."""
        return False

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        """Add to `state` the pre-filters, filters, scorers and reservers that `pod` and its replicas need."""
        if self.filter_enabled:
            state.filters.append(self.filter_nodes)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        """Filter, for a plugin with nothing to prepare: return the checks that fail once `delta` is applied."""
        return ()

    def run_post_filter(self, pod: Pod, diagnosis: Diagnosis | None, runner: FilterRunner) -> PostFilterResult:
        """PostFilter: try to make `pod` schedulable. `diagnosis` is None if a PreFilter failed."""
        return PostFilterResult()

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterable[QueueingHint]:
        """Narrow `requeue_events` for a `pod` that this plugin rejected. Labels and taints allow only `nodes`."""
        return [QueueingHint(self.requeue_events, nodes=nodes)] if self.requeue_events else []

    def get_signature(self, pod: Pod) -> Hashable:
        """Return what results for `pod` depend on beyond its spec, labels, namespace, owner and nominated node."""
        return None

    def get_unsupported_reason(self, pod: Pod) -> str | None:
        """Return why this plugin cannot evaluate `pod` as kube-scheduler would, or None."""
        return None

    def has_cross_node_dependency(self, pod: Pod) -> bool:
        """Return whether Filter for `pod` on one node depends on the pods on other nodes."""
        return False

    def find_holders(self, resource_keys: Sequence[ResourceKey], delta: PodDelta | None) -> Mask | None:
        """Return the nodes on which a pod holds one of `resource_keys`, or None if there are none."""
        index = self.cache.pod_index
        groups = [index.by_resource[key] for key in resource_keys if key in index.by_resource]
        counts = [index.count_pods(group, self.nodes.by_name)[:-1] for group in groups]
        if delta is not None:
            keys = tuple(resource_keys)
            counts.append(delta.sum_by_node(keys, lambda other: len(get_resource_keys(other).intersection(keys))))
        return sum(counts[1:], counts[0]) > 0 if counts else None

    def list_pods_on(self, row: int) -> list[Pod]:
        """Return the assigned pods of a node, then its nominated pods."""
        info = self.nodes.infos[row]
        return [*info.pods.values(), *self.cache.nominator.list_pods_on(info.name)]


def get_plugin_args[Args: PluginArgs](handle: Handle, plugin_name: str, args_type: type[Args]) -> Args:
    return cast(Args, handle.profile.args.get(plugin_name) or args_type())


def normalize_scores(raw_scores: Scores, feasible: FeasibleNodes) -> Scores:
    """Scale `raw_scores` so that the best feasible node has MAX_SCORE, unless all have 0."""
    normalized_scores: Scores = MAX_SCORE * raw_scores // max(raw_scores.item(feasible.find_best_row(raw_scores)), 1)
    return normalized_scores


class NormalizedScorer:
    """Normalizes `raw_scores`, which depend on labels and taints alone, once for each set of feasible nodes."""

    def __init__(self, raw_scores: Scores, weight: int, *, reverse: bool = False) -> None:
        self._raw_scores, self._weight, self._reverse = raw_scores, weight, reverse

    def __call__(self, pod: Pod, feasible: FeasibleNodes) -> Scores:
        scores: Scores | None = feasible.cache.get(self)
        if scores is None:
            normalized = normalize_scores(self._raw_scores, feasible)
            scores = feasible.cache.put(self, (MAX_SCORE - normalized if self._reverse else normalized) * self._weight)
        return scores
