"""Snapshots of a cluster that the real controllers have populated."""

import copy
import json

import pytest

from reference.kubelet import Kubelet
from tests.live.harness import PODS, build_node, build_object, run_berth, wait_until

pytestmark = pytest.mark.kubernetes

SECRET = "hunter2"
CHECKSUM = "9f86d081884c7d659a2feaa0c55ad015"
LONG_NAME = "a-name-so-long-that-the-hash-is-cut-short-in-pod-names"
HTTP_PROBE = {"httpGet": {"port": 80, "path": f"/{SECRET}", "httpHeaders": [{"name": "Key", "value": SECRET}]}}
SENSITIVE_SPEC = {
    "containers": [
        {
            "name": "main",
            "image": "app:1",
            "command": ["run", SECRET],
            "args": [f"--password={SECRET}"],
            "workingDir": f"/{SECRET}",
            "env": [{"name": "PASSWORD", "value": SECRET}],
            "envFrom": [{"secretRef": {"name": SECRET}}],
            "livenessProbe": {"exec": {"command": [SECRET]}},
            "readinessProbe": HTTP_PROBE,
            "lifecycle": {"preStop": {"exec": {"command": [SECRET]}}, "postStart": HTTP_PROBE},
            "resources": {"requests": {"cpu": "100m"}},
        }
    ],
    "initContainers": [{"name": "first", "image": "app:1", "args": [SECRET]}],
    "volumes": [
        {"name": "a", "csi": {"driver": "d", "volumeAttributes": {"key": SECRET}}},
        {"name": "b", "flexVolume": {"driver": "d", "options": {"key": SECRET}}},
        {"name": "c", "configMap": {"name": f"settings-{CHECKSUM}"}},
    ],
}
PUBLIC_SPEC = {"containers": [{"name": "main", "image": "app:1", "readinessProbe": {"httpGet": {"port": 80}}}]}


def build_workload(kind, name, spec, **spec_fields):
    metadata = {"labels": {"app": name}}
    if spec is SENSITIVE_SPEC:
        metadata |= {"annotations": {"checksum/config": CHECKSUM, "note": SECRET}}
    selector = {"selector": {"matchLabels": {"app": name}}} if kind != "Job" else {}
    spec = copy.deepcopy(spec) | ({"restartPolicy": "Never"} if kind == "Job" else {})
    body = {**selector, "template": {"metadata": metadata, "spec": spec}, **spec_fields}
    return build_object("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=body)


def replace_password(document, password):
    return json.loads(
        json.dumps(document).replace(f'"value": "{SECRET}"}}], "envFrom', f'"value": "{password}"}}], "envFrom')
    )


WORKLOADS = {
    "web": build_workload("Deployment", "web", SENSITIVE_SPEC, replicas=2),
    "long": build_workload("Deployment", LONG_NAME, SENSITIVE_SPEC),
    "plain": build_workload("Deployment", "plain", PUBLIC_SPEC),
    "db": build_workload("StatefulSet", "db", SENSITIVE_SPEC, replicas=2),
    "agent": build_workload("DaemonSet", "agent", SENSITIVE_SPEC),
    "once": build_workload("Job", "once", SENSITIVE_SPEC),
    "bare": build_object("v1", "Pod", "bare", {"config-hash": CHECKSUM[:12]}, spec=SENSITIVE_SPEC),
}
OTHER_OBJECTS = [
    build_object("v1", "Secret", "keys", stringData={"key": SECRET}),
    build_object("v1", "ConfigMap", "settings", data={"key": SECRET}),
    build_object("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}),
    build_object("storage.k8s.io/v1", "StorageClass", "fast", provisioner="d", parameters={"key": SECRET}),
    build_object(
        "batch/v1",
        "CronJob",
        "nightly",
        spec={"schedule": "0 0 1 1 *", "jobTemplate": {"spec": WORKLOADS["once"]["spec"]}},
    ),
    build_object(
        "v1",
        "PersistentVolume",
        "disk",
        spec={
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "mountOptions": [f"password={SECRET}"],
            "csi": {"driver": "d", "volumeHandle": "h", "volumeAttributes": {"key": SECRET}},
        },
    ),
]


@pytest.fixture(scope="module")
def populated_cluster(shared_cluster):
    """A steady cluster. Each workload has an old revision that differs from the current one only in a password."""
    cluster, plane = shared_cluster, shared_cluster.plane
    plane.start_scheduler()
    plane.start_controllers("--controllers=-serviceaccount-token-controller")
    cluster.create_objects(build_node("a"), build_node("b"))
    rolling = [WORKLOADS[name] for name in ("web", "db", "agent")]
    with Kubelet(plane):
        for documents in (
            [replace_password(obj, f"{SECRET}-old") for obj in rolling],
            [*WORKLOADS.values(), *OTHER_OBJECTS],
        ):
            cluster.run_kubectl("apply", "-f", "-", documents=documents)
            for name in ("deployment/web", "statefulset/db", "daemonset/agent"):
                cluster.run_kubectl("rollout", "status", "--timeout=90s", name)
        wait_until(lambda: [obj["status"]["phase"] for obj in cluster.list_objects(PODS)], ["Running"] * 10)
        cluster.run_kubectl("wait", "--for=condition=Available", "deployments", "--all")
    plane.request("PATCH", f"{PODS}/bare/status", {"status": {"message": SECRET}})
    cluster.run_kubectl("annotate", "nodes,namespaces", "--all", f"note={SECRET}")
    plane.stop("controllers")
    plane.stop("scheduler")
    return cluster


@pytest.fixture(scope="module")
def admin_kubeconfig(populated_cluster):
    return populated_cluster.write_kubeconfig({"token": populated_cluster.plane.token})


@pytest.fixture(scope="module")
def snapshot(admin_kubeconfig, tmp_path_factory):
    completed = run_berth(admin_kubeconfig, "snapshot")
    assert completed.returncode == 0, completed.stderr
    path = tmp_path_factory.mktemp("snapshot") / "cluster.json"
    path.write_text(completed.stdout)
    return path


def list_items(snapshot, kind):
    return [obj for obj in json.loads(snapshot.read_text())["items"] if obj["kind"] == kind]


def run_plan(config, tmp_path, document, *source_options):
    (tmp_path / "app.json").write_text(json.dumps(document))
    completed = run_berth(config, "plan", "-o", "json", "-f", tmp_path / "app.json", *source_options)
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout), completed.stderr


def test_the_snapshot_contains_no_sensitive_value(snapshot):
    text = snapshot.read_text()
    assert [value for value in (SECRET, CHECKSUM[:12], "PASSWORD", '"Secret"', '"ConfigMap"') if value in text] == []
    assert len(list_items(snapshot, "Pod")) == 10


def test_only_hashes_of_redacted_templates_are_replaced(populated_cluster, snapshot):
    text = snapshot.read_text()
    revisions = populated_cluster.list_objects("/apis/apps/v1/replicasets") + populated_cluster.list_objects(
        "/apis/apps/v1/controllerrevisions"
    )
    names = [obj["metadata"]["name"] for obj in revisions]
    assert len(names) == 8
    assert [name.partition("-")[0] for name in names if name.rpartition("-")[2] in text] == ["plain"]
    owners = {obj["metadata"]["name"]: obj for obj in list_items(snapshot, "ReplicaSet")}
    pods = [obj["metadata"] for obj in list_items(snapshot, "Pod") if "pod-template-hash" in obj["metadata"]["labels"]]
    assert len(pods) == 4
    for pod in pods:
        owner = owners[pod["ownerReferences"][0]["name"]]
        assert owner["spec"]["selector"]["matchLabels"] == pod["labels"]
        assert pod["name"].startswith(owner["metadata"]["name"][:58])


def test_a_second_snapshot_is_identical(admin_kubeconfig, snapshot):
    assert run_berth(admin_kubeconfig, "snapshot").stdout == snapshot.read_text()


def test_forbidden_kinds_are_noted_when_a_snapshot_is_written_and_read(populated_cluster, admin_kubeconfig, tmp_path):
    completed = run_berth(populated_cluster.write_kubeconfig(), "snapshot")
    assert "deployments.apps" in completed.stderr
    (tmp_path / "partial.json").write_text(completed.stdout)
    assert "deployments.apps" in run_berth(admin_kubeconfig, "plan", "-c", tmp_path / "partial.json").stderr


@pytest.mark.parametrize("source", ["snapshot", "live"])
def test_a_plan_without_manifests_is_empty(admin_kubeconfig, snapshot, source):
    completed = run_berth(
        admin_kubeconfig, "plan", "-o", "json", *(["--live"] if source == "live" else ["-c", snapshot])
    )
    result = json.loads(completed.stdout)
    assert [result[key] for key in ("placements", "pending", "evictions", "stuck")] == [[], [], [], []]


@pytest.mark.parametrize(("name", "pod_count"), [("web", 2), ("db", 2), ("agent", 2)])
def test_live_detects_template_changes_and_a_snapshot_assumes_them(
    admin_kubeconfig, snapshot, tmp_path, name, pod_count
):
    unchanged, changed = WORKLOADS[name], replace_password(WORKLOADS[name], "new")
    assert len(run_plan(admin_kubeconfig, tmp_path, unchanged, "--live")[0]["placements"]) == 0
    assert len(run_plan(admin_kubeconfig, tmp_path, changed, "--live")[0]["placements"]) == pod_count
    result, notes = run_plan(admin_kubeconfig, tmp_path, unchanged, "-c", snapshot)
    assert len(result["placements"]) == pod_count
    assert "snapshot" in notes


@pytest.mark.parametrize("document", [WORKLOADS["plain"], WORKLOADS["once"], WORKLOADS["bare"], *OTHER_OBJECTS[2:]])
def test_an_unchanged_object_without_a_redacted_rollout_has_no_effect(admin_kubeconfig, snapshot, tmp_path, document):
    placements = run_plan(admin_kubeconfig, tmp_path, document, "-c", snapshot)[0]["placements"]
    assert len(placements) == (document["kind"] == "CronJob")  # which `plan` runs once


def test_a_user_who_can_list_nothing_gets_an_error(cluster):
    cluster.run_kubectl("create", "serviceaccount", "nobody", "-n", "kube-system")
    completed = run_berth(cluster.write_kubeconfig({"token": cluster.create_token("nobody")}), "snapshot")
    assert (completed.returncode, completed.stdout) == (2, "")
    assert "you may not list them" in completed.stderr
