"""The binding cycle: from a scheduling result to writes. The simulator and `berth run` differ only in their writer."""

from typing import Protocol

from msgspec import Struct

from berth.api.types.pods import Pod
from berth.scheduler.framework.results import ObjectWrite, Preemption, Reservation, ScheduleResult
from berth.scheduler.scheduler import Scheduler

UNSCHEDULABLE, SCHEDULER_ERROR = "Unschedulable", "SchedulerError"


class FailureStatus(Struct, frozen=True):
    """The PodScheduled=False condition and the nomination that a pod should have."""

    reason: str
    message: str
    nominated_node: str


class Writer(Protocol):
    """Executes the writes of a result. Each method shows its effect on pods to the scheduler before it returns."""

    def bind_pod(self, pod: Pod, node_name: str, reservations: tuple[Reservation, ...]) -> None:
        """Write `reservations`, then the binding. If either fails, undo the reservations and requeue `pod`."""

    def evict_victims(self, pod: Pod, preemption: Preemption) -> None:
        """Set the DisruptionTarget condition on each victim, and delete those that are not terminating."""

    def write_objects(self, pod: Pod, writes: tuple[ObjectWrite, ...]) -> None:
        """Execute the PostFilter writes for `pod`. Their effect may reach the scheduler later, as an object change."""

    def clear_nomination(self, pod: Pod) -> None: ...

    def write_failure(self, pod: Pod, status: FailureStatus) -> None: ...


def commit_result(scheduler: Scheduler, writer: Writer, pod: Pod, result: ScheduleResult) -> None:
    """Have `writer` execute `result` for `pod`, and return an unschedulable pod to the queue."""
    if result.node is not None:
        writer.bind_pod(pod, result.node, result.reservations)
        return
    if result.is_gated:
        scheduler.add_unschedulable(pod.key, result)
        return
    if result.writes:
        writer.write_objects(pod, result.writes)
    nominated_node = "" if result.clears_nomination else pod.status.nominated_node_name
    if result.preemption is not None:
        nominated_node = result.preemption.node
        writer.evict_victims(pod, result.preemption)
        for displaced_pod in result.preemption.displaced:
            writer.clear_nomination(displaced_pod)
    reason = SCHEDULER_ERROR if result.is_error else UNSCHEDULABLE
    writer.write_failure(pod, FailureStatus(reason, result.message or "", nominated_node))
    scheduler.add_unschedulable(pod.key, result)
