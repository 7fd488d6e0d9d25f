"""YAML is read as kubectl reads it."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.errors import InputError
from berth.manifests.documents import parse_documents
from berth.manifests.sources import Source

VALUES = {
    **dict.fromkeys(["y", "Yes", "ON", "true", "!!bool yes"], True),
    **dict.fromkeys(["n", "NO", "off", "False"], False),
    **dict.fromkeys(["", "~", "null", "NULL"], None),
    **{text: text for text in ["yEs", "12:30", "=", "2025-01-31", "1.2.3", "0x", "1e999", "+", ".", "500m", "._1"]},
    "0644": 420,
    "0o644": 420,
    "0899": 899,
    "-0x1F": -31,
    "0b101": 5,
    "1e3": 1000,
    "1_000": 1000,
    "1.0": 1,
    ".5": 0.5,
    "+12": 12,
    "'0644'": "0644",
    '"no"': "no",
    "!!str 12": "12",
    '!!int "12"': 12,
    "!other 12": "12",
    "{on: 1, 2: 2}": {"true": 1, "2": 2},
    "{a: 1, a: 2}": {"a": 2},
    "{a: 1, <<: {a: 2, b: 2}, b: 3}": {"a": 2, "b": 3},
    "{<<: [{a: 1}, {a: 2, b: 2}]}": {"a": 1, "b": 2},
    "{'<<': 1}": {"<<": 1},
    "[&a 1, *a, &a 2, *a]": [1, 1, 2, 2],
}


def parse_text(text):
    return parse_documents(Source("a.yaml", text.encode()))


@pytest.mark.parametrize(("text", "value"), VALUES.items())
def test_scalars_and_merge_keys_resolve_to_the_expected_value(text, value):
    assert json.dumps(parse_text(f"key: {text}")) == json.dumps([{"key": value}])


@pytest.mark.kubernetes
@pytest.mark.usefixtures("no_kubeconfig")
def test_kubectl_reads_the_same_values(kubernetes_bin):
    text = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\nvalues:\n"
    text += "".join(f"- {scalar}\n" for scalar in VALUES)
    command = [kubernetes_bin / "kubectl", "label", "--local", "-f", "-", "-o", "json", "a=b"]
    document = json.loads(subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout)
    assert dict(zip(VALUES, document["values"], strict=True)) == VALUES


def test_values_behind_aliases_are_not_shared():
    [[first, second]] = parse_text("[&a {b: []}, *a]")
    assert first == second
    assert first["b"] is not second["b"]


EXPONENTIAL_ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 9}]\n" for level in range(30)
)
NESTED_ALIASES = "a0: &a0 x\n" + "".join(
    f"a{level + 1}: &a{level + 1} {'[' * 50}*a{level}{']' * 50}\n" for level in range(30)
)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        pytest.param("a: 1\n\tb: 2", r"a.yaml:2: not valid yaml(?s:.*)never tabs", id="a tab"),
        pytest.param("a: 1\nb: {{ .Values.b }}", r"a.yaml:2: (?s:.*)helm template", id="a Helm template"),
        pytest.param("a: 1\nb: *c", "a.yaml:2: unknown anchor", id="an unknown anchor"),
        pytest.param("a: &a [*a]", "a.yaml:1: unknown anchor", id="a recursive alias"),
        pytest.param("a: .inf", "a.yaml:1: .inf is not a number", id="infinity"),
        pytest.param("a: 1\nb: \0", "a.yaml:2: not YAML or JSON text", id="a binary file"),
        pytest.param("a: 1\nb: 'open\nc: 1\n", "starts on line 2", id="an unterminated quote"),
        pytest.param("[" * 100_000, "a.yaml:1: nested deeper than the limit of 200", id="deep nesting"),
        pytest.param(NESTED_ALIASES, "nested deeper than the limit of 200", id="deep nesting through aliases"),
        pytest.param(
            EXPONENTIAL_ALIASES, r"a.yaml:\d+: .*aliases expand.* limit of \d+ MiB", id="exponential alias expansion"
        ),
    ],
)
def test_errors_name_file_line_and_cause(text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        parse_text(text)


@given(st.lists(st.sampled_from([*"0189_.eExob+-:[]{},&*a!?'\"\n #|", ": ", "- ", "<<", "!!int ", "---"])).map("".join))
def test_any_text_gives_json_values_or_an_input_error(text):
    try:
        documents = parse_text(text)
    except InputError as error:
        assert str(error).startswith("a.yaml:")
    else:
        assert json.loads(json.dumps(documents, allow_nan=False)) == documents
