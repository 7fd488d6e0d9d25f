"""The assume cache: shows the scheduler its own writes before the API server's watch confirms them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from berth.api.meta.objects import Object
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.scheduler.scheduler import Scheduler


def get_filtered_fields(node: Node) -> tuple[object, ...]:
    """Return the fields of `node` that Filter plugins read. A heartbeat changes none of them."""
    return node.spec, node.metadata.labels, node.allocatable


class AssumeCache:
    """Stores the observed objects, and passes them to `scheduler` with the assumed writes applied.

    `clock` returns monotonic seconds.
    """

    def __init__(self, scheduler: Scheduler, clock: Callable[[], float]) -> None:
        self._scheduler, self._clock = scheduler, clock
        self._observed: defaultdict[type[Object], dict[str, Any]] = defaultdict(dict)
        self.pods: dict[str, Pod] = self._observed[Pod]
        self.nodes: dict[str, Node] = self._observed[Node]
        self.assumed_bindings: dict[str, str] = {}  # node names by pod key
        self._assumed_nominations: dict[str, str] = {}  # node names by pod key
        self._assumed_objects: dict[tuple[type[Object], str], list[Object]] = {}  # oldest first
        self._external_binding_times: dict[str, float] = {}  # by node name: when it last got a pod not assumed on it

    def observe_change(self, old: Object | None, new: Object | None) -> None:
        """Apply a watch event, and drop the assumptions that it confirms or contradicts."""
        changed: Any = new or old
        key, model = changed.key, type(changed)
        if new is None:
            del self._observed[model][key]
        else:
            self._observed[model][key] = new
        if isinstance(new, Pod) and not new.node:
            old_nomination = old.status.nominated_node_name if isinstance(old, Pod) else ""
            if old_nomination != new.status.nominated_node_name == self._assumed_nominations.get(key):
                del self._assumed_nominations[key]
            self._update_scheduler(key)
            return
        if model is Pod:
            self._drop_pod_assumptions(key, old, new)
        elif model is Node and new is None:
            self._external_binding_times.pop(key, None)
        if new is None:
            self._assumed_objects.pop((model, key), None)
        if (model, key) not in self._assumed_objects:
            self._scheduler.observe_change(old, new)

    def get_observed[Kind: Object](self, model: type[Kind], key: str) -> Kind | None:
        return self._observed[model].get(key)

    def get_latest_pod(self, pod: Pod) -> Pod | None:
        """Return the last observed version of `pod`, or None if it was deleted or replaced under the same name."""
        latest = self.pods.get(pod.key)
        return latest if latest is not None and latest.metadata.uid == pod.metadata.uid else None

    def get_queued_pod(self, pod: Pod) -> Pod | None:
        """Return `pod` with its assumed nomination, or None if it no longer needs a node."""
        return self._scheduler.queue.pods.get(pod.key) if self.get_latest_pod(pod) else None

    def get_nominated_node(self, pod: Pod) -> str:
        return self._assumed_nominations.get(pod.key, pod.status.nominated_node_name)

    def is_node_unchanged(self, node: Node, since: float) -> bool:
        """Return whether `node` still has the same filtered fields, and has got no external binding after `since`."""
        latest = self.nodes.get(node.key)
        if latest is None or self._external_binding_times.get(node.key, since) > since:
            return False
        return latest is node or get_filtered_fields(latest) == get_filtered_fields(node)

    def assume_pod(self, pod: Pod, node_name: str) -> None:
        """Count `pod` on `node_name` until its binding or deletion is observed, or `forget_pod` is called."""
        self.assumed_bindings[pod.key] = node_name
        self._update_scheduler(pod.key)

    def forget_pod(self, pod: Pod) -> None:
        """Undo `assume_pod`, which requeues `pod`."""
        if self.get_latest_pod(pod) and self.assumed_bindings.pop(pod.key, None):
            self._update_scheduler(pod.key)

    def assume_nomination(self, pod: Pod, node_name: str) -> None:
        """Override the nominatedNodeName of `pod` until that value is observed. An empty `node_name` clears it."""
        self._assumed_nominations[pod.key] = node_name
        self._update_scheduler(pod.key)

    def assume_object(self, obj: Object) -> None:
        """Show the scheduler `obj`, such as an updated claim, until `forget_object` is called or it is deleted.

        Other watch events do not end the assumption, because they may precede the write.
        """
        self._assumed_objects.setdefault((type(obj), obj.key), []).append(obj)
        self._scheduler.observe_change(None, obj)

    def is_object_assumed(self, obj: Object) -> bool:
        return any(assumed is obj for assumed in self._assumed_objects.get((type(obj), obj.key), ()))

    def has_earlier_assumption(self, obj: Object) -> bool:
        """Return whether `obj` is assumed on top of another assumed version of the same object."""
        return self.is_object_assumed(obj) and self._assumed_objects[type(obj), obj.key][0] is not obj

    def forget_object(self, obj: Object) -> None:
        """Undo `assume_object`. The scheduler sees the latest remaining assumption, or else the observed object."""
        if not self.is_object_assumed(obj):
            return
        object_id = type(obj), obj.key
        if remaining := [assumed for assumed in self._assumed_objects.pop(object_id) if assumed is not obj]:
            self._assumed_objects[object_id] = remaining
        self._scheduler.observe_change(obj, remaining[-1] if remaining else self.get_observed(*object_id))

    def _drop_pod_assumptions(self, key: str, old: Any, new: Any) -> None:
        """Handle a pod that is bound, or deleted if `new` is None."""
        self._assumed_nominations.pop(key, None)
        counted_node = self.assumed_bindings.pop(key, None) or (old and old.node)
        if new is not None and new.node != counted_node and new.node in self.nodes:
            self._external_binding_times[new.node] = self._clock()

    def _update_scheduler(self, key: str) -> None:
        pod = self.pods[key]
        if key in self._assumed_nominations:
            pod = replace(pod, status=replace(pod.status, nominated_node_name=self._assumed_nominations[key]))
        if key in self.assumed_bindings:
            pod = replace(pod, node=self.assumed_bindings[key])
        self._scheduler.set_pod(key, pod)
