"""--live resolves the context and its namespace as kubectl does."""

import json

import pytest

from berth.cli.group import run_cli
from berth.live.client import kubeconfig
from berth.live.client.kubeconfig import Context, get_default_namespace
from berth.manifests.loader import read_cluster
from tests.live.harness import build_node, build_object, build_pod


def add_namespace(namespace, document):
    return document | {"metadata": document["metadata"] | {"namespace": namespace}}


@pytest.fixture
def run_live(tmp_path, monkeypatch, capsys):
    """Run a command with --live in the context `production`, whose namespace is `shop`."""

    config = {
        "current-context": "production",
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "contexts": [{"name": "production", "context": {"cluster": "c", "namespace": "shop"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    objects = [build_node("a")]
    for namespace in ("default", "shop", "other"):
        service = build_object("v1", "Service", "db", spec={"selector": {"app": "db"}, "ports": [{"port": 80}]})
        db = build_pod("db", nodeName="a", schedulerName="default-scheduler")
        objects += [
            build_object("v1", "Namespace", namespace),
            add_namespace(namespace, db),
            add_namespace(namespace, service),
        ]
    monkeypatch.setattr("berth.cli.options.list_live_objects", lambda *_: (read_cluster(objects), [], ""))

    def run_command(*arguments, manifest=None):
        if manifest:
            (tmp_path / "manifest.json").write_text(json.dumps(manifest))
            arguments += ("-f", str(tmp_path / "manifest.json"))
        assert run_cli([*arguments, "--live", "-o", "json"]) in (0, 1)
        return capsys.readouterr().out

    return run_command


WEB = build_pod("web", schedulerName="default-scheduler")


@pytest.mark.parametrize(
    ("arguments", "manifest", "expected"),
    [([], WEB, "shop"), (["-n", "other"], WEB, "other"), ([], add_namespace("other", WEB), "other")],
)
def test_a_manifest_defaults_to_the_context_namespace(run_live, arguments, manifest, expected):
    [placement] = json.loads(run_live("plan", *arguments, manifest=manifest))["placements"]
    assert placement["namespace"] == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["why", "db"], '{"pods":[{"namespace":"shop"'),
        (["resolve", "db"], "db.shop.svc"),
        (["resolve", "db", "--from", "db"], "db.shop.svc"),
        (["drill", "--use", "db", "memory=100Gi"], "shop/db"),
    ],
)
def test_a_name_defaults_to_the_context_namespace(run_live, arguments, expected):
    output = run_live(*arguments)
    assert expected in output
    assert expected.replace("shop", "default") not in output


def test_fix_commands_name_the_current_context(run_live):
    assert "--context=production" in run_live(
        "plan", manifest=build_pod("big", 9000, schedulerName="default-scheduler")
    )


def test_in_a_pod_the_default_is_the_namespace_of_the_service_account(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("token")
    (tmp_path / "namespace").write_text("ci\n")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert get_default_namespace(Context("a", {}, {})) == "default"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert get_default_namespace(None) == get_default_namespace(Context("a", {}, {})) == "ci"
    assert get_default_namespace(Context("a", {}, {}, "shop")) == "shop"
