"""How a kernel's time on the CPU divides among its stages, by code that reads the cycle counter."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from vecdsl.jit.compiled import Compiled
from vecdsl.jit.compiler import code_of
from vecdsl.jit.executable import Executable
from vecdsl.jit.pipeline import translate
from vecdsl.jit.variants import exact_variant, layouts_of
from vecdsl.lower.llvm.clocks import Clock
from vecdsl.runtime import native
from vecdsl.target import current

_SECONDS = 0.1


def shares(compiled: Compiled, arguments: Sequence[Any]) -> dict[str, float]:
    """Each computed stage's share, producers first, for clean arguments.

    An inlined stage counts with its readers, and stages that share their innermost loop alike.
    """
    algorithm, clocks = compiled._contents.algorithm, list[Clock]()
    variant, schedule = exact_variant(algorithm, arguments), compiled.schedule
    with native.LOCK:
        translation = translate(variant, schedule, current(), clocks)
        executable = Executable(variant, schedule, code_of(translation, current()))
    entry = executable.entry(layouts_of(algorithm, arguments))
    counts = {c: ctypes.c_int64.from_address(executable.library.address(c.symbol)) for c in clocks}
    if type(status := entry(tuple(arguments), None)) is int:
        raise executable.error(status, arguments)
    first, end = {c: count.value for c, count in counts.items()}, time.perf_counter() + _SECONDS
    entry(tuple(arguments), None)
    while time.perf_counter() < end:
        entry(tuple(arguments), None)
    found = _divided({c: max(count.value - first[c], 1) for c, count in counts.items()}, None)
    return {name: found[name] for name in translation.plan.stages if name in found}


def _divided(cycles: Mapping[Clock, int], outer: Clock | None) -> dict[str, float]:
    own = [clock for clock in cycles if clock.within is outer]
    if outer and not own:
        return dict.fromkeys(outer.stages, 1 / len(outer.stages))
    found, total = defaultdict[str, float](float), sum(cycles[clock] for clock in own)
    for clock in own:
        for name, share in _divided(cycles, clock).items():
            found[name] += share * cycles[clock] / total
    return found
