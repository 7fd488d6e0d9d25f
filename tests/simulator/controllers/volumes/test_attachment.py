"""A ReadWriteOnce volume is attached to one node at a time."""

import json
import random
import re

import pytest

import berth
from berth.api.kinds import find_preferred_kind
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.nodes import Taint
from berth.api.well_known import HOSTNAME_LABEL, OUT_OF_SERVICE_TAINT
from berth.live.snapshot.redactor import Redactor
from berth.report.drawing import draw
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from tests.simulator.cluster_builders import build_running_status, build_service, fail_nodes
from tests.simulator.volume_builders import CSI_SOURCE, MOUNT, build_storage, prefer_node
from tests.simulator.workload_builders import (
    ZONE,
    ClusterHarness,
    build_claim_spec,
    build_claim_templates,
    build_deployment,
    build_document,
    build_node,
    build_pod,
    build_stateful_set,
    wrap_in_list,
)

NODES = [build_node("n1"), build_node("n2"), build_node("n3", "b")]
FC_SOURCE = {"fc": {"wwids": ["3600a0980"]}}
ISCSI_SOURCE = {"iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}}
VSPHERE_SOURCE = {"vsphereVolume": {"volumePath": "[datastore] disk.vmdk"}}
NO_EXECUTE_TAINT = Taint(OUT_OF_SERVICE_TAINT, "", "NoExecute")


def list_started_pods(harness):
    return [pod.metadata.name for pod in harness.list_objects("Pod") if pod.status.pod_ip]


def build_csi_source(driver):
    return {"csi": {"driver": driver, "volumeHandle": "disk-1"}}


def build_driver(name, **spec):
    return build_document("CSIDriver", name, spec=spec)


def run_drill(steps, *manifests, nodes=NODES):
    result = berth.drill(steps, files=wrap_in_list(manifests), cluster=wrap_in_list(nodes))
    return result.scenarios[0], " ".join(draw(result).split())


@pytest.mark.parametrize(
    ("storage", "is_exclusive"),
    [
        pytest.param(build_storage(), True, id="CSI"),
        pytest.param(build_storage({"awsElasticBlockStore": {"volumeID": "vol-1"}}), True, id="in-tree disk"),
        pytest.param(build_storage(FC_SOURCE), True, id="Fibre Channel"),
        pytest.param(build_storage(ISCSI_SOURCE), True, id="iSCSI"),
        pytest.param(build_storage(VSPHERE_SOURCE), True, id="vSphere"),
        pytest.param(build_storage({"flexVolume": {"driver": "example.com/san"}}), True, id="FlexVolume disk"),
        pytest.param(build_storage({"flexVolume": {"driver": "example.com/cifs"}}), False, id="FlexVolume file system"),
        pytest.param(build_storage(FC_SOURCE, "ReadWriteMany"), False, id="ReadWriteMany Fibre Channel"),
        pytest.param(build_storage(access_mode="ReadWriteMany"), False, id="ReadWriteMany"),
        pytest.param(build_storage(access_mode="ReadOnlyMany"), False, id="ReadOnlyMany"),
        pytest.param(build_storage({"nfs": {"server": "nas", "path": "/"}}), False, id="nfs"),
        pytest.param(build_storage({"hostPath": {"path": "/data"}}), False, id="hostPath"),
        pytest.param(build_storage(build_csi_source("nfs.csi.k8s.io")), False, id="missing NFS driver"),
        pytest.param([*build_storage(), build_driver("disk.example.com", attachRequired=False)], False, id="no attach"),
        pytest.param([*build_storage(build_csi_source("nfs.io")), build_driver("nfs.io")], True, id="driver default"),
        pytest.param([*build_storage(build_csi_source("nfs.io")), build_driver("other.io")], True, id="no CSIDriver"),
    ],
)
def test_only_an_attachable_single_node_volume_blocks_a_second_node(storage, is_exclusive):
    harness = ClusterHarness(*NODES, *storage)
    harness.apply(
        *(build_pod(name, nodeName=node_name, **MOUNT) for name, node_name in (("a", "n1"), ("b", "n1"), ("c", "n2")))
    )
    assert list_started_pods(harness) == (["a", "b"] if is_exclusive else ["a", "b", "c"])
    assert list(harness.get_stuck_reasons()) == (["c"] if is_exclusive else [])


@pytest.mark.parametrize(
    ("source", "is_exclusive"),
    [
        ({"awsElasticBlockStore": {"volumeID": "vol-1"}}, True),
        ({"azureDisk": {"diskName": "disk", "diskURI": "https://example.com/disk"}}, True),
        ({"cinder": {"volumeID": "vol-1"}}, True),
        ({"gcePersistentDisk": {"pdName": "disk"}}, True),
        ({"gcePersistentDisk": {"pdName": "disk", "readOnly": True}}, False),
        ({"portworxVolume": {"volumeID": "vol-1"}}, True),
        (VSPHERE_SOURCE, True),
        (FC_SOURCE, False),
        (ISCSI_SOURCE, False),
    ],
    ids=str,
)
def test_only_an_inline_disk_that_is_migrated_to_csi_blocks_a_second_node(source, is_exclusive):
    volumes = [{"name": "data", **source}]
    harness = ClusterHarness(*NODES).apply(
        build_pod("a", nodeName="n1", volumes=volumes), build_pod("b", nodeName="n2", volumes=volumes)
    )
    assert list_started_pods(harness) == (["a"] if is_exclusive else ["a", "b"])


def test_replicas_that_share_a_provisioned_claim_start_on_one_node_only():
    claim = build_document("PersistentVolumeClaim", "data", spec=build_claim_spec())
    plan = berth.plan(wrap_in_list([claim, build_deployment(2, cpu="3", **MOUNT)]), cluster=wrap_in_list(NODES))
    [finding] = plan.stuck
    assert (finding.cause, [fix.summary for fix in finding.fixes]) == ("multi-attach", ["Scale from 2 to 1"])


def test_pods_that_a_dump_shows_running_on_two_nodes_prove_the_volume_shareable():
    running_pods = [build_pod(name, nodeName=name, status=build_running_status(), **MOUNT) for name in ("n1", "n2")]
    harness = (
        ClusterHarness(*NODES, *build_storage(), *running_pods)
        .delete("Pod", "n2")
        .apply(build_pod("new", nodeName="n3", **MOUNT))
    )
    assert list_started_pods(harness) == ["n1", "new"]


def create_blocked_cluster():
    return ClusterHarness(*NODES, *build_storage(), build_pod("old", nodeName="n1", **MOUNT)).apply(
        build_pod("new", nodeName="n2", **MOUNT)
    )


def test_a_blocked_pod_has_one_event_and_is_deleted_without_a_grace_period():
    harness = create_blocked_cluster()
    status, now = harness.get("Pod", "new").status, harness.cluster.now
    assert (status.phase, status.container_statuses[0].state.waiting.reason) == ("Pending", "ContainerCreating")
    assert harness.get_event_messages("FailedAttachVolume") == [
        'Multi-Attach error for volume "pv" Volume is already used by pod(s) old'
    ]
    assert (harness.delete("Pod", "new").list_names(), harness.cluster.now) == (["old"], now)


def test_a_blocked_pod_in_a_dump_is_explained_and_starts_once_the_volume_is_free():
    dump = create_blocked_cluster().dump_documents()
    for name in (None, "new"):
        explanation = berth.why(name, cluster=wrap_in_list(dump))
        assert ([(finding.name, finding.cause) for finding in explanation.stuck], explanation.ok) == (
            [("new", "multi-attach")],
            False,
        )
    assert list_started_pods(ClusterHarness(*dump).delete("Pod", "old")) == ["new"]


@pytest.mark.parametrize(
    ("intervene", "expected_delay"),
    [
        pytest.param(
            lambda harness: harness.run_action(faults.taint_node, "n1", NO_EXECUTE_TAINT), 0, id="out of service"
        ),
        pytest.param(lambda harness: harness.run_action(faults.recover_node, "n1"), 0, id="recovery"),
        pytest.param(lambda harness: harness.delete("Pod", "old", grace_seconds=0), 360, id="forced deletion"),
        pytest.param(lambda harness: harness.delete("Node", "n1"), 400, id="node deletion"),
    ],
)
def test_volume_detaches_from_a_failed_node_only_after_an_intervention(intervene, expected_delay):
    harness = create_blocked_cluster().run_action(fail_nodes, "n1").advance_clock(86_400)
    assert (harness.get("Pod", "old").terminating, list_started_pods(harness)) == (True, ["old"])
    start = harness.cluster.now
    intervene(harness)
    assert list_started_pods(harness) == ["new"]
    assert parse_timestamp(harness.get("Pod", "new").status.start_time) - start == expected_delay


@pytest.mark.parametrize("arguments", [(faults.taint_node, "n1", NO_EXECUTE_TAINT), (faults.recover_node, "n1")])
def test_taint_or_recovery_ends_the_forced_detach_timeout(arguments):
    harness = create_blocked_cluster().run_action(fail_nodes, "n1")
    operations.delete_object(harness.cluster, harness.get("Pod", "old"), grace_seconds=0)
    now = harness.advance_clock(100).cluster.now
    assert "until its forced detach" in harness.get_stuck_reasons()["new"]
    assert (list_started_pods(harness.run_action(*arguments)), harness.cluster.now) == (["new"], now)


def test_a_rolling_update_onto_another_node_is_stuck_and_recreate_fixes_it():
    inputs = {
        "files": wrap_in_list([build_deployment(1, cpu="3", image="app:2", **MOUNT)]),
        "cluster": wrap_in_list([*NODES, *build_storage(), build_deployment(1, cpu="3", **MOUNT)]),
    }
    for result in (berth.plan(**inputs), berth.why("web", **inputs)):
        [finding] = result.stuck
        assert (finding.name, finding.cause, result.ok) == ("web", "multi-attach", False)
        assert finding.fixes[0].summary == "Set the strategy to Recreate"
    recreating = build_deployment(1, cpu="3", image="app:2", spec={"strategy": {"type": "Recreate"}}, **MOUNT)
    assert berth.plan(wrap_in_list([recreating]), cluster=inputs["cluster"]).ok


def test_a_rolling_update_on_the_same_node_finishes():
    old, new = (
        build_deployment(1, image=image, nodeSelector={HOSTNAME_LABEL: "n1"}, **MOUNT) for image in ("app:1", "app:2")
    )
    assert berth.plan(wrap_in_list([new]), cluster=wrap_in_list([*NODES, *build_storage(), old])).ok


@pytest.mark.parametrize(
    ("steps", "expected_end", "expected_text"),
    [
        (["fail n1"], None, f"taint it {OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute"),
        (["fail n1", "wait 20m", f"taint n1 {OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute"], 1200, "down for 20m"),
        (["drain n1"], 30, "down for up to 30s"),
    ],
)
def test_a_drill_waits_for_the_volume(steps, expected_end, expected_text):
    claim = build_document("PersistentVolumeClaim", "data", spec=build_claim_spec())
    scenario, text = run_drill(steps, claim, build_deployment(1, **MOUNT, **prefer_node("n1")), build_service())
    assert [outage.end for outage in scenario.services[0].outages] == [expected_end]
    assert expected_text in text


@pytest.mark.parametrize(
    ("target", "spec", "expected_text", "is_advised"),
    [
        ("n1", prefer_node("n1"), "the pod is replaced (tried in simulation)", True),
        (f"{ZONE}=a", prefer_node("n1"), f"claim data-db-0 is only reachable where {ZONE}=a", False),
        ("n1", {"nodeSelector": {HOSTNAME_LABEL: "n1"}}, "a replacement stays Pending", False),
    ],
)
def test_the_out_of_service_taint_is_advised_only_if_it_is_effective(target, spec, expected_text, is_advised):
    _, text = run_drill([f"fail {target}"], build_stateful_set(1, build_claim_templates(), **spec), build_service("db"))
    assert (expected_text in text, OUT_OF_SERVICE_TAINT in text) == (True, is_advised)


def get_attachment_state(harness):
    conflicts = harness.cluster.get_controller(AttachDetachController).list_conflicts()
    return list_started_pods(harness), [(pod.key, conflict.format_message()) for pod, conflict in conflicts]


def apply_random_step(harness, rng, number):
    node_name, pod_names = rng.choice(["n1", "n2", "n3"]), harness.list_names()
    match rng.randrange(7):
        case 0:
            harness.run_action(fail_nodes, node_name)
        case 1:
            harness.run_action(faults.recover_node, node_name)
        case 2 | 3 if pod_names:
            harness.delete("Pod", rng.choice(pod_names), grace_seconds=rng.choice([0, 30]))
        case _:
            harness.apply(build_pod(f"p{number}", nodeName=node_name, **MOUNT))


@pytest.mark.parametrize("seed", range(30))
def test_volume_is_used_on_one_node_and_rollbacks_have_no_effect(seed):
    rng, rollback_rng = random.Random(seed), random.Random(-seed - 1)
    harness, control = (ClusterHarness(*NODES, *build_storage(CSI_SOURCE)) for _ in range(2))
    for number in range(14):
        with harness.cluster.rollback_scope():
            apply_random_step(harness, rollback_rng, 100 + number)
        step_seed = rng.random()
        for target in (harness, control):
            apply_random_step(target, random.Random(step_seed), number)
        assert get_attachment_state(harness) == get_attachment_state(control)
        assert len({pod.node for pod in harness.list_objects("Pod") if pod.status.pod_ip}) <= 1
    for name in ("n1", "n2", "n3"):
        harness.run_action(faults.recover_node, name)
    assert bool(list_started_pods(harness)) == bool(harness.list_names())


def redact_documents(documents):
    redactor = Redactor()
    return [
        json.loads(redactor.redact_object(find_preferred_kind(document["kind"]), json.dumps(document).encode())[1])
        for document in documents
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (FC_SOURCE, ["old"]),
        (VSPHERE_SOURCE, ["old"]),
        ({"flexVolume": {"driver": "example.com/san", "options": {"password": "hunter2"}}}, ["old"]),
        ({"flexVolume": {"driver": "example.com/cifs"}}, ["new", "old"]),
    ],
    ids=str,
)
def test_snapshot_keeps_whether_a_volume_is_attachable(source, expected):
    storage = redact_documents(build_storage(source))
    assert not re.search("3600a0980|vmdk|hunter2", str(storage))
    harness = ClusterHarness(*NODES, *storage, build_pod("old", nodeName="n1", **MOUNT))
    assert list_started_pods(harness.apply(build_pod("new", nodeName="n2", **MOUNT))) == expected


def test_snapshot_keeps_inline_vsphere_disks_distinct():
    pods = redact_documents(
        build_pod(name, nodeName=node_name, volumes=[{"name": "data", "vsphereVolume": {"volumePath": path}}])
        for name, node_name, path in (("a", "n1", "one.vmdk"), ("b", "n2", "one.vmdk"), ("c", "n2", "two.vmdk"))
    )
    assert "vmdk" not in str(pods)
    assert list_started_pods(ClusterHarness(*NODES, pods[0]).apply(*pods[1:])) == ["a", "c"]
