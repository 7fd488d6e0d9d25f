"""Applies the same steps to berth and to the real API server, scheduler and controller manager, and compares them."""

import copy
import random
import re
import time
from collections import Counter
from itertools import pairwise

import pytest

from berth.api.codec import from_document, to_document
from berth.api.defaulting.documents import with_defaults
from berth.api.registry import TYPES_BY_KIND
from berth.simulator.apiserver import operations
from berth.simulator.history import Event
from reference.control_plane import ApiError, ControlPlane, get_collection_path, get_object_path
from reference.kubelet import Kubelet
from tests.simulator.admission.admission_cases import ADMISSION_CASES, CLASSES, TOLERATIONS, build_volume_class_quota
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_claim_spec,
    build_claim_templates,
    build_daemon_set,
    build_deployment,
    build_document,
    build_host_anti_affinity,
    build_job,
    build_node,
    build_pod,
    build_quota,
    build_stateful_set,
    build_three_nodes,
    build_workload,
)

pytestmark = pytest.mark.kubernetes

NODES = [
    *build_three_nodes(cpu="100", labels={"pool": "main"}),
    build_node("tainted", labels={"pool": "other"}, taints=[{"key": "gpu", "effect": "NoSchedule"}]),
]
STABLE_POLL_COUNT, TIMEOUT_SECONDS = 4, 60


@pytest.fixture(scope="module")
def plane(kubernetes_bin):
    with ControlPlane() as plane, Kubelet(plane):
        plane.start_scheduler()
        plane.start_controllers()
        for manifest in NODES:
            plane.create(manifest)
        for manifest in CLASSES:
            plane.request("POST", f"/apis/{manifest['apiVersion']}/{manifest['kind'].lower()}es", manifest)
        yield plane


class ClusterPair:
    """A simulated and a real cluster. Each test uses its own namespace."""

    def __init__(self, plane, namespace):
        self.plane, self.namespace, self.harness = plane, namespace, ClusterHarness(*NODES, *CLASSES)
        self.apply(build_document("Namespace", namespace))

    def add_namespace(self, manifest):
        manifest = copy.deepcopy(manifest)
        if manifest["kind"] != "Namespace":
            manifest["metadata"]["namespace"] = self.namespace
        return manifest

    def apply(self, *manifests):
        for manifest in map(self.add_namespace, manifests):
            if self.harness.get(manifest["kind"], manifest["metadata"]["name"], self.namespace):
                self.plane.request("PUT", get_object_path(manifest), manifest)
            else:
                self.plane.create(manifest)
            self.harness.apply(manifest)

    def list_real_objects(self, kind):
        path = get_collection_path(
            self.add_namespace(
                {
                    "apiVersion": TYPES_BY_KIND[kind].group_version if kind in TYPES_BY_KIND else "v1",
                    "kind": kind,
                    "metadata": {},
                }
            )
        )
        return self.plane.request("GET", path)["items"]

    def list_simulated_objects(self, kind):
        if kind == "Event":
            events = (item for item in self.harness.cluster.history if isinstance(item, Event))
            return [{"reason": item.reason, "message": item.message} for item in events]
        return [with_defaults(to_document(item)) for item in self.harness.list_objects(kind)]

    def assert_converged(self, summarize):
        """Wait until `summarize` of the real cluster is stable at berth's result, and return that result."""
        simulated_result, match_count, deadline = (
            summarize(self.list_simulated_objects),
            0,
            time.monotonic() + TIMEOUT_SECONDS,
        )
        while match_count < STABLE_POLL_COUNT and time.monotonic() < deadline:
            time.sleep(0.1)
            real_result = summarize(self.list_real_objects)
            match_count = match_count + 1 if real_result == simulated_result else 0
        assert real_result == simulated_result
        return simulated_result


@pytest.fixture
def clusters(plane, request):
    return ClusterPair(plane, f"test-{abs(hash(request.node.name))}")


def get_image(spec):
    return spec["containers"][0]["image"]


def is_ready(pod):
    return any(
        condition["type"] == "Ready" and condition["status"] == "True"
        for condition in pod["status"].get("conditions", ())
    )


def get_status_counts(status):
    return {key: value for key, value in status.items() if isinstance(value, int) and value and "Generation" not in key}


def summarize_rollout(list_objects):
    status = list_objects("Deployment")[0].get("status", {})
    return {
        "sets": {
            get_image(item["spec"]["template"]["spec"]): item["spec"]["replicas"] for item in list_objects("ReplicaSet")
        },
        "revisions": {
            get_image(item["spec"]["template"]["spec"]): item["metadata"]["annotations"][
                "deployment.kubernetes.io/revision"
            ]
            for item in list_objects("ReplicaSet")
        },
        "pods": Counter((get_image(item["spec"]), is_ready(item)) for item in list_objects("Pod")),
        "status": get_status_counts(status),
        "conditions": {item["type"]: item["status"] for item in status.get("conditions", ())},
    }


def summarize_stateful_set(list_objects):
    pods = {pod["metadata"]["name"]: (get_image(pod["spec"]), is_ready(pod)) for pod in list_objects("Pod")}
    return {"pods": pods, "status": get_status_counts(list_objects("StatefulSet")[0].get("status", {}))}


def summarize_daemon_set(list_objects):
    pods = sorted((pod["spec"].get("nodeName", ""), get_image(pod["spec"])) for pod in list_objects("Pod"))
    return {"pods": pods, "status": get_status_counts(list_objects("DaemonSet")[0].get("status", {}))}


def build_event_summarizer(reasons, pattern):
    return lambda list_objects: [
        " ".join(re.search(pattern, event["message"]).groups())
        for event in list_objects("Event")
        if event["reason"] in reasons
    ]


BAD_UPDATE = {"image": "app:2", **UNSATISFIABLE_SELECTOR}
ANTI_AFFINITY = build_host_anti_affinity("web")
RECREATE = {"strategy": {"type": "Recreate"}}


@pytest.mark.parametrize(("steps", "sizes"), [
    pytest.param([build_deployment(10), build_deployment(10, image="app:2")], [0, 10], id="a rollout finishes"),
    pytest.param([build_deployment(10), build_deployment(10, **BAD_UPDATE)], [8, 5], id="nothing becomes available"),
    pytest.param(
        [build_deployment(7, "50%", "30%"), build_deployment(7, "50%", "30%", **BAD_UPDATE)], [5, 6],
        id="percentages round",
    ),
    pytest.param(
        [build_deployment(3, **ANTI_AFFINITY), build_deployment(3, image="app:2", **ANTI_AFFINITY)], [3, 1],
        id="no node for the surge pod",
    ),
    pytest.param(
        [build_deployment(3, 0, 1, **ANTI_AFFINITY), build_deployment(3, 0, 1, image="app:2", **ANTI_AFFINITY)], [0, 3],
        id="no surge",
    ),
    pytest.param(
        [
            build_deployment(10, 3, 2),
            build_deployment(10, 3, 2, **BAD_UPDATE),
            build_deployment(15, 3, 2, **BAD_UPDATE),
        ], [11, 7],
        id="scaled in mid-rollout",
    ),
    pytest.param(
        [build_deployment(4), build_deployment(4, **BAD_UPDATE), build_deployment(4)], [4, 0], id="rolled back",
    ),
    pytest.param(
        [build_deployment(4), build_deployment(4, **BAD_UPDATE), build_deployment(4, image="app:3")], [0, 0, 4],
        id="rolled over",
    ),
    pytest.param(
        [build_deployment(3, spec=RECREATE), build_deployment(3, spec=RECREATE, **BAD_UPDATE)], [0, 3], id="Recreate",
    ),
    pytest.param(
        [build_deployment(2), build_deployment(3, spec={"paused": True}, image="app:2")], [3],
        id="a paused Deployment only scales",
    ),
])  # fmt: skip
def test_rollouts(clusters, steps, sizes):
    for step in steps:
        clusters.apply(step)
        summary = clusters.assert_converged(summarize_rollout)
    assert [size for _, size in sorted(summary["sets"].items())] == sizes


def test_a_quota_stops_a_rollout(clusters):
    clusters.apply(build_quota(pods="2"), build_deployment(2))
    clusters.assert_converged(summarize_rollout)
    clusters.apply(build_deployment(2, image="app:2"))
    assert clusters.assert_converged(summarize_rollout)["conditions"]["ReplicaFailure"] == "True"


def test_a_rollout_takes_the_same_steps(clusters):
    clusters.apply(build_deployment(3, 1, 0))
    clusters.assert_converged(summarize_rollout)
    clusters.apply(build_deployment(3, 1, 0, image="app:2"))
    steps = clusters.assert_converged(build_event_summarizer(["ScalingReplicaSet"], r"from (\d+) to (\d+)"))
    assert steps == ["0 3", "0 1", "3 2", "1 2", "2 1", "2 3", "1 0"]


def test_scale_down_order(clusters):
    labels, cost_key = {"app": "web"}, "controller.kubernetes.io/pod-deletion-cost"
    clusters.apply(
        build_pod("high-cost", labels, annotations={cost_key: "5"}),
        build_pod("plain", labels),
        build_pod("low-cost", labels, annotations={cost_key: "-5"}),
    )
    clusters.apply(build_pod("unbound", labels, annotations={cost_key: "9"}, **UNSATISFIABLE_SELECTOR))
    remaining_pods = []
    for replicas in (4, 3, 2, 1):
        clusters.apply(build_workload("ReplicaSet", replicas=replicas))
        remaining_pods.append(
            clusters.assert_converged(
                lambda list_objects: {pod["metadata"]["name"]: is_ready(pod) for pod in list_objects("Pod")}
            )
        )
    assert [(before.keys() - after).pop() for before, after in pairwise(remaining_pods)] == [
        "unbound",
        "low-cost",
        "plain",
    ]


def test_scale_down_prefers_the_node_with_the_most_replicas(clusters):
    def count_pods_per_node(list_objects):
        return sorted(Counter(pod["spec"].get("nodeName") for pod in list_objects("Pod") if is_ready(pod)).values())

    for replicas, expected in ((4, [1, 1, 2]), (3, [1, 1, 1])):
        clusters.apply(build_deployment(replicas))
        assert clusters.assert_converged(count_pods_per_node) == expected


def test_stateful_set_order(clusters):
    for step in (build_stateful_set(3), build_stateful_set(3, image="app:2"), build_stateful_set(1, image="app:2")):
        clusters.apply(step)
        clusters.assert_converged(summarize_stateful_set)

    def list_pod_events(list_objects):  # an event that repeats is listed once
        return list(
            dict.fromkeys(
                build_event_summarizer(["SuccessfulCreate", "SuccessfulDelete"], r"(\w+) Pod (\S+)")(list_objects)
            )
        )

    assert clusters.assert_converged(list_pod_events) == [
        *(f"create db-{ordinal}" for ordinal in (0, 1, 2)),
        *(f"delete db-{ordinal}" for ordinal in (2, 1, 0)),
    ]


PARALLEL = {"podManagementPolicy": "Parallel"}
PARTITION = {"updateStrategy": {"rollingUpdate": {"partition": 2}}}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


@pytest.mark.parametrize(("steps", "images"), [
    pytest.param(
        [build_stateful_set(5, **build_host_anti_affinity("db"))], "1111", id="a Pending pod blocks the next ordinal",
    ),
    pytest.param([build_stateful_set(5, PARALLEL, **UNSATISFIABLE_SELECTOR)], "11111", id="Parallel waits for nothing"),
    pytest.param(
        [build_stateful_set(3), build_stateful_set(3, **BAD_UPDATE)], "112",
        id="a bad update stops at the highest ordinal",
    ),
    pytest.param(
        [build_stateful_set(2), build_stateful_set(2, **BAD_UPDATE), build_stateful_set(2)], "12",
        id="a rollback stays stuck with OrderedReady",
    ),
    pytest.param(
        [
            build_stateful_set(2, PARALLEL),
            build_stateful_set(2, PARALLEL, **BAD_UPDATE),
            build_stateful_set(2, PARALLEL),
        ], "11",
        id="a rollback recovers with Parallel",
    ),
    pytest.param(
        [build_stateful_set(1), build_stateful_set(3, PARTITION, image="app:2")], "112",
        id="pods below the partition keep their revision",
    ),
    pytest.param(
        [build_stateful_set(1, ON_DELETE), build_stateful_set(2, ON_DELETE, image="app:2")], "12", id="OnDelete",
    ),
])  # fmt: skip
def test_stateful_sets(clusters, steps, images):
    for step in steps:
        clusters.apply(step)
        summary = clusters.assert_converged(summarize_stateful_set)
    assert "".join(image[-1] for _, (image, _) in sorted(summary["pods"].items())) == images


GPU_TOLERATION = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
SURGE = {"updateStrategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}}


@pytest.mark.parametrize(("steps", "nodes"), [
    pytest.param([build_daemon_set()], ["n1", "n2", "n3"], id="not on a tainted node"),
    pytest.param(
        [build_daemon_set(**GPU_TOLERATION), build_daemon_set(**GPU_TOLERATION, nodeSelector={"pool": "other"})],
        ["tainted"],
        id="a narrower selector",
    ),
    pytest.param(
        [build_daemon_set(**GPU_TOLERATION), build_daemon_set(image="app:2")], ["n1", "n2", "n3"],
        id="an update finishes",
    ),
    pytest.param(
        [build_daemon_set(SURGE), build_daemon_set(SURGE, image="app:2")], ["n1", "n2", "n3"],
        id="a surge update finishes",
    ),
    pytest.param(
        [build_daemon_set(SURGE), build_daemon_set(SURGE, image="app:2", cpu="500")], ["", "", "n1", "n2", "n3"],
        id="unschedulable surge pods",
    ),
])  # fmt: skip
def test_daemon_sets(clusters, steps, nodes):
    for step in steps:
        clusters.apply(step)
        summary = clusters.assert_converged(summarize_daemon_set)
    assert [name for name, _ in summary["pods"]] == nodes


def test_unschedulable_daemon_set_update_stops_after_one_node(clusters):
    clusters.apply(build_daemon_set())
    clusters.assert_converged(summarize_daemon_set)
    clusters.apply(build_daemon_set(image="app:2", cpu="500"))
    summary = clusters.assert_converged(
        lambda list_objects: (
            Counter(image for _, image in summarize_daemon_set(list_objects)["pods"]),
            summarize_daemon_set(list_objects)["status"],
        )
    )
    assert summary[0] == {"app:1": 2, "app:2": 1}


def test_daemon_pods_get_node_affinity_and_tolerations(clusters):
    clusters.apply(build_daemon_set(hostNetwork=True))
    specs = clusters.assert_converged(
        lambda list_objects: {
            pod["spec"].get("nodeName"): (pod["spec"]["affinity"], pod["spec"]["tolerations"])
            for pod in list_objects("Pod")
        }
    )
    assert len(specs["n2"][1]) == 7


def test_an_indexed_job_starts_its_lowest_indexes(clusters):
    clusters.apply(
        build_job({"completionMode": "Indexed", "completions": 5, "parallelism": 2}, **UNSATISFIABLE_SELECTOR)
    )
    pods = clusters.assert_converged(
        lambda list_objects: {pod["spec"]["hostname"]: sorted(pod["metadata"]["labels"]) for pod in list_objects("Pod")}
    )
    assert sorted(pods) == ["batch-0", "batch-1"]


@pytest.mark.parametrize(("propagation", "remaining_count"), [("Background", 0), ("Foreground", 0), ("Orphan", 1)])
def test_cascading_deletion(clusters, propagation, remaining_count):
    clusters.apply(build_deployment(2))
    clusters.assert_converged(summarize_rollout)
    clusters.plane.request(
        "DELETE", get_object_path(clusters.add_namespace(build_deployment())), {"propagationPolicy": propagation}
    )
    clusters.harness.run_action(
        operations.delete_object, clusters.harness.get("Deployment", "web", clusters.namespace), propagation=propagation
    )
    assert clusters.assert_converged(
        lambda list_objects: [len(list_objects(kind)) for kind in ("Deployment", "ReplicaSet", "Pod")]
    ) == [
        0,
        remaining_count,
        2 * remaining_count,
    ]


@pytest.mark.parametrize("omitted_kinds", [(), ("ControllerRevision", "ReplicaSet")], ids=" ".join)
def test_dump_of_the_real_cluster_is_steady_until_a_manifest_changes(clusters, omitted_kinds):
    def build_version(image):
        return [
            clusters.add_namespace(manifest)
            for manifest in (
                build_deployment(2, image=image),
                build_stateful_set(2, image=image),
                build_daemon_set(image=image),
            )
        ]

    for image in ("app:0", "app:1"):
        clusters.apply(*build_version(image))
        clusters.assert_converged(
            lambda list_objects: [
                summarize(list_objects)["status"]
                for summarize in (summarize_rollout, summarize_stateful_set, summarize_daemon_set)
            ]
        )
    kinds = {"Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"} - set(omitted_kinds)
    dump = [
        manifest | {"apiVersion": TYPES_BY_KIND[kind].group_version, "kind": kind}
        for kind in sorted(kinds)
        for manifest in clusters.list_real_objects(kind)
    ]
    harness = ClusterHarness(*NODES, *dump)
    assert (harness.get_pod_changes(), harness.get_stuck_reasons()) == ([], {})
    assert harness.apply(*build_version("app:1")).get_pod_changes() == []
    assert harness.apply(*build_version("app:2")).count_images() == {"app:2": 7}


def summarize_admission(pod):
    spec, status = pod["spec"], pod["status"]
    fields = ("priority", "priorityClassName", "preemptionPolicy", "tolerations", "overhead", "nodeSelector")
    return (
        {field: spec.get(field) for field in fields},
        [item["resources"] for item in spec["containers"] + spec.get("initContainers", [])],
        pod["metadata"].get("annotations"),
        status["qosClass"],
        [(item["reason"], item["message"]) for item in status.get("conditions", ())],
    )


@pytest.mark.parametrize(("policies", "manifest"), ADMISSION_CASES.values(), ids=ADMISSION_CASES)
def test_admission(clusters, policies, manifest):
    for policy in policies:
        clusters.apply(policy)
        clusters.assert_converged(lambda list_objects: [quota.get("status") for quota in list_objects("ResourceQuota")])
    manifest = clusters.add_namespace(manifest)
    try:
        real_result = summarize_admission(clusters.plane.create(manifest))
    except ApiError as error:
        real_result = str(error)
    try:
        simulated_result = summarize_admission(
            with_defaults(
                to_document(operations.create_object(clusters.harness.cluster, from_document(with_defaults(manifest))))
            )
        )
    except operations.StatusError as error:
        simulated_result = f"{error.code}: {error.message}"
    assert simulated_result == real_result


def test_runtime_class_tolerations_are_merged_as_by_the_api_server(clusters):
    rng = random.Random(0)
    for index in range(60):
        tolerations = rng.choices(TOLERATIONS, k=rng.randrange(4))
        class_name = f"tolerant-{index % len(TOLERATIONS)}"
        manifest = clusters.add_namespace(build_pod(f"p{index}", runtimeClassName=class_name, tolerations=tolerations))
        expected = clusters.plane.request("POST", f"{get_collection_path(manifest)}?dryRun=All", manifest)
        actual = to_document(operations.create_object(clusters.harness.cluster, from_document(with_defaults(manifest))))
        assert actual["spec"]["tolerations"] == expected["spec"]["tolerations"]


@pytest.mark.parametrize(("scope", "expected"), [
    (("In", "gold"), ["gold"]),
    (("NotIn", "gold"), ["silver", None]),
    (("Exists",), ["gold", "silver"]),
    (("DoesNotExist",), [None]),
])  # fmt: skip
def test_a_volume_attributes_class_quota_counts_claims(clusters, scope, expected):
    clusters.apply(build_volume_class_quota(*scope))
    clusters.assert_converged(lambda list_objects: [quota.get("status") for quota in list_objects("ResourceQuota")])
    rejected_classes = []
    for class_name in ("gold", "silver", None):
        spec = build_claim_spec("5Gi", **({"volumeAttributesClassName": class_name} if class_name else {}))
        manifest = clusters.add_namespace(build_document("PersistentVolumeClaim", class_name or "plain", spec=spec))
        try:
            clusters.plane.create(manifest)
        except ApiError as error:
            rejected_classes.append(class_name)
            with pytest.raises(operations.StatusError, match=re.escape(str(error).removeprefix("403: "))):
                operations.create_object(clusters.harness.cluster, from_document(manifest))
        else:
            operations.create_object(clusters.harness.cluster, from_document(manifest))
    assert rejected_classes == expected


def test_the_deleted_claim_of_a_pending_pod_is_recreated(clusters):
    def get_live_claims(list_objects):
        return [
            claim["metadata"]["name"]
            for claim in list_objects("PersistentVolumeClaim")
            if "deletionTimestamp" not in claim["metadata"]
        ]

    clusters.apply(build_stateful_set(1, build_claim_templates(), **UNSATISFIABLE_SELECTOR))
    clusters.assert_converged(
        lambda list_objects: (summarize_stateful_set(list_objects), get_live_claims(list_objects))
    )
    clusters.plane.request(
        "DELETE", get_object_path(clusters.add_namespace(build_document("PersistentVolumeClaim", "data-db-0")))
    )
    clusters.harness.run_action(
        operations.delete_object, clusters.harness.get("PersistentVolumeClaim", "data-db-0", clusters.namespace)
    )
    clusters.assert_converged(
        lambda list_objects: [
            claim for claim in list_objects("PersistentVolumeClaim") if "deletionTimestamp" in claim["metadata"]
        ]
    )
    # The real controller does not watch claims, so an annotation triggers its next sync.
    clusters.plane.request(
        "PATCH",
        get_object_path(clusters.add_namespace(build_stateful_set(1))),
        {"metadata": {"annotations": {"sync": "1"}}},
    )
    assert clusters.assert_converged(get_live_claims) == ["data-db-0"]
