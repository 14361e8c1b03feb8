"""What `out=` may be, and whether code can write to it directly."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecdsl.errors import ShapeError, located
from vecdsl.jit.arguments import Argument, Array
from vecdsl.lang.dtypes import DType
from vecdsl.lang.stages import Algorithm
from vecdsl.runtime.arrays import overlap, overlaps_itself
from vecdsl.runtime.devices import Device
from vecdsl.runtime.foreign import view_of
from vecdsl.runtime.views import View


def dtypes_of(algorithm: Algorithm) -> list[DType]:
    return [algorithm.by_name[each.stage].dtypes[each.component] for each in algorithm.outputs]


def destinations(out: Any, algorithm: Algorithm) -> tuple[Array, ...]:
    """The arrays in `out`, which can take the results if they have the right shapes."""
    given, dtypes = out if isinstance(out, tuple) else (out,), dtypes_of(algorithm)
    if len(given) != len(dtypes):
        wanted = "one array" if len(dtypes) == 1 else f"a tuple of {len(dtypes)} arrays"
        found = f"a tuple of {len(out)}" if isinstance(out, tuple) else f"one {type(out).__name__}"
        raise ShapeError(located(f"`out` must be {wanted} for {algorithm.name!r}, not {found}."))
    arrays = tuple(
        _destination(array, dtype, _name(position, given))
        for position, (array, dtype) in enumerate(zip(given, dtypes, strict=True))
    )
    for (i, first), (j, second) in itertools.combinations(enumerate(arrays), 2):
        if overlap(first, second):
            raise ShapeError(located(f"`out[{i}]` and `out[{j}]` overlap. Pass separate arrays."))
    return arrays


def device_destinations(out: Any, algorithm: Algorithm, device: Device) -> list[Array | View]:
    """The same for a kernel on `device`, which also writes to the arrays that lie there."""
    given = out if isinstance(out, tuple) else (out,)
    views = [view and view.on(device) for view in map(view_of, given)]
    outlines = tuple(
        _outline(view, _name(position, given)) if view else each
        for position, (view, each) in enumerate(zip(views, given, strict=True))
    )
    is_one = not isinstance(out, tuple) and len(algorithm.outputs) == 1
    arrays = destinations(outlines if isinstance(out, tuple) or is_one else out, algorithm)
    return [view or array for view, array in zip(views, arrays, strict=True)]


def check_shapes(arrays: Sequence[Array | View], shapes: Sequence[tuple[int, ...]]) -> None:
    for position, (array, shape) in enumerate(zip(arrays, shapes, strict=True)):
        if array.shape != shape:
            problem = f"has shape {array.shape}, but must have {shape}"
            raise ShapeError(located(f"{_name(position, arrays)} {problem}."))


def fill(arrays: Sequence[Array], results: Sequence[Array]) -> None:
    """Copy each result into its array, unless any has the wrong shape."""
    check_shapes(arrays, [result.shape for result in results])
    for array, result in zip(arrays, results, strict=True):
        np.copyto(array, result)


def are_direct(arrays: Sequence[Array], arguments: Sequence[Argument]) -> bool:
    """Whether code may write to `arrays` while it reads `arguments`."""
    others = [each for each in arguments if isinstance(each, np.ndarray)]
    for array in arrays:
        is_plain = array.flags.aligned and array.dtype.isnative
        if not is_plain or any(np.may_share_memory(array, other) for other in others):
            return False
        others.append(array)
    return True


def _outline(view: View, name: str) -> Array:
    if not view.is_aligned:
        raise ShapeError(located(f"{name} has elements that are not aligned. Pass a copy of it."))
    array = view.outline().view(view.dtype)
    array.flags.writeable = view.writeable
    return array


def _destination(value: Any, dtype: DType, name: str) -> Array:
    if not isinstance(value, np.ndarray):
        problem = f"is a {type(value).__name__}, but must be a NumPy array"
        problem += " or lie where the kernel runs" if view_of(value) else ""
    elif (value.dtype if value.dtype.isnative else value.dtype.newbyteorder()) != dtype:
        problem = f"has dtype {value.dtype}, but must have {dtype}"
    elif not value.flags.writeable:
        problem = "is read-only. Pass a copy of it"
    elif overlaps_itself(array := np.asarray(value)):
        problem = "has elements that share memory. Pass a copy of it"
    else:
        return array
    raise ShapeError(located(f"{name} {problem}."))


def _name(position: int, arrays: Sequence[Any]) -> str:
    return "`out`" if len(arrays) == 1 else f"`out[{position}]`"
