"""The ways in which a CEL expression can fail."""


class CompileError(Exception):
    """The expression is not valid CEL, or names an undeclared variable."""


class UnsupportedError(CompileError):
    """The expression may be valid in Kubernetes, but uses a function or construct that berth lacks."""


class EvaluationError(Exception):
    """A runtime error. `&&`, `||`, `all` and `exists` absorb one when another operand decides the result."""


class CostLimitError(Exception):
    """The evaluation exceeded its budget. No operator absorbs this."""


class MissingKeyError(EvaluationError):
    """A map lacks the selected key."""
