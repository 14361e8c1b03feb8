"""Compare a kernel's result with what it should be."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vecdsl.errors import DefinitionError, concise, failed_check, located
from vecdsl.jit.arguments import Array, cleaned
from vecdsl.jit.kernel import Kernel
from vecdsl.lang.dtypes import FLOAT64, is_float
from vecdsl.runtime.foreign import view_of

# Room for a reordered sum, and for halves that are held in float32 between stores.
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-4, "float64": 1e-10}


@concise
def check(
    kernel: Callable[..., Any],
    /,
    *arguments: Any,
    against: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **keywords: Any,
) -> None:
    """Raise `AssertionError`, naming the worst element, unless `kernel` agrees with `against`.

    Both get the same arguments and keywords, though `against` gets host copies of arrays that lie
    on a GPU. It is by default `kernel.reference`.

    Integers and bools must be equal, and floats within `atol + rtol * abs(expected)`. By default
    `rtol` suits the narrowest float among arguments and results, and `atol` is `rtol` times the
    median size of the expected elements that are not 0.
    """
    if against is None:
        if not isinstance(kernel, Kernel):
            message = f"{kernel!r:.60} has no reference. Pass a kernel, or a function as `against`."
            raise DefinitionError(located(message))
        against = kernel.reference
    result = kernel(*arguments, **keywords)
    arguments = tuple(_on_host(each) if view_of(each) else each for each in arguments)
    expected = against(*arguments, **keywords)
    name = getattr(kernel, "__name__", "the kernel")
    if not isinstance(result, tuple):
        pairs = {f"the result of {name}": (result, expected)}
    elif isinstance(expected, tuple | list) and len(expected) == len(result):
        pairs = {f"result {n} of {name}": (each, expected[n]) for n, each in enumerate(result)}
    else:
        count = len(expected) if isinstance(expected, tuple | list) else 1
        raise failed_check(f"{name} gives {len(result)} results, expected {count}.")
    inputs = [each for each in cleaned(arguments) if isinstance(each, np.ndarray)]
    for subject, pair in pairs.items():
        got, want = map(_on_host, pair)
        if got.shape != want.shape:
            raise failed_check(f"{subject} has shape {got.shape}, expected {want.shape}.")
        usual = max(_TOLERANCES.get(each.dtype.name, 0) for each in (got, want, *inputs))
        compare(subject, got, want, _excess(got, want, usual if rtol is None else rtol, atol))


def _on_host(value: Any) -> Array:
    view = view_of(value)
    return view.downloaded() if view else np.asarray(value)


def _excess(got: Array, want: Array, rtol: float, atol: float | None) -> Array:
    """By how much each element is further from the expected one than it may be, or else 0."""
    with np.errstate(all="ignore"):
        actual, expected = got.astype(FLOAT64), want.astype(FLOAT64)
        distance = np.abs(actual - expected)
        if not is_float(got.dtype):
            # Integers beyond 2**53 can differ where their nearest floats do not.
            return np.where(got == want, 0, np.fmax(distance, 1))
        finite = np.isfinite(expected)
        if atol is None:
            sizes = np.abs(expected[finite & (expected != 0)])
            atol = rtol * float(np.median(sizes)) if sizes.size else 0
        excess = np.maximum(distance - atol - rtol * np.abs(expected), 0)
        # A wider expected value may round to this result, as 1e40 does to float32's infinity.
        same = (got == expected.astype(got.dtype)) | (np.isnan(actual) & np.isnan(expected))
        return np.where(same, 0, np.where(finite & np.isfinite(actual), excess, math.inf))


def compare(subject: str, got: Array, want: Array, excess: Array) -> None:
    if wrong := np.count_nonzero(excess):
        worst = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        message = (
            f"{subject} differs in {wrong} of {excess.size} elements.\n"
            f"  The worst is at {list(worst)}: got {got[worst]!s}, expected {want[worst]!s}."
        )
        raise failed_check(message)
