"""Give a constant width to each loop that has a lane, a copy or a partial result per iteration.

A loop that may run longer than its width gets a hidden serial loop around it:

    vectorized for x in 0..n:        for x.strip in 0..(n + 15) // 16:
                                         vectorized for x in 0..16:
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vecdsl.analysis import sites
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain, Span
from vecdsl.lang.build import sub
from vecdsl.lang.dtypes import widened
from vecdsl.lang.expr import Expr, accesses
from vecdsl.lang.stages import Stage, expressions
from vecdsl.schedule.nests import Halved, Loop, Nest, loop_variable
from vecdsl.target import Gpu, Target

MOST_LANES = 256
# A longer loop that no split has made is vectorized in strips.
MOST_UNSPLIT_VECTORS = 4
MOST_UNROLLED = 256
_UNROLLED_WHOLE, _UNROLLED_STRIP = 32, 8
USUAL_THREADS = 256


def needs_one(loop: Loop) -> bool:
    return loop.kind in ("vectorized", "unrolled") or (loop.kind == "thread" and bool(loop.ranges))


def natural_lanes(stage: Stage, machine: Target) -> int:
    """How many of the stage's narrowest values fill a register, but at most four of its widest."""
    read = [access.dtype for access in accesses(expressions(stage))]
    sizes = [widened(dtype).itemsize for dtype in (*stage.dtypes, *read) if dtype.kind != "b"]
    return machine.vector_bytes // max(min(sizes, default=1), max(sizes, default=1) // 4)


def longest(nest: Nest, domain: Domain, sizes: Scope) -> dict[Expr, float]:
    """For each loop's key, a number of iterations that it never exceeds."""
    stage = nest.stage
    scope, _ = sites.scopes(stage, domain, sizes)
    spans = [*domain.spans[: len(stage.indices)], *[Span(r.start, r.stop) for r in stage.ranges]]
    found: dict[Expr, float] = {}
    for loop, span in zip(nest.origins, spans, strict=True):
        most = scope.most(sub(span.stop, span.start)) if span.start and span.stop else None
        found[loop.key] = math.inf if most is None else max(most, 1)
    for relation in nest.relations:
        whole, outer, inner = relation.whole.key, relation.outer.key, relation.inner.key
        if isinstance(relation, Halved):
            length, factor = found[whole], relation.factor
            found[outer] = length if length == math.inf else math.ceil(length / factor)
            found[inner] = min(length, factor)
        else:
            found[whole] = found[outer] * found[inner]
    return found


def held_to(nest: Nest, lengths: Mapping[Expr, float]) -> Nest:
    """`nest` with no loop longer than `lengths` say. A fused loop counts its parts' overhang."""
    relations = [
        replace(each, room=int(lengths[each.inner.key])) if isinstance(each, Halved) else each
        for each in nest.relations
    ]
    return replace(nest, relations=tuple(relations))


def width_for(loop: Loop, length: float, factors: Sequence[int], lanes: int) -> int:
    """The width of a marked loop of `length`. `factors` are those of the splits that made it."""
    if loop.kind == "thread":
        return int(length) if length <= Gpu.most_threads else USUAL_THREADS
    if loop.kind == "unrolled":
        is_whole = length <= (MOST_UNROLLED if factors else _UNROLLED_WHOLE)
        return int(length) if is_whole else _UNROLLED_STRIP
    is_even = length % lanes == 0 and len(loop.indices) > 1
    if (length in factors or is_even) and length <= MOST_LANES:
        return int(length)
    if length > (MOST_LANES if factors else MOST_UNSPLIT_VECTORS * lanes):
        return lanes
    rounded = min(1 << (int(length) - 1).bit_length(), math.ceil(length / lanes) * lanes)
    return min(rounded, max(factors, default=rounded))


def with_width(nest: Nest, counter: Expr, width: int, in_strips: bool) -> Nest:
    at = next(at for at, loop in enumerate(nest.loops) if loop.counter is counter)
    loop = replace(nest.loops[at], width=width)
    if not in_strips:
        return nest.replacing(at, 1, loop)
    stage, name, serial = counter.attr
    outer = replace(nest.derived(f"{loop.name}.strip", loop), kind="serial", width=0, hidden=True)
    outer = replace(outer, counter=loop_variable(stage, f"{name}.strip", -1 - serial))
    return nest.halving(at, width, outer, replace(nest.derived(loop.name, loop), counter=counter))
