"""The nesting limit is the same for every format and option, whatever the size of the stack."""

import json
from unittest.mock import patch

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from berth.api.errors import InputError
from berth.api.limits import MAX_NESTING, MIB
from berth.manifests import json_nesting
from berth.manifests.loader import read_cluster, read_manifests


def build_nested_object(depth):
    spec = json.loads("[" * (depth - 1) + "1" + "]" * (depth - 1))
    return {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": spec}


@pytest.mark.parametrize("read_objects", [read_cluster, read_manifests])
@pytest.mark.parametrize("serialize", [json.dumps, yaml.safe_dump, None])
def test_the_limit_is_exact(read_objects, serialize, tmp_path):
    def read_at_depth(depth):
        document = build_nested_object(depth)
        if serialize is None:
            return read_objects([document])
        (tmp_path / "input").write_text(serialize(document))
        return read_objects([tmp_path / "input"])

    assert len(read_at_depth(MAX_NESTING)) == 1
    with pytest.raises(InputError, match="nested deeper than the limit of 200"):
        read_at_depth(MAX_NESTING + 1)


@pytest.mark.parametrize("read_objects", [read_cluster, read_manifests])
def test_deeply_nested_lists_are_rejected(read_objects, tmp_path):
    (tmp_path / "nested.json").write_text('{"apiVersion":"v1","kind":"List","items":[' * 1000 + "]}" * 1000)
    with pytest.raises(InputError, match=r"nested\.json: nested deeper than the limit"):
        read_objects([tmp_path / "nested.json"])


def write_large_file(path, text):
    """Write `text` with padding that makes the file too large for a scan of the whole text."""
    path.write_text(text + " " * MIB)
    return [path]


@pytest.mark.parametrize("read_objects", [read_cluster, read_manifests])
@pytest.mark.parametrize("depth", [1000, 1_000_000])
def test_deeply_nested_lists_in_a_large_file_are_rejected(read_objects, depth, tmp_path):
    text = '{"apiVersion":"v1","kind":"List","items":[' * depth + "]}" * depth
    with pytest.raises(InputError, match="nested deeper than the limit"):
        read_objects(write_large_file(tmp_path / "nested.json", text))


def test_the_limit_is_exact_for_a_manifest_in_a_large_file(tmp_path):
    assert read_manifests(write_large_file(tmp_path / "a.json", json.dumps(build_nested_object(MAX_NESTING))))
    with pytest.raises(InputError, match="nested deeper than the limit"):
        read_manifests(write_large_file(tmp_path / "a.json", json.dumps(build_nested_object(MAX_NESTING + 1))))


def test_a_deep_field_that_must_be_decoded_in_a_large_dump_is_rejected(tmp_path):
    text = '{"kind":"Pod","metadata":{"name":"a","labels":null},"x":' + "[" * 3000 + "]" * 3000 + "}"
    with pytest.raises(InputError, match="nested deeper than the limit"):
        read_cluster(write_large_file(tmp_path / "dump.json", text))


STRINGS = st.text('"\\[]{}n\n', max_size=6)
VALUES = st.recursive(STRINGS, lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner), max_leaves=10)


def measure_depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(measure_depth, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES, st.integers(0, 4), st.integers(1, 20))
def test_strings_and_chunk_boundaries_do_not_affect_the_depth(value, limit, chunk_bytes):
    with patch.multiple(json_nesting, MAX_NESTING=limit, _CHUNK_BYTES=chunk_bytes):
        assert json_nesting.exceeds_nesting_limit(json.dumps(value).encode()) == (measure_depth(value) > limit)
