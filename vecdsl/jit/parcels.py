"""A kernel by value, with the kernels that its functions refer to. Only cloudpickle gets here.

Kernels and their functions may refer to each other in circles, and a kernel can be made only from
a function that is whole. So a parcel has a number for each kernel, which loads as an empty one, and
they are filled in at the end.
"""

import functools
import io
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cloudpickle

from vecdsl.jit.definition import Definition
from vecdsl.jit.gradients import _Derivative, grad, vjp
from vecdsl.jit.kernel import Kernel, Schedules
from vecdsl.jit.pickling import KEPT_ARRIVALS, named, twin


class _Recipe(NamedTuple):
    """If there is a kernel `of`, then `function` is `vjp` or `grad`."""

    function: Callable[..., Any]
    of: Kernel | None
    wrt: int | tuple[int, ...] | None
    gradient: Callable[..., Any] | None
    schedules: Mapping[str, Schedules]
    target: str | None


def goes_by_value(kernel: Kernel) -> bool:
    """Whether another process could not import it, by the rules that cloudpickle has for that."""
    if named(kernel) is None:
        return True
    module = kernel._definition.function.__module__
    sent = ("__main__", *cloudpickle.list_registry_pickle_by_value())
    # multiprocessing gives the main module a second name.
    return sys.modules[module] is sys.modules.get("__main__") or any(
        f"{module}.".startswith(f"{each}.") for each in sent
    )


def packed(kernel: Kernel) -> bytes:
    file, kernels = io.BytesIO(), [kernel]

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            if not (isinstance(value, Kernel) and goes_by_value(value)):
                return None
            if value not in kernels:
                kernels.append(value)
            return kernels.index(value)

    packer = Packer(file)
    # The list grows on the way.
    for each in kernels:
        packer.dump(_recipe(each))
    return file.getvalue()


def opened(parcel: bytes) -> Kernel:
    """Pickles refer to this function by its name."""
    return twin(_unpacked(parcel), is_apart=True)


def _recipe(kernel: Kernel) -> _Recipe:
    function = kernel._definition.function
    rest = kernel._definition.gradient, kernel._schedules, kernel._target
    if isinstance(function, _Derivative):
        derive = vjp if function.takes_cotangents else grad
        return _Recipe(derive, function.kernel, function.wrt, *rest)
    return _Recipe(function, None, None, *rest)


@functools.lru_cache(KEPT_ARRIVALS)
def _unpacked(parcel: bytes) -> Kernel:
    kernels: dict[int, Kernel] = defaultdict(lambda: Kernel.__new__(Kernel))

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> Kernel:
            return kernels[number]

    unpacker, first = Unpacker(io.BytesIO(parcel)), kernels[0]
    recipes: dict[Kernel, _Recipe] = {}
    while len(recipes) < len(kernels):
        recipe = unpacker.load()
        recipes[kernels[len(recipes)]] = recipe
    for each in kernels.values():
        _fill(each, recipes)
    return first


def _fill(empty: Kernel, recipes: dict[Kernel, _Recipe]) -> None:
    if (recipe := recipes.pop(empty, None)) is None:
        return
    if recipe.of is None:
        definition = Definition(recipe.function)
    else:
        _fill(recipe.of, recipes)
        definition = recipe.function(recipe.of, recipe.wrt)._definition
    definition.gradient = recipe.gradient
    Kernel.__init__(empty, definition, recipe.schedules, recipe.target)
