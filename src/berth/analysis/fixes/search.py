"""Best-first search for the cheapest change sets that meet a goal, each reduced to the changes that it needs."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import count, islice
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from berth.analysis.fixes.changes import ChangeKind, ChangeSet, Cost, build_actions, deduplicate_changes, sum_costs
from berth.analysis.fixes.commands import Action, ChangeRejectedError, format_shell_command
from berth.analysis.results import Fix
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.cluster import Cluster

MAX_FIXES = 3
_MAX_CANDIDATES = 30  # attempted per goal
_MIN_ATTEMPTS = 4  # even for a workload so large that one attempt exhausts the budget
_BISECTION_ATTEMPTS = 8  # the estimated number needed to minimize the levels of a fix
_MAX_CHANGES_PER_FIX = 6
_MAX_EXTENSIONS = 6  # per failed candidate
_OVERHEAD_WRITES_PER_ATTEMPT = 20
# These give a pod access to more nodes. The cost of a toleration already includes Cost.RESERVED_NODE.
_NODE_ACCESS_KINDS = (
    ChangeKind.REMOVE_NODE_CONSTRAINT,
    ChangeKind.PREFER_NODE_AFFINITY,
    ChangeKind.ALLOW_NODE_LABEL_VALUE,
    ChangeKind.LABEL_NODE,
    ChangeKind.UNCORDON_NODE,
    ChangeKind.ADD_NODES,
)


class Evaluation(Struct, frozen=True):
    """The result of one attempt."""

    success_message: str = ""  # empty if the goal is not met
    candidates: list[ChangeSet] = []  # on failure: further changes that may resolve the remaining failure reasons
    uses_reserved_node: bool = False  # whether a pod was bound to a node that is reserved for other workloads


class FixGoal(ABC):
    """A condition on `cluster` that a fix must establish."""

    cluster: Cluster

    @abstractmethod
    def build_initial_candidates(self) -> list[ChangeSet]: ...

    def apply_changes(self, changes: ChangeSet) -> list[Action]:
        """Simulate `changes` inside the caller's rollback scope. Raises ChangeRejectedError or StatusError."""
        actions = build_actions(self.cluster, changes)
        for action in actions:
            action.simulate(self.cluster)
        return actions

    @abstractmethod
    def evaluate_cluster(self, *, with_candidates: bool) -> Evaluation:
        """Check the goal after `apply_changes`, in the same scope. Set `candidates` only if `with_candidates`."""


class VerifiedFix(Struct, frozen=True):
    """A change set that met its goal in simulation."""

    changes: ChangeSet
    actions: list[Action]
    success_message: str
    uses_reserved_node: bool

    @property
    def cost(self) -> float:
        return sum_costs(self.changes)

    def to_fix(self, subject: str, kube_context: str | None = None) -> Fix:
        *leading_summaries, last_summary = (change.summary for change in self.changes)
        summary = f"{', '.join(leading_summaries)}, and {last_summary}" if leading_summaries else last_summary
        side_effects = dict.fromkeys(action.side_effect for action in self.actions if action.side_effect)
        return Fix(
            summary=summary[0].upper() + summary[1:],
            command=format_shell_command(self.actions, kube_context),
            gives_up=" ".join(dict.fromkeys(change.trade_off for change in self.changes if change.trade_off)),
            effects=[*side_effects, self.success_message],
            cures=subject,
        )


class Offer(NamedTuple):
    """A fix as it is displayed, and the changes that it describes."""

    changes: ChangeSet
    fix: Fix


class SearchBudget:
    """Limits a search by simulated writes rather than time, so that its results are deterministic."""

    def __init__(self, max_writes: int, extra_writes_per_attempt: int = 0) -> None:
        self.remaining_writes = max_writes
        self._overhead_writes = _OVERHEAD_WRITES_PER_ATTEMPT + extra_writes_per_attempt

    def charge_attempt(self, write_count: int) -> None:
        self.remaining_writes -= self._overhead_writes + write_count

    @property
    def is_exhausted(self) -> bool:
        return self.remaining_writes <= 0


class FixSearch:
    def __init__(self, goal: FixGoal, budget: SearchBudget) -> None:
        self._goal, self._budget = goal, budget
        self._frontier: list[tuple[float, int, ChangeSet]] = []  # a heap by cost, then by insertion order
        self._enqueued: set[frozenset[str]] = set()  # change keys
        self._failed: set[frozenset[tuple[str, int]]] = set()  # change keys and levels
        self._sequence_numbers = count()

    def find_fixes(self) -> list[VerifiedFix]:
        """Return up to MAX_FIXES fixes, cheapest first. Unsafe ones are returned only if there is no other."""
        fixes: list[VerifiedFix] = []
        self._enqueue_candidates((), self._goal.build_initial_candidates())
        for candidate in islice(self._pop_candidates(fixes), _MAX_CANDIDATES):
            writes_before = self._budget.remaining_writes
            fix, extensions = self._verify_changes(candidate, with_extensions=True)
            # Without the budget to bisect afterwards, the maximum levels would be offered as they are.
            attempt_writes = writes_before - self._budget.remaining_writes
            can_bisect = attempt_writes * _BISECTION_ATTEMPTS < self._budget.remaining_writes
            if fix is None and can_bisect and (maximized := _maximize_levels(candidate)) != candidate:
                fix, maximized_extensions = self._verify_changes(maximized, with_extensions=True)
                extensions = maximized_extensions or extensions
            if fix is None:
                self._enqueue_candidates(candidate, sorted(extensions, key=sum_costs), _MAX_EXTENSIONS)
                continue
            fix = self._minimize_levels(self._remove_redundant_changes(fix), is_estimate=fix.changes == candidate)
            fix = _penalize_reserved_node(fix)
            if not _is_subsumed(fix.changes, fixes):
                fixes.append(fix)
        safe_fixes = [fix for fix in fixes if fix.cost < Cost.UNSAFE]
        return sorted(safe_fixes or fixes, key=attrgetter("cost"))[:MAX_FIXES]

    def _pop_candidates(self, fixes: list[VerifiedFix]) -> Iterator[ChangeSet]:
        """Yield the cheapest candidate for as long as one can improve `fixes`, which the caller extends meanwhile."""
        while self._frontier and (safe_count := sum(fix.cost < Cost.RESERVED_NODE for fix in fixes)) < MAX_FIXES:
            if self._budget.is_exhausted and (safe_count or len(self._failed) + len(fixes) >= _MIN_ATTEMPTS):
                return
            cost, _, candidate = heapq.heappop(self._frontier)
            if (fixes and cost >= Cost.UNSAFE) or (len(fixes) >= MAX_FIXES and cost >= Cost.RESERVED_NODE):
                return
            if not _is_subsumed(candidate, fixes):
                yield candidate

    def _enqueue_candidates(
        self, base: ChangeSet, extensions: Iterable[ChangeSet], max_count: int | None = None
    ) -> None:
        """Enqueue `base` combined with each of `extensions`, up to `max_count` new candidates."""
        candidates = (deduplicate_changes((*base, *extension)) for extension in extensions)
        candidate_by_keys = {frozenset(change.key for change in candidate): candidate for candidate in candidates}
        new_keys = [
            keys for keys in candidate_by_keys if keys not in self._enqueued and 0 < len(keys) <= _MAX_CHANGES_PER_FIX
        ]
        for keys in new_keys[:max_count]:
            self._enqueued.add(keys)
            candidate = candidate_by_keys[keys]
            heapq.heappush(self._frontier, (sum_costs(candidate), next(self._sequence_numbers), candidate))

    def _verify_changes(
        self, changes: ChangeSet, *, with_extensions: bool = False
    ) -> tuple[VerifiedFix | None, list[ChangeSet]]:
        """Simulate and roll back `changes`. Return the fix, or None and, if `with_extensions`, the changes to add."""
        cluster, signature = self._goal.cluster, frozenset((change.key, change.level) for change in changes)
        if not with_extensions and signature in self._failed:
            return None, []
        start_revision = cluster.store.revision
        with cluster.rollback_scope():
            try:
                actions = self._goal.apply_changes(changes)
                evaluation = self._goal.evaluate_cluster(with_candidates=with_extensions)
            except ChangeRejectedError, StatusError:
                evaluation = Evaluation()
            self._budget.charge_attempt(cluster.store.revision - start_revision)
        if evaluation.success_message:
            return VerifiedFix(changes, actions, evaluation.success_message, evaluation.uses_reserved_node), []
        self._failed.add(signature)
        return None, evaluation.candidates

    def _remove_redundant_changes(self, fix: VerifiedFix) -> VerifiedFix:
        """Return `fix` reduced until each of its changes is necessary. This ignores the budget."""
        for omitted_change in sorted(fix.changes, key=lambda change: -change.cost) if len(fix.changes) > 1 else ():
            reduced_fix, _ = self._verify_changes(
                tuple(change for change in fix.changes if change is not omitted_change)
            )
            if reduced_fix is not None:
                return self._remove_redundant_changes(reduced_fix)
        return fix

    def _minimize_levels(self, fix: VerifiedFix, *, is_estimate: bool) -> VerifiedFix:
        """Return `fix` with each parameter bisected to the lowest level that meets the goal.

        If `is_estimate`, the levels came from a generator and are probably minimal, so the next lower is tried first.
        """
        for index, change in enumerate(fix.changes):
            failing_level, passing_level = -1, change.level
            level = passing_level - 1 if is_estimate else passing_level // 2
            while change.parameter_range and passing_level - failing_level > 1 and not self._budget.is_exhausted:
                variant = change.parameter_range.build_change(level)
                lower_fix, _ = self._verify_changes((*fix.changes[:index], variant, *fix.changes[index + 1 :]))
                if lower_fix is None:
                    failing_level = level
                else:
                    fix, passing_level = lower_fix, level
                level = (failing_level + passing_level) // 2
        return self._remove_redundant_changes(fix)


def _penalize_reserved_node(fix: VerifiedFix) -> VerifiedFix:
    """Add Cost.RESERVED_NODE if `fix` used such a node. Only simulation shows where a changed selector places pods."""
    access_change = next((change for change in fix.changes if change.kind in _NODE_ACCESS_KINDS), None)
    if access_change is None or not fix.uses_reserved_node or fix.cost >= Cost.RESERVED_NODE:
        return fix
    trade_off = f"{access_change.trade_off} The pod then uses capacity on a node that is reserved for other workloads."
    penalized_change = replace(access_change, cost=access_change.cost + Cost.RESERVED_NODE, trade_off=trade_off)
    return replace(
        fix, changes=tuple(penalized_change if change is access_change else change for change in fix.changes)
    )


def _maximize_levels(changes: ChangeSet) -> ChangeSet:
    return tuple(
        change
        if (variants := change.parameter_range) is None or change.level == variants.level_count - 1
        else variants.build_change(variants.level_count - 1)
        for change in changes
    )


def _is_subsumed(changes: ChangeSet, fixes: list[VerifiedFix]) -> bool:
    """Return whether `changes` include every change category of one of `fixes`.

    A fix that uses a reserved node is compared by key instead, so that it does not exclude a safe fix for another node.
    """
    for fix in fixes:
        get_identity = attrgetter("key" if sum_costs(changes) < Cost.RESERVED_NODE <= fix.cost else "category")
        if set(map(get_identity, changes)) >= set(map(get_identity, fix.changes)):
            return True
    return False
