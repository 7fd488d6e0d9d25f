"""Every format of every command shows notes and assumptions, and the status symbol agrees with the exit status."""

import json

import pytest

from berth import plan
from berth.cli.group import run_cli
from berth.report.drawing import draw
from berth.report.formats.markdown import MAX_COMMENT_LENGTH
from tests.analysis.builders import (
    build_cron_job,
    build_daemon_set,
    build_job,
    build_node,
    build_service,
    build_stateful_set,
)
from tests.analysis.manifests import build_deployment, build_pod

COMMAND_LINES = ["plan", "why", "drill --each node", "drill --fail worker-1", "fit", "fit --add cpu=4", "resolve web"]
FORMATS = ["text", "json", "markdown", "html"]
UNSUPPORTED_SPECS = [
    {"schedulerName": "batch-scheduler"},
    {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
]


@pytest.fixture
def run_command(tmp_path, capsys):
    def run_with_objects(command_line, objects, output="text", option="-f"):
        (tmp_path / "app.json").write_text("\n".join(map(json.dumps, objects)))
        status = run_cli([*command_line.split(), option, str(tmp_path), "-o", output])
        return status, " ".join(capsys.readouterr().out.split())

    return run_with_objects


@pytest.mark.parametrize("output", FORMATS)
@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_every_format_shows_notes_and_assumptions(run_command, tmp_path, command_line, output):
    (tmp_path / "kustomization.yaml").write_text("resources: [app.json]\n")
    _, report = run_command(command_line, [build_deployment("web", 2), build_service("web")], output)
    assert "kustomization.yaml" in report
    assert "this is the default cluster" in report


def test_a_truncated_comment_keeps_its_notes_and_assumptions():
    result = plan(build_pod("web", schedulingGates=[{"name": "a.io/b"}]), runs=0)
    result.waiting *= 30
    result.waiting[0].fixes[0].gives_up = "x" * (MAX_COMMENT_LENGTH // 3)
    result.notes, result.assumptions = ["note one", "note two"], ["assumption one", "assumption two"]
    comment = draw(result, "markdown")
    assert "29 more" in comment
    assert all(text in comment for text in result.notes + result.assumptions)


@pytest.mark.parametrize("cpu", ["100m", "3", "64"])
@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_the_status_symbol_agrees_with_the_exit_status(run_command, command_line, cpu):
    status, report = run_command(command_line, [build_deployment("web", 7, cpu), build_service("web")])
    assert ("✓" in report, "✗" in report) == (status == 0, status == 1)


@pytest.mark.parametrize("spec", UNSUPPORTED_SPECS)
@pytest.mark.parametrize(
    "build_workload", [build_pod, build_deployment, build_stateful_set, build_daemon_set, build_job, build_cron_job]
)
@pytest.mark.parametrize("command_line", ["plan", "why", "drill --each node", "fit", "fit --add cpu=4"])
def test_unevaluated_pods_are_a_finding(run_command, command_line, build_workload, spec):
    status, report = run_command(command_line, [build_workload("web", **spec)])
    assert (status, "✗" in report, "not evaluated" in report) == (1, True, True)


@pytest.mark.parametrize("command_line", ["plan", "why", "drill --each node", "fit --add cpu=4"])
def test_the_clusters_own_unevaluated_pods_are_a_finding(run_command, command_line):
    status, report = run_command(
        command_line, [build_node("n1"), build_pod("web", **UNSUPPORTED_SPECS[0])], option="-c"
    )
    assert (status, "not evaluated" in report.rpartition("✗")[2]) == (1, True)


def test_an_unevaluated_bound_pod_is_a_finding(run_command):
    status, report = run_command(
        "why web", [build_node("n1"), build_pod("web", nodeName="n1", **UNSUPPORTED_SPECS[0])], option="-c"
    )
    assert (status, report.endswith("✗ default/web is not evaluated.")) == (1, True)


@pytest.mark.parametrize("spec", UNSUPPORTED_SPECS)
def test_unevaluated_pods_of_the_resolved_service_are_a_finding(run_command, spec):
    objects = [build_deployment("web", 2, **spec), build_service("web"), build_deployment("api"), build_service("api")]
    status, report = run_command("resolve web", objects)
    assert (status, report.endswith("✗ The endpoints of web are unknown: 2 pods not evaluated.")) == (1, True)
    assert run_command("resolve api", objects)[0] == 0


def test_a_replay_with_an_unevaluated_pod_is_not_clean():
    assert plan(build_pod("web", **UNSUPPORTED_SPECS[0]), runs=2).ties.clean_runs == 0
