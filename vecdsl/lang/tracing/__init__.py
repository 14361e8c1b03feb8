"""Tracing: run a Python function on symbolic tensors, and record the algorithm."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from vecdsl.errors import (
    DefinitionError,
    Error,
    ShapeError,
    line_in,
    located,
    raising_line,
    user_line,
)
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Algorithm, ArrayParameter, Output, Parameter, ScalarParameter
from vecdsl.lang.tracing.finish import finish
from vecdsl.lang.tracing.naming import distinct
from vecdsl.lang.tracing.recorder import Gradients, Recorder, Snapshots
from vecdsl.lang.tracing.signature import known_sizes, parameter_for
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.lang.tracing.value import Value, as_value, generate_stage, scalar, source_of, tensor

_UNPACKING = re.compile("(too many|not enough) values to unpack|tuple index out of range")


def trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    constants: Mapping[str, Any] | None = None,
    snapshots: Snapshots | None = None,
    *,
    differentiable: bool = False,
) -> Algorithm:
    """The algorithm of `function(*arguments, **constants)`, with every size symbolic.

    An argument is an array or a `Spec`, a Python number, or None. If `differentiable`, the
    algorithm holds the gradients that kernels define for themselves.
    """
    parameters = tuple(map(parameter_for, parameter_names(function, len(arguments)), arguments))
    sizes, gradients = known_sizes(parameters, arguments), Gradients() if differentiable else None
    recorder = Recorder(sizes, {} if snapshots is None else snapshots, gradients)
    algorithm = recorded(function, parameters, constants or {}, recorder)
    recorder.widening.warn(algorithm)
    return replace(algorithm, gradients=tuple(filter(None, gradients.table if gradients else ())))


def recorded(
    function: Callable[..., Any],
    parameters: tuple[Parameter, ...],
    constants: Mapping[str, Any],
    recorder: Recorder,
) -> Algorithm:
    with recorder.active():
        try:
            returned = function(*map(_as_argument, parameters), **constants)
        except (ValueError, IndexError) as error:
            # `n, m = x.shape` and `x.shape[1]` are how most kernels first meet a wrong rank.
            if isinstance(error, Error) or not _UNPACKING.match(str(error)):
                raise
            ranks = [
                f"{p.name} has rank {len(p.shape)}"
                for p in parameters
                if isinstance(p, ArrayParameter)
            ]
            message = f"{error}. Check the arguments' ranks: {', '.join(ranks)}."
            raise ShapeError(located(message, raising_line(error))) from error
        outputs: list[Output] = []
        with blaming(function) as line:
            for result in _results(returned):
                outputs.append(_as_output(result, recorder, outputs, line))
    name = getattr(function, "__name__", "kernel")
    return finish(name, parameters, recorder, outputs, isinstance(returned, tuple | list))


def inlined(
    function: Callable[..., Any], arguments: Sequence[Any], constants: Mapping[str, Any]
) -> Tensor | tuple[Tensor, ...]:
    """A call of the kernel `function`, as part of the trace in progress.

    As in a call from Python, it sees each argument as a tensor, and no result is weak.
    """
    tensors = [None if each is None else Tensor(as_value(each)) for each in arguments]
    returned = function(*tensors, **constants)
    with blaming(function):
        results = [Tensor(replace(each, strength="strong")) for each in _results(returned)]
    return tuple(results) if isinstance(returned, tuple | list) else results[0]


@contextmanager
def blaming(function: Callable[..., Any]) -> Iterator[str]:
    """Give `function`'s first line to errors about what it returned, when its frame is gone."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    line = line_in(code.co_filename, code.co_firstlineno) if code else user_line()
    try:
        yield line
    except Error as error:
        error.args = (located(str(error).removeprefix(located("")), line),)
        raise


def _results(returned: Any) -> list[Value]:
    results = returned if isinstance(returned, tuple | list) else [returned]
    if not results or returned is None:
        raise DefinitionError(located("a kernel must return a tensor or a tuple of tensors."))
    return [as_value(result) for result in results]


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    star = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "argument")
    taken: dict[str, int] = {}
    return [distinct(n, taken) for n in [*names, *[f"{star}{n}" for n in range(count)]][:count]]


def _as_argument(parameter: Parameter) -> Tensor | None:
    if isinstance(parameter, ArrayParameter):
        return Tensor(tensor(parameter.name, 0, parameter.shape, parameter.dtype))
    return (
        Tensor(scalar(parameter.value, "weak")) if isinstance(parameter, ScalarParameter) else None
    )


def _as_output(value: Value, recorder: Recorder, earlier: Sequence[Output], line: str) -> Output:
    """The stage component that holds `value`, which is a copy unless it has one of its own."""
    shape: tuple[Expr, ...] = value.extents
    source = source_of(value)
    if source is not None and source[0] in recorder.drafts and Output(*source) not in earlier:
        return Output(*source)
    draft, _ = generate_stage(shape, value.at, None)
    assert draft.stage is not None
    draft.line, draft.stage = line, replace(draft.stage, line=line)
    return Output(draft.key, 0)
