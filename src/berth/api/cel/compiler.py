"""Compiles a CEL expression to nested closures. There is no static type check: a type error arises on evaluation."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from berth.api.cel.errors import CompileError, EvaluationError, UnsupportedError
from berth.api.cel.functions import FUNCTIONS, call_function
from berth.api.cel.operators import OPERATORS, find_entry, get_entry
from berth.api.cel.parser import (
    MAX_DEPTH,
    Call,
    Expression,
    Identifier,
    ListLiteral,
    Literal,
    MapLiteral,
    Select,
    parse_expression,
)
from berth.api.cel.values import (
    NO_VALUE,
    TYPE_NAMES,
    Budget,
    OptionalValue,
    TypeValue,
    UInt,
    build_overload_error,
    get_text_cost,
)

type Program = Callable[..., Any]  # takes the value of each variable
type _Scope = tuple[str, ...]
type _Evaluator = Callable[[Budget, tuple[Any, ...]], Any]  # takes a value for each name in its scope

# The macros that iterate, with the numbers of variables that each may declare.
_COMPREHENSIONS = {
    "all": (1, 2),
    "exists": (1, 2),
    "exists_one": (1, 2),
    "existsOne": (2,),
    "filter": (1,),
    "map": (1,),
    "transformList": (2,),
    "transformMap": (2,),
}
_TYPE_NAMESPACES = ("google", "kubernetes", "net")  # as in `type(x) == kubernetes.Quantity`


@lru_cache(maxsize=4096)
def compile_expression(source: str, variables: tuple[str, ...]) -> Program:
    """Return a function of `variables`, which may raise EvaluationError or CostLimitError. Raises CompileError."""
    evaluate = _Compiler().compile_node(parse_expression(source), variables)
    return lambda *values: evaluate(Budget(), values)


class _Compiler:
    def __init__(self) -> None:
        self._depth = self._node_count = 0

    def compile_node(self, node: Expression, scope: _Scope) -> _Evaluator:
        self._depth += 1
        self._node_count += 1
        if self._depth > MAX_DEPTH:
            raise UnsupportedError(f"the expression is nested more than {MAX_DEPTH} levels deep")
        evaluate = self._dispatch_node(node, scope)
        self._depth -= 1
        return evaluate

    def _dispatch_node(self, node: Expression, scope: _Scope) -> _Evaluator:
        match node:
            case Literal(value):
                return lambda budget, values: value
            case Identifier(name):
                return _compile_identifier(name, scope)
            case Select(operand, field, is_optional):
                container, select = self.compile_node(operand, scope), find_entry if is_optional else get_entry
                return lambda budget, values: select(budget, container(budget, values), field)
            case ListLiteral(items):
                return _compile_list([(self.compile_node(item, scope), is_optional) for item, is_optional in items])
            case MapLiteral(entries):
                compile_node = self.compile_node
                return _compile_map(
                    [(compile_node(key, scope), compile_node(value, scope), flag) for key, value, flag in entries]
                )
            case Call():
                return self._compile_macro(node, scope) or self._compile_call(node, scope)

    def _compile_macro(self, call: Call, scope: _Scope) -> _Evaluator | None:
        match call:
            case Call("has", None, (Select(operand, field, False),)):
                container = self.compile_node(operand, scope)
                return lambda budget, values: find_entry(budget, container(budget, values), field).has_value
            case Call("bind", Identifier("cel"), (Identifier(name), initializer, body)):
                return _compile_binding(self.compile_node(initializer, scope), self.compile_node(body, (*scope, name)))
            case Call("optMap" | "optFlatMap" as macro, target, (Identifier(name), body)) if target is not None:
                evaluators = self.compile_node(target, scope), self.compile_node(body, (*scope, name))
                return _compile_optional_map(*evaluators, is_flat=macro == "optFlatMap")
            case Call(macro, target, arguments) if macro in _COMPREHENSIONS and target is not None:
                return self._compile_comprehension(macro, target, arguments, scope)
        return None

    def _compile_comprehension(
        self, macro: str, target: Expression, arguments: tuple[Expression, ...], scope: _Scope
    ) -> _Evaluator:
        variable_counts, takes_filter = _COMPREHENSIONS[macro], macro in ("map", "transformList", "transformMap")
        variable_count = variable_counts[0] if takes_filter else len(arguments) - 1
        names = [argument.name for argument in arguments[:variable_count] if isinstance(argument, Identifier)]
        if (
            variable_count not in variable_counts
            or len(names) != variable_count
            or len(arguments) - len(names) not in (1, 2)
        ):
            raise CompileError(f"the arguments of {macro} are not variables followed by an expression")
        collection, first_node_count = self.compile_node(target, scope), self._node_count
        *filters, body = [self.compile_node(argument, (*scope, *names)) for argument in arguments[variable_count:]]
        iteration_cost = self._node_count - first_node_count

        def iterate_scopes(budget: Budget, values: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
            for bindings in _list_bindings(collection(budget, values), variable_count):
                budget.charge_cost(iteration_cost)
                if not filters or _check_bool(filters[0](budget, values + bindings)):
                    yield values + bindings

        def evaluate(budget: Budget, values: tuple[Any, ...]) -> Any:
            scopes = iterate_scopes(budget, values)
            if macro in ("all", "exists"):
                return _evaluate_logical(budget, ((body, inner) for inner in scopes), deciding_value=macro == "exists")
            if macro in ("exists_one", "existsOne"):
                return sum(_check_bool(body(budget, inner)) for inner in scopes) == 1
            if macro == "filter":
                return [inner[-1] for inner in scopes if _check_bool(body(budget, inner))]
            if macro == "transformMap":
                return {inner[-2]: body(budget, inner) for inner in scopes}
            return [body(budget, inner) for inner in scopes]

        return evaluate

    def _compile_call(self, call: Call, scope: _Scope) -> _Evaluator:
        name, target, arguments = call
        if isinstance(target, Identifier) and target.name not in scope:  # a namespace, as in `sets.contains`
            name, target = f"{target.name}.{name}", None
        arguments = arguments if target is None else (target, *arguments)
        overloads = [
            overload for overload in FUNCTIONS.get(name, ()) if len(overload.parameter_types) == len(arguments)
        ]
        is_optional_fallback = name in ("or", "orValue") and len(arguments) == 2
        is_operator = name in ("&&", "||", "?:") or (name in OPERATORS and call.target is None and len(arguments) <= 2)
        if not overloads and not is_optional_fallback and not is_operator:
            raise UnsupportedError(f"the function {name} is not supported")
        operands = [self.compile_node(argument, scope) for argument in arguments]
        if name in ("&&", "||"):
            return lambda budget, values: _evaluate_logical(
                budget, ((operand, values) for operand in operands), deciding_value=name == "||"
            )
        if name == "?:":
            condition, if_true, if_false = operands
            return lambda budget, values: (if_true if _check_bool(condition(budget, values)) else if_false)(
                budget, values
            )
        if is_optional_fallback:
            return _compile_optional_fallback(*operands, unwraps=name == "orValue")
        if is_operator:
            operator = OPERATORS[name]
            return lambda budget, values: operator(budget, *[operand(budget, values) for operand in operands])
        return lambda budget, values: call_function(
            overloads, budget, [operand(budget, values) for operand in operands]
        )


def _compile_identifier(name: str, scope: _Scope) -> _Evaluator:
    if name not in scope:
        if name in _TYPE_NAMESPACES:
            raise UnsupportedError(f"the type names under {name} are not supported")
        if name not in TYPE_NAMES.values():
            raise CompileError(f"undeclared reference to '{name}'")
        return lambda budget, values: TypeValue(name)
    index = len(scope) - 1 - scope[::-1].index(name)

    def evaluate(budget: Budget, values: tuple[Any, ...]) -> Any:
        if isinstance(value := values[index], EvaluationError):  # from `cel.bind`, which fails only on use
            raise value.with_traceback(None)
        return value

    return evaluate


def _compile_binding(initializer: _Evaluator, body: _Evaluator) -> _Evaluator:
    def evaluate(budget: Budget, values: tuple[Any, ...]) -> Any:
        try:
            value = initializer(budget, values)
        except EvaluationError as error:
            value = error
        return body(budget, (*values, value))

    return evaluate


def _compile_list(items: list[tuple[_Evaluator, bool]]) -> _Evaluator:
    def evaluate(budget: Budget, values: tuple[Any, ...]) -> list[Any]:
        optionals = [_evaluate_entry(item(budget, values), is_optional) for item, is_optional in items]
        return [optional.value for optional in optionals if optional.has_value]

    return evaluate


def _compile_map(entries: list[tuple[_Evaluator, _Evaluator, bool]]) -> _Evaluator:
    def evaluate(budget: Budget, values: tuple[Any, ...]) -> dict[Any, Any]:
        result = {}
        for evaluate_key, evaluate_value, is_optional in entries:
            if type(key := evaluate_key(budget, values)) not in (str, int, UInt, bool):
                raise EvaluationError("unsupported key type")
            budget.charge_cost(get_text_cost(key))
            if (optional := _evaluate_entry(evaluate_value(budget, values), is_optional)).has_value:
                result[key] = optional.value
        return result

    return evaluate


def _compile_optional_map(target: _Evaluator, body: _Evaluator, *, is_flat: bool) -> _Evaluator:
    def evaluate(budget: Budget, values: tuple[Any, ...]) -> OptionalValue:
        optional = _check_optional(target(budget, values))
        return _evaluate_entry(body(budget, (*values, optional.value)), is_flat) if optional.has_value else NO_VALUE

    return evaluate


def _compile_optional_fallback(target: _Evaluator, fallback: _Evaluator, *, unwraps: bool) -> _Evaluator:
    def evaluate(budget: Budget, values: tuple[Any, ...]) -> Any:
        optional = _check_optional(target(budget, values))
        if not optional.has_value:
            return fallback(budget, values)
        return optional.value if unwraps else optional

    return evaluate


def _evaluate_logical(
    budget: Budget, operands: Iterable[tuple[_Evaluator, tuple[Any, ...]]], *, deciding_value: bool
) -> bool:
    """Return `deciding_value` if any operand has it, whatever errors the others raise."""
    first_error = None
    for evaluate, values in operands:
        try:
            if _check_bool(evaluate(budget, values)) is deciding_value:
                return deciding_value
        except EvaluationError as error:
            first_error = first_error or error
    if first_error is not None:
        raise first_error
    return not deciding_value


def _list_bindings(collection: Any, variable_count: int) -> Iterable[tuple[Any, ...]]:
    if type(collection) is not list and not isinstance(collection, dict):
        raise build_overload_error()
    if variable_count == 1:
        return zip(collection, strict=True)
    return collection.items() if isinstance(collection, dict) else enumerate(collection)


def _evaluate_entry(value: Any, is_optional: bool) -> OptionalValue:
    return _check_optional(value) if is_optional else OptionalValue(True, value)


def _check_optional(value: Any) -> OptionalValue:
    if type(value) is not OptionalValue:
        raise build_overload_error()
    return value


def _check_bool(value: Any) -> bool:
    if type(value) is not bool:
        raise build_overload_error()
    return value
