"""Connects the scheduler's assume cache to the informers."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from msgspec.structs import replace

from berth.api.meta.objects import Object
from berth.api.types.nodes import Node
from berth.live.client.informer import InformerSet
from berth.live.client.undecodable import UndecodableIndex
from berth.scheduler.assume_cache import AssumeCache
from berth.scheduler.scheduler import Scheduler


class ClusterView(AssumeCache):
    """An assume cache whose changes can be awaited, and in which a node of unknown free capacity takes no pod."""

    def __init__(self, informers: InformerSet, scheduler: Scheduler) -> None:
        super().__init__(scheduler, monotonic)
        self.informers = informers
        self._undecodable = UndecodableIndex()
        self._waiters: dict[tuple[type[Object], str], set[asyncio.Event]] = {}

    def observe_change(self, old: Object | None, new: Object | None) -> None:
        affected_node_names = self._undecodable.update_object(old, new)
        super().observe_change(old, self._restrict_node(new) if type(new) is Node else new)
        for name in affected_node_names:
            if node := self.informers.get_store(Node).get(name):
                super().observe_change(node, self._restrict_node(node))
        changed_object: Any = new or old
        self._notify_waiters(changed_object)

    def forget_object(self, obj: Object) -> None:
        super().forget_object(obj)
        self._notify_waiters(obj)

    async def wait_until(self, predicate: Callable[[], bool], *objects: Object) -> None:
        """Return once `predicate` is true. It is reevaluated after each change to one of `objects`."""
        waiter, object_ids = asyncio.Event(), {(type(obj), obj.key) for obj in objects}
        for object_id in object_ids:
            self._waiters.setdefault(object_id, set()).add(waiter)
        try:
            while not predicate():
                waiter.clear()
                await waiter.wait()
        finally:
            for object_id in object_ids:
                self._waiters[object_id].remove(waiter)
                if not self._waiters[object_id]:
                    del self._waiters[object_id]

    def _notify_waiters(self, obj: Object) -> None:
        for waiter in self._waiters.get((type(obj), obj.key), ()):
            waiter.set()

    def _restrict_node(self, node: Node) -> Node:
        """Allow 0 pods on `node` if its free capacity is unknown. That also stops BestEffort pods and preemption."""
        if not self._undecodable.affects_node(node.key):
            return node
        return replace(node, status=replace(node.status, allocatable=node.allocatable | {"pods": "0"}))
