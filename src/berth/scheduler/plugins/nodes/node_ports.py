"""NodePorts: a host port serves one pod on a node."""

from collections.abc import Iterator, Sequence
from functools import partial

from berth.api.types.containers import ContainerPort
from berth.api.types.pods import Pod
from berth.scheduler.cache.exclusive_resources import get_port_conflict_keys, get_resource_keys
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.plugin import ExtensionPoint, Plugin
from berth.scheduler.framework.queueing_hints import ClusterEvent
from berth.scheduler.framework.reasons import FailureCause, FailureReason, format_pod_list
from berth.scheduler.framework.results import FilterResult

_PORT_IN_USE = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(Plugin):
    name = "NodePorts"
    extension_points = stateful_points = ExtensionPoint.FILTER
    requeue_events = ClusterEvent.POD_REMOVED
    needs_ports_or_volumes = True

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        return [
            FilterResult(self.name, rejected_nodes, _PORT_IN_USE, partial(self._explain_row, port), resolvable=True)
            for port in pod.spec.host_ports
            if (rejected_nodes := self.find_holders(get_port_conflict_keys(port), delta)) is not None
        ]

    def _explain_row(self, port: ContainerPort, row: int) -> Iterator[FailureReason]:
        keys = get_port_conflict_keys(port)
        holders = format_pod_list(pod for pod in self.list_pods_on(row) if not get_resource_keys(pod).isdisjoint(keys))
        text = f"host port {port.host_port}/{port.protocol or 'TCP'} is taken by {holders}"
        yield FailureReason(self.name, text, FailureCause.HOST_PORT, port)
