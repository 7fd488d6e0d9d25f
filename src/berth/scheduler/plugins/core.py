"""The plugins that have little or no logic of their own, and that a configuration may still name."""

from berth.api.types.pods import Pod
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import ExtensionPoint, Plugin


class SchedulingGates(Plugin):
    name = "SchedulingGates"
    extension_points = ExtensionPoint.PRE_ENQUEUE

    def is_gated(self, pod: Pod) -> bool:
        return bool(pod.spec.scheduling_gates)


class NodeName(Plugin):
    name = "NodeName"
    extension_points = ExtensionPoint.FILTER

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        """A pod with `spec.nodeName` is already bound, so there is nothing to filter."""


class PrioritySort(Plugin):
    """`SchedulingQueue` implements this."""

    name = "PrioritySort"


class DefaultBinder(Plugin):
    """`binding.Writer` implements this."""

    name = "DefaultBinder"
