import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.errors import InputError
from berth.api.patch.patches import apply_json_patch, apply_merge_patch, apply_three_way_merge
from berth.api.patch.strategic_merge import apply_strategic_merge_patch
from berth.api.schema import find_schema

POD_SCHEMA = find_schema("v1", "Pod")
A, B, C = ({"name": name} for name in "abc")


def build_pod(**spec):
    return {"apiVersion": "v1", "kind": "Pod", "spec": spec}


def build_deployment(**spec):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}


@pytest.mark.parametrize(
    ("target", "patch", "expected"),
    [
        pytest.param({"a": 1, "b": 2}, {"a": None}, {"b": 2}, id="null removes"),
        pytest.param({"a": {"x": 1}}, {"a": {"y": 2}}, {"a": {"x": 1, "y": 2}}, id="objects merge"),
        pytest.param({"a": [1, 2]}, {"a": [3]}, {"a": [3]}, id="lists are replaced"),
        pytest.param({}, {"a": {"x": None}}, {"a": {}}, id="a null inside a new object is dropped"),
    ],
)
def test_merge_patch(target, patch, expected):
    assert apply_merge_patch(target, patch) == expected


@pytest.mark.parametrize(
    ("before", "patch", "after"),
    [
        pytest.param({"containers": [A]}, {"containers": [B]}, {"containers": [B, A]}, id="a new item goes first"),
        pytest.param(
            {"containers": [A, B]},
            {"containers": [B | {"image": "x"}]},
            {"containers": [A, B | {"image": "x"}]},
            id="an item merges in place",
        ),
        pytest.param(
            {"containers": [A, B]}, {"containers": [A | {"$patch": "delete"}]}, {"containers": [B]}, id="delete"
        ),
        pytest.param(
            {"containers": [A, B]}, {"containers": [C, {"$patch": "replace"}]}, {"containers": [C]}, id="replace"
        ),
        pytest.param(
            {"containers": [A, B]}, {"$setElementOrder/containers": [B, A]}, {"containers": [B, A]}, id="reorder"
        ),
        pytest.param(
            {"tolerations": [{"key": "a"}]},
            {"tolerations": [{"key": "b"}]},
            {"tolerations": [{"key": "b"}]},
            id="a list without a merge key is replaced",
        ),
        pytest.param(
            {"volumes": [A | {"emptyDir": {}}]},
            {"volumes": [A | {"nfs": {}, "$retainKeys": ["name", "nfs"]}]},
            {"volumes": [A | {"nfs": {}}]},
            id="retainKeys clears the other source",
        ),
    ],
)
def test_strategic_merge(before, patch, after):
    assert apply_strategic_merge_patch(build_pod(**before), {"spec": patch}, POD_SCHEMA) == build_pod(**after)


@pytest.mark.parametrize(
    ("last_applied", "desired", "live", "expected"),
    [
        pytest.param(
            build_deployment(),
            build_deployment(),
            build_deployment(replicas=5),
            build_deployment(replicas=5),
            id="an unmanaged field is kept",
        ),
        pytest.param(
            build_deployment(replicas=2),
            build_deployment(),
            build_deployment(replicas=5),
            build_deployment(),
            id="a removed field is deleted",
        ),
        pytest.param(
            None,
            build_deployment(replicas=2),
            build_deployment(replicas=5),
            build_deployment(replicas=2),
            id="a specified field overrides the live value",
        ),
        pytest.param(
            None,
            build_deployment(strategy={"type": "Recreate"}),
            build_deployment(strategy={"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}),
            build_deployment(strategy={"type": "Recreate"}),
            id="a new strategy clears the old one's settings",
        ),
        pytest.param(
            build_pod(containers=[A, B]),
            build_pod(containers=[A]),
            build_pod(containers=[A | {"image": "x"}, B, C]),
            build_pod(containers=[A | {"image": "x"}, C]),
            id="an injected container is kept when another is removed",
        ),
        pytest.param(
            None,
            build_pod(containers=[A | {"ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}]}]),
            build_pod(
                containers=[A | {"ports": [{"containerPort": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]}]
            ),
            build_pod(
                containers=[A | {"ports": [{"containerPort": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]}]
            ),
            id="ports with the same number are not merged",
        ),
    ],
)
def test_three_way_apply(last_applied, desired, live, expected):
    assert apply_three_way_merge(last_applied, desired, live) == expected


def test_json_patch_limits_copied_bytes():
    with pytest.raises(InputError, match="copies more than"):
        apply_json_patch({"a": ["x" * 100]}, [{"op": "copy", "from": "/a", "path": "/a/-"}] * 60)


TOKENS = st.sampled_from(
    [
        "spec",
        "containers",
        "name",
        "volumes",
        "metadata",
        "finalizers",
        "$patch",
        "delete",
        "replace",
        "$retainKeys",
        "$setElementOrder/containers",
        "$setElementOrder/finalizers",
        "$deleteFromPrimitiveList/finalizers",
        "a",
    ]
)
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | TOKENS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TOKENS, inner, max_size=3),
    max_leaves=8,
)
POINTERS = st.sampled_from(["", "/", "x", "/spec", "/spec/containers/0", "/spec/containers/-", "/kind/0", "/a/~"])
OPERATIONS = st.fixed_dictionaries(
    {"op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test"]) | VALUES},
    optional={"path": POINTERS | VALUES, "from": POINTERS | VALUES, "value": VALUES},
)


@given(VALUES, VALUES, st.lists(OPERATIONS, max_size=3))
def test_any_patch_applies_or_is_rejected_without_mutating_arguments(spec, metadata, operations):
    target = build_pod(containers=[A, B], volumes=[A]) | {"metadata": {"finalizers": ["a"]}}
    patch = {"spec": spec, "metadata": metadata}
    original_arguments = copy.deepcopy((target, patch, operations))
    for apply_patch in (
        lambda: apply_strategic_merge_patch(target, patch, POD_SCHEMA),
        lambda: apply_json_patch(target, operations),
        lambda: apply_merge_patch(target, patch),
        lambda: apply_three_way_merge(patch, patch, target),
    ):
        try:
            apply_patch()
        except InputError as error:
            assert str(error)
        assert (target, patch, operations) == original_arguments
