"""Fixes for a failed drill: changes that, if applied beforehand, prevent a failure under the same steps."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from berth.analysis.drill.results import DrillResult, Scenario
from berth.analysis.drill.scenario import ScenarioRunner
from berth.analysis.drill.steps import NODE_FAULT_VERBS, Step, StepVerb, expand_sweep
from berth.analysis.fixes.candidates import build_candidates
from berth.analysis.fixes.changes import Change, ChangeKind, ChangeSet
from berth.analysis.fixes.finder import FixFinder
from berth.analysis.fixes.generators import availability
from berth.analysis.fixes.search import Evaluation, FixGoal, SearchBudget
from berth.analysis.fixes.targets import FixTarget, find_owner
from berth.analysis.isolation import isolate_changes
from berth.analysis.owners import get_workload
from berth.analysis.results import Workload
from berth.analysis.stages import Stage
from berth.analysis.workloads import list_active_pods
from berth.api.meta.objects import Object, make_key
from berth.api.meta.selectors import build_selector
from berth.api.registry import SCALABLE_TYPES
from berth.api.types.network import Service
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.well_known import HOSTNAME_LABEL, ZONE
from berth.simulator.cluster import Cluster
from berth.simulator.faults import find_nodes
from berth.simulator.history import PodEvicted

_MAX_SEARCHES = 5
_MAX_WRITES = 20_000
_PODS_PER_WRITE = 4  # each attempt recounts every ready pod, which is charged as writes
_MAX_SCENARIOS = 6  # of a sweep, per attempt
# These would only revert a step of the drill, or discard the data that the drill made unavailable.
_EXCLUDED_KINDS = (
    ChangeKind.UNCORDON_NODE,
    ChangeKind.TOLERATE_TAINT,
    ChangeKind.TOLERATE_SYSTEM_TAINT,
    ChangeKind.USE_EMPTY_DIR,
)


class DrillFailureKind(Enum):
    SERVICE_DOWN = auto()
    DRAIN_BLOCKED = auto()
    PODS_PENDING = auto()


_FAILURE_MESSAGES = {
    DrillFailureKind.SERVICE_DOWN: "goes down",
    DrillFailureKind.DRAIN_BLOCKED: "blocks the drain",
    DrillFailureKind.PODS_PENDING: "is left with Pending pods",
}
_SUCCESS_MESSAGES = {
    DrillFailureKind.SERVICE_DOWN: "The Service then stays up.",
    DrillFailureKind.DRAIN_BLOCKED: "The drain then completes.",
    DrillFailureKind.PODS_PENDING: "Its pods are then all scheduled.",
}


class DrillFailure(NamedTuple):
    kind: DrillFailureKind
    subject: Workload  # the Service for SERVICE_DOWN, otherwise the workload

    def __str__(self) -> str:
        return f"{self.subject} {_FAILURE_MESSAGES[self.kind]}"


def add_drill_fixes(drill: DrillResult, cluster: Cluster, steps: Sequence[Step], kube_context: str | None) -> None:
    """Add fixes for the first failures of the worst scenarios to `drill`. `cluster` is idle, before any of `steps`."""
    if any(step.verb is StepVerb.USE for step in steps):  # it names a pod, which a fix would replace
        return
    failures = list(
        dict.fromkeys(failure for scenario in drill.scenarios for failure in _iter_failures(cluster, scenario))
    )
    finder = FixFinder(cluster, kube_context, is_idle=True)
    finder.budget.remaining_writes = _MAX_WRITES - len(cluster.store.get_all(Pod)) // _PODS_PER_WRITE
    searched: set[tuple[DrillFailureKind, str]] = set()  # by owner uid: one fix serves all of a workload's Services
    for index, failure in enumerate(failures):
        if len(searched) == _MAX_SEARCHES or finder.budget.is_exhausted:
            note = f"fixes were sought for the worst {index} of {len(failures):,} failures"
            drill.notes.append(note if index else "the cluster is too large to search for fixes")
            return
        owner = _find_affected_owner(cluster, failure)
        if owner is not None and (failure.kind, owner.metadata.uid) not in searched:
            searched.add((failure.kind, owner.metadata.uid))
            with isolate_changes(cluster):
                goal = _DrillGoal(FixTarget(cluster, owner), failure, set(failures), steps, finder.budget)
                drill.fixes += [offer.fix for offer in finder.search_offers(goal, str(failure))]


class _DrillGoal(FixGoal):
    """Met when `failure` no longer occurs, no new failure occurs, and the cause is not only that the pods moved."""

    def __init__(
        self,
        target: FixTarget,
        failure: DrillFailure,
        known_failures: set[DrillFailure],
        steps: Sequence[Step],
        budget: SearchBudget,
    ) -> None:
        self.cluster, self._target, self._steps, self._budget = target.cluster, target, steps, budget
        self._failure, self._other_failures = failure, known_failures - {failure}
        self._stage = Stage(self.cluster)

    def build_initial_candidates(self) -> list[ChangeSet]:
        with self.cluster.rollback_scope():
            return self.evaluate_cluster(with_candidates=True).candidates

    def evaluate_cluster(self, *, with_candidates: bool) -> Evaluation:
        cluster, target, first_record_index = self.cluster, self._target, self._stage.first_record_index
        cluster.run_until_idle()
        stage_result = self._stage.get_result(explain=False)
        if not stage_result.ok or any(type(record) is PodEvicted for record in cluster.history[first_record_index:]):
            return Evaluation(candidates=self._build_scheduling_candidates() if with_candidates else [])
        node_names = sorted({pod.node for pod in list_active_pods(cluster, target.owner)} - {""})
        runner = ScenarioRunner(cluster, target.namespace)
        self._budget.charge_attempt(len(cluster.store.get_all(Pod)) // _PODS_PER_WRITE)
        uses_reserved_node = False
        for steps in self._list_scenarios(node_names):
            start_revision = cluster.store.revision
            with cluster.rollback_scope():
                failures = set(_iter_failures(cluster, runner.run(steps, explain=False, include_all_services=False)))
                self._budget.charge_attempt(cluster.store.revision - start_revision)
                uses_reserved_node |= target.uses_reserved_node(cluster.history[first_record_index:])
                if not failures <= self._other_failures:
                    if not with_candidates:
                        return Evaluation()
                    candidates = self._build_availability_candidates(steps) + self._build_scheduling_candidates()
                    return Evaluation(candidates=candidates)
        if self._failure.kind is DrillFailureKind.SERVICE_DOWN and len(node_names) < 2:
            return Evaluation(candidates=self._build_availability_candidates(self._steps) if with_candidates else [])
        return Evaluation(_SUCCESS_MESSAGES[self._failure.kind], uses_reserved_node=uses_reserved_node)

    def _list_scenarios(self, node_names: list[str]) -> list[Sequence[Step]]:
        """Return the steps of each scenario to run. A sweep is limited to the scenarios that affect `node_names`."""
        sweep = next((step.target for step in self._steps if step.verb is StepVerb.EACH), None)
        if sweep is None:
            return [self._steps]
        all_nodes = self.cluster.store.get_all(Node)
        nodes = [all_nodes[name] for name in node_names if name in all_nodes]
        expansions = expand_sweep(sweep, nodes) if sweep != "zone" or any(node.zone for node in nodes) else []
        return [
            [expansion if step.verb is StepVerb.EACH else step for step in self._steps]
            for expansion in expansions[:_MAX_SCENARIOS]
        ]

    def _build_scheduling_candidates(self) -> list[ChangeSet]:
        pending_pods = self._target.list_pending_pods()
        candidates = build_candidates(self._target, pending_pods[-1]) if pending_pods else []
        return [changes for changes in candidates if not any(change.kind in _EXCLUDED_KINDS for change in changes)]

    def _build_availability_candidates(self, steps: Sequence[Step]) -> list[ChangeSet]:
        return [(change,) for change in self._propose_availability_changes(steps)]

    def _propose_availability_changes(self, steps: Sequence[Step]) -> Iterator[Change]:
        target, kind = self._target, self._failure.kind
        if kind is DrillFailureKind.PODS_PENDING:
            return
        yield from availability.propose_scale_up(target)
        if kind is DrillFailureKind.DRAIN_BLOCKED:
            yield from availability.propose_budget_relaxations(target)
            return
        disruptions = [step for step in steps if step.verb in NODE_FAULT_VERBS]
        affects_several_nodes = (
            any(len(find_nodes(self.cluster, step.target)) > 1 for step in disruptions)
            or Step(StepVerb.EACH, "zone") in self._steps
        )
        yield from availability.propose_spread_constraint(target, ZONE if affects_several_nodes else HOSTNAME_LABEL)
        if any(step.verb is StepVerb.DRAIN for step in disruptions):
            yield from availability.propose_budget(target)


def _iter_failures(cluster: Cluster, scenario: Scenario) -> Iterator[DrillFailure]:
    for service in scenario.services:
        if service.went_down:
            yield DrillFailure(DrillFailureKind.SERVICE_DOWN, Workload(service.namespace, service.name, service.kind))
    for eviction in scenario.blocked:
        if (pod := cluster.store.get(Pod, eviction.key)) is not None:
            yield DrillFailure(DrillFailureKind.DRAIN_BLOCKED, get_workload(pod, cluster.store.tables))
    for group in scenario.waiting:
        yield DrillFailure(DrillFailureKind.PODS_PENDING, group.workload)


def _find_affected_owner(cluster: Cluster, failure: DrillFailure) -> Object | None:
    """Return the workload of `failure`; for a Service, the first scalable workload that it selects."""
    subject, store = failure.subject, cluster.store
    if failure.kind is not DrillFailureKind.SERVICE_DOWN:
        return find_owner(cluster, subject)
    match_labels = store.get_all(Service)[make_key(subject.namespace, subject.name)].spec.selector
    pods = store.select_pods(subject.namespace, build_selector(match_labels)) if match_labels else []
    owners = (find_owner(cluster, get_workload(pod, store.tables)) for pod in sorted(pods, key=lambda pod: pod.key))
    return next((owner for owner in owners if isinstance(owner, SCALABLE_TYPES)), None)
