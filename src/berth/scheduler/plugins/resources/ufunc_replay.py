"""Array arithmetic that is traced once and then replayed, with no allocation and little Python between its steps.

On a few thousand nodes, those two are a quarter of what a formula costs. Tracing records each ufunc call on symbolic
values. Buffers are assigned afterwards: an intermediate value holds one from the step that creates it to its last use.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

type Array = NDArray[Any]
type TraceInput = Callable[[Array], Any]


class UfuncReplay:
    """Traces `function(trace_input, scalars)`, which must not branch on a scalar or on a traced array.

    The arrays passed to `trace_input` are read again on each run. Replays share the buffers in `buffer_pool` for their
    intermediate values, so that those stay in the processor's cache.
    """

    def __init__(
        self, function: Callable[[TraceInput, list[Any]], Any], scalar_count: int, buffer_pool: list[Array]
    ) -> None:
        steps: list[_Step] = []
        self._scalars = [np.zeros(()) for _ in range(scalar_count)]
        trace_input = partial(_TracedValue.from_array, steps)
        function(trace_input, list(map(trace_input, self._scalars)))
        self._result = np.empty(steps[-1].output.shape, steps[-1].output.dtype)
        self._calls = _bind_steps(steps, self._result, buffer_pool)

    def run(self, scalars: Sequence[float]) -> Array:
        """Return the value of the last step, which the next run overwrites."""
        for index, scalar in enumerate(self._scalars):
            scalar.fill(scalars[index])
        for call in self._calls:
            call()
        return self._result


class _Step(NamedTuple):
    operation: Callable[..., Any]
    operands: list[_TracedValue]
    output: _TracedValue


class _TracedValue(NDArrayOperatorsMixin):
    """Represents an array during tracing. `input_array` is None for an intermediate value."""

    def __init__(
        self, steps: list[_Step], shape: tuple[int, ...], dtype: np.dtype[Any], input_array: Array | None = None
    ) -> None:
        self._steps, self.shape, self.dtype, self.input_array = steps, shape, dtype, input_array

    @classmethod
    def from_array(cls, steps: list[_Step], array: Array) -> _TracedValue:
        return cls(steps, array.shape, array.dtype, array)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple[_TracedValue, ...] = ()
    ) -> _TracedValue:
        common_dtype = np.result_type(*(value.dtype if isinstance(value, _TracedValue) else value for value in inputs))
        operands = [
            value if isinstance(value, _TracedValue) else self.from_array(self._steps, np.array(value, common_dtype))
            for value in inputs
        ]
        dtype = ufunc.resolve_dtypes((*(operand.dtype for operand in operands), None))[-1]
        output = out[0] if out else _TracedValue(self._steps, max(operand.shape for operand in operands), dtype)
        self._steps.append(_Step(ufunc, operands, output))
        return output

    def astype(self, dtype: np.dtype[Any]) -> _TracedValue:
        output = _TracedValue(self._steps, self.shape, dtype)
        self._steps.append(_Step(np.copyto, [self], output))
        return output


def _bind_steps(steps: list[_Step], result: Array, buffer_pool: list[Array]) -> list[Callable[[], object]]:
    """Return one call for each of `steps`, the last of which writes to `result`. Every buffer returns to the pool."""
    last_use = {id(value): step for step in steps for value in (*step.operands, step.output)}
    buffers: dict[int, Array] = {}
    calls = []
    for step in steps:
        arrays = [buffers[id(value)] if value.input_array is None else value.input_array for value in step.operands]
        if step is not steps[-1] and id(step.output) not in buffers:
            buffers[id(step.output)] = _take_buffer(buffer_pool, step.output)
        calls.append(_bind_call(step.operation, arrays, result if step is steps[-1] else buffers[id(step.output)]))
        for value in (*step.operands, step.output):
            if last_use[id(value)] is step and id(value) in buffers:
                buffer_pool.append(buffers.pop(id(value)))
    return calls


def _take_buffer(buffer_pool: list[Array], value: _TracedValue) -> Array:
    for index in reversed(range(len(buffer_pool))):
        if (buffer_pool[index].shape, buffer_pool[index].dtype) == (value.shape, value.dtype):
            return buffer_pool.pop(index)
    return np.empty(value.shape, value.dtype)


def _bind_call(operation: Callable[..., Any], operands: list[Array], output: Array) -> Callable[[], object]:
    """Return the call in the form that NumPy dispatches fastest."""
    if operation is np.copyto:
        return partial(output.__setitem__, ..., *operands)
    if operation in (np.minimum, np.maximum):
        return partial(operation, *operands, out=output)
    return partial(operation, *operands, output)
