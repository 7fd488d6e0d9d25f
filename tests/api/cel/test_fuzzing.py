"""Generated and mutated expressions give a CEL value or a CEL error, and never another exception."""

import random
from collections import Counter

import pytest

from berth.api.cel.compiler import compile_expression
from berth.api.cel.errors import CompileError, CostLimitError, EvaluationError
from berth.api.cel.functions import FUNCTIONS
from berth.api.cel.values import TYPE_NAMES, DefaultingMap, OptionalValue, QuantityValue, Semver, UInt

DEVICE = {"driver": "d", "attributes": DefaultingMap(d={"a": 1, "b": "\ud800"})}
LITERALS = {
    int: ["0", "1", "-1", "2", "9223372036854775807", "-9223372036854775808"],
    UInt: ["0u", "1u", "18446744073709551615u"],
    float: ["0.0", "-0.0", "1.5", "1e308", "5e-324", "(0.0/0.0)", "(1.0/0.0)"],
    str: [
        "''",
        "'a'",
        "'é😀'",
        "'1.2.3-a'",
        "'1e999'",
        "'5Gi'",
        "'(a*)|'",
        r"'\\b'",
        r"'\0001'",
        "device.attributes.d.b",
    ],
    bytes: ["b''", r"b'\xff'"],
    bool: ["true", "false"],
    list: ["[]", "[2, 1]", "['b', 'a']", "[[1], [2.0]]", "[null, {}]"],
    dict: ["{}", "{1: 2, true: 3}", "device", "device.attributes"],
    OptionalValue: ["optional.none()", "optional.of(device)", "optional.of(optional.of([1]))"],
    QuantityValue: ["quantity('1m')", "quantity('-9E')"],
    Semver: ["semver('1.0.0-a.1')", "semver('99999999999999999999.0.0')"],
    object: ["null", "int", "x"],
}
TEMPLATES = [
    *(f"(@ {operator} @)" for operator in ("||", "&&", "==", "!=", "<", ">=", "in", "+", "-", "*", "/", "%")),
    *(f"(@).{macro}(x, @)" for macro in ("all", "exists", "exists_one", "filter", "map", "optMap", "optFlatMap")),
    *(f"(@).{macro}(y, x, @)" for macro in ("all", "existsOne", "transformList", "transformMap")),
    *("!(@)", "-(@)", "(@ ? @ : @)", "(@)[@]", "(@)[?@]", "(@).a", "(@).?d", "has((@).a)", "[@, @]", "[?@]"),
    *("{@: @}", "{?@: @}", "cel.bind(x, @, @)", "(@).or(@)", "(@).orValue(@)", "(@).map(x, @, @)"),
]
FRAGMENTS = [*"()[]{}.,?:!-'\"\\`\n\0eurbx09é\ud800", "'''", "//", "0x", "\\U", "in", "has(", "cel.", "9" * 5000]
OVERLOADS = [(name, overload.parameter_types) for name, overloads in FUNCTIONS.items() for overload in overloads]


def generate_expression(generator, depth, value_type=object):
    if value_type is not object and generator.random() < 0.8:
        return generator.choice(LITERALS[value_type])
    if depth <= 0 or generator.random() < 0.2:
        return generator.choice(generator.choice(list(LITERALS.values())))
    if generator.random() < 0.5:
        name, parameter_types = generator.choice(OVERLOADS)
        return f"{name}({', '.join(generate_expression(generator, depth - 1, item) for item in parameter_types)})"
    prefix, *parts = generator.choice(TEMPLATES).split("@")
    return prefix + "".join(generate_expression(generator, depth - 1) + part for part in parts)


def mutate_source(generator, source):
    start = generator.randint(0, len(source))
    end = generator.randint(start, min(start + 8, len(source)))
    replacement = generator.choice(["", generator.choice(FRAGMENTS), source[start:end] * generator.choice([2, 300])])
    return source[:start] + replacement + source[end:]


def run_fuzzer(seed, input_count):
    """Return the number of inputs by outcome: a value, or the class of the CEL error."""
    generator, outcomes = random.Random(seed), Counter()
    for _ in range(input_count):
        source = generate_expression(generator, generator.randint(1, 4))
        while generator.random() < 0.3:
            source = mutate_source(generator, source)
        try:
            value = compile_expression(source, ("device", "x"))(DEVICE, [1])
        except (CompileError, EvaluationError, CostLimitError) as error:
            outcomes[type(error)] += 1
        except Exception as error:
            error.add_note(f"source: {source!a}")
            raise
        else:
            assert type(value) in TYPE_NAMES, ascii(source)
            outcomes["value"] += 1
    return outcomes


@pytest.mark.parametrize("seed", range(3))
def test_only_cel_errors_are_raised(seed):
    outcomes = run_fuzzer(seed, 2000)
    assert min(outcomes["value"], outcomes[CompileError], outcomes[EvaluationError]) > 100
