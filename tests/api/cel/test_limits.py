"""No expression can use unbounded time, memory or stack."""

import pytest

from berth.api.cel.compiler import compile_expression
from berth.api.cel.errors import CompileError, CostLimitError, UnsupportedError
from berth.api.cel.parser import MAX_SOURCE_BYTES

TEN_ITEMS = str(list(range(10)))


def evaluate_expression(source):
    return compile_expression(source, ())()


def bind_repeatedly(initial_value, step, count, body):
    """Return `body` with `x` bound to the result of applying `step` to `initial_value` `count` times."""
    return f"cel.bind(x, {initial_value}, " + f"cel.bind(x, {step}, " * count + body + ")" * (count + 1)


def repeat_evaluation(body, exponent):
    return f"{TEN_ITEMS}.all(i, " * exponent + body + ")" * exponent


EXPENSIVE_EXPRESSIONS = {
    "nested loops": repeat_evaluation("true", 9),
    "not absorbed": repeat_evaluation("true", 9) + " || true",
    "string doubling": bind_repeatedly("'a'", "x + x", 60, "true"),
    "list doubling": bind_repeatedly("[1]", "x + x", 60, "true"),
    "replace": bind_repeatedly("'aaaa'", "x.replace('a', x)", 10, "true"),
    "join": bind_repeatedly("'aaaa'", "x.split('').join(x)", 10, "true"),
    "flatten": bind_repeatedly("[1, 1]", "x.map(i, x).flatten()", 10, "true"),
    "shared sublists": bind_repeatedly("[1]", "[x, x]", 60, "x == x"),
    "distinct": bind_repeatedly("[1]", "x + x", 15, "x.distinct() == []"),
    "sort": bind_repeatedly("[1]", "x + x", 17, "x.sort() == []"),
    "string ordering": bind_repeatedly("'a'", "x + x", 20, repeat_evaluation("x <= x", 2)),
    "map keys": bind_repeatedly("'a'", "x + x", 20, repeat_evaluation("!(x in {'a': 1})", 2)),
    "lastIndexOf": bind_repeatedly("'a'", "x + x", 19, "(x + x).lastIndexOf('ab' + x) < 0"),
    "quadratic findAll": bind_repeatedly("'a'", "x + x", 17, "x.findAll('a*b|a') == []"),
    "large patterns": repeat_evaluation(r"!'a'.matches('\\pL{100}')", 3),
    "invalid patterns": repeat_evaluation("'a'.matches('(') || true", 2),
}


@pytest.mark.parametrize("name", EXPENSIVE_EXPRESSIONS)
def test_expensive_expression_exceeds_the_cost_limit(name):
    with pytest.raises(CostLimitError):
        evaluate_expression(EXPENSIVE_EXPRESSIONS[name])


def test_each_evaluation_has_its_own_budget():
    program = compile_expression(bind_repeatedly("[1]", "x + x", 18, "true"), ())
    assert [program() for _ in range(3)] == [True] * 3


def test_a_pattern_does_not_backtrack():
    assert evaluate_expression(f"'{'a' * 5000}!'.matches('^(a+)+$')") is False


@pytest.mark.parametrize(
    ("prefix", "suffix"),
    [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("1?1:", ""),
        ("1+", ""),
        ("", ".a"),
        ("", "[0]"),
        ("1||1&&1==1+1*dyn(", ")"),
        ("[1].all(x,", ")"),
    ],
)
def test_deep_nesting_is_declined(prefix, suffix):
    depth = (MAX_SOURCE_BYTES - 10) // len(prefix + suffix)
    with pytest.raises(UnsupportedError, match="nested more than"):
        evaluate_expression(f"{prefix * depth}(1){suffix * depth}")


def test_the_deepest_accepted_expression_is_evaluated():
    assert evaluate_expression("[1].all(x, " * 98 + "true" + ")" * 98) is True


def test_a_long_disjunction_is_not_deep():
    assert evaluate_expression(" || ".join(f"{index} == 700" for index in range(701))) is True


def test_deeply_nested_values_are_compared():
    assert evaluate_expression(bind_repeatedly("1", "[" * 45 + "x" + "]" * 45, 45, "x == x && x != [x]")) is True


def test_the_source_length_is_limited():
    with pytest.raises(CompileError, match="longer than 10240 bytes"):
        evaluate_expression(f"'{'é' * 5120}'")
