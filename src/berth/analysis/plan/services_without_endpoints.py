"""Finds Services that an apply permanently leaves without any endpoint on a port."""

from collections.abc import Iterator, Mapping

from berth.analysis.results import Finding, FindingCause
from berth.api.meta.selectors import build_selector
from berth.api.types.network import Service, ServicePort
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.network.backends import is_ready_for, resolve_target_port, selects_pods
lazy from berth.analysis.lint.context import LintContext

type _PortKey = tuple[int, str]  # number and protocol


def find_baseline_missing_ports(cluster: Cluster) -> dict[str, set[_PortKey]]:
    """Map the key of each Service that selects a ready pod to those of its ports that already have no endpoint."""
    return {
        key: {(port.port, port.protocol) for port in _list_ports_without_endpoints(service, pods)}
        for key, service in cluster.store.get_all(Service).items()
        if (pods := _list_ready_pods(cluster, service))
    }


def find_services_without_endpoints(
    cluster: Cluster, baseline_missing_ports: Mapping[str, set[_PortKey]]
) -> Iterator[Finding]:
    """Yield a finding for each Service of `baseline_missing_ports` whose selector or targetPort no longer matches.

    A workload that is scaled to zero is intentional, and one whose pods cannot run has its own finding.
    """
    services_without_pods = []
    for service in filter(None, map(cluster.store.get_all(Service).get, sorted(baseline_missing_ports))):
        if pods := _list_ready_pods(cluster, service):
            reasons = [
                f"port {port.port} has the targetPort {port.target_port}, and no ready pod has a port of that name"
                for port in _list_ports_without_endpoints(service, pods)
                if (port.port, port.protocol) not in baseline_missing_ports[service.key]
            ]
            if reasons:
                metadata = service.metadata
                yield Finding(
                    metadata.namespace, metadata.name, Service.kind, "; ".join(reasons), FindingCause.SERVICE_PORT
                )
        elif selects_pods(service):
            services_without_pods.append(service)
    if services_without_pods:
        context = LintContext(cluster)
        for service in services_without_pods:
            namespace, selector = service.metadata.namespace, build_selector(service.spec.selector)
            if context.matches_no_pod(namespace, selector):
                suggestion = context.suggest_label_correction(namespace, service.spec.selector)
                reason = f"its selector {selector} no longer matches any pod{suggestion}"
                yield Finding(namespace, service.metadata.name, Service.kind, reason, FindingCause.SERVICE_SELECTOR)


def _list_ready_pods(cluster: Cluster, service: Service) -> list[Pod]:
    if not selects_pods(service):
        return []
    pods = cluster.store.select_pods(service.metadata.namespace, build_selector(service.spec.selector))
    return [pod for pod in pods if pod.status.pod_ip and not pod.finished and is_ready_for(service, pod)]


def _list_ports_without_endpoints(service: Service, pods: list[Pod]) -> list[ServicePort]:
    return [port for port in service.spec.ports if not any(resolve_target_port(port, pod.spec) for pod in pods)]
