"""An index of the LimitRanges, PriorityClasses and RuntimeClasses that admission plugins read."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from berth.api.meta.objects import Object
from berth.api.types.policy import LimitRange, LimitRangeItem, PriorityClass, RuntimeClass
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

POLICY_KINDS: tuple[type[Object], ...] = (LimitRange, PriorityClass, RuntimeClass)
# By (kind, name): a missing class, as inferred from the input pods that use it.
INFERRED_CLASSES = StateTable[tuple[str, str], Object]("inferred_classes")
_POLICY_TABLES = frozenset(policy_type.kind for policy_type in POLICY_KINDS)
_NO_PRIORITY_CLASS = PriorityClass()


class PolicyIndex(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._limit_ranges: dict[str, dict[str, LimitRange]] = {}  # by namespace, then key
        self._default_priority_class = _NO_PRIORITY_CLASS

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {LimitRange: self._observe_limit_ranges, PriorityClass: self._observe_priority_classes}

    def dispatch_policy_changes(self) -> None:
        """Dispatch the store's pending changes if any is to a policy."""
        if not _POLICY_TABLES.isdisjoint(self.store.pending_changes):
            self.cluster.dispatch_changes()

    def get_limits(self, namespace: str) -> Sequence[LimitRangeItem]:
        self.dispatch_policy_changes()
        ranges = self._limit_ranges.get(namespace)
        return [limit for key in sorted(ranges) for limit in ranges[key].spec.limits] if ranges else ()

    def get_default_priority_class(self) -> PriorityClass:
        """Return the lowest global default, or a class without a name and with the value 0."""
        self.dispatch_policy_changes()
        return self._default_priority_class

    def find_class[Kind: Object](self, class_type: type[Kind], name: str) -> Kind | None:
        """Return the class `name`, from the input or inferred. Using an inferred one records an assumption."""
        if (input_class := self.store.get(class_type, name)) is not None:
            return input_class
        if (inferred_class := self.cluster.state[INFERRED_CLASSES].get((class_type.kind, name))) is not None:
            self.cluster.record_assumption(
                f"{class_type.kind} {name} is not listed: it is assumed to be as the listed pods show it."
            )
        return cast(Kind | None, inferred_class)

    def _observe_limit_ranges(self, changes: list[Change[LimitRange]]) -> None:
        for old, new in changes:
            if new is not None:
                self._limit_ranges.setdefault(new.metadata.namespace, {})[new.key] = new
            elif old is not None:
                del self._limit_ranges[old.metadata.namespace][old.key]

    def _observe_priority_classes(self, changes: list[Change[Any]]) -> None:
        defaults = (candidate for candidate in self.store.get_all(PriorityClass).values() if candidate.global_default)
        self._default_priority_class = min(
            defaults, key=lambda candidate: (candidate.value, candidate.key), default=_NO_PRIORITY_CLASS
        )
