"""Queueing hints: the cluster events that could make an unschedulable pod schedulable, and an index of them."""

from collections.abc import Hashable, Iterable, Iterator
from enum import Flag, auto

from msgspec import Struct

from berth.api.meta.label_index import ALL_NAMESPACES, SelectorIndex
from berth.api.meta.selectors import Selector
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Mask
from berth.scheduler.cache.topology import Topology


class ClusterEvent(Flag):
    """A change that needs a hint to requeue a pod. Any other change to a node, or to the pod itself, always does."""

    NONE = 0
    POD_ADDED = auto()  # a pod was assigned to a node
    POD_TERMINATING = auto()  # an assigned pod got a deletionTimestamp; it still holds its resources
    POD_REMOVED = auto()  # an assigned or nominated pod released its node
    NODE_TAINTED = auto()  # a node gained a taint or a cordon, and nothing else changed
    NAMESPACE_CHANGED = auto()
    CLAIM_CHANGED = auto()  # a claim, the volume reserved for one, or an attachment
    STORAGE_CHANGED = auto()  # any other storage object, which may concern every claim
    RESOURCE_CLAIM_CHANGED = auto()  # and no device became free
    DEVICES_CHANGED = auto()  # a device was released, or a slice, class or taint rule changed


class QueueingHint(Struct, frozen=True, cache_hash=True):
    """Requeue a pod after one of `events`. At most one of `subject` and `selector` narrows that."""

    events: ClusterEvent
    subject: Hashable = None  # the event must list this: a node name, a claim key or an anti-affinity term
    selector: Selector | None = None  # the event's pod must match this, in `namespace`
    namespace: str = ALL_NAMESPACES
    nodes: NodeSet | None = None  # the event's node must be one of these


class NodeSet:
    """The nodes that `excluded` does not mark, by name. It stays valid when the node table changes."""

    __slots__ = ("_excluded", "_names")

    def __init__(self, names: Topology, excluded: Mask) -> None:
        self._names, self._excluded = names, excluded

    def __contains__(self, node_name: str) -> bool:
        row = self._names.id_by_value.get(node_name)
        return row is None or not self._excluded[row]


class HintIndex[Subscriber: Hashable]:
    """Finds the subscribers of an event in time proportional to the matches, not to the number of hints."""

    def __init__(self) -> None:
        self._subscribers: dict[QueueingHint, dict[Subscriber, None]] = {}
        self._by_selector: SelectorIndex[QueueingHint] = SelectorIndex()
        self._by_subject: dict[Hashable, dict[QueueingHint, None]] = {}
        # Hints with neither a subject nor a selector are scanned, once for each event type and node.
        self._scanned: set[tuple[ClusterEvent, str]] = set()

    def add_hints(self, subscriber: Subscriber, hints: Iterable[QueueingHint]) -> None:
        for hint in hints:
            if hint not in self._subscribers:
                self._subscribers[hint] = {}
                if hint.selector is not None:
                    self._by_selector.add(hint.namespace, hint.selector, hint, hint)
                else:
                    self._by_subject.setdefault(hint.subject, {})[hint] = None
                    self._scanned.clear()
            self._subscribers[hint][subscriber] = None

    def remove_hints(self, subscriber: Subscriber, hints: Iterable[QueueingHint]) -> None:
        for hint in hints:
            del self._subscribers[hint][subscriber]
            if self._subscribers[hint]:
                continue
            del self._subscribers[hint]
            if hint.selector is not None:
                self._by_selector.remove(hint.namespace, hint.selector, hint)
            else:
                del self._by_subject[hint.subject][hint]
                if not self._by_subject[hint.subject]:
                    del self._by_subject[hint.subject]

    def find_subscribers(
        self, event: ClusterEvent, node_name: str, pod: Pod | None, subjects: Iterable[Hashable]
    ) -> list[Subscriber]:
        """Return each subscriber with a hint for the event. The caller must remove them all."""
        matches = {
            subscriber: None
            for hint in self._find_hints(event, node_name, pod, subjects)
            if event in hint.events and (hint.nodes is None or not node_name or node_name in hint.nodes)
            for subscriber in self._subscribers[hint]
        }
        return list(matches)

    def _find_hints(
        self, event: ClusterEvent, node_name: str, pod: Pod | None, subjects: Iterable[Hashable]
    ) -> Iterator[QueueingHint]:
        if pod is not None and self._by_selector:
            yield from self._by_selector.find_matching(pod.metadata.namespace, pod.metadata.labels)
        for subject in (node_name, *subjects):
            yield from self._by_subject.get(subject, ())
        if (event, node_name) not in self._scanned:
            self._scanned.add((event, node_name))
            yield from self._by_subject.get(None, ())
