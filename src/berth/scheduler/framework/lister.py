"""Listers hold the objects, other than nodes and pods, that plugins read. All profiles share them."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, NamedTuple

from berth.api.meta.label_index import SelectorIndex
from berth.api.meta.objects import Object
from berth.api.meta.selectors import EVERYTHING, Selector
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.framework.queueing_hints import ClusterEvent


class RequeueEvent(NamedTuple):
    event: ClusterEvent
    node_name: str = ""
    subjects: Iterable[Hashable] = ()


class Lister:
    kinds: ClassVar[tuple[type[Object], ...]]

    def __init__(self, cache: SchedulerCache) -> None:
        self.cache = cache

    def update_object(self, changed: Any, *, is_deleted: bool) -> RequeueEvent | None:
        """Store or delete `changed`, and return the event that this is for unschedulable pods, if any."""
        return None


class SelectingObjects[Value]:
    """Values for Services or budgets, found by pod labels. To the scheduler, an empty selector selects nothing."""

    def __init__(self) -> None:
        self.index: SelectorIndex[Value] = SelectorIndex()
        self._selectors: dict[str, Selector] = {}

    def set_selector(self, owner: Object, selector: Selector, value: Value) -> None:
        if (old_selector := self._selectors.pop(owner.key, None)) is not None:
            self.index.remove(owner.metadata.namespace, old_selector, owner.key)
        if selector != EVERYTHING:
            self._selectors[owner.key] = selector
            self.index.add(owner.metadata.namespace, selector, owner.key, value)
