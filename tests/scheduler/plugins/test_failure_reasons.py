"""The text of each FailureReason has the names and values needed to resolve it."""

import pytest

from berth.api.types.pods import Pod
from reference.random_clusters import build_manifest
from reference.storage_clusters import (
    DRIVER,
    STORAGE_API_VERSION,
    WAIT_FOR_FIRST_CONSUMER,
    build_bound_pair,
    build_claim,
    build_claim_volume,
)
from reference.workloads import REQUIRED, ZONE
from tests.scheduler.builders import (
    add_nomination,
    build_node,
    build_node_affinity,
    build_pod,
    build_pod_affinity,
    build_pod_anti_affinity,
    build_spread_constraints,
)
from tests.scheduler.loading import load_cluster_and_scheduler

ZONE_AFFINITY = {"required": build_node_affinity((ZONE, "In", "z"))["nodeAffinity"][REQUIRED]}
LOCAL_CLASS = build_manifest(
    "StorageClass", "local", STORAGE_API_VERSION, provisioner="kubernetes.io/no-provisioner", **WAIT_FOR_FIRST_CONSUMER
)
DISK = {"name": "disk", "gcePersistentDisk": {"pdName": "one"}}
NO_ATTACHMENTS = build_manifest(
    "CSINode", "a", STORAGE_API_VERSION, spec={"drivers": [{"name": DRIVER, "allocatable": {"count": 0}}]}
)

CASES = {
    "cordon": ([build_node(unschedulable=True), build_pod()], ["the node is cordoned"]),
    "each taint": (
        [
            build_node(
                taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}, {"key": "old", "effect": "NoExecute"}]
            ),
            build_pod(),
        ],
        ["the taint gpu=yes:NoSchedule is not tolerated", "the taint old:NoExecute is not tolerated"],
    ),
    "selector": (
        [build_node(labels={"disk": "hdd"}), build_pod(nodeSelector={"disk": "ssd", "rack": "1"})],
        [
            "nodeSelector requires disk=ssd, but the node has disk=hdd",
            "nodeSelector requires rack=1, but the node has no such label",
        ],
    ),
    "each affinity term": (
        [
            build_node(labels={"gen": "3"}),
            build_pod(affinity=build_node_affinity(("gen", "Gt", "4"), ("gpu", "Exists"))),
        ],
        [
            "node affinity term 1 requires gen>4, but the node has gen=3",
            "node affinity term 2 requires a label gpu, but the node has no such label",
        ],
    ),
    "insufficient cpu": (
        [build_node(), build_pod("r", "a", "3500m"), build_pod(cpu="2")],
        ["cpu is 1500m short: the pod needs 2, and 500m of 4 is free"],
    ),
    "absent resource": (
        [build_node(), build_pod(extra_requests={"example.com/gpu": "1"})],
        ["the pod needs 1 example.com/gpu, and the node has none"],
    ),
    "too many pods": (
        [build_node(extra_allocatable={"pods": "2"}), build_pod("r", "a"), build_pod("s", "a"), build_pod()],
        ["the node is full: it has 2 pods and allows 2"],
    ),
    "capacity reserved for a nominated pod": (
        [build_node(), add_nomination(build_pod("n", cpu="3"), "a"), build_pod(cpu="2")],
        ["cpu is 1 short: the pod needs 2, and 1 of 4 is free after 3 kept for nominated pods"],
    ),
    "host port": (
        [build_node(), build_pod("r", "a", host_ports=[80]), build_pod(host_ports=[80])],
        ["host port 80/TCP is taken by pod default/r"],
    ),
    "pod affinity": (
        [build_node(), build_pod(affinity=build_pod_affinity("db"))],
        ["pod affinity requires a pod with app=db in namespace default on this node, and there is none anywhere"],
    ),
    "pod affinity without the key": (
        [build_node(), build_pod(affinity=build_pod_affinity("db", ZONE))],
        ["pod affinity goes by topology.kubernetes.io/zone, and the node has no such label"],
    ),
    "anti-affinity across a zone": (
        [
            build_node(labels={ZONE: "z"}),
            build_node("b", labels={ZONE: "z"}),
            build_pod("r", "b", app_label="db"),
            build_pod(affinity=build_pod_anti_affinity("db", ZONE)),
        ],
        ["the pod's anti-affinity to app=db meets pod default/r in topology.kubernetes.io/zone=z"],
    ),
    "an assigned pod's anti-affinity": (
        [build_node(), build_pod("r", "a", affinity=build_pod_anti_affinity("web")), build_pod(app_label="web")],
        ["pod default/r on this node has anti-affinity to app=web"],
    ),
    "skew": (
        [
            build_node(),
            build_node("b"),
            build_pod("r", "a", app_label="web"),
            build_pod(app_label="web", topologySpreadConstraints=build_spread_constraints("web")),
        ],
        [
            "spread by kubernetes.io/hostname: a has 1 pod matching app=web and b has 0, "
            "so the skew would be 2, over maxSkew=1"
        ],
    ),
    "minDomains": (
        [
            build_node(),
            build_pod("r", "a", app_label="web"),
            build_pod(app_label="web", topologySpreadConstraints=build_spread_constraints("web", minDomains=2)),
        ],
        [
            "spread by kubernetes.io/hostname: a has 1 pod matching app=web and with fewer than minDomains=2 domains "
            "the least is taken as 0, so the skew would be 2, over maxSkew=1"
        ],
    ),
    "spread without the key": (
        [build_node(), build_pod(topologySpreadConstraints=build_spread_constraints("web", ZONE))],
        ["the pod spreads by topology.kubernetes.io/zone, and the node has no such label"],
    ),
    "missing claim": (
        [build_node(), build_pod(volumes=[build_claim_volume("data")])],
        ["the claim default/data does not exist"],
    ),
    "missing class": (
        [build_node(), build_claim("data", storageClassName="fast"), build_pod(volumes=[build_claim_volume("data")])],
        ["the claim default/data asks for the storage class fast, which does not exist"],
    ),
    "volume in another zone": (
        [
            build_node(),
            *build_bound_pair("data", nodeAffinity=ZONE_AFFINITY),
            build_pod(volumes=[build_claim_volume("data")]),
        ],
        [
            "the claim default/data is bound to the volume pv-data, "
            "which is only reachable where topology.kubernetes.io/zone=z"
        ],
    ),
    "no local volume": (
        [
            build_node(),
            LOCAL_CLASS,
            build_claim("data", storageClassName="local"),
            build_pod(volumes=[build_claim_volume("data")]),
        ],
        ["the claim default/data finds no free volume that fits on this node, and the class local has no provisioner"],
    ),
    "exclusive claim": (
        [
            build_node(),
            *build_bound_pair("data", ("ReadWriteOncePod",)),
            build_pod("r", "a", volumes=[build_claim_volume("data")]),
            build_pod(volumes=[build_claim_volume("data")]),
        ],
        ["the claim default/data is ReadWriteOncePod and in use by pod default/r"],
    ),
    "inline disk": (
        [build_node(), build_pod("r", "a", volumes=[DISK]), build_pod(volumes=[DISK])],
        ["the disk of volume disk is in use here by pod default/r"],
    ),
    "attach limit": (
        [build_node(), NO_ATTACHMENTS, *build_bound_pair("data"), build_pod(volumes=[build_claim_volume("data")])],
        ["csi.example.com can attach 0 here, has 0, and the pod needs 1 more"],
    ),
    "every plugin, not just the first": (
        [build_node(cpu="1", unschedulable=True), build_pod(cpu="2", nodeSelector={"disk": "ssd"})],
        [
            "the node is cordoned",
            "nodeSelector requires disk=ssd, but the node has no such label",
            "cpu is 1 short: the pod needs 2, and 1 of 1 is free",
        ],
    ),
}


@pytest.mark.parametrize(("documents", "expected_texts"), CASES.values(), ids=CASES)
def test_failure_reasons_of_a_node(documents, expected_texts):
    cluster, scheduler = load_cluster_and_scheduler(documents)
    explanation = scheduler.explain_pod(cluster.store.get(Pod, "default/p"))
    assert [reason.text for reason in explanation.reasons["a"]] == expected_texts
