"""The results of expressions, by the CEL specification and the documentation of Kubernetes' libraries."""

import pytest

from berth.api.cel.compiler import compile_expression
from berth.api.cel.errors import CompileError, EvaluationError, UnsupportedError

TRUE_EXPRESSIONS = {
    "error absorption": r"""
        1 / 0 == 1 || true
        true || 1 / 0 == 1
        !(1 / 0 == 1 && false)
        !(false && 1 / 0 == 1)
        {}.a || false || true
        [0, 1].exists(x, 1 / x == 1)
        ![0, 1].all(x, 1 / x == 2)
        true ? true : 1 / 0 == 1
    """,
    "arithmetic": r"""
        1 + 2 * 3 == 7 && 10 - 2 - 3 == 5
        -7 / 2 == -3 && -7 % 2 == -1 && 7 % -2 == 1
        -9223372036854775808 == -9223372036854775807 - 1
        18446744073709551615u - 1u == 0xFFFFFFFFFFFFFFFEu
        1.0 / 0.0 > 1e308 && -1.0 / 0.0 < -1e308
        0.0 / 0.0 != 0.0 / 0.0
    """,
    "mixed numeric comparison": r"""
        1 < 1.5 && 2u > 1.5 && -1 < 0u
        dyn(1) == 1.0 && dyn(1u) == 1 && dyn([1]) == [1.0]
        dyn(9007199254740993) == 9007199254740992.0
        dyn(1) != true && dyn(0) != null && dyn('1') != 1
        dyn(1.0) in [1] && !(dyn(true) in {1: 2})
    """,
    "conversions": r"""
        int('-12') == -12 && int(2.9) == 2 && int(-2.9) == -2 && uint(3) == 3u
        double('1e3') == 1000.0 && double('-Inf') < 0.0 && bool('True')
        string(1.5) == '1.5' && string(100.0) == '100' && string(0.0) == '0' && string(7u) == '7'
        string(1234567.0) == '1.234567e+06' && string(0.00001) == '1e-05' && string(1.0 / 0.0) == '+Inf'
        string(b'\xc3\xa9') == 'é' && size(bytes('é')) == 2
        type(1) == int && type(1u) != int && type({}) == map && type(int) == type
    """,
    "optionals": r"""
        {'a': 1}.?a.orValue(2) == 1 && {'a': 1}.?b.orValue(2) == 2
        !{'a': {'b': 1}}.?x.b.hasValue() && {'a': {'b': 1}}.?a.b.value() == 1
        !dyn('text').?a.hasValue() && !has(dyn(1).a)
        [1][?0].hasValue() && ![1][?1].hasValue()
        optional.none().or(optional.of(1)) == optional.of(1)
        optional.of(1).orValue(1 / 0) == 1
        optional.of(1).optMap(x, x + 1).value() == 2 && !optional.of(1).optFlatMap(x, optional.none()).hasValue()
        !optional.ofNonZeroValue('').hasValue()
        [?optional.none(), ?optional.of(1)] == [1] && {?'a': optional.none()} == {}
    """,
    "macros": r"""
        has({'a': 1}.a) && !has({'a': 1}.b)
        [].all(x, false) && ![].exists(x, true)
        [1, 2].exists_one(x, x == 1) && ![1, 1].exists_one(x, x == 1)
        [1, 2, 3].filter(x, x > 1) == [2, 3] && [1, 2, 3].map(x, x > 1, x * 2) == [4, 6]
        {'a': 1}.all(key, key == 'a') && {'a': 1}.all(key, value, value == 1)
        [5, 6].transformList(index, x, index + x) == [5, 7] && {'a': 1}.transformMap(k, x, x + 1) == {'a': 2}
        [1].all(x, [2].all(x, x == 2) && x == 1)
        cel.bind(x, 2, cel.bind(x, x * x, x + x)) == 8
        cel.bind(unused, 1 / 0, true)
    """,
    "strings": r"""
        size('é😀') == 2 && '\u00e9\101\x42\n' == 'éAB\012' && r'\n' == '\\n' && '''a'b''' == "a'b"
        'ÉAb'.lowerAscii() == 'Éab' && 'éAb'.upperAscii() == 'éAB' && ' a\t'.trim() == 'a'
        'abc'.contains('b') && 'abc'.startsWith('ab') && 'abc'.endsWith('bc') && 'a' < 'b'
        'abcb'.indexOf('b') == 1 && 'abcb'.indexOf('b', 2) == 3 && 'abc'.indexOf('x') == -1
        'abcb'.lastIndexOf('b') == 3 && 'abcb'.lastIndexOf('b', 2) == 1
        'abc'.substring(1) == 'bc' && 'abc'.substring(1, 2) == 'b' && 'abc'.charAt(3) == ''
        'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'ab'.split('') == ['a', 'b'] && ['a', 'b'].join('-') == 'a-b'
        'aaa'.replace('a', 'b', 2) == 'bba'
        'abc'.matches('b') && !'abc'.matches('^b') && 'A'.matches('(?i)a') && 'a'.matches('')
        'a12b3'.find('[0-9]+') == '12' && 'a12b3'.findAll('[0-9]+') == ['12', '3']
        'a1b2'.findAll('[0-9]', 1) == ['1']
        'baaac'.findAll('a*') == ['', 'aaa', '']
    """,
    "lists and sets": r"""
        [3, 1, 2].sort() == [1, 2, 3] && [1, 2].isSorted() && ![2, 1].isSorted()
        [3, 1, 2].min() == 1 && [3, 1, 2].max() == 3 && [3, 1, 2].sum() == 6 && [].sum() == 0
        [1, 2, 1].distinct() == [1, 2] && [[1], [2]].flatten() == [1, 2] && [1, 2, 1].lastIndexOf(1) == 2
        sets.contains([1, 2], [2]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])
    """,
    "quantities": r"""
        quantity('1Gi') == quantity('1024Mi') && quantity('1Gi').isGreaterThan(quantity('1G'))
        quantity('500m').compareTo(quantity('1')) == -1 && quantity('500m').isLessThan(quantity('0.6'))
        quantity('1k').add(1).sub(quantity('2')).asInteger() == 999 && !quantity('500m').isInteger()
        quantity('1.5').asApproximateFloat() == 1.5 && sign(quantity('-1')) == -1
        isQuantity('1Mi') && !isQuantity('1MB') && !isQuantity(' 1') && !isQuantity('')
        dyn(quantity('1')) != '1' && !(dyn(quantity('1')) in ['1'])
    """,
    "semantic versions": r"""
        semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0+a') == semver('1.0.0+b')
        semver('1.0.0-rc.1').isLessThan(semver('1.0.0')) && semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))
        semver('1.0.0-1').compareTo(semver('1.0.0-a')) == -1
        semver('1.2.3').major() == 1 && semver('1.2.3').minor() == 2 && semver('1.2.3').patch() == 3
        !isSemver('v1.2') && !isSemver('01.2.3') && semver('v01.2', true) == semver('1.2.0')
    """,
}


def evaluate_expression(source):
    return compile_expression(source, ())()


@pytest.mark.parametrize(
    "source", [line.strip() for lines in TRUE_EXPRESSIONS.values() for line in lines.strip().splitlines()]
)
def test_expression_is_true(source):
    assert evaluate_expression(source) is True


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("1 / 0 == 1 || false", "division by zero"),
        ("true && 1 % 0 == 1", "modulus by zero"),
        ("[0, 1].exists_one(x, 1 / x == 1)", "division by zero"),
        ("[0, 1].filter(x, 1 / x == 1)", "division by zero"),
        ("cel.bind(x, 1 / 0, x)", "division by zero"),
        ("9223372036854775807 + 1", "integer overflow"),
        ("-9223372036854775808 / -1", "integer overflow"),
        ("-9223372036854775808 % -1", "integer overflow"),
        ("-(-9223372036854775808)", "integer overflow"),
        ("4294967296 * 4294967296", "integer overflow"),
        ("0u - 1u", "unsigned integer overflow"),
        ("int(1e19)", "integer overflow"),
        ("uint(-0.5)", "overflow"),
        ("uint('+1')", "type conversion error"),
        ("double('1_0')", "type conversion error"),
        ("double('1e999')", "type conversion error"),
        ("dyn(1) + 1.0", "no such overload"),
        ("dyn(1) && true", "no such overload"),
        ("dyn(quantity('1')) < quantity('2')", "no such overload"),
        ("dyn(semver('1.0.0')) == '1.0.0'", "no such overload"),
        ("0.0 / 0.0 < 1.0", "NaN"),
        ("{'a': 1}.b", "no such key: b"),
        ("[1][-1]", "index out of bounds: -1"),
        ("'abc'.substring(2, 1)", "invalid range"),
        ("optional.none().value()", "dereference"),
        ("'a'.matches('(')", "error parsing regexp"),
        (r"'é'.findAll('\\C')", "error parsing regexp"),
        ("quantity('1MB')", "not a valid quantity"),
        ("semver('1.2')", "not a valid semver"),
    ],
)
def test_expression_raises_an_evaluation_error(source, expected_message):
    with pytest.raises(EvaluationError, match=expected_message):
        evaluate_expression(source)


@pytest.mark.parametrize(
    "source", ["", "1 +", "(1", "'a", r"'\q'", r"'\ud800'", "1 = 1", "9223372036854775808", "x", "[1].all(1, true)"]
)
def test_invalid_expression_raises_a_compile_error(source):
    with pytest.raises(CompileError) as raised:
        evaluate_expression(source)
    assert not isinstance(raised.value, UnsupportedError)


@pytest.mark.parametrize(
    ("source", "expected_name"),
    [
        ("true || isURL('a')", "isURL"),
        ("'%d'.format([1]) == '1'", "format"),
        ("[1].sortBy(x, x) == [1]", "sortBy"),
        ("lists.range(2) == [0, 1]", "lists.range"),
        ("string(ip('10.0.0.1')) == ''", "ip"),
        ("type(1) == kubernetes.Quantity", "kubernetes"),
        ("{'a-b': true}.`a-b`", "backticks"),
        ("Object{a: 1}", "message literals"),
    ],
)
def test_unsupported_feature_is_declined_by_name(source, expected_name):
    with pytest.raises(UnsupportedError, match=f"{expected_name} "):
        evaluate_expression(source)
