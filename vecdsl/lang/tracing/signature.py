"""What tracing needs to know of a kernel's arguments."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vecdsl.errors import DefinitionError, ShapeError, concise, located
from vecdsl.lang.dtypes import BOOL, FLOAT64, DType
from vecdsl.lang.expr import Expr, node, size
from vecdsl.lang.stages import ArrayParameter, NoneParameter, Parameter, ScalarParameter
from vecdsl.lang.tracing.extents import as_tuple
from vecdsl.lang.tracing.value import as_dtype, check_rank


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for an array in `stages`, `lower` and `compile`. A size of None is a run-time one."""

    shape: tuple[int | None, ...]
    dtype: DType

    @concise
    def __init__(self, shape: Any, dtype: Any) -> None:
        try:
            sizes = tuple(None if n is None else operator.index(n) for n in as_tuple(shape))
        except TypeError:
            raise DefinitionError(
                located(f"a shape holds integers or None, not {shape!r}.")
            ) from None
        if any(n is not None and n < 0 for n in sizes):
            raise ShapeError(
                located(f"{shape} has a negative size. Write None for a run-time one.")
            )
        if any(n is not None and n >= 2**63 for n in sizes):
            raise ShapeError(located(f"{shape} has a size that does not fit in int64."))
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", as_dtype(dtype))


def parameter_for(name: str, argument: Any) -> Parameter:
    """The parameter that takes `argument`: an array or a `Spec`, a Python number, or None."""
    if argument is None:
        return NoneParameter(name)
    if isinstance(argument, bool | float):
        dtype = BOOL if isinstance(argument, bool) else FLOAT64
        return ScalarParameter(name, node("scalar", (), dtype, name))
    if isinstance(argument, int):
        return ScalarParameter(name, size(name))
    check_rank(len(argument.shape))
    shape = tuple(size(f"{name}.shape[{axis}]") for axis in range(len(argument.shape)))
    return ArrayParameter(name, as_dtype(argument.dtype), shape)


def known_sizes(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> dict[Expr, int]:
    """The value that `arguments` give to each size."""
    sizes: dict[Expr, Any] = {}
    for parameter, argument in zip(parameters, arguments, strict=True):
        if isinstance(parameter, ArrayParameter):
            sizes.update(zip(parameter.shape, argument.shape, strict=True))
        elif isinstance(parameter, ScalarParameter):
            sizes[parameter.value] = argument
    return {expr: n for expr, n in sizes.items() if expr.op == "size" and n is not None}
