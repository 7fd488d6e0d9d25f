"""The disruption controller: maintains the status of each PodDisruptionBudget."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from berth.api.meta.label_index import SelectorIndex
from berth.api.meta.objects import Condition, Object, OwnerReference, find_condition, make_key
from berth.api.meta.selectors import compile_selector
from berth.api.types.pods import Pod
from berth.api.types.policy import BudgetStatus, PodDisruptionBudget
from berth.api.types.workloads import Deployment, ReplicaSet, ReplicationController, StatefulSet
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.missing_owners import PENDING_REPLACEMENT_COUNTS
from berth.simulator.controllers.pod_control import resolve_int_or_percent
from berth.simulator.kubelet.pod_status import is_unreported
from berth.simulator.store import Change
lazy from berth.simulator.apiserver.scale_subresources import find_scale_support, get_custom_replicas

_SCALABLE_KINDS = {model.kind: model for model in (Deployment, ReplicaSet, ReplicationController, StatefulSet)}
_SYNC_FAILED = "SyncFailed"


class _SelectedPods:
    """The pods that one budget selects. Adding a pod is idempotent."""

    def __init__(self) -> None:
        self.pods: dict[str, tuple[bool, bool, OwnerReference | None]] = {}  # (is_healthy, is_active, owner)
        self.healthy_count = 0
        self.count_by_owner: Counter[OwnerReference | None] = Counter()
        self.active_by_owner: Counter[OwnerReference | None] = Counter()

    def add(self, pod: Pod) -> bool:
        """Add or update `pod`, and return whether the counts changed."""
        is_live, owner = not pod.terminating, pod.metadata.controller
        is_healthy = is_live and (pod.ready or (bool(pod.node) and not pod.status.conditions and is_unreported(pod)))
        is_active = is_live and not pod.finished
        if self.pods.get(pod.key) == (is_healthy, is_active, owner):
            return False
        self.discard(pod.key)
        self.pods[pod.key] = is_healthy, is_active, owner
        self.healthy_count += is_healthy
        self.count_by_owner[owner] += 1
        self.active_by_owner[owner] += is_active
        return True

    def discard(self, key: str) -> None:
        if (entry := self.pods.pop(key, None)) is not None:
            is_healthy, is_active, owner = entry
            self.healthy_count -= is_healthy
            self.count_by_owner[owner] -= 1
            self.active_by_owner[owner] -= is_active
            if not self.count_by_owner[owner]:
                del self.count_by_owner[owner], self.active_by_owner[owner]


class DisruptionController(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._index: SelectorIndex[str] = SelectorIndex()
        self._selected_pods: dict[str, _SelectedPods] = {}
        self._keys_with_input_status: set[str] = set()  # that status is kept until an input pod changes
        self._input_failures: dict[str, str] = {}  # by uid: the message of each SyncFailed budget in the input

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {PodDisruptionBudget: self._observe_budgets, Pod: self._observe_pods}

    def list_matching_budgets(self, pod: Pod) -> list[PodDisruptionBudget]:
        """Return the budgets that select `pod`, with up-to-date statuses."""
        if not self.store.get_all(PodDisruptionBudget):
            return []
        self.cluster.dispatch_changes()
        keys = sorted(self._index.find_matching(pod.metadata.namespace, pod.metadata.labels))
        for key in keys:
            self.reconcile(key)
        return [self.store.get_all(PodDisruptionBudget)[key] for key in keys]

    def _observe_budgets(self, changes: list[Change[PodDisruptionBudget]]) -> None:
        for old, new in changes:
            if old is None or new is None or old.spec.selector != new.spec.selector:
                if old is not None:
                    self._index.remove(old.metadata.namespace, compile_selector(old.spec.selector), old.key)
                    del self._selected_pods[old.key]
                if new is not None:
                    selector, selected_pods = compile_selector(new.spec.selector), _SelectedPods()
                    self._index.add(new.metadata.namespace, selector, new.key, new.key)
                    self._selected_pods[new.key] = selected_pods
                    for pod in self.store.select_pods(new.metadata.namespace, selector):
                        selected_pods.add(pod)
            if old is None and new is not None and not self.cluster.in_rollback_scope:
                allowed_condition = find_condition(new.status.conditions, "DisruptionAllowed")
                if allowed_condition is not None and allowed_condition.reason == _SYNC_FAILED:
                    self._input_failures[new.metadata.uid] = (
                        allowed_condition.message or "its listed status is SyncFailed"
                    )
            if old is None and new is not None and new.status.expected_pods:
                self._keys_with_input_status.add(new.key)
            elif new is not None and (old is None or old.spec is not new.spec):
                self.dirty_keys[new.key] = None

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        if not self._selected_pods:
            return
        for old, new in changes:
            if old is not None and (new is None or old.metadata.labels is not new.metadata.labels):
                for key in self._index.find_matching(old.metadata.namespace, old.metadata.labels):
                    self._selected_pods[key].discard(old.key)
                    self.dirty_keys[key] = None
            if new is not None:
                for key in self._index.find_matching(new.metadata.namespace, new.metadata.labels):
                    if self._selected_pods[key].add(new) and (
                        old is not None or key not in self._keys_with_input_status
                    ):
                        self.dirty_keys[key] = None

    def reconcile(self, key: str) -> None:
        if not self.cluster.in_rollback_scope:
            self._keys_with_input_status.discard(key)
        if (budget := self.store.get(PodDisruptionBudget, key)) is not None:
            status = self._build_status(budget, self._selected_pods[key])
            if status != budget.status:
                self.store.put(replace(budget, status=status))

    def _build_status(self, budget: PodDisruptionBudget, selected: _SelectedPods) -> BudgetStatus:
        spec, generation = budget.spec, budget.metadata.generation
        if spec.max_unavailable is None and not isinstance(spec.min_available, str):
            expected_count = 0 if spec.min_available is None else len(selected.pods)
            desired_count = spec.min_available or 0
        elif sync_failure := self._find_sync_failure(budget, selected):
            conditions = self._build_conditions(budget, _SYNC_FAILED, sync_failure)
            return replace(budget.status, disruptions_allowed=0, observed_generation=generation, conditions=conditions)
        else:
            expected_count = self._count_expected_pods(budget, selected)
            if spec.max_unavailable is not None:
                desired_count = max(
                    expected_count - resolve_int_or_percent(spec.max_unavailable, expected_count, 0, round_up=True), 0
                )
            else:
                desired_count = resolve_int_or_percent(spec.min_available, expected_count, 0, round_up=True)
        allowed_count = max(selected.healthy_count - desired_count, 0) if expected_count else 0
        conditions = self._build_conditions(budget, "SufficientPods" if allowed_count else "InsufficientPods")
        return BudgetStatus(
            allowed_count, selected.healthy_count, desired_count, expected_count, {}, generation, conditions
        )

    def _find_sync_failure(self, budget: PodDisruptionBudget, selected: _SelectedPods) -> str:
        """Return why the scale of some pod's owner cannot be read, or "" if all can."""
        input_failure = self._input_failures.get(budget.metadata.uid, "")
        for owner in selected.count_by_owner:
            if owner is None or self._find_scalable_owner(budget.metadata.namespace, owner):
                continue
            if (
                owner.kind in _SCALABLE_KINDS
                and owner.api_version == _SCALABLE_KINDS[owner.kind].group_version
                and not input_failure
            ):
                continue
            support = find_scale_support(self.store, owner)
            if support is not None and support.replicas_path is None:
                return f"{support.resource} does not implement the scale subresource"
            if input_failure:
                return input_failure
            if support is None and not budget.status.expected_pods:
                self.cluster.record_assumption(
                    f"The CustomResourceDefinition of {owner.kind} is not listed, so it is assumed to have the scale "
                    f"subresource that PodDisruptionBudget {budget.key} requires."
                )
        return ""

    def _count_expected_pods(self, budget: PodDisruptionBudget, selected: _SelectedPods) -> int:
        """Return expectedPods: the sum of the replicas of the controllers of the pods in `selected`.

        A missing controller counts its active pods and pending replacements. If all are missing, the result is at
        least the value in the status of `budget`.
        """
        namespace, has_input_owner = budget.metadata.namespace, False
        scales: dict[tuple[str, str], int] = {}
        for owner, active_count in selected.active_by_owner.items():
            if owner is None:
                continue
            controller = self._find_scalable_owner(namespace, owner)
            if isinstance(controller, ReplicaSet) and (parent := controller.metadata.controller):
                controller = self._find_scalable_owner(namespace, parent) or controller
            if controller is None and (replicas := get_custom_replicas(self.store, namespace, owner)) is not None:
                scales[owner.kind, owner.name], has_input_owner = replicas, True
            elif controller is None:
                pending_count = self.cluster.state[PENDING_REPLACEMENT_COUNTS].get(owner.uid, 0)
                scales[owner.kind, owner.name] = active_count + pending_count
            else:
                scales[controller.kind, controller.metadata.name] = controller.spec.replicas
                has_input_owner = True
        return max(sum(scales.values()), budget.status.expected_pods if scales and not has_input_owner else 0)

    def _find_scalable_owner(
        self, namespace: str, owner: OwnerReference
    ) -> Deployment | ReplicaSet | ReplicationController | StatefulSet | None:
        if owner.kind not in _SCALABLE_KINDS:
            return None
        return self.store.tables[owner.kind].get(make_key(namespace, owner.name))

    def _build_conditions(self, budget: PodDisruptionBudget, reason: str, message: str = "") -> tuple[Condition, ...]:
        old = find_condition(budget.status.conditions, "DisruptionAllowed")
        if old is not None and old.reason == reason and (old.message or not message):
            return budget.status.conditions
        value = str(reason == "SufficientPods")
        return (Condition("DisruptionAllowed", value, reason, message, self.cluster.timestamp),)
