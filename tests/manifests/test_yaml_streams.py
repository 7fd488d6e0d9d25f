"""A stream is split as kubectl splits it, no object is dropped, and no error quotes a value."""

import json
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import berth
from berth.api.errors import InputError
from berth.manifests.documents import parse_documents
from berth.manifests.loader import read_cluster, read_manifests
from berth.manifests.sources import Source
from berth.manifests.yaml_streams import normalize_separators

A, B = (f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n" for name in "ab")
SEPARATORS = [
    *("---\n", "---# Source: x\n", "---#\n", "--- # é\n", "---\t#c\r\n", "---\u00a0\n", "...\n---\n"),
    *("---\n\ufeff", "---#c\r\n\ufeff", "---\n\ufeff---\n", "---\n\ufeff# c\n---\n", "...\n%YAML 1.1\n---\n"),
]
ACCEPTED = [
    *(A + separator + B for separator in SEPARATORS),
    f"{json.dumps(yaml.safe_load(A))}\n\ufeff{json.dumps(yaml.safe_load(B))}\n",
    f"{A}data: {{a: 'x?y', b: a:b}}\n---\n{B}data:\n  a: x?y\n",
]
REJECTED = [
    (f"{A}----\n{B}", "4: invalid document separator"),
    (f"{A}---x: hunter2\n{B}", "4: invalid document separator"),
    (f"{A}\ufeff---\n{B}", "4: .*byte-order mark"),
    (f"{A}data:\n  password: *hunter2\n", "5: unknown anchor"),
    (f"{A}---\nhunter2\n", "5: expected an object"),
    (f"WARNING: hunter2 is group-readable. Location: config\n---\n{A}", "1: the `WARNING:` line .*\n.*2>&1"),
    (f"Pulled: example.com/hunter2:1\nDigest: sha256:ab\n---\n{A}", "1: the `Pulled:` line .*\n.*2>&1"),
    (f"{A}---\nDigest: sha256:hunter2\n", "5: the `Digest:` line .*\n.*2>&1"),
    (f"coalesce.go:286: warning: cannot overwrite hunter2\n---\n{A}", "1: this line is a log message .*\n.*2>&1"),
]
REJECTED_IN_MANIFESTS = [
    (f"{A}--- {{apiVersion: v1, kind: Secret, metadata: {{name: hunter2}}}}\n", "4: invalid document separator"),
    (f"---#c\n{A}", "1: `---#` cannot start a document"),
    (f"{A}---\n---#c\n{B}", "5: `---#` cannot start a document"),
    (f"%YAML 1.1\n---\n{A}", "1: kubectl does not accept a directive"),
    (f"{A}---\n# c\n%YAML 1.2\n---\n{B}", "6: kubectl does not accept a directive"),
    (f"{A}args: [--url=http://a:80/x?y=hunter2, a:b]\n", r"4: .*unquoted \?"),
    (f"{A}data: {{a: [b], c: hunter2?}}\n", r"4: .*unquoted \?"),
]


@pytest.fixture(params=[read_cluster, read_manifests])
def read_text(request, tmp_path):
    def read_objects(text):
        (tmp_path / "app.yaml").write_bytes(text.encode())
        return request.param([tmp_path / "app.yaml"])

    return read_objects


@pytest.mark.parametrize("text", ACCEPTED)
def test_both_objects_are_read(read_text, text):
    assert len(read_text(text)) == 2


@pytest.mark.parametrize(("text", "expected"), REJECTED)
def test_an_error_names_the_line_and_cause_but_no_value(read_text, text, expected):
    with pytest.raises(InputError, match=rf"app\.yaml:{expected}") as error:
        read_text(text)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(("text", "expected"), REJECTED_IN_MANIFESTS)
def test_valid_yaml_that_kubectl_rejects_is_read_only_as_a_cluster(tmp_path, text, expected):
    (tmp_path / "app.yaml").write_text(text)
    assert len(read_cluster([tmp_path / "app.yaml"])) == text.count("apiVersion")
    with pytest.raises(InputError, match=rf"app\.yaml:{expected}") as error:
        read_manifests([tmp_path / "app.yaml"])
    assert "hunter2" not in str(error.value)


@pytest.mark.kubernetes
@pytest.mark.usefixtures("no_kubeconfig")
@pytest.mark.parametrize("text", [*ACCEPTED, *(text for text, _ in REJECTED + REJECTED_IN_MANIFESTS)])
def test_kubectl_accepts_the_same_streams(kubernetes_bin, text):
    command = [kubernetes_bin / "kubectl", "label", "--local", "-f", "-", "-o", "name", "a=b"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    assert (result.returncode == 0) == (text in ACCEPTED)
    assert text not in ACCEPTED or result.stdout.split() == [b"configmap/a", b"configmap/b"]


@pytest.mark.parametrize("first", [A, "apiVersion: v1\nitems: []\nkind: List\n"])
def test_objects_without_a_separator_do_not_overwrite_each_other(read_text, first):
    with pytest.raises(InputError, match=r"app\.yaml:4: a second object starts here"):
        read_text(first + first.replace("name: a", "name: b"))


@pytest.mark.parametrize("separator", SEPARATORS)
def test_errors_after_a_separator_have_the_right_line(read_text, separator):
    expected_line = 7 + separator.count("\n")
    with pytest.raises(InputError, match=rf"app\.yaml:{expected_line}: unknown anchor"):
        read_text(f"{A}{separator}{B}data: *x\n")


@given(st.lists(st.sampled_from(SEPARATORS), min_size=1, max_size=6))
def test_normalization_keeps_every_document_at_its_index(separators):
    text = A + "".join(separator + B for separator in separators)
    assert len(parse_documents(Source("a.yaml", text.encode()))) == len(separators) + 1
    assert normalize_separators(text.encode()).decode().rindex(B) == text.rindex(B)


@pytest.mark.parametrize("separator", ["---\n", "---# Source: é\n", "---\n\ufeff"])
def test_a_fix_diff_after_a_separator_has_the_right_lines(tmp_path, separator):
    deployment = (
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  selector: {matchLabels: {a: b}}\n"
        "  template:\n    metadata: {labels: {a: b}}\n    spec:\n      nodeSelector: {kubernetes.io/os: linx}\n"
        "      containers: [{name: main, image: idle}]\n      extraVolumes: null\n"
    )
    (tmp_path / "app.yaml").write_bytes((A + separator + deployment).encode())
    diff = berth.plan(tmp_path / "app.yaml", nodes="count=1").waiting[0].fixes[0].patch
    hunk_header, *lines = diff[diff.index("@@") :].splitlines()
    changed_index = lines.index("-      nodeSelector: {kubernetes.io/os: linx}")
    assert int(hunk_header.split()[1][1:].partition(",")[0]) + changed_index == 13
    assert lines[changed_index + 1] == "+      nodeSelector: {kubernetes.io/os: linux}"
