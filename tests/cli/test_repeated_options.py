"""The last value of a repeated option wins, unless that would silently drop an input or a task."""

import json

import pytest

from berth.cli.group import COMMANDS, run_cli
from tests.analysis.manifests import build_pod

SINGLE_VALUE_OPTIONS = [
    ("plan", "--scheduler-config", "a.yaml", "b.yaml"),
    ("plan", "--runs", "1", "2"),
    ("fit", "--survive", "node", "zone"),
    ("resolve web", "--from", "a/b", "a/c"),
    ("resolve web", "--type", "A", "SRV"),
    ("up", "--state", "a.db", "b.db"),
    ("run", "--scheduler-name", "a", "b"),
    ("run", "--scheduler-config", "a.yaml", "b.yaml"),
]


def parse_options(command_line):
    """Return the parsed parameters of `command_line`, without running the command."""
    name, *arguments = command_line.split()
    return COMMANDS[name].load().make_context(name, arguments).params


def test_a_wrappers_output_format_and_namespace_can_be_overridden(tmp_path, capsys):
    pod = build_pod("web")
    pod["metadata"].pop("namespace", None)
    (path := tmp_path / "pod.json").write_text(json.dumps(pod))
    assert run_cli(["plan", "-o", "text", "-n", "a", "-f", str(path), "--output", "json", "--namespace=b"]) == 0
    assert [placement["namespace"] for placement in json.loads(capsys.readouterr().out)["placements"]] == ["b"]


@pytest.mark.parametrize(
    ("command_line", "parameter", "expected"),
    [
        ("why --context a --context b", "context", "b"),
        ("snapshot --context a --context b", "context", "b"),
        ("up --port 1 --port 2", "port", 2),
        ("run -o json -o text", "output_format", "text"),
        ("run --listen :1 --listen :2", "listen", ("127.0.0.1", 2)),
    ],
)
def test_the_last_value_wins(command_line, parameter, expected):
    assert parse_options(command_line)[parameter] == expected


@pytest.mark.parametrize(("command", "option", "first", "second"), SINGLE_VALUE_OPTIONS)
def test_conflicting_values_are_a_usage_error(capsys, monkeypatch, tmp_path, command, option, first, second):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr("berth.cli.group._LONG_RUNNING_COMMANDS", ())
    assert run_cli([*command.split(), option, first, option, second]) == 2
    assert f"{option} takes one value, but got {first} and {second}" in capsys.readouterr().err


@pytest.mark.parametrize(("command", "option", "value"), [case[:3] for case in SINGLE_VALUE_OPTIONS])
def test_an_identical_repeat_is_accepted(command, option, value):
    parameters = parse_options(f"{command} {option} {value} {option} {value}")
    assert parameters == parse_options(f"{command} {option} {value}") != parse_options(command)
    assert value in map(str, parameters.values())
