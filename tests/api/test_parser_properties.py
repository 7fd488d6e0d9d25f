"""Quantities and selectors: any text is parsed or rejected, and formatted values round-trip."""

import json
import math
import random
import subprocess
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.errors import InputError
from berth.api.meta.quantities import canonicalize_quantity, parse_milli
from berth.api.meta.selectors import Requirement, build_selector, parse_selector

SUFFIXES = {"": 1, "n": Fraction(1, 10**9), "m": Fraction(1, 1000), "k": 1000, "M": 10**6, "G": 10**9}
SUFFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "e3": 1000, "E-2": Fraction(1, 100)}


def generate_text(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join) | st.text()


@given(st.integers(0, 10**6), st.integers(0, 9999), st.sampled_from(list(SUFFIXES)))
def test_a_quantity_is_exact_and_rounds_up(whole, fraction, suffix):
    number = f"{whole}.{fraction}"
    assert parse_milli(number + suffix) == math.ceil(Fraction(number) * SUFFIXES[suffix] * 1000)


@given(generate_text(*"0199.+-eEmkKMGiE ", "e999", "9" * 70) | st.floats() | st.integers())
def test_any_quantity_is_rejected_or_round_trips(quantity):
    try:
        milli = parse_milli(quantity)
    except InputError as error:
        assert "is not a quantity" in str(error)
    else:
        assert parse_milli(canonicalize_quantity(quantity)) == milli


@pytest.mark.kubernetes
@pytest.mark.usefixtures("no_kubeconfig")
def test_canonical_quantities_match_kubectl(kubernetes_bin):
    rng = random.Random(0)
    numbers = ["0", "1", "1.5", "0.25", "1000", "1024", "1536", "0.001", "12.000", "2048000"]
    quantities = [f"{number}{suffix}" for number in numbers for suffix in SUFFIXES]
    quantities += [f"{rng.randrange(10**5) / 100}{rng.choice(list(SUFFIXES))}" for _ in range(200)]
    quantities = [quantity for quantity in quantities if parse_milli(quantity) and is_whole_milli(quantity)]
    limits = {f"example.com/r{number}": quantity for number, quantity in enumerate(quantities)}
    container = {"name": "a", "resources": {"limits": limits}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [container]}}
    command = [kubernetes_bin / "kubectl", "set", "image", "--local", "-f", "-", "-o", "json", "a=b"]
    stdout = subprocess.run(command, input=json.dumps(pod), text=True, capture_output=True, check=True).stdout
    expected = json.loads(stdout)["spec"]["containers"][0]["resources"]["limits"]
    # kubectl preserves the input format of some quantities.
    reformatted = {quantity: expected[name] for name, quantity in limits.items() if expected[name] != quantity}
    assert len(reformatted) > 100
    assert {quantity: canonicalize_quantity(quantity) for quantity in reformatted} == reformatted


def is_whole_milli(text):
    """Return whether `text` needs no rounding: kubectl keeps nano-units, but the API server rounds up to milli."""
    suffix = max((candidate for candidate in SUFFIXES if text.endswith(candidate)), key=len)
    return (Fraction(text.removesuffix(suffix)) * SUFFIXES[suffix] * 1000).denominator == 1


KEYS, VALUES = st.sampled_from(["a", "b", "example.com/c"]), st.sampled_from(["x", "y", "1", ""])
REQUIREMENTS = (
    st.builds(Requirement, KEYS, st.sampled_from(["In", "NotIn"]), st.lists(VALUES, min_size=1).map(tuple))
    | st.builds(Requirement, KEYS, st.sampled_from(["Exists", "DoesNotExist"]), st.just(()))
    | st.builds(Requirement, KEYS, st.sampled_from(["Gt", "Lt"]), st.sampled_from([("0",), ("2",)]))
)


@given(st.lists(REQUIREMENTS, max_size=4), st.dictionaries(KEYS, VALUES))
def test_a_selector_and_its_text_match_what_all_its_requirements_accept(requirements, labels):
    expected = all(requirement.matches_value(labels.get(requirement.key)) for requirement in requirements)
    selector = build_selector({}, tuple(requirements))
    assert selector.matches(labels) == parse_selector(str(selector)).matches(labels) == expected


@given(generate_text(*"ab1,()!=<> ", " in ", " notin ", "=="))
def test_any_selector_is_rejected_or_round_trips(text):
    try:
        selector = parse_selector(text)
    except InputError as error:
        assert "in the selector" in str(error)
    else:
        assert parse_selector(str(selector)) == selector
