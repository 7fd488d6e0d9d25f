"""Builders of minimal manifests, and a harness that runs them in a simulated cluster."""

import copy
from collections import Counter

from berth.analysis.workload_diagnosis import find_stuck_workloads
from berth.api.codec import to_document
from berth.api.meta.objects import make_key
from berth.api.registry import TYPES_BY_KIND
from berth.api.well_known import HOSTNAME_LABEL
from berth.manifests.loader import read_cluster, read_manifests
from berth.simulator.apiserver import operations
from berth.simulator.cluster import ASSUMPTIONS, Settings
from berth.simulator.history import Event, PodBound
from berth.simulator.kubectl.apply import apply_manifests
from berth.simulator.loading.loader import load_cluster
from tests.releases import RECORDED_RELEASE, RECORDED_SETTINGS

ZONE = "topology.kubernetes.io/zone"
LAB_SETTINGS = Settings(release=RECORDED_RELEASE, max_grace_seconds=1, real_time=True)
UNSATISFIABLE_SELECTOR = {"nodeSelector": {"no": "where"}}


def build_document(kind, name, labels=None, annotations=None, owner=None, **body):
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    if owner:
        owner_kind, owner_name = owner
        reference = {
            "apiVersion": TYPES_BY_KIND[owner_kind].group_version if owner_kind in TYPES_BY_KIND else "example.com/v1",
            "kind": owner_kind,
        }
        metadata["ownerReferences"] = [reference | {"name": owner_name, "uid": f"uid-{owner_name}", "controller": True}]
    api_version = TYPES_BY_KIND[kind].group_version if kind in TYPES_BY_KIND else "v1"
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        **body,
    }


def build_node(name, zone="a", cpu="4", labels=None, taints=(), pods="110"):
    capacity = {"cpu": cpu, "memory": "16Gi", "pods": pods}
    status = {"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    labels = {HOSTNAME_LABEL: name, ZONE: zone, **(labels or {})}
    return build_document("Node", name, labels, spec={"taints": list(taints)}, status=status)


def build_three_nodes(**options):
    return [build_node(f"n{index}", zone, **options) for index, zone in enumerate("abc", 1)]


def build_pod_spec(image="app:1", cpu=None, resources=None, ready_after=None, **spec):
    container = {"name": "main", "image": image}
    if cpu or resources:
        container["resources"] = resources or {"requests": {"cpu": cpu}}
    if ready_after:
        container["readinessProbe"] = {"tcpSocket": {"port": 80}, "initialDelaySeconds": ready_after}
    return {"containers": [container], **spec}


def build_pod(name, labels=None, owner=None, annotations=None, status=None, **spec):
    return build_document("Pod", name, labels, annotations, owner, spec=build_pod_spec(**spec)) | (
        {"status": status} if status else {}
    )


def build_workload(kind, name="web", replicas=None, spec=None, **template):
    labels = {"app": name}
    body = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": build_pod_spec(**template)},
    }
    return build_document(kind, name, spec=body | ({} if replicas is None else {"replicas": replicas}) | (spec or {}))


def build_deployment(replicas=None, surge=None, unavailable=None, name="web", spec=None, **template):
    bounds = {key: value for key, value in (("maxSurge", surge), ("maxUnavailable", unavailable)) if value is not None}
    strategy = {"strategy": {"rollingUpdate": bounds}} if bounds else {}
    return build_workload("Deployment", name, replicas, strategy | (spec or {}), **template)


def build_stateful_set(replicas, spec=None, **template):
    return build_workload("StatefulSet", "db", replicas, {"serviceName": "db"} | (spec or {}), **template)


def build_daemon_set(spec=None, name="agent", **template):
    return build_workload("DaemonSet", name, None, spec, **template)


def build_job(spec=None, **template):
    return build_document(
        "Job", "batch", spec={"template": {"spec": build_pod_spec(restartPolicy="Never", **template)}} | (spec or {})
    )


def build_claim_spec(capacity="1Gi", **spec):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": capacity}}, **spec}


def build_claim_templates(**spec):
    return {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": build_claim_spec(**spec)}]}


def build_quota(name="q", scopes=None, **hard):
    hard = {key.replace("_", "."): value for key, value in hard.items()}
    return build_document("ResourceQuota", name, spec={"hard": hard} | ({"scopes": scopes} if scopes else {}))


def build_host_anti_affinity(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME_LABEL}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def wrap_in_list(documents):
    return [{"apiVersion": "v1", "kind": "List", "items": copy.deepcopy(list(documents))}]


class ClusterHarness:
    """A cluster that runs until idle after each action. `get_records` and its callers cover the last action."""

    def __init__(self, *documents, settings=None, run_controllers=True):
        self.cluster = load_cluster(read_cluster(wrap_in_list(documents)), settings or RECORDED_SETTINGS)
        self.store, self._first_record_index = self.cluster.store, 0
        if run_controllers:
            self.cluster.run_until_idle()

    def apply(self, *documents):
        return self.run_action(apply_manifests, read_manifests(wrap_in_list(documents), release=self.cluster.release))

    def run_action(self, action, *arguments, **options):
        self._first_record_index = len(self.cluster.history)
        action(self.cluster, *arguments, **options)
        self.cluster.run_until_idle()
        return self

    def delete(self, kind, name, **options):
        return self.run_action(operations.delete_object, self.get(kind, name), **options)

    def advance_clock(self, seconds):
        """Run for exactly `seconds`, even if timers remain."""
        self._first_record_index = len(self.cluster.history)
        self.cluster.run_until_idle(self.cluster.now + seconds)
        return self

    def get(self, kind, name, namespace="default"):
        return self.store.tables[kind].get(make_key(namespace if TYPES_BY_KIND[kind].namespaced else "", name))

    def list_objects(self, kind):
        return [obj for _, obj in sorted(self.store.tables[kind].items())]

    def list_names(self, kind="Pod"):
        return [obj.metadata.name for obj in self.list_objects(kind)]

    def count_images(self):
        return Counter(pod.spec.containers[0].image for pod in self.list_objects("Pod"))

    def get_replica_set_sizes(self):
        """Return `spec.replicas` of each ReplicaSet, in order of revision."""
        replica_sets = sorted(
            self.list_objects("ReplicaSet"),
            key=lambda replica_set: int(replica_set.metadata.annotations["deployment.kubernetes.io/revision"]),
        )
        return [replica_set.spec.replicas for replica_set in replica_sets]

    def get_records(self, record_type):
        return [
            record for record in self.cluster.history[self._first_record_index :] if isinstance(record, record_type)
        ]

    def get_event_messages(self, *reasons):
        return [record.message for record in self.get_records(Event) if record.reason in reasons]

    def get_bound_pod_names(self):
        return [record.pod.metadata.name for record in self.get_records(PodBound)]

    def get_pod_changes(self):
        return self.get_bound_pod_names() + self.get_event_messages(
            "SuccessfulCreate", "SuccessfulDelete", "ScalingReplicaSet"
        )

    def get_stuck_reasons(self):
        return {finding.name: finding.reason for finding in find_stuck_workloads(self.cluster)}

    def get_assumptions(self):
        return "\n".join(self.cluster.state[ASSUMPTIONS])

    def dump_documents(self, *excluded_kinds):
        """Return the stored objects as `kubectl get` prints them, except those of `excluded_kinds`."""
        return [to_document(obj) for obj in self.store if obj.table not in excluded_kinds]
