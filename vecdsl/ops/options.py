"""Checks of an op's options and of its tensors' types. Each error names the argument."""

import math
import operator
from collections.abc import Collection
from typing import Any, NoReturn, TypeAlias

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.errors import located

Size: TypeAlias = Any
"""A Python integer, or inside a kernel an expression of sizes."""


class OptionError(vd.DefinitionError, ValueError):
    """An option has a value that its op does not take."""


def refuse(name: str, wanted: str, given: object) -> NoReturn:
    raise OptionError(located(f"`{name}` must be {wanted}, not {given!r:.80}."))


def one_of(name: str, given: object, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given.upper() not in choices:
        refuse(name, f"one of {', '.join(map(repr, choices))}", given)
    return given.upper()


def flag(name: str, given: object) -> bool:
    if not isinstance(given, int) or given not in (0, 1):
        refuse(name, "True or False", given)
    return bool(given)


def integer(name: str, given: Any, least: int | None = None) -> int:
    try:
        value = operator.index(given)
    except TypeError:
        refuse(name, "an integer", given)
    if least is not None and value < least:
        refuse(name, f"at least {least}", given)
    return value


def number(name: str, given: object) -> Any:
    """A Python number, or inside a kernel a scalar."""
    if not (isinstance(given, int | float) or (isinstance(given, Tensor) and not given.ndim)):
        refuse(name, "a number", given)
    return given


def size(name: str, given: object) -> Size:
    if isinstance(given, Tensor) and not given.ndim and given.dtype.kind in "iu":
        return given
    return integer(name, given)


def several(given: object) -> tuple[Any, ...]:
    return given if isinstance(given, tuple) else (given,)


def sizes(name: str, given: object, count: int | None = None) -> list[Size]:
    if count is not None and len(several(given)) != count:
        refuse(name, f"{count} integers", given)
    return [size(name, each) for each in several(given)]


def pairs(name: str, given: object, count: int) -> list[list[Size]]:
    """What to add before and after each of `count` axes."""
    if not isinstance(given, tuple) or [len(several(each)) for each in given] != [2] * count:
        refuse(name, f"{count} pairs of integers, one for each axis", given)
    found = [sizes(name, each) for each in given]
    if any(isinstance(n, int) and n < 0 for pair in found for n in pair):
        refuse(name, "at least 0 everywhere", given)
    return found


def element_type(name: str, given: Any) -> np.dtype[Any]:
    try:
        if given is not None:
            return vd.Spec((), getattr(given, "as_numpy_dtype", given)).dtype
    except (TypeError, ValueError):
        pass
    refuse(name, "a NumPy type of bools, integers or floats", given)


def is_float(x: Tensor) -> bool:
    return x.dtype.kind not in "biu"


def require_floats(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        if not is_float(x):
            message = f"`{name}` must hold floats, not {x.dtype}. Convert it with ops.cast."
            raise vd.DefinitionError(located(message))


def require_integers(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        if x.dtype.kind not in "iu":
            message = f"`{name}` must hold integers, not {x.dtype}. Convert it with ops.cast."
            raise vd.DefinitionError(located(message))


def require_numbers(**tensors: Tensor) -> None:
    """A sum keeps the type of its terms, so that of bools would not count them."""
    for name, x in tensors.items():
        if x.dtype.kind == "b":
            message = f"`{name}` must hold numbers, not bools. Convert it with ops.cast."
            raise vd.DefinitionError(located(message))


def widened(x: Tensor) -> Tensor:
    """`x` in float32 if it is in half precision, in which a stored sum would soon overflow."""
    return x.astype(np.float32) if is_float(x) and x.dtype.itemsize < 4 else x


def as_type(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def product_type(*tensors: Tensor) -> np.dtype[Any]:
    """The type of the tensors' product, in which a sum of such products stays."""
    first, *others = (vd.asarray(np.ones((), x.dtype)[()]) for x in tensors)
    return math.prod(others, start=first).dtype
