"""Lists the custom resources of a cluster."""

from berth.analysis.results import Finding
from berth.api.kinds import is_custom_api_version
from berth.api.meta.objects import Unstructured
from berth.simulator.cluster import Cluster

_CUSTOM_RESOURCE_REASON = "a custom resource: its existing pods are counted, but its operator is not simulated"


def list_custom_resources(cluster: Cluster) -> list[Finding]:
    """Return a `skipped` finding for each custom resource, since berth stores them without simulating them."""
    findings = []
    for table in cluster.store.tables.values():
        sample = next(iter(table.values()), None)
        if type(sample) is Unstructured and is_custom_api_version(sample.api_version):
            findings += [
                Finding(obj.metadata.namespace, obj.metadata.name, sample.document_kind, _CUSTOM_RESOURCE_REASON)
                for obj in table.values()
            ]
    return findings
