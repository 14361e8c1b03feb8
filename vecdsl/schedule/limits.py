"""The stated limits of a schedule, and of its target."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import used_by_terms
from vecdsl.schedule import directives as d
from vecdsl.schedule.nests import Halved, Loop, Nest
from vecdsl.schedule.refusals import listed, refusal
from vecdsl.schedule.schedule import Schedule
from vecdsl.target import Gpu

MOST_DIRECTIVES = 512
MOST_COPIES = 4096
MOST_UNROLLED_LANES = 1 << 16
MOST_NESTED_LOOPS = 96

# The directives that each target lacks, and what to do instead.
_FOREIGN: dict[str, dict[type[d.Directive], str]] = {
    "cpu": dict.fromkeys(
        (d.GpuBlocks, d.GpuThreads, d.GpuTile), 'Use parallel, or start from vd.Schedule("cuda").'
    ),
    "cuda": {
        d.Parallel: "Use gpu_blocks or gpu_threads.",
        **dict.fromkeys((d.Stream, d.Prefetch), "Remove it: it is for a CPU's caches."),
    },
}


def check_target(schedule: Schedule) -> None:
    for each in schedule.directives:
        if way_out := _FOREIGN[schedule.target].get(type(each)):
            cause = f"cannot use {each.method} on {each.stage!r} in a {schedule.target!r} schedule."
            raise refusal(each.line, cause, way_out)


def check_length(schedule: Schedule) -> None:
    """A stage may read any number of arrays, so the directives for each are counted apart."""
    counts = Counter[tuple[str, str]]()
    for each in schedule.directives:
        subject = each.stage, each.source if isinstance(each, d.CacheRead | d.Prefetch) else ""
        counts[subject] += 1
        if counts[subject] > MOST_DIRECTIVES:
            raise refusal(
                each.line,
                f"{each.stage!r} has too many directives.",
                f"The limit is {MOST_DIRECTIVES}. Start each attempt from a new vd.Schedule.",
            )


def check_loops(nest: Nest, around: Sequence[Loop]) -> None:
    name, loops = nest.stage.name, [*around, *nest.loops]
    unrolled = [loop for loop in loops if loop.kind == "unrolled"]
    if (copies := math.prod(loop.width for loop in unrolled)) > MOST_COPIES:
        raise refusal(
            unrolled[-1].line,
            f"unrolling would make {copies} copies of {name!r}.",
            f"The limit is {MOST_COPIES}. Unroll fewer of: {listed(u.name for u in unrolled)}",
        )
    lanes = max((loop.width for loop in loops if loop.kind == "vectorized"), default=1)
    if copies * lanes > MOST_UNROLLED_LANES:
        raise refusal(
            unrolled[-1].line,
            f"unrolling would make {copies} copies of {name!r}, each of {lanes} lanes.",
            f"The limit is {MOST_UNROLLED_LANES} lanes in all. Use narrower vectors, or unroll "
            f"fewer of: {listed(u.name for u in unrolled)}",
        )
    if len(loops) > MOST_NESTED_LOOPS:
        raise refusal(
            "",
            f"{name!r} would lie inside {len(loops)} loops.",
            f"The limit is {MOST_NESTED_LOOPS}. Compute it, or a reader of it, further out.",
        )
    grid = [loop for loop in nest.loops if loop.kind == "block"]
    if len(grid) > len(Gpu.most_blocks):
        raise refusal(
            grid[-1].line,
            f"{name!r} would have a grid of {len(grid)} loops.",
            f"The limit is {len(Gpu.most_blocks)}. Fuse some of: {listed(g.name for g in grid)}",
        )


def check_inlined(name: str, copies: Mapping[str, int]) -> None:
    """`copies` are by host. A chain of stages that each read several elements multiplies them."""
    for host, count in copies.items():
        if count > MOST_COPIES:
            raise refusal(
                "",
                f"inlining would make too many copies of {name!r} in {host!r}.",
                f"The limit is {MOST_COPIES}. Store it, or a stage between the two.",
            )


def check_threads(
    nest: Nest, around: Sequence[tuple[Nest, Loop]], lengths: Mapping[Expr, float]
) -> None:
    """A loop asks for as many threads as its split's factor, or as its length, if that is given.

    Any other makes do with the threads that there are. So does one inside a reduction that does
    not change along it, since it runs only once the reduction has ended.
    """
    stage, inside = nest.stage, nest.loops[nest.first_reducing :]
    used = used_by_terms(stage) if inside else set()
    later = [loop for loop in inside if not loop.ranges and used.isdisjoint(loop.indices)]
    asked = [
        (loop, _factor(owner, loop) or lengths.get(loop.key, math.inf))
        for owner, loop in (*around, *[(nest, loop) for loop in nest.loops])
        if loop.kind == "thread" and loop not in later
    ]
    counted = [(loop, int(count)) for loop, count in asked if count < math.inf]
    if (threads := math.prod(count for _, count in counted)) > Gpu.most_threads:
        parts = " x ".join(f"{count} ({loop.name})" for loop, count in counted)
        raise refusal(
            counted[-1][0].line,
            f"a block of {nest.stage.name!r} would have {threads} threads: {parts}.",
            f"The limit is {Gpu.most_threads}. Split by less, and give threads the inner halves.",
        )


def _factor(nest: Nest, loop: Loop) -> int | None:
    splits = [each for each in nest.relations if isinstance(each, Halved) and not each.outer.hidden]
    return next((each.factor for each in splits if each.inner.key is loop.key), None)
