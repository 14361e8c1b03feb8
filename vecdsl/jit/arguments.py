"""A call's positional arguments, as compiled code takes them."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vecdsl.errors import DefinitionError, located
from vecdsl.lang.dtypes import INT64, limits
from vecdsl.lang.tracing.signature import Spec
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.runtime.arrays import as_array
from vecdsl.runtime.foreign import view_of
from vecdsl.runtime.views import View

Array: TypeAlias = NDArray[Any]
Argument: TypeAlias = Array | int | float | bool | None
Resident: TypeAlias = Argument | View
Example: TypeAlias = Resident | Spec

_LEAST, _GREATEST = limits(INT64)


def cleaned(values: Iterable[Any]) -> tuple[Argument, ...]:
    """Each value as an array that the CPU can read, a plain Python number, or None."""
    return tuple([x.downloaded() if isinstance(x, View) else x for x in map(_clean, values)])


def resident(values: Iterable[Any]) -> tuple[Resident, ...]:
    """The same, except that an array on a GPU stays there."""
    return tuple(map(_clean, values))


def examples(values: Iterable[Any]) -> tuple[Example, ...]:
    """The same, where a `Spec` may stand for an array."""
    return tuple(value if isinstance(value, Spec) else _clean(value) for value in values)


def kind_of(example: Example) -> Hashable:
    """All that a trace depends on, except for sizes."""
    if isinstance(example, np.ndarray | Spec | View):
        return example.dtype, len(example.shape)
    return type(example).__name__


def _clean(value: Any) -> Resident:
    # NumPy's float64 is a Python float too, but it is not weak.
    if isinstance(value, np.ndarray | np.generic):
        return as_array(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        if not _LEAST <= value <= _GREATEST:
            message = "an int argument must fit in int64. Pass a float, or a numpy.uint64."
            raise DefinitionError(located(message))
        return int(value)
    if isinstance(value, Spec):
        message = "a vd.Spec holds no data. Pass an array, or give it to stages, lower or compile."
        raise DefinitionError(located(message))
    if isinstance(value, Tensor):
        message = "a vd.Tensor holds no data: it can only be passed to a call inside its kernel."
        raise DefinitionError(located(message))
    if isinstance(value, str | type | np.dtype) or callable(value):
        message = (
            f"{value!r:.60} is not an array or a number. "
            "To pass a compile-time constant, make its parameter keyword-only."
        )
        raise DefinitionError(located(message))
    return view_of(value) or as_array(value)
