"""Converts the entries of a format 1 state file, which stored Python names, to format 2.

Every name here is stored data, so none follows a rename in the code.
"""

import json
from typing import Any

import msgspec

from berth.api.meta.objects import Json

_POD_OWNER_KINDS = (
    "Pod",
    "ReplicaSet",
    "ReplicationController",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
)
TABLE_NAMES = {
    "absent owners": "missing_owner_uids",
    "assumed": "assumptions",
    "cron jobs that have run": "started_cron_jobs",
    "endpoint slices": "slice_by_endpoint",
    "failed jobs": "failed_jobs",
    "failed nodes": "node_failure_times",
    "forebears": "prior_failure_counts",
    "inferred classes": "inferred_classes",
    "job failures": "job_failure_counts",
    "listed": "listed_kinds",
    "memory use": "memory_overrides",
    "missing nodes": "missing_nodes",
    "names": "generated_name_counters",
    "next pod address": "next_pod_ip",
    "nodes for volumes": "provisioning_node_order",
    "nodes with memory use": "node_memory_states",
    "owed pods": "pending_replacements",
    "pod courses": "pending_transitions",
    "pods owed by": "pending_replacement_counts",
    "pods refused a claim": "claim_create_failures",
    "refused before": "listed_create_failures",
    "rejected manifests": "rejected_manifests",
    "relapses": "replacement_failures",
    "released volumes": "released_volumes",
    "restart back-offs": "restart_backoffs",
    "service allocation": "service_allocation_cursors",
    "skipped manifests": "skipped_manifests",
    "stuck claims": "unprovisioned_claims",
    "taint deadlines": "taint_eviction_deadlines",
    "uids": "uid_counter",
    "uncounted job pods": "uncounted_job_pods",
    "unlisted usage": "unlisted_quota_usage",
    "volumes dealt": "provisioned_volume_counts",
    "zone tainted at": "zone_taint_times",
    **{f"refusals of {kind}": f"create_failures.{kind}" for kind in _POD_OWNER_KINDS},
}
_SCHEDULER_TABLE_NAMES = {"off": "scheduler_disabled", "node": "scheduler_pod_node"}  # by key in "lab scheduler"
_FIELD_NAMES = {
    "Relapse": {"in_a_row": "consecutive_failures", "at": "failure_time", "fate": "termination_reason"},
    "Setback": {"relapsed": "is_replacement_failure"},
    "_Watch": {
        "strikes_left": "remaining_kills",
        "next_pass": "next_eviction_time",
        "pressed_at": "last_pressure_time",
    },
    "OwnerReference": {"api_version": "apiVersion", "block_owner_deletion": "blockOwnerDeletion"},
}


def migrate_format_1(entries: dict[str, bytes]) -> dict[str, bytes]:
    """Return `entries` in format 2. An unknown table keeps its name, for the reader to report."""
    migrated = {}
    for name, content in entries.items():
        if name == "world":
            world = msgspec.json.decode(content)
            migrated["cluster"] = msgspec.json.encode({"revision": world["revision"], "clock_offset": world["skipped"]})
        elif name.startswith("memory "):
            entry = _migrate_state_entry(*msgspec.msgpack.decode(content))
            migrated[f"state {entry['table']} {json.dumps(entry['key'])}"] = json.dumps(entry).encode()
        else:
            migrated[name] = content
    return migrated


def _migrate_state_entry(topic: str, key: Any, value: Any) -> Json:
    if topic == "lab scheduler":
        return {"table": _SCHEDULER_TABLE_NAMES[key], "key": "", "value": value}
    entry = {"table": TABLE_NAMES.get(topic, topic), "key": _migrate_value(key)}
    if topic in ("owed pods", "inferred classes"):
        return entry | {"object": value["object"]}
    return entry | {"value": value if topic == "unlisted usage" else _migrate_value(value)}


def _migrate_value(value: Any) -> Any:
    if isinstance(value, dict):
        names = _FIELD_NAMES[value["record"]]
        return {names.get(name, name): field_value for name, field_value in value["fields"].items()}
    return [_migrate_value(item) for item in value] if isinstance(value, list) else value
