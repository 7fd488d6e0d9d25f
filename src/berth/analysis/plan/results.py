"""The values that `plan` returns. Their fields are the keys of `-o json`."""

from typing import TYPE_CHECKING

from msgspec import Struct

from berth.analysis.placement_snapshot import PlacementSnapshot
from berth.analysis.results import LintWarning, Reference, StageFindings, StageResult


class PlacementFrequency(Reference):
    kind: str
    placed: str  # always, sometimes or never: how often all its pods are placed, with no rollout stuck
    placed_runs: int


class TieBreakReplay(Struct):
    """The result of replaying a plan with random tie-breaks and arrival order."""

    runs: int
    clean_runs: int  # runs with no Pending pod and no stuck workload
    workloads: list[PlacementFrequency]  # those whose outcome varies come first
    matter: bool  # whether any workload's outcome differs between runs, or from the plan's
    asked: bool = True  # False if the replay was automatic, because the plan was tie-sensitive


class Plan(StageResult, kw_only=True, dict=True):
    before: StageFindings  # findings that predate the apply; they do not change the exit status
    mistakes: list[LintWarning] = []  # about the applied manifests; they do not change the exit status
    ties: TieBreakReplay | None = None
    kubernetes_version: str  # the modelled release, such as "1.37"
    assumptions: list[str] = []
    notes: list[str] = []  # warnings about the input

    if TYPE_CHECKING:  # an instance attribute and not a field, so that it is excluded from the JSON

        @property
        def layout(self) -> PlacementSnapshot: ...

    @property
    def ok(self) -> bool:
        """If replays were requested, every run must be clean too."""
        return super().ok and not (self.ties and self.ties.asked and self.ties.clean_runs < self.ties.runs)
