"""Every command of docs/tutorial.md prints what the page shows."""

import os
import re
import shutil
import subprocess
import time

import pytest

from berth.api.release_selection import VERSION_VARIABLE
from tests.lab.harness import BERTH, Lab
from tests.paths import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in TUTORIAL.split("\n## ")[1:])
SHELL_FUNCTIONS = "".join(re.findall(r"^\$ (\w+\(\) \{.*\n)", TUTORIAL, re.MULTILINE))
READ_ONLY_COMMANDS = ("where", "lookup", "kubectl get", "kubectl events", "kubectl top")  # safe to retry


@pytest.fixture(scope="module")
def lab():
    """The lab of a reader, who specifies no Kubernetes version."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv(VERSION_VARIABLE)
        running_lab = Lab()
    with running_lab:
        yield running_lab


def parse_steps(section):
    """Yield each command of `section` and a regular expression for its output."""
    for block in re.findall(r"```console\n(.*?)```", section, re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, expected_output = re.fullmatch(r"([^\n]*<<EOF\n.*?\nEOF|[^\n]*)\n(.*)", step, re.DOTALL).groups()
            yield command, ".*".join(re.escape(part.strip()) for part in " ".join(expected_output.split()).split("..."))


@pytest.mark.kubernetes
@pytest.mark.parametrize("title", SECTIONS)
def test_section_output(lab, kubernetes_bin, title):
    if "dig @" in SECTIONS[title] and not shutil.which("dig"):
        pytest.skip("needs dig")
    path = os.pathsep.join([str(kubernetes_bin), os.path.dirname(BERTH), os.environ["PATH"]])
    for command, pattern in parse_steps(SECTIONS[title]):
        deadline = time.monotonic() + 20 * command.startswith(READ_ONLY_COMMANDS)
        while True:
            process = subprocess.run(
                ["bash", "-c", SHELL_FUNCTIONS + command],
                env=lab.environment | {"PATH": path},
                capture_output=True,
                text=True,
            )
            output = " ".join((process.stdout or process.stderr).split())
            if re.fullmatch(pattern, output) or time.monotonic() > deadline:
                break
        assert re.fullmatch(pattern, output), f"{command}\n{process.stdout}{process.stderr}"
        assert process.returncode == command.startswith("berth why"), process.stderr  # a Pending pod is a finding
