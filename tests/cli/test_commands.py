"""The command-line interface: streams, exit statuses, signals and completion."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from berth.cli.group import COMMANDS, root_command, run_cli
from tests.analysis.manifests import build_deployment, build_pod
from tests.paths import ROOT

BERTH = [sys.executable, "-m", "berth"]
PATH = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def run_command_line(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return lambda line: (run_cli(shlex.split(line)), *capsys.readouterr())


@pytest.fixture
def write_objects(tmp_path):
    def write_file(*objects):
        (path := tmp_path / "objects.json").write_text("\n".join(map(json.dumps, objects)))
        return path

    return write_file


# Each command that an example suggests: its expected exit status, and a substring of its output.
EXAMPLES = {
    "plan -f examples/shop.yaml": (0, "11 pods placed on 6 nodes"),
    "why -f examples/shop.yaml deploy/cache": (0, "InterPodAffinity"),
    "drill -f examples/shop.yaml --each zone": (1, "db"),
    "fit -f examples/shop.yaml": (0, "All 3 workloads fit"),
    "plan -f examples/pending.yaml": (1, "5 pods Pending"),
    "why -f examples/pending.yaml reports": (1, "cpu is 2 short"),
    "plan -c examples/preemption/cluster.yaml -f examples/preemption/checkout.yaml": (1, "2 pods preempted"),
    "plan -c examples/rollout/yesterday.yaml -f examples/rollout/today.yaml": (1, "1 workload stuck"),
    "plan -f examples/fragile.yaml": (0, "7 pods placed"),
    "drill -f examples/fragile.yaml --fail topology.kubernetes.io/zone=zone-a": (1, "login"),
    "drill -f examples/fragile.yaml --each drain": (1, "login"),
}


def test_every_command_in_the_examples_is_tested():
    text = "".join(path.read_text() for path in (ROOT / "examples").rglob("*.yaml"))
    assert set(re.findall(r"^#   berth (.*)", text, re.MULTILINE)) == set(EXAMPLES)


@pytest.mark.parametrize("output", ["text", "markdown", "html"])
@pytest.mark.parametrize("line", EXAMPLES)
def test_examples(run_command_line, line, output):
    status, stdout, _ = run_command_line(f"{line} -o {output}")
    assert status == EXAMPLES[line][0]
    assert EXAMPLES[line][1] in " ".join(stdout.split())
    if output == "text":  # a command to paste is never wrapped
        assert [line for line in stdout.splitlines() if len(line) > 80 and "kubectl" not in line] == []


def test_json_has_the_documented_keys(run_command_line):
    plan = json.loads(
        run_command_line("plan -c examples/preemption/cluster.yaml -f examples/preemption/checkout.yaml -o json")[1]
    )
    assert plan["placements"][0].keys() == {"namespace", "name", "node", "devices"}
    assert plan["pending"][0].keys() >= {"namespace", "name", "message"}
    assert plan["evictions"][0].keys() >= {"namespace", "name", "node", "reason", "at"}
    why = json.loads(run_command_line("why -f examples/pending.yaml -o json")[1])
    documented_keys = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", (ROOT / "docs/commands.md").read_text()))))
    assert {*plan, *plan["evictions"][0], *plan["waiting"][0], *why, *why["pods"][0]} - documented_keys == set()


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("plan", "no input"),
        ("plna", 'did you mean "plan"'),
        ("plan -f examples/shop.yml", 'did you mean "shop.yaml"'),
        ("plan -f examples/shop.yaml -o xml", "not one of"),
        ("plan -f examples/shop.yaml --nodes cuont=3", 'did you mean "count"'),
        ("why -f examples/shop.yaml nobody", "there is no pod"),
    ],
)
def test_bad_usage_is_status_2_with_nothing_on_standard_output(run_command_line, line, expected_error):
    status, stdout, stderr = run_command_line(line)
    assert (status, stdout) == (2, "")
    assert expected_error in stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(run_command_line, name):
    status, stdout, _ = run_command_line(f"{name} --help")
    assert (status, stdout.split()[:3]) == (0, ["Usage:", "berth", name])


@pytest.mark.parametrize("line", ["plan", "why", "plan -o markdown", "plan -o json", "why nobody\x1b[2J"])
def test_control_characters_in_a_dump_reach_neither_stream(run_command_line, write_objects, line):
    control_sequence = "\x1b]0;title\x07\x9b2J\u202e"
    dump = write_objects(
        build_pod(f"a{control_sequence}", nodeSelector={control_sequence: control_sequence}),
        build_pod("b", schedulerName=control_sequence),
    )
    _, stdout, stderr = run_command_line(f"{line} -c {dump}")
    assert "\\x1b" in stdout + stderr or "\\u001b" in stdout
    assert "json" in line or (stdout + stderr).replace("\n", "").isprintable()


def test_notes_go_to_standard_error(run_command_line, write_objects, tmp_path):
    write_objects(build_pod("a"))
    (tmp_path / "README.md").write_text("")
    status, stdout, stderr = run_command_line(f"plan -f {tmp_path} -o json")
    assert (status, len(json.loads(stdout)["placements"])) == (0, 1)
    assert "README.md" in stderr
    assert "default cluster" in stderr


def test_output_does_not_depend_on_hash_seeds():
    outputs = {
        subprocess.run(
            [*BERTH, "plan", "-f", "-", "-o", "html"],
            input=(ROOT / "examples/pending.yaml").read_bytes(),
            capture_output=True,
            env=os.environ | {"PYTHONHASHSEED": seed},
        ).stdout
        for seed in "12"
    }
    assert len(outputs) == 1
    assert outputs.pop().endswith(b"</html>\n")


def test_a_small_plan_imports_no_slow_package():
    command = [sys.executable, "-X", "importtime", *BERTH[1:], "plan", "-f", ROOT / "examples/shop.yaml"]
    imported = set(re.findall(r"\| +(\w+)$", subprocess.run(command, capture_output=True, text=True).stderr, re.M))
    assert "numpy" in imported
    assert not imported & {"aiohttp", "asyncio", "cryptography", "dns", "kubernetes", "sqlite3"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX pipes")
def test_a_closed_pipe_exits_without_output(write_objects):
    command = [*BERTH, "plan", "-f", write_objects(build_deployment("web"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_an_error_and_not_a_finding(write_objects):
    with open("/dev/full", "wb") as full_device:
        result = subprocess.run(
            [*BERTH, "plan", "-f", write_objects(build_pod("a"))], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert result.returncode == 2
    assert result.stderr.endswith("error: [Errno 28] No space left on device\n")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_sigint_exits_without_output():
    def restore_default_sigint():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*BERTH, "plan", "-f", "-"], preexec_fn=restore_default_sigint, **pipes) as process:
        process.stdin.write(b"#" * (1 << 20))  # exceeds the pipe buffer, so berth is reading when this returns
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed_words", "expected_completion"),
    [("pl", "plan"), ("plan --sched", "--scheduler-config"), ("why -o m", "markdown")],
)
def test_bash_completes(typed_words, expected_completion):
    script = f"""eval "$(berth completion bash)"
    COMP_WORDS=(berth {typed_words}); COMP_CWORD={len(typed_words.split())}
    _berth_completion berth; echo "${{COMPREPLY[@]}}" """
    result = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": PATH}, capture_output=True, text=True)
    assert result.stdout.split() == [expected_completion]


@pytest.mark.kubernetes
def test_kubectl_finds_berth_as_a_plugin(kubernetes_bin):
    command = [Path(kubernetes_bin) / "kubectl", "berth", "plan", "--help"]
    result = subprocess.run(command, env=os.environ | {"PATH": PATH}, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("Usage: kubectl berth plan")


def test_the_manuals_python_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL)
    exec(example, namespace := {})
    assert namespace["comment"].startswith("### ✅ berth plan")


def test_every_option_of_plan_and_why_is_documented():
    manual = (ROOT / "docs/commands.md").read_text()
    options = {
        max(parameter.opts, key=len)
        for name in ("plan", "why")
        for parameter in root_command.get_command(None, name).params
    }
    assert [option for option in options if option.startswith("-") and option not in manual] == []


@pytest.mark.kubernetes
def test_kustomize_output_can_be_piped_in(kubernetes_bin, tmp_path):
    shutil.copy(ROOT / "examples/shop.yaml", tmp_path)
    (tmp_path / "kustomization.yaml").write_text("resources: [shop.yaml]\nreplicas: [{name: db, count: 4}]\n")
    rendered = subprocess.check_output([Path(kubernetes_bin) / "kubectl", "kustomize", tmp_path])
    result = subprocess.run([*BERTH, "plan", "-f", "-", "-o", "json"], input=rendered, capture_output=True)
    assert (result.returncode, [pod["name"] for pod in json.loads(result.stdout)["pending"]]) == (1, ["db-3"])
