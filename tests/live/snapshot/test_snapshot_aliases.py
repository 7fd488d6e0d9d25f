"""Snapshots alias addresses and storage identities, and plan as the cluster itself does."""

import json
import re
from pathlib import Path

import pytest
import yaml

import berth
from berth.api.allow_list import KEEP
from berth.api.codec import to_document
from berth.api.kinds import find_preferred_kind
from berth.api.registry import SNAPSHOT_FIELDS
from berth.api.schema import find_schema
from berth.api.well_known import LAST_APPLIED_ANNOTATION
from berth.live.snapshot.redactor import Redactor
from berth.manifests.alias_resolution import resolve_aliases
from berth.manifests.loader import read_cluster, read_manifests
from tests.lab.harness import BERTH, NODES, PODS, Lab, build_deployment, build_pod, wait_until

MANIFESTS = Path(__file__).with_name("fixtures") / "identities.yaml"
FORMAT_1 = MANIFESTS.with_name("snapshot_format_1.json")
DOCUMENTS = list(yaml.safe_load_all(MANIFESTS.read_text()))
WEB, SERVICE, _, _, DISKS, _, _ = DOCUMENTS
COMMIT = WEB["spec"]["selector"]["matchLabels"]["version"]


@pytest.fixture(scope="module")
def lab():
    with Lab("--nodes", "count=2", "-f", MANIFESTS) as lab:
        wait_until(lambda: [obj["status"]["phase"] for obj in lab.get_json(PODS)["items"]], ["Running"] * 4)
        yield lab


@pytest.fixture(scope="module")
def snapshot(lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("snapshot") / "cluster.json"
    path.write_text(lab.run_command(BERTH, "snapshot"))
    return path


@pytest.fixture(params=["format 1", "current"])
def any_snapshot(request):
    return FORMAT_1 if request.param == "format 1" else request.getfixturevalue("snapshot")


def test_no_address_or_storage_identity_remains(snapshot):
    text = snapshot.read_text()
    assert [value for value in ("private", COMMIT, "89e6c98d92887913") if value in text] == []
    first_octets = {int(octet) for octet in re.findall(r"(\d+)\.\d+\.\d+\.\d+", text)}
    assert first_octets
    assert min(first_octets) >= 240


def test_pods_and_endpoints_keep_equal_addresses(snapshot):
    items = json.loads(snapshot.read_text())["items"]
    addresses = {obj["metadata"]["name"]: obj["status"]["podIP"] for obj in items if obj["kind"] == "Pod"}
    endpoints = [
        endpoint
        for obj in items
        if obj["kind"] == "EndpointSlice"
        for endpoint in obj["endpoints"]
        if "targetRef" in endpoint
    ]
    assert len(set(addresses.values())) == len(addresses)
    assert len(endpoints) == 2
    assert all(endpoint["addresses"] == [addresses[endpoint["targetRef"]["name"]]] for endpoint in endpoints)


def test_an_external_name_in_the_cluster_still_resolves(snapshot):
    assert [record.type for record in berth.resolve("internal", cluster=snapshot).answers] == ["CNAME", "A"]


def test_a_format_1_snapshot_loads_without_loss():
    assert list(map(to_document, read_cluster([FORMAT_1]))) == json.loads(FORMAT_1.read_text())["items"]
    plan = berth.plan(cluster=FORMAT_1)
    assert (plan.ok, plan.placements, plan.evictions) == (True, [], [])


def test_unchanged_manifests_change_nothing(any_snapshot):
    plan = berth.plan(MANIFESTS, cluster=any_snapshot)
    assert (plan.ok, plan.placements, plan.unserved) == (True, [], [])


def test_scaling_adds_one_pod(any_snapshot):
    plan = berth.plan(WEB | {"spec": WEB["spec"] | {"replicas": 3}}, cluster=any_snapshot)
    assert (plan.ok, len(plan.placements)) == (True, 1)


def test_a_changed_selector_is_still_immutable(snapshot):
    with pytest.raises(berth.InputError, match="field is immutable"):
        berth.plan(json.loads(json.dumps(WEB).replace(COMMIT, COMMIT[::-1])), cluster=snapshot)


def test_a_new_service_selects_pods_by_an_aliased_label(snapshot):
    service = SERVICE | {"metadata": {"name": "new"}, "spec": SERVICE["spec"] | {"clusterIP": ""}}
    assert len(berth.resolve("new", files=service, cluster=snapshot).service.backends) == 2


def test_an_allocated_cluster_ip_is_refused(any_snapshot):
    with pytest.raises(berth.InputError, match="already allocated"):
        berth.plan(SERVICE | {"metadata": {"name": "new"}}, cluster=any_snapshot)


@pytest.mark.parametrize(
    "spec",
    [*({"volumes": [volume]} for volume in DISKS["spec"]["volumes"][:4]), {"containers": DISKS["spec"]["containers"]}],
    ids=["rbd", "iscsi", "ebs", "gce", "hostIP"],
)
def test_only_an_equal_identity_conflicts(any_snapshot, spec):
    equal = build_pod("second", nodeSelector=DISKS["spec"]["nodeSelector"], **spec)
    different = json.loads(json.dumps(equal).replace("private", "other").replace("192.0.2.80", "192.0.2.81"))
    assert len(berth.plan(equal, cluster=any_snapshot).pending) == 1
    assert berth.plan(different, cluster=any_snapshot).ok


@pytest.mark.parametrize("plurals", ["pods", "nodes", "namespaces, pods, jobs.batch"])
def test_a_snapshot_without_nodes_or_pods_is_refused(tmp_path, plurals):
    with pytest.raises(berth.InputError, match=r"needs the cluster's (pods|nodes).*you may not list them"):
        berth.plan(WEB, cluster=write_partial_snapshot(tmp_path, plurals))


def test_a_snapshot_without_another_kind_is_accepted(tmp_path):
    assert berth.plan(cluster=write_partial_snapshot(tmp_path, "poddisruptionbudgets.policy")).ok


def write_partial_snapshot(directory, plurals):
    notes = {"berth.dev/notes": f"missing, because you may not list them in all namespaces: {plurals}"}
    path = directory / "partial.json"
    path.write_text(json.dumps(json.loads(FORMAT_1.read_text()) | {"metadata": {"annotations": notes}}))
    return path


def test_only_a_live_lab_gets_a_command_that_adds_a_node(lab, snapshot, tmp_path):
    ports = [{"containerPort": 81, "hostPort": 81}]
    manifest = tmp_path / "app.json"
    manifest.write_text(
        json.dumps(build_deployment("app", 3, containers=[{"name": "c", "image": "x", "ports": ports}]))
    )
    (dump := tmp_path / "dump.json").write_text(json.dumps(lab.get_json(NODES)))

    def get_command(*options):
        plan = json.loads(
            lab.run_command("sh", "-c", '"$@" || true', "sh", BERTH, "plan", "-f", manifest, "-o", "json", *options)
        )
        (fix,) = (fix for fix in plan["waiting"][0]["fixes"] if fix["summary"].startswith("Add a node"))
        return fix["command"]

    context = json.loads(lab.kubeconfig.read_text())["current-context"]
    assert get_command("--live").endswith(f"kubectl --context={context} create -f -")
    assert [get_command(*options) for options in (["-c", snapshot], ["-c", dump], ["--nodes", "count=2"])] == [""] * 3


def find_unaliased_strings(schema, field_filter, name):
    """Yield the names of the free-text fields that `field_filter` keeps unchanged."""
    if schema.items:
        yield from find_unaliased_strings(schema.items, field_filter, name)
    elif schema.type == "object":
        for key, child in schema.fields.items():
            if field_filter is KEEP or key in field_filter:
                yield from find_unaliased_strings(
                    child, KEEP if field_filter is KEEP else field_filter[key], f"{schema.short_name}.{key}"
                )
    elif schema.type == "string" and not schema.enum and field_filter is KEEP:
        yield name


def test_the_allow_list_keeps_no_address_or_storage_field_of_the_schema():
    schemas = {kind: find_schema(find_preferred_kind(kind).api_version, kind) for kind in SNAPSHOT_FIELDS}
    kept = {
        name
        for kind, field_filter in SNAPSHOT_FIELDS.items()
        for name in find_unaliased_strings(schemas[kind], field_filter, "")
    }
    assert {
        name for name in kept if re.search(r"(?i:\.ip|address[^.]*$|cidr|server|external|search)|IP$|IPs|ID$|URI", name)
    } == {"AllocatedDeviceStatus.shareID", "DeviceRequestAllocationResult.shareID"}  # random UUIDs
    volume_fields = {name.partition(".")[2] for name in kept if "VolumeSource." in name}
    assert volume_fields == {"claimName", "driver", "fsType", "medium", "reference"}


def test_a_resolved_value_is_escaped_in_the_object_and_in_its_last_applied_configuration():
    (volume,) = (obj for obj in DOCUMENTS if obj["kind"] == "PersistentVolume")
    metadata = {"name": "share", "uid": "1", "annotations": {LAST_APPLIED_ANNOTATION: json.dumps(volume)}}
    _, text = Redactor().redact_object(
        find_preferred_kind("PersistentVolume"), json.dumps(volume | {"metadata": metadata}).encode()
    )
    (resolved,) = resolve_aliases(read_cluster([json.loads(text)]), read_manifests([volume]), [])
    applied = json.loads(resolved.metadata.annotations[LAST_APPLIED_ANNOTATION])
    assert b"private" not in text
    assert resolved.spec.csi.volume_handle == volume["spec"]["csi"]["volumeHandle"]
    assert applied["spec"]["csi"]["volumeHandle"] == volume["spec"]["csi"]["volumeHandle"]
