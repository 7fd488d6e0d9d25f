"""Ages and printer columns in Table responses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.lab.tables.columns import format_duration
from berth.lab.tables.custom import find_first_match

DOCUMENT = {
    "labels": {"a.b/c": "dotted", "a/b": "slash", "1-a": "digit", "größe": "unicode"},
    "conditions": [
        {"type": "Synced", "status": "False", "ready": False, "ratio": 0.5},
        {"type": "Ready", "status": "True", "ready": True, "ratio": 1.5, "source": {"name": "example.com/a"}},
    ],
}


@pytest.mark.parametrize(
    ("seconds", "age"),
    [(-1, "0s"), (119, "119s"), (120, "2m"), (130, "2m10s"), (659, "10m"), (11_000, "3h3m"), (180_000, "2d2h")],
)
def test_an_age_has_kubectls_units(seconds, age):
    assert format_duration(seconds) == age


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r".labels.a\.b/c", "dotted"),
        (".labels['a.b/c']", "dotted"),
        (".labels.a/b", "slash"),
        (".labels.1-a", "digit"),
        (".labels.größe", "unicode"),
        ('.conditions[?(@.type=="Ready")].status', "True"),
        (".conditions[?(@.type == 'Ready')].status", "True"),
        ('.conditions[?(@.type!="Synced")].status', "True"),
        ('.conditions[?(@.source.name=="example.com/a")].type', "Ready"),
        (".conditions[?(@.ready==true)].type", "Ready"),
        (".conditions[?(@.ratio > 1.2)].type", "Ready"),
        (".conditions[?(@.source)].type", "Ready"),
        (".conditions[0].ready", False),
        (".conditions[*].type", "Synced"),
        (".conditions[-1].type", "Ready"),
        (".conditions[-1:].type", "Ready"),
        (".conditions..name", "example.com/a"),
        (".conditions[7].type", None),
        (".conditions[", None),
    ],
)
def test_printer_column_path(path, expected):
    assert find_first_match(DOCUMENT, path) == expected


PATH_TOKENS = [".conditions", ".labels", ".type", "[?(@", ")]", "==", "[0]", "1e999", "9" * 30, *".[]()'\"\\*:,-<!$|"]


@given(st.lists(st.sampled_from(PATH_TOKENS), max_size=8).map("".join))
def test_any_path_selects_part_of_the_document_or_nothing(path):
    value = find_first_match(DOCUMENT, path)
    assert value is None or repr(value) in repr(DOCUMENT)
