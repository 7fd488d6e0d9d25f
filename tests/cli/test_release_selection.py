import json

import pytest

import berth
from berth.analysis.inputs import Inputs, read_inputs
from berth.api.release_selection import VERSION_VARIABLE
from berth.api.releases import RELEASES
from berth.api.types.nodes import Node
from berth.cli.group import run_cli
from berth.report.drawing import draw
from tests.paths import ROOT

pytestmark = pytest.mark.usefixtures("no_explicit_version")

POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "web"},
    "spec": {"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}]},
}
ANALYSES = {
    "plan": lambda **options: berth.plan(POD, **options),
    "why": lambda **options: berth.why("web", files=POD, **options),
    "drill": lambda **options: berth.drill("fail worker-1", files=POD, **options),
    "fit": lambda **options: berth.fit(POD, **options),
    "fit --add": lambda **options: berth.fit(POD, add="cpu=4", **options),
    "resolve": lambda **options: berth.resolve("kubernetes", files=POD, **options),
}


def build_snapshot(*kubelet_versions, **annotations):
    nodes = [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": f"node-{index}"},
            "status": {"nodeInfo": {"kubeletVersion": version}},
        }
        for index, version in enumerate(kubelet_versions)
    ]
    metadata = {"annotations": {f"berth.dev/{name.replace('_', '-')}": value for name, value in annotations.items()}}
    return {"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": nodes}


def select_version(**inputs):
    loaded_inputs = read_inputs(Inputs(**inputs))
    return loaded_inputs.release.version, loaded_inputs.notes


@pytest.mark.parametrize("run_analysis", ANALYSES.values(), ids=ANALYSES)
def test_every_result_has_the_default_or_the_requested_version(run_analysis):
    assert run_analysis().kubernetes_version == "1.37"
    assert run_analysis(kubernetes_version="1.35").kubernetes_version == "1.35"


@pytest.mark.parametrize("command", ["plan", "why web", "drill --fail worker-1", "fit", "resolve kubernetes"])
def test_every_analysis_command_takes_the_option(command, tmp_path, capsys):
    (path := tmp_path / "pod.json").write_text(json.dumps(POD))
    run_cli([*command.split(), "-f", str(path), "--kubernetes-version", "1.36", "-o", "json"])
    assert json.loads(capsys.readouterr().out)["kubernetes_version"] == "1.36"


@pytest.mark.parametrize("command", ["plan --live", "plan --nodes count=1", "up", "run", "snapshot"])
def test_an_unknown_version_is_rejected_before_any_connection(command, capsys):
    assert run_cli([*command.split(), "--kubernetes-version", "1.33"]) == 2
    assert "must be one of 1.34, 1.35, 1.36, 1.37, not '1.33'" in capsys.readouterr().err


def test_each_source_overrides_the_later_ones(monkeypatch):
    inputs = {"cluster": build_snapshot("v1.34.1", "v1.35.2-eks-1", "unknown")}
    assert select_version(**inputs) == ("1.35", [])
    inputs["cluster"] = build_snapshot("v1.35.2", kubernetes_version="v1.36.1-gke.1")
    assert select_version(**inputs) == ("1.36", [])
    inputs["server_version"] = "v1.34.9+k3s1"
    assert select_version(**inputs) == ("1.34", [])
    monkeypatch.setenv(VERSION_VARIABLE, "1.35")
    assert select_version(**inputs) == ("1.35", ["the cluster runs Kubernetes 1.34; berth models 1.35, as requested"])
    assert select_version(**inputs, kubernetes_version="v1.34.3") == ("1.34", [])


@pytest.mark.parametrize(("reported", "expected"), [("1.9", "1.34"), ("1.33", "1.34"), ("1.100", "1.37")])
def test_a_cluster_outside_the_range_gets_the_nearest_release_and_a_note(reported, expected):
    assert select_version(cluster=build_snapshot(f"v{reported}.1")) == (
        expected,
        [f"the newest kubelet is Kubernetes {reported}; berth models {expected}, the nearest of 1.34 to 1.37"],
    )


def test_the_version_note_of_a_format_1_snapshot_is_its_server_version():
    snapshot = build_snapshot("v1.35.0", notes="the cluster runs Kubernetes v1.36.2; berth models 1.34")
    assert select_version(cluster=snapshot) == ("1.36", [])


def test_an_invalid_version_names_its_source(monkeypatch):
    with pytest.raises(berth.InputError, match="kubernetes_version: expected a string, but found float"):
        berth.plan(POD, kubernetes_version=1.36)
    monkeypatch.setenv(VERSION_VARIABLE, "latest")
    with pytest.raises(berth.InputError, match=f"{VERSION_VARIABLE}: .* not 'latest'"):
        berth.plan(POD)


@pytest.mark.parametrize("nodes", [(), "count=2"])
@pytest.mark.parametrize("version", RELEASES)
def test_virtual_nodes_report_the_selected_release(version, nodes):
    objects = read_inputs(Inputs(nodes=nodes, kubernetes_version=version)).objects
    reported = {node.status.node_info.kubelet_version for node in objects if type(node) is Node}
    assert reported == {RELEASES[version].git_version}


@pytest.mark.parametrize("output", ["text", "markdown", "html"])
def test_every_format_names_the_version(output):
    assert "Kubernetes 1.36" in draw(berth.plan(POD, kubernetes_version="1.36"), output)


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize(
    ("manifests", "cluster", "expected_ok"),
    [
        ("shop.yaml", None, True),
        ("fragile.yaml", None, True),
        ("pending.yaml", None, False),
        ("preemption/checkout.yaml", "preemption/cluster.yaml", False),
        ("rollout/today.yaml", "rollout/yesterday.yaml", False),
    ],
)
def test_the_examples_plan_in_every_release(manifests, cluster, expected_ok, version):
    examples = ROOT / "examples"
    plan = berth.plan(examples / manifests, cluster=examples / cluster if cluster else (), kubernetes_version=version)
    assert (plan.kubernetes_version, plan.ok) == (version, expected_ok)
    assert plan.placements or plan.pending
