"""The manifests that `apply` could not store or does not simulate, by (namespace, kind, name)."""

from berth.simulator.state_tables import StateTable

REJECTED_MANIFESTS = StateTable[tuple[str, str, str], str]("rejected_manifests")  # the API server's error message
SKIPPED_MANIFESTS = StateTable[tuple[str, str, str], str]("skipped_manifests")  # the reason that it is not simulated
