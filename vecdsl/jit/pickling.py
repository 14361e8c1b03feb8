"""How a kernel pickles: by its name, as the function that it replaced would have.

cloudpickle sends by value what another process could not import, and then so does a kernel. Dask
unpickles a kernel for each task, so those that arrive alike share their traces and their code.
"""

import copy
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vecdsl.jit.gradients import _Derivative
from vecdsl.jit.kernel import Kernel, Schedules, kernel, unpickled

KEPT_ARRIVALS = 64


def reduced(own: Kernel, caller: str) -> str | tuple[Any, ...]:
    """`caller` is the module that asks. Nothing else tells `__reduce__` which pickler it serves."""
    if caller.partition(".")[0] == "cloudpickle":
        from vecdsl.jit import parcels

        if parcels.goes_by_value(own):
            return parcels.opened, (parcels.packed(own),)
    definition, original = own._definition, named(own)
    if original is own:
        return definition.function.__qualname__
    if original is not None:
        return unpickled, (original, own._schedules, None, own._target)
    return unpickled, (definition.function, own._schedules, definition.gradient, own._target)


def named(own: Kernel) -> Kernel | None:
    """The kernel that has taken the place of this one's function in its module, if one has."""
    function = own._definition.function
    try:
        found = operator.attrgetter(function.__qualname__)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return None
    return found if isinstance(found, Kernel) and found._definition.function is function else None


def rebuilt(
    source: Callable[..., Any],
    schedules: Mapping[str, Schedules],
    gradient: Callable[..., Any] | None,
    target: str | None,
) -> Kernel:
    made = Kernel(kernel(source)._definition, schedules, target)
    if gradient is not None:
        made.gradient(gradient)
    earlier = _first(_Arrival((_origin(made), repr(schedules), target), made))
    # Only a kernel in a module shares its definition, and so a gradient given later, with others.
    return twin(earlier, is_apart=named(made) is not source)


def twin(model: Kernel, is_apart: bool) -> Kernel:
    """A new kernel with `model`'s traces and code. If it `is_apart`, its gradient is its own."""
    made = Kernel.__new__(Kernel)
    vars(made).update(vars(model))
    if is_apart:
        made._definition = copy.copy(model._definition)
    return made


@dataclass(frozen=True)
class _Arrival:
    key: Hashable
    kernel: Kernel = field(compare=False)


@functools.lru_cache(KEPT_ARRIVALS)
def _first(arrival: _Arrival) -> Kernel:
    return arrival.kernel


def _origin(own: Kernel) -> Hashable:
    """Equal for kernels that trace alike, for as long as both exist."""
    function, gradient = own._definition.function, own._definition.gradient
    if isinstance(function, _Derivative):
        return _origin(function.kernel), function.wrt, function.takes_cotangents, gradient
    return id(own._definition if named(own) else function), gradient
