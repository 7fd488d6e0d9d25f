"""kube-scheduler's account of a failed attempt, in which each node reports only the first plugin that it fails."""

from collections import Counter
from collections.abc import Container

import numpy as np

from berth.scheduler.cache.arrays import Mask
from berth.scheduler.framework.results import FilterResult


class Diagnosis:
    """Attributes each of `nodes` to the first of `results` that rejects it.

    A plugin in `exhaustive_plugins` reports all of its results for such a node, not just the first.
    """

    def __init__(self, results: list[FilterResult], nodes: Mask, exhaustive_plugins: Container[str]) -> None:
        self.nodes_by_message: dict[str, Mask] = {}
        self.resolvable = nodes.copy()  # the nodes that are candidates for preemption
        self.failed_plugins: dict[str, None] = {}
        unreported_nodes = examined_nodes = nodes
        previous_plugin = None
        for result in results:
            if result.plugin != previous_plugin or result.plugin not in exhaustive_plugins:
                examined_nodes, previous_plugin = unreported_nodes, result.plugin
            rejected_nodes = result.rejected & examined_nodes
            if np.count_nonzero(rejected_nodes):
                earlier = self.nodes_by_message.get(result.message)
                self.nodes_by_message[result.message] = rejected_nodes if earlier is None else earlier | rejected_nodes
                if result.resolvable is not True:
                    self.resolvable &= ~rejected_nodes | result.resolvable
                self.failed_plugins[result.plugin] = None
                unreported_nodes = unreported_nodes & ~rejected_nodes


def count_nodes_by_message(nodes_by_message: dict[str, Mask]) -> Counter[str]:
    return Counter({message: int(np.count_nonzero(nodes)) for message, nodes in nodes_by_message.items()})
