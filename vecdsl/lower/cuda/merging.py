"""Combine the partial results of a team: by shuffles in each warp, then through shared memory.

Every thread ends with the same bits, which lets a team branch on them.
"""

from collections.abc import Mapping
from functools import partial

from vecdsl.lang.build import apply, equal, floordiv, mod
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ONE, ZERO, Expr, const, node
from vecdsl.lower.cuda.function import THREAD
from vecdsl.lower.cuda.survey import Path
from vecdsl.lower.cuda.teams import Team
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Merge,
    Statement,
    Store,
    element,
    variable,
    with_blocks,
)
from vecdsl.target import Gpu

_WARP = const(Gpu.warp)


def merged(
    block: Block, teams: Mapping[Path, Team], shared: dict[Buffer, Allocate], path: Path = ()
) -> Block:
    """`block` without `Merge`s. The buffers that they need are added to `shared`."""
    result: list[Statement] = []
    for each in block:
        if isinstance(each, Merge):
            result += _merging(each, teams[path].size, shared)
            continue
        inside = (*path, each.var) if isinstance(each, For) and each.kind == "thread" else path
        result.append(with_blocks(each, partial(merged, teams=teams, shared=shared, path=inside)))
    return tuple(result)


def _merging(merge: Merge, size: int, shared: dict[Buffer, Allocate]) -> Block:
    if size == 1:
        return ()
    stage, width = merge.targets[0].attr[0][0], min(size, Gpu.warp)
    step, warp = (variable((stage, role, "merge"), INT64) for role in ("step", "warp"))
    taking, steps = Store(merge.targets, merge.values), width.bit_length() - 1

    def shuffled(how: str, lane: Expr) -> tuple[Expr, ...]:
        return tuple(node("shuffle", (e, lane), e.dtype, (how, width)) for e in merge.targets)

    fetching = Store(merge.others, shuffled("down", apply("shl", ONE, step)))
    in_warps = For(step, ZERO, const(steps), (fetching, taking), "unrolled", steps)
    if size == width:
        return in_warps, Store(merge.targets, shuffled("from", ZERO))

    def of_warp(index: Expr) -> tuple[Expr, ...]:
        names = [((stage, "warps", *e.attr[0][2:], e.attr[0]), e.attr[1]) for e in merge.targets]
        return tuple(
            element(n, [index], e.dtype) for n, e in zip(names, merge.targets, strict=True)
        )

    count = size // Gpu.warp
    shared |= {e.attr: Allocate(e.attr, e.dtype, (const(count),)) for e in of_warp(ZERO)}
    leaving = Store(of_warp(floordiv(THREAD, _WARP)), merge.targets)
    return (
        in_warps,
        If(equal(mod(THREAD, _WARP), ZERO), (leaving,)),
        Store(merge.targets, of_warp(ZERO)),
        For(
            warp, ONE, const(count), (Store(merge.others, of_warp(warp)), taking), "unrolled", count
        ),
    )
