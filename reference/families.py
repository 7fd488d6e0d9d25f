"""The registry of random cluster families."""

from collections.abc import Callable
from typing import Any

from reference import random_clusters
from reference.device_clusters import DeviceCluster
from reference.device_search_clusters import DeviceSearchCluster
from reference.edge_case_clusters import EdgeCaseCluster
from reference.random_clusters import GeneratedCluster, RandomCluster
from reference.release_clusters import ReleaseCluster
from reference.storage_clusters import StorageCluster

# By family name: the generator class, and its method that generates the family.
EDGE_CASE_FAMILIES: dict[str, tuple[type[RandomCluster], Callable[[Any], GeneratedCluster]]] = {
    "requests": (EdgeCaseCluster, EdgeCaseCluster.generate_request_cases),
    "selectors": (EdgeCaseCluster, EdgeCaseCluster.generate_selector_cases),
    # Terminating pods. The name is part of each seed, so changing it would invalidate the recordings.
    "leaving": (EdgeCaseCluster, EdgeCaseCluster.generate_terminating_cases),
    "large": (EdgeCaseCluster, EdgeCaseCluster.generate_large_cluster),
    "plugins": (EdgeCaseCluster, EdgeCaseCluster.generate_plugin_cases),
    "victims": (EdgeCaseCluster, EdgeCaseCluster.generate_victim_cases),
    "attachments": (StorageCluster, StorageCluster.generate_attachment_cases),
    "claims": (StorageCluster, StorageCluster.generate_claim_cases),
    "volume-victims": (StorageCluster, StorageCluster.generate_volume_victim_cases),
    "drivers": (ReleaseCluster, ReleaseCluster.generate_driver_cases),
    "pod-fields": (ReleaseCluster, ReleaseCluster.generate_pod_field_cases),
    "devices": (DeviceCluster, DeviceCluster.generate_device_cases),
    "devices-extended": (DeviceCluster, DeviceCluster.generate_extended_device_cases),
    "device-search": (DeviceSearchCluster, DeviceSearchCluster.generate_device_cases),
    "device-search-extended": (DeviceSearchCluster, DeviceSearchCluster.generate_extended_device_cases),
    "device-rules": (DeviceSearchCluster, DeviceSearchCluster.generate_rule_cases),
}
FAMILIES = [*random_clusters.FAMILIES, *EDGE_CASE_FAMILIES]


def generate_cluster(family: str, seed: int | str) -> GeneratedCluster:
    """Return the cluster of `family` for `seed`."""
    if family in EDGE_CASE_FAMILIES:
        generator_class, generate = EDGE_CASE_FAMILIES[family]
        return generate(generator_class(f"{family}-{seed}"))
    return RandomCluster(f"{family}-{seed}").generate_family(family)
