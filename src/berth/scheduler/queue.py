"""The scheduling queue: pods leave by priority, then by arrival.

An unschedulable pod waits until an event matches one of its queueing hints. Equivalent pods wait as one group, and
an event activates only the group's first pod. The next is activated when that one has been popped and not requeued
as unschedulable, so an event that makes no pod schedulable costs one attempt, regardless of the replica count.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING

from berth.api.types.pods import Pod
from berth.scheduler.framework.queueing_hints import ClusterEvent, HintIndex, QueueingHint

if TYPE_CHECKING:
    from random import Random

type _Entry = tuple[int, int, str]  # negated priority, sequence number, pod key


class _Group:
    """Unschedulable pods with one signature."""

    __slots__ = ("hints", "pod", "sequence_numbers")

    def __init__(self, pod: Pod) -> None:
        self.pod = pod  # keeps the spec alive, whose id is part of the signature
        self.sequence_numbers: OrderedDict[str, int] = OrderedDict()  # by pod key
        self.hints: tuple[QueueingHint, ...] | None = None  # None once an event has matched


class SchedulingQueue:
    """Each of `pods` is active, unschedulable, or neither: gated, or in flight with whoever popped it.

    With `shuffler`, pods of equal priority leave in a random order.
    """

    def __init__(self, is_gated: Callable[[Pod], bool], shuffler: Random | None = None) -> None:
        self._is_gated, self._shuffler = is_gated, shuffler
        self.pods: dict[str, Pod] = {}
        self._active: dict[str, int] = {}  # sequence numbers by pod key
        # Most pods arrive in the order that they leave, and need no heap. Both may hold stale entries.
        self._fifo: deque[_Entry] = deque()
        self._heap: list[_Entry] = []
        self._last_sequence_number = 0
        self._groups: dict[Hashable, _Group] = {}
        self._signatures: dict[str, Hashable] = {}  # of unschedulable pods
        self._probes: dict[str, Hashable] = {}  # active pods that represent a group, with its signature
        self._popped_probe: tuple[str, int, Hashable] | None = None  # pod key, sequence number, signature
        self._deferred: list[Hashable] = []  # groups to activate once no other pod is active
        self._index: HintIndex[Hashable] | None = None  # built on demand, which keeps `copy` cheap

    def __len__(self) -> int:
        return len(self._active)

    @property
    def has_unschedulable(self) -> bool:
        return bool(self._groups)

    def push(self, pod: Pod) -> None:
        key = pod.key
        self.pods[key] = pod
        if key not in self._active and not self._is_gated(pod):
            if self._shuffler is not None:
                self._last_sequence_number = self._shuffler.getrandbits(48)
            if self._groups:
                self._leave_group(key)
            self._last_sequence_number = self._active[key] = sequence_number = self._last_sequence_number + 1
            entry = (-(pod.spec.priority or 0), sequence_number, key)
            if self._fifo and entry < self._fifo[-1]:
                heapq.heappush(self._heap, entry)
            else:
                self._fifo.append(entry)

    def pop(self) -> Pod | None:
        if self._popped_probe is not None:
            self._activate_probe(self._popped_probe[2])
            self._popped_probe = None
        if self._deferred and not self._active:
            for signature in self._deferred:
                self._activate_probe(signature)
            self._deferred = []
        fifo, heap = self._fifo, self._heap
        while fifo or heap:
            _, sequence_number, key = (
                heapq.heappop(heap) if heap and (not fifo or heap[0] < fifo[0]) else fifo.popleft()
            )
            if self._active.get(key) == sequence_number:
                del self._active[key]
                if key in self._probes:
                    self._popped_probe = key, sequence_number, self._probes.pop(key)
                return self.pods[key]
        return None

    def add_unschedulable(self, key: str, signature: Hashable, hints: tuple[QueueingHint, ...]) -> None:
        """Keep the pod `key`, whose attempt has just failed, until an event matches one of `hints`."""
        if key not in self.pods or key in self._active:
            return
        self._leave_group(key)
        self._signatures[key] = signature
        group = self._groups.get(signature) or self._groups.setdefault(signature, _Group(self.pods[key]))
        if self._popped_probe is not None and self._popped_probe[::2] == (key, signature):
            group.sequence_numbers[key] = self._popped_probe[1]
            group.sequence_numbers.move_to_end(key, last=False)
        else:
            self._last_sequence_number = group.sequence_numbers[key] = self._last_sequence_number + 1
        self._set_hints(signature, hints)

    def remove(self, key: str) -> None:
        if self.pods.pop(key, None) is not None:
            self._active.pop(key, None)
            if self._groups:
                self._leave_group(key)
            if key in self._probes:
                self._activate_probe(self._probes.pop(key))

    def handle_event(
        self, event: ClusterEvent, node_name: str = "", pod: Pod | None = None, subjects: Iterable[Hashable] = ()
    ) -> None:
        """Requeue the pods that have a hint for `event`, which concerns `node_name`, `pod` and `subjects`."""
        if not self._groups:
            return
        if self._index is None:
            self._index = HintIndex()
            for signature, group in self._groups.items():
                self._index.add_hints(signature, group.hints or ())
        for signature in self._index.find_subscribers(event, node_name, pod, subjects):
            self._set_hints(signature, None)
            if event is ClusterEvent.POD_ADDED:  # every placement is one, so these wait for the end of the batch
                self._deferred.append(signature)
            else:
                self._activate_probe(signature)

    def requeue_all(self) -> None:
        self._index = None
        for signature, group in list(self._groups.items()):
            if group.hints is not None:
                group.hints = None
                self._activate_probe(signature)

    def copy(self) -> SchedulingQueue:
        clone = SchedulingQueue(self._is_gated, self._shuffler)
        clone.pods, clone._active = self.pods.copy(), self._active.copy()
        clone._fifo, clone._heap = self._fifo.copy(), self._heap.copy()
        clone._last_sequence_number, clone._popped_probe = self._last_sequence_number, self._popped_probe
        clone._signatures, clone._probes = self._signatures.copy(), self._probes.copy()
        clone._deferred = self._deferred.copy()
        for signature, group in self._groups.items():
            cloned_group = clone._groups[signature] = _Group(group.pod)
            cloned_group.sequence_numbers, cloned_group.hints = group.sequence_numbers.copy(), group.hints
        return clone

    def _activate_probe(self, signature: Hashable) -> None:
        """Activate the group's first pod, unless the group was removed or is waiting for an event again."""
        group = self._groups.get(signature)
        if group is not None and group.hints is None:
            key, sequence_number = next(iter(group.sequence_numbers.items()))
            self._leave_group(key)
            self._active[key], self._probes[key] = sequence_number, signature
            heapq.heappush(self._heap, (-self.pods[key].priority, sequence_number, key))

    def _leave_group(self, key: str) -> None:
        if (signature := self._signatures.pop(key, None)) is not None:
            sequence_numbers = self._groups[signature].sequence_numbers
            del sequence_numbers[key]
            if not sequence_numbers:
                self._set_hints(signature, None)
                del self._groups[signature]

    def _set_hints(self, signature: Hashable, hints: tuple[QueueingHint, ...] | None) -> None:
        group = self._groups[signature]
        if self._index is not None and hints is not group.hints:
            self._index.remove_hints(signature, group.hints or ())
            self._index.add_hints(signature, hints or ())
        group.hints = hints
