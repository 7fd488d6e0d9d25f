"""The numeric columns of the node table, and the splice that resizes them when nodes are added or removed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from berth.api.meta.quantities import parse_milli, to_scheduler_units
from berth.api.types.nodes import Node
from berth.scheduler.cache.arrays import Amounts
from berth.scheduler.cache.node_info import NodeInfo


class Splice(NamedTuple):
    """Delete `removed_rows`, then insert `added`. A node whose labels, size or images changed is in both."""

    removed_rows: list[int]  # ascending
    insertion_rows: list[int]  # for each of `added`, its insertion index among the remaining rows
    added: list[NodeInfo]

    def apply_to_array[Array: NDArray[Any]](self, array: Array, added_values: ArrayLike) -> Array:
        remaining_values = np.delete(array, self.removed_rows) if self.removed_rows else array
        return np.insert(remaining_values, self.insertion_rows, added_values)  # type: ignore[return-value]

    def apply_to_list[Item](self, items: list[Item], added_items: Sequence[Item]) -> None:
        for row in reversed(self.removed_rows):
            del items[row]
        if not items:
            items += added_items
            return
        for offset, (row, item) in enumerate(zip(self.insertion_rows, added_items, strict=True)):
            items.insert(row + offset, item)


class PluginColumn:
    """A plugin's own value for each node. A new row holds `default`."""

    def __init__(self, node_count: int, default: float) -> None:
        self.values: Amounts = np.full(node_count, default, np.float64)
        self._default = default

    def apply_splice(self, splice: Splice) -> None:
        self.values = splice.apply_to_array(self.values, self._default)


class ResourceColumn:
    """One resource on every node."""

    def __init__(self, resource: str) -> None:
        self._resource = resource
        self.exact_allocatable: list[int] = []
        self.allocatable: Amounts = np.zeros(0)
        self.requested: Amounts = np.zeros(0)
        self.non_zero_free_x100: Amounts = np.zeros(0)  # times 100, because its only use is in percentages
        self.min_allocatable = 0.0
        self.min_free = 0.0  # a lower bound over all nodes, so a smaller request needs no check

    def apply_splice(self, splice: Splice, added_nodes: list[Node]) -> None:
        resource = self._resource
        quantities = [node.allocatable.get(resource, 0) for node in added_nodes]
        amount_by_quantity = {
            quantity: to_scheduler_units(resource, parse_milli(quantity)) for quantity in set(quantities)
        }
        exact_allocatable = list(map(amount_by_quantity.__getitem__, quantities))
        splice.apply_to_list(self.exact_allocatable, exact_allocatable)
        allocatable = np.array(exact_allocatable, np.float64)
        requested = np.array([info.get_requested(resource) for info in splice.added], np.float64)
        non_zero_requested = np.array([info.get_non_zero_requested(resource) for info in splice.added], np.float64)
        self.allocatable = splice.apply_to_array(self.allocatable, allocatable)
        self.requested = splice.apply_to_array(self.requested, requested)
        self.non_zero_free_x100 = splice.apply_to_array(
            self.non_zero_free_x100, (allocatable - non_zero_requested) * 100
        )
        self.min_allocatable = float(self.allocatable.min()) if len(self.allocatable) else 0.0
        self.recompute_min_free()

    def recompute_min_free(self) -> None:
        free = np.minimum(self.non_zero_free_x100 / 100, self.allocatable - self.requested)
        self.min_free = float(free.min(initial=np.inf))

    def write_row(self, row: int, requested: int, non_zero_requested: int) -> None:
        allocatable = self.exact_allocatable[row]
        self.requested[row] = requested
        self.non_zero_free_x100[row] = (allocatable - non_zero_requested) * 100
        free = allocatable - (non_zero_requested if non_zero_requested > requested else requested)
        if free < self.min_free:
            self.min_free = free
