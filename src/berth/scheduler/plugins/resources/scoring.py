"""What the two scores that depend on a node's utilization share.

A placement changes one row, so for the next replica only that row is scored again. Each formula is written once,
against `Operations`, and runs either on whole columns, as a `UfuncReplay`, or on the plain numbers of one row.
"""

import math
from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from berth.api.types.pod_resources import PodRequests
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import SCORE_DTYPE, Scores
from berth.scheduler.cache.columns import ResourceColumn
from berth.scheduler.cache.node_table import NodeTable
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.profile import PluginArgs
from berth.scheduler.plugins.resources.ufunc_replay import Array, TraceInput, UfuncReplay

type Numeric = Any  # a traced column, or one row of it
type Requests = list[tuple[ScoredResource, Numeric]]
# The unweighted score of a row. Unless the last argument is True, the requests fit on every node.
type Formula = Callable[[Operations, int, Requests, bool], Numeric]
_MAX_ROWS_TO_RESCORE = 6


class ResourceWeight(PluginArgs, frozen=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 0  # 0 means 1


DEFAULT_RESOURCES = (ResourceWeight("cpu"), ResourceWeight("memory"))


class Operations(NamedTuple):
    read: Callable[[Any, Any], Numeric]  # takes a column and a row
    truncate: Callable[[Numeric], Numeric]
    minimum: Callable[[Numeric, Numeric], Numeric]
    maximum: Callable[[Numeric, Numeric], Numeric]
    sqrt: Callable[[Numeric], Numeric]
    absolute: Callable[[Numeric], Numeric]  # overwrites a column


_ROW_OPERATIONS = Operations(np.ndarray.item, int, min, max, math.sqrt, abs)


class ScoredResource:
    """A resource in a score. It is left out on a node that has none of it."""

    def __init__(self, name: str, weight: int, column: ResourceColumn) -> None:
        self.name, self.weight, self.column = name, weight, column
        self.is_on_all_nodes = column.min_allocatable > 0
        self.is_present = (column.allocatable > 0).astype(np.int32)
        self.divisor = column.allocatable
        if not self.is_on_all_nodes:
            self.divisor = np.where(self.is_present, column.allocatable, np.inf)
        self.is_always_scored = name in ("cpu", "memory", "ephemeral-storage")  # others only if the pod requests them


class ResourceScorer:
    """The scores of one plugin. `formula` is given each request multiplied by `scale`."""

    def __init__(
        self, nodes: NodeTable, weight: int, resources: Iterable[tuple[str, int]], formula: Formula, scale: float = 1.0
    ) -> None:
        self._nodes, self._weight, self._formula, self._scale = nodes, weight, formula, scale
        self._resource_weights = tuple(resources)
        self._replays: dict[tuple[object, ...], UfuncReplay] = {}
        self._buffer_pool: list[Array] = []
        self._last_requests: Requests = []
        self._write_log: list[int] = []
        self._write_log_offset = 0
        self._scores: Scores = np.zeros(0, SCORE_DTYPE)
        self._bind_columns()
        nodes.add_resize_callback(self._bind_columns)

    def get_requests(self, requests: PodRequests, cpu: int, memory: int) -> Requests:
        """Return the scored resources with their amounts. `cpu` and `memory` replace those of `requests`."""
        scored = []
        for resource in self._resources:
            name = resource.name
            amount = cpu if name == "cpu" else memory if name == "memory" else requests.get_amount(name)
            if resource.is_always_scored or (amount and name != "pods"):
                scored.append((resource, amount * self._scale))
        return scored

    def score_nodes(self, requests: Requests, pod: Pod, feasible: FeasibleNodes) -> Scores:
        write_log, may_exceed = self._nodes.written_rows, False
        for resource, amount in requests:
            if amount > resource.column.min_free * self._scale:
                may_exceed = True
        if (
            requests == self._last_requests
            and write_log is self._write_log
            and len(write_log) - self._write_log_offset <= _MAX_ROWS_TO_RESCORE
        ):
            for row in write_log[self._write_log_offset :]:
                self._scores[row] = self._formula(_ROW_OPERATIONS, row, requests, may_exceed) * self._weight
        else:
            resources, amounts = zip(*requests)  # noqa: B905 - they are pairs
            replay = self._replays.get((resources, may_exceed)) or self._trace_formula(resources, may_exceed)
            self._last_requests, self._write_log, self._scores = requests, write_log, replay.run(amounts)
        self._write_log_offset = len(write_log)
        return self._scores

    def _bind_columns(self) -> None:
        get_column = self._nodes.get_resource_column
        self._resources = [ScoredResource(name, weight, get_column(name)) for name, weight in self._resource_weights]
        self._replays, self._buffer_pool = {}, []

    def _trace_formula(self, resources: tuple[ScoredResource, ...], may_exceed: bool) -> UfuncReplay:
        def compute_weighted_scores(trace_input: TraceInput, amounts: list[Numeric]) -> Numeric:
            requests = list(zip(resources, amounts, strict=True))
            scores = self._formula(_build_column_operations(trace_input), 0, requests, may_exceed)
            return scores if self._weight == 1 else scores * self._weight

        replay = UfuncReplay(compute_weighted_scores, len(resources), self._buffer_pool)
        self._replays[resources, may_exceed] = replay
        return replay


def _build_column_operations(trace_input: TraceInput) -> Operations:
    return Operations(
        lambda column, _: trace_input(column),
        methodcaller("astype", SCORE_DTYPE),
        np.minimum,
        np.maximum,
        np.sqrt,
        lambda column: np.abs(column, column),
    )
