"""Random data for the arrays of which only a shape and a type are given."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vecdsl.cli.problems import Failure, Misuse
from vecdsl.errors import BoundsError
from vecdsl.jit.arguments import Array
from vecdsl.jit.kernel import Kernel
from vecdsl.lang.dtypes import is_integer, limits
from vecdsl.lang.tracing.signature import Spec

_BYTE = 256
# A greater number is rather a seed than a size, and data that large could make a loop endless.
_MOST_COUNTED = 2**24


def filled(kernel: Kernel, arguments: Sequence[Any], constants: Mapping[str, Any]) -> list[Any]:
    """Floats lie between 0 and 1. Integers lie between 0 and a limit that keeps reads in range.

    Each integer array gets the greatest such limit among the sizes in sight and their halves.
    """
    specs = {at: each for at, each in enumerate(arguments) if isinstance(each, Spec)}
    if any(None in each.shape for each in specs.values()):
        raise Misuse("a size of None has no data to run on. Give a number.")
    values = [_random(each, 1, at) if at in specs else each for at, each in enumerate(arguments)]
    integers = [at for at, each in specs.items() if is_integer(each.dtype)]
    if not integers:
        return values
    # The target may be a GPU that only other machines have.
    probe, sizes = kernel.on("cpu"), _sizes([*arguments, *constants.values()])
    try:
        probe(*values, **constants)
    except BoundsError as error:
        way_out = "Give the integers in a .npy file."
        raise Failure(f"{error}, with zeros for random integers. {way_out}") from None
    for at in integers:
        most = limits(specs[at].dtype)[1] + 1
        for limit in sorted({min(each, most) for each in sizes}, reverse=True):
            tried = [*values[:at], _random(specs[at], limit, at), *values[at + 1 :]]
            with suppress(BoundsError):
                probe(*tried, **constants)
                values = tried
                break
    return values


def _sizes(values: Iterable[Any]) -> set[int]:
    found = {_BYTE}
    for each in values:
        if isinstance(each, Spec | np.ndarray):
            found.update(filter(None, each.shape))
        elif type(each) is int and each <= _MOST_COUNTED:
            found.add(each)
    return {n >> halved for n in found for halved in range(n.bit_length()) if n >> halved > 1}


def _random(spec: Spec, limit: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    shape: Any = spec.shape
    if is_integer(spec.dtype):
        array = np.asarray(rng.integers(limit, size=shape), spec.dtype)
        # The greatest is always there, so that whether a limit is in range is not left to chance.
        array.flat[:1] = limit - 1
        return array
    drawn = rng.random(shape)
    return np.asarray(drawn < 0.5 if spec.dtype == bool else drawn, spec.dtype)
