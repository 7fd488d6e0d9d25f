"""Builds a Cluster from the objects of a dump, without running any controller."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.codec import get_object_type
from berth.api.meta.objects import (
    Namespace,
    Object,
    ObjectMeta,
    OwnerReference,
    Unstructured,
    get_unstructured_table,
    make_key,
)
from berth.api.meta.timestamps import MAX_CLOCK_START, parse_timestamp
from berth.api.types.devices import ResourceClaim
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.policy import PriorityClass
from berth.api.types.storage import PersistentVolumeClaim
from berth.api.types.workloads import Job
from berth.scheduler.framework.profile import Profile
from berth.simulator.admission.priority import SYSTEM_PRIORITIES
from berth.simulator.admission.storage import apply_default_class
from berth.simulator.admission.strategies import add_generated_selector, apply_namespace_defaults
from berth.simulator.apiserver.names import FIRST_SERIAL, UID_COUNTER, UID_MARKER, generate_uid, generate_uids
from berth.simulator.cluster import Cluster, Settings
from berth.simulator.controllers.volumes.provisioner import INPUT_KINDS
from berth.simulator.factory import create_cluster
from berth.simulator.loading import inferred_owners
from berth.simulator.loading.pod_defaults import complete_pods
lazy from berth.simulator.loading.claim_consumers import resolve_claim_consumers

DEFAULT_START_TIME = parse_timestamp("2026-01-01T00:00:00Z")  # used if the input has no timestamp
_BUILT_IN_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
_KINDS_WITH_CONDITIONS = ("Pod", "Node", "Deployment", "Job")


class _InputIndex:
    """Indexes `objects` by table and key, and collects uids and timestamps in the same pass, for speed."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.namespaces: set[str] = set()
        self.uids = uids = {""}
        self.without_uid: list[ObjectMeta] = []  # the uid is missing or a duplicate
        self.without_timestamp: list[ObjectMeta] = []
        self.duplicates: list[str] = []
        self._timestamps: set[str | None] = set()
        self._deletion_times: list[float] = []
        object_type, namespace, table, has_conditions = None, None, {}, False
        for obj in objects:
            if type(obj) is not object_type or object_type is Unstructured:
                object_type, table, has_conditions = (
                    type(obj),
                    self.tables[obj.table],
                    obj.kind in _KINDS_WITH_CONDITIONS,
                )
            meta = obj.metadata
            if table.setdefault(obj.key, obj) is not obj:
                self._replace_duplicate(table, obj)
            if meta.namespace != namespace:
                self.namespaces.add(namespace := meta.namespace)
            if meta.uid in uids:
                self.without_uid.append(meta)
            else:
                uids.add(meta.uid)
            if meta.creation_timestamp is None:
                self.without_timestamp.append(meta)
            else:
                self._timestamps.add(meta.creation_timestamp)
            if meta.deletion_timestamp and meta.deletion_grace_period_seconds is not None:
                self._deletion_times.append(
                    parse_timestamp(meta.deletion_timestamp) - meta.deletion_grace_period_seconds
                )
            if has_conditions:
                for condition in obj.status.conditions:
                    self._timestamps.update(
                        (condition.last_transition_time, condition.last_update_time, condition.last_heartbeat_time)
                    )
                if object_type is Pod and obj.status.start_time:
                    self._timestamps.add(obj.status.start_time)

    def _replace_duplicate(self, table: dict[str, Any], obj: Object) -> None:
        previous, table[obj.key] = table[obj.key], obj
        self.uids -= {previous.metadata.uid} - {""}
        if previous.source != obj.source:
            self.duplicates.append(f"{obj.table.partition('.')[0]} {obj.key}")

    def list_timestamps(self) -> list[float]:
        """Return the candidate start times. A timestamp before 1970 or after MAX_CLOCK_START is a placeholder."""
        timestamps = [*map(parse_timestamp, filter(None, self._timestamps)), *self._deletion_times]
        return [timestamp for timestamp in timestamps if 0 <= timestamp <= MAX_CLOCK_START]


def load_cluster(
    objects: Iterable[Object],
    settings: Settings,
    profiles: Mapping[str, Profile] | None = None,
    now: float | None = None,
) -> Cluster:
    """Return a cluster with `objects`, which it owns and completes in place. The clock starts at or after `now`."""
    index = _InputIndex(objects)
    cluster = create_cluster(
        max(index.list_timestamps() + ([] if now is None else [now]), default=DEFAULT_START_TIME), settings, profiles
    )
    for kind in index.tables:
        cluster.state.set(INPUT_KINDS, kind, True)
    if duplicates := index.duplicates:
        suffix = f" and {len(duplicates) - 1:,} more are" if len(duplicates) > 1 else " is"
        cluster.record_assumption(f"{duplicates[0]}{suffix} listed twice, with differences: the later one counts.")
    _add_built_in_objects(cluster, index)
    _assign_metadata(cluster, index)
    _load_tables(cluster, index.tables, index.uids)
    return cluster


def _load_tables(cluster: Cluster, tables: defaultdict[str, dict[str, Any]], input_uids: set[str]) -> None:
    """Load `tables` into the store. Pods are loaded last, because their admission reads the policies."""
    missing_owners = _resolve_owner_references(cluster, tables)
    pods = tables.pop(Pod.kind, {})
    for key, job in tables[Job.kind].items():
        if job.spec.selector is None:
            tables[Job.kind][key] = add_generated_selector(job)
    for name, table in tables.items():
        cluster.store.load_table(name, table)
    for claim in tables[PersistentVolumeClaim.kind].values():
        if claim.spec.storage_class_name is None and not claim.spec.volume_name:
            claim.spec = apply_default_class(cluster, claim).spec
    complete_pods(cluster, pods.values(), input_uids)
    cluster.store.load_table(Pod.kind, pods)
    claim_pods = [pod for pod in pods.values() if pod.spec.resource_claims]
    if claim_pods or cluster.store.get_all(ResourceClaim):
        resolve_claim_consumers(cluster, claim_pods, input_uids)
    cluster.input_pod_keys = frozenset(pods)
    inferred_owners.infer_missing_state(cluster, missing_owners, input_uids)
    cluster.dispatch_changes()


def _add_built_in_objects(cluster: Cluster, index: _InputIndex) -> None:
    """Add the built-in namespaces and PriorityClasses, and every namespace that an input object is in."""
    built_in: list[Object] = [
        Namespace(metadata=ObjectMeta(name)) for name in sorted({*index.namespaces, *_BUILT_IN_NAMESPACES} - {""})
    ]
    built_in += [PriorityClass(metadata=ObjectMeta(name), value=value) for name, value in SYSTEM_PRIORITIES.items()]
    for obj in built_in:
        obj.key = obj.metadata.name
        if index.tables[obj.kind].setdefault(obj.key, obj) is obj:
            index.without_uid.append(obj.metadata)
            index.without_timestamp.append(obj.metadata)


def _assign_metadata(cluster: Cluster, index: _InputIndex) -> None:
    """Assign the missing uids and creation timestamps. New uids continue the sequence of a lab's saved state."""
    serials = [uid.partition(UID_MARKER)[2] for uid in index.uids if UID_MARKER in uid]
    last_serial = max(
        (int(serial) - FIRST_SERIAL for serial in serials if serial.isdecimal() and len(serial) == 12), default=0
    )
    cluster.state.set(UID_COUNTER, "", max(last_serial, 0))
    for meta, uid in zip(index.without_uid, generate_uids(cluster, len(index.without_uid)), strict=True):
        meta.uid = uid
    now = cluster.timestamp
    for meta in index.without_timestamp:
        meta.creation_timestamp = now
    namespaces = index.tables[Namespace.kind]
    namespaces |= {name: apply_namespace_defaults(namespace) for name, namespace in namespaces.items()}


def _resolve_owner_references(
    cluster: Cluster, tables: Mapping[str, dict[str, Any]]
) -> dict[inferred_owners.OwnerName, str]:
    """Set the uids of owner references by name, and return the uids of the missing owners.

    A hand-written reference may have an arbitrary uid, or none.
    """
    owners = [table.values() for kind, table in tables.items() if kind not in (Pod.kind, Node.kind)]
    names_by_uid = {obj.metadata.uid: obj.metadata.name for table in owners for obj in table}
    missing_owners: dict[inferred_owners.OwnerName, str] = {}

    def resolve_reference(namespace: str, owner: OwnerReference) -> OwnerReference:
        is_modelled = get_object_type(owner.api_version, owner.kind) is not Unstructured
        table = tables.get(owner.kind if is_modelled else get_unstructured_table(owner.api_version, owner.kind), {})
        if input_owner := table.get(make_key(namespace, owner.name)) or table.get(owner.name):
            uid = input_owner.metadata.uid
        elif (uid := missing_owners.get((namespace, owner.kind, owner.name))) is None:
            uid = owner.uid if owner.uid and owner.uid not in names_by_uid else generate_uid(cluster)
            names_by_uid[uid], missing_owners[namespace, owner.kind, owner.name] = "", uid
        return owner if uid == owner.uid else replace(owner, uid=uid)

    for table in tables.values():
        for obj in table.values():
            meta = obj.metadata
            for owner in meta.owner_references:
                if names_by_uid.get(owner.uid) != owner.name:
                    meta.owner_references = tuple(
                        resolve_reference(meta.namespace, reference) for reference in meta.owner_references
                    )
                    break
    return missing_owners
