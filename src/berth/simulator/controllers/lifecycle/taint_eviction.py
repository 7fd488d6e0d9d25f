"""The taint eviction controller: deletes pods that do not, or no longer, tolerate a NoExecute taint of their node."""

from collections.abc import Mapping
from math import inf

from berth.api.disruption_reasons import DELETION_BY_TAINT_MANAGER
from berth.api.meta.objects import Object
from berth.api.types.nodes import NO_EXECUTE, Node, Taint, Toleration, find_toleration
from berth.api.types.pods import Pod
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.history import Event
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

_DEADLINES = StateTable[str, tuple[str, float, str]]("taint_eviction_deadlines")  # pod key to (uid, deadline, reason)
MAX_TOLERATION_SECONDS = 366 * 24 * 3600  # a longer toleration is treated as unlimited


def get_min_toleration_seconds(tolerations: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> tuple[float, Taint]:
    """Return the minimum tolerationSeconds over `taints`, and its taint: -1 if untolerated, inf if unlimited."""

    def get_toleration_seconds(taint: Taint) -> float:
        toleration = find_toleration(taint, tolerations)
        if toleration is None:
            return -1  # sorts before a toleration of 0 seconds
        return inf if toleration.toleration_seconds is None else max(toleration.toleration_seconds, 0)

    strictest_taint = min(taints, key=get_toleration_seconds)
    return get_toleration_seconds(strictest_taint), strictest_taint


class TaintEvictionController(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._taints: dict[str, tuple[Taint, ...]] = {}  # only the nodes that have NoExecute taints

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Node: self._observe_nodes, Pod: self._observe_pods}

    def _observe_nodes(self, changes: list[Change[Node]]) -> None:
        for old, new in changes:
            if old is None and new is not None and not new.spec.taints:
                continue
            name = (new or old or Node()).key
            taints = tuple([taint for taint in new.spec.taints if taint.effect == NO_EXECUTE]) if new else ()
            if taints != self._taints.pop(name, ()):
                self.dirty_keys.update(dict.fromkeys(pod.key for pod in self.store.list_node_pods(name)))
            if taints:
                self._taints[name] = taints

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        if not self._taints:
            return
        for old, new in changes:
            if new is None:
                if old is not None and old.key in self.cluster.state[_DEADLINES]:
                    self.dirty_keys[old.key] = None
            elif new.node in self._taints and (old is None or old.node != new.node or old.spec is not new.spec):
                self.dirty_keys[new.key] = None

    def reconcile(self, key: str) -> None:
        pod, now = self.store.get(Pod, key), self.cluster.now
        if pod is None or pod.terminating or pod.node not in self._taints:
            self._cancel_eviction(key, pod)
            return
        toleration_seconds, taint = get_min_toleration_seconds(pod.spec.tolerations, self._taints[pod.node])
        if toleration_seconds > MAX_TOLERATION_SECONDS:
            self._cancel_eviction(key, pod)
            return
        uid, deadline, detail = self.cluster.state[_DEADLINES].get(key, (None, now, ""))
        if toleration_seconds < 0:
            deadline, detail = now, f"it does not tolerate the taint {taint}"
        elif uid != pod.metadata.uid:  # once set, a deadline is neither shortened nor extended
            deadline, detail = (
                now + toleration_seconds,
                f"it tolerates the taint {taint} for {toleration_seconds:.0f} s",
            )
            self.cluster.state.set(_DEADLINES, key, (pod.metadata.uid, deadline, detail))
        if now < deadline:
            self.requeue_at(key, deadline)
            return
        self._cancel_eviction(key, None)
        self._record_event(pod, f"Marking for deletion Pod {key}")
        if pod.finished:
            operations.delete_object(self.cluster, pod)
        else:
            operations.disrupt_pod(
                self.cluster, pod, DELETION_BY_TAINT_MANAGER, "Taint manager: deleting due to NoExecute taint", detail
            )

    def _cancel_eviction(self, key: str, pod: Pod | None) -> None:
        """Cancel the pending eviction of `key`, and record an Event if `pod` is given and not terminating."""
        if key in self.cluster.state[_DEADLINES]:
            self.cluster.state.delete(_DEADLINES, key)
            self.requeue_at(key, None)
            if pod is not None and not pod.terminating:
                self._record_event(pod, f"Cancelling deletion of Pod {key}")

    def _record_event(self, pod: Pod, message: str) -> None:
        event = Event(self.cluster.now, pod, "TaintManagerEviction", message, "taint-eviction-controller")
        self.cluster.history.append(event)
