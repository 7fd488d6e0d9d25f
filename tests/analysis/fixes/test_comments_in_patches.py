"""A comment may contain a secret, so no patch shows one, as context or on a changed line."""

import subprocess

import pytest

import berth
from tests.analysis.builders import build_node

SECRET = "correcthorsebattery"
NODES = [build_node("n1", taints=["a:NoSchedule"], disk="ssd")]
# The fix inserts a toleration, replaces the request and removes the nodeSelector.
MANIFEST_LINES = """\
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  nodeSelector:
    kubernetes.io/arch: "riscv"
  containers:
  - name: c
    image: "nginx:1"
    resources:
      requests:
        cpu: "64"
        memory: 1Gi
  restartPolicy: Never
""".splitlines()
CHANGED_LINES = ("  nodeSelector:", '    kubernetes.io/arch: "riscv"', '        cpu: "64"')


def find_patches(tmp_path, monkeypatch, lines):
    """Return the patches for the manifest `lines`, after asserting that each applies and fixes the plan."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "app.yaml").write_text(text := "\n".join(lines) + "\n")
    fixes = berth.plan("app.yaml", cluster=NODES, runs=0).waiting[0].fixes
    assert fixes[0].command
    patches = [fix.patch for fix in fixes if fix.patch]
    for patch in patches:
        path.write_text(text)
        subprocess.run(["git", "apply", "-p0", "--unidiff-zero"], input=patch, text=True, check=True)
        assert berth.plan("app.yaml", cluster=NODES, runs=0).ok
    return patches


@pytest.mark.parametrize("index", range(len(MANIFEST_LINES) + 1))
def test_a_comment_line_is_never_shown(tmp_path, monkeypatch, index):
    lines = [*MANIFEST_LINES[:index], f"    # admin password is {SECRET}", *MANIFEST_LINES[index:]]
    patches = find_patches(tmp_path, monkeypatch, lines)
    assert SECRET not in "".join(patches)
    is_in_removed_block = lines[index - 1] == "  nodeSelector:"
    assert bool(patches) != is_in_removed_block


@pytest.mark.parametrize("commented_line", MANIFEST_LINES)
def test_a_trailing_comment_is_never_shown(tmp_path, monkeypatch, commented_line):
    separator = "" if commented_line.endswith(('"', "}")) else " "  # libyaml needs no space after these
    lines = [f"{line}{separator}# {SECRET}" if line == commented_line else line for line in MANIFEST_LINES]
    patches = find_patches(tmp_path, monkeypatch, lines)
    assert SECRET not in "".join(patches)
    assert bool(patches) == (commented_line not in CHANGED_LINES)
