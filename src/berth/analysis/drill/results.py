"""The values that `drill` returns. Their fields are the keys of `-o json`; times are seconds since the first step."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from berth.analysis.placement_snapshot import PlacementSnapshot
from berth.analysis.results import Fix, Reference, StageFindings, StageResult


class Outage(Struct, gc=False):
    start: float
    end: float | None  # None if it never ends
    upper_bound: bool = False  # `end` includes a whole grace period, although a real pod may exit sooner


class RecoveryFailure(NamedTuple):
    """The reason that lost pods are not replaced."""

    summary: str
    scheduler_message: str = ""  # set if a replacement stays Pending

    def __str__(self) -> str:
        return f"{self.summary}: {self.scheduler_message}" if self.scheduler_message else self.summary


class Impact(Reference, kw_only=True, gc=True, dict=True):
    """The availability of a Service's endpoints or a workload's pods. Only ready ones on a live node count."""

    kind: str
    ready_before: int
    ready_min: int
    ready_after: int
    outage_s: float = 0  # the time with none ready; a permanent outage is counted up to the scenario's `watched_s`
    outages: list[Outage] = []
    restored_at: float | None = None  # when the count last returned to `ready_before`
    restored_upper_bound: bool = False  # like `Outage.upper_bound`, for `restored_at`
    why: str = ""  # the reason that the count stays below `ready_before`

    @cached_property
    def failure_summary(self) -> str:
        """`why` without the scheduler's message. It is not a field, so it is excluded from the JSON."""
        return self.why

    @property
    def went_down(self) -> bool:
        return bool(self.outages)

    @property
    def outage_is_upper_bound(self) -> bool:
        return any(outage.upper_bound for outage in self.outages)

    @property
    def stays_down(self) -> bool:
        return self.went_down and not self.ready_after


class BlockedEviction(Reference):
    node: str
    reason: str


class TimelineEvent(Struct, gc=False):
    at: float
    kind: str  # step, node, eviction, placement, down or up
    text: str
    lasts: float = 0  # the time from the first of the merged events to the last


class Scenario(StageResult, kw_only=True, dict=True):
    name: str
    blocked: list[BlockedEviction] = []  # pods that a drain cannot evict
    services: list[Impact] = []  # the most severe first
    workloads: list[Impact] = []  # those that lost a ready pod, the most severe first
    timeline: list[TimelineEvent] = []
    watched_s: float = 0  # the observation period

    if TYPE_CHECKING:  # an instance attribute and not a field; the scenarios of a sweep do not have it

        @property
        def layout(self) -> PlacementSnapshot: ...

    @property
    def ok(self) -> bool:
        return super().ok and not self.blocked and not any(service.went_down for service in self.services)

    @property
    def severity(self) -> tuple[float, ...]:
        """A sort key that is larger for a more severe scenario."""
        return (
            sum(service.stays_down for service in self.services),
            sum(service.outage_s for service in self.services),
            sum(service.went_down for service in self.services),
            len(self.blocked),
            len(self.stuck),
            len(self.pending) + len(self.not_judged),
            sum(workload.outage_s for workload in self.workloads),
            sum(workload.went_down for workload in self.workloads),
        )


class DrillResult(Struct, kw_only=True):
    scenarios: list[Scenario]  # one; or for a sweep, one for each node or zone, the most severe first
    sweep: str | None = None
    before: StageFindings  # the findings of the initial stage and of the apply
    apply_ok: bool = True  # False if the apply caused any of `before`, which then affects `ok`
    fixes: list[Fix] = []  # preventive changes; `cures` names the failure that each prevents
    kubernetes_version: str  # the modelled release, such as "1.37"
    assumptions: list[str] = []
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        """False if pods were not evaluated too: they have no node, so no scenario covers them."""
        return self.apply_ok and not self.before.not_judged and all(scenario.ok for scenario in self.scenarios)
