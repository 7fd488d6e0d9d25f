"""Classifies each batch of pod changes once, for the controllers that need few of them.

Nearly all changes create, bind or start a pod, and inspecting them costs more than handling them.
"""

from collections.abc import Callable, Mapping
from typing import Any

from berth.api.meta.objects import Object
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.store import Change

type PodHandler = Callable[[list[Pod]], None]
_PENDING_PHASES = ("Pending", "")


class PodInformer(Controller):
    """A batch that contains any other kind of change goes only to `change_handlers`, whole and in order."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.add_handlers: list[PodHandler] = []  # pods that are new to the store, and not terminating
        self.start_handlers: list[
            PodHandler
        ] = []  # Running pods that were Pending and not Ready, with the same metadata
        self.bind_handlers: list[Observer] = []  # bindings that changed the labels of a Pending pod
        self.change_handlers: list[Observer] = []

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Pod: self._dispatch_changes}

    def _dispatch_changes(self, changes: list[Change[Any]]) -> None:
        added_pods, bindings, started_pods = [], [], []
        last_unstarted = None  # pods share status objects, so an identity check skips most calls
        for change in changes:
            old, new = change
            if new is None or new.metadata.deletion_timestamp:
                break
            if old is None:
                added_pods.append(new)
                continue
            old_status, new_status = old.status, new.status
            if not (old_status is last_unstarted or _is_unstarted(old_status)):
                break
            if old.metadata is not new.metadata:
                if old.node or not new.node or old.metadata.uid != new.metadata.uid:
                    break
                bindings.append(change)
            if new_status.phase == "Running":
                last_unstarted = old_status
                started_pods.append(new)
            elif new_status is last_unstarted or _is_unstarted(new_status):
                last_unstarted = new_status
            else:
                break
        else:
            for add_handler in self.add_handlers if added_pods else ():
                add_handler(added_pods)
            for bind_handler in self.bind_handlers if bindings else ():
                bind_handler(bindings)
            for start_handler in self.start_handlers if started_pods else ():
                start_handler(started_pods)
            return
        for change_handler in self.change_handlers:
            change_handler(changes)


def _is_unstarted(status: Any) -> bool:
    """Return whether `status` is Pending with at most one condition, which is not Ready."""
    conditions = status.conditions
    return status.phase in _PENDING_PHASES and (
        not conditions or (len(conditions) == 1 and conditions[0].type != "Ready")
    )
