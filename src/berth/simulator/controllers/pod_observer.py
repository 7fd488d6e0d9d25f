"""Lets an analysis observe every pod write while the cluster runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from berth.api.meta.objects import Object
from berth.api.types.pods import Pod
from berth.simulator.controller import Controller, Observer
from berth.simulator.store import Change


class PodObserver(Controller):
    _observer: Observer | None = None

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Pod: self._forward_changes}

    @contextmanager
    def observe_pods(self, observer: Observer) -> Iterator[None]:
        """Pass the pod changes made inside the `with` block to `observer`."""
        self.cluster.dispatch_changes()
        self._observer = observer
        try:
            yield
            self.cluster.dispatch_changes()
        finally:
            self._observer = None

    def _forward_changes(self, changes: list[Change[Pod]]) -> None:
        if self._observer is not None:
            self._observer(changes)
