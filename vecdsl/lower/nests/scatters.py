"""Scatters: fill, then update. Threads that combine each get a copy of their own."""

from collections.abc import Callable, Sequence
from functools import partial

from vecdsl.lang.build import add, apply, cast, floordiv, less, mod, mul
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ZERO, Expr, const
from vecdsl.lang.stages import Scatter
from vecdsl.lower.flatten import LONGEST_UNPADDED_BYTES
from vecdsl.lower.nests.combining import identity
from vecdsl.lower.nests.counting import quotient_up
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.skeleton import Skeleton, chunk_of
from vecdsl.lower.nests.totals import Totals
from vecdsl.lower.nests.writes import copy_type, filled, updates, value_in_copy, written
from vecdsl.lower.statements import Allocate, Block, For, Store, element, variable, when

# The lanes of a sweep run on through rows this short, which no buffer pads.
_LONGEST_JOINED_ROW = LONGEST_UNPADDED_BYTES // INT64.itemsize


def scattering(
    header: Header, lengths: list[Expr], chunks: int, lanes: int, is_finished: Callable[[str], bool]
) -> Skeleton:
    """`lengths` are those of the axes that are written to."""
    stage, counting, point = header.stage, header.counting, header.point
    assert isinstance(stage, Scatter)
    loops = counting.nest.loops
    threaded = [at for at, loop in enumerate(loops) if loop.ranges and loop.kind == "parallel"]
    copied = [n for n, write in enumerate(stage.writes) if threaded and write.combiner != "set"]
    tile, start = header.tile(header.first), header.element(header.first)
    held = {n: copy_type(stage.writes[n], stage.dtypes[n]) for n in copied}

    def copy(n: int, index: Sequence[Expr]) -> Expr:
        return element(((stage.name, "copy"), n), index, held[n])

    def place(n: int, index: Sequence[Expr]) -> Expr:
        if n not in copied:
            return written(header, point, n, index)
        chunk = chunk_of(loops[threaded[0]].counter)
        return copy(n, [chunk, *[point.counts[loop.key] for loop in tile], *index])

    totals = Totals(header, lengths, is_finished)
    skeleton = header.skeleton(sum(updates(header, place), ()) if copied else totals.updates())

    def each_element(body: Callable[[list[Expr]], Block]) -> Block:
        sweep = _sweep(stage.name, lengths, lanes, bool(threaded), body)
        return counting.around(tile, sweep, start.guards)

    first = skeleton.layers[header.first]
    is_filled_late = len(copied) == len(stage.writes)
    first.before += () if is_filled_late else each_element(partial(filled, header))
    if not copied:
        first.before += totals.opening(each_element)
        first.after = totals.closing(each_element)
        return skeleton
    skeleton.layers[threaded[0]].chunks = chunks
    for at in threaded[1:]:
        skeleton.layers[at].kind = "serial"
    chunk, counters = chunk_of(loops[threaded[0]].counter), [loop.counter for loop in tile]

    def cleared(index: list[Expr]) -> Block:
        values = tuple(identity(stage.writes[n].combiner, held[n]) for n in copied)
        return (Store(tuple(copy(n, [chunk, *counters, *index]) for n in copied), values),)

    def merged(index: list[Expr]) -> Block:
        targets = tuple(written(header, start, n, index) for n in copied)
        values = tuple(
            apply(
                stage.writes[n].combiner,
                target,
                cast(
                    value_in_copy(stage.writes[n], copy(n, [chunk, *counters, *index])),
                    target.dtype,
                ),
            )
            for n, target in zip(copied, targets, strict=True)
        )
        filling = filled(header, index) if is_filled_late else ()
        return (*filling, For(chunk, ZERO, const(chunks), (Store(targets, values),)))

    rooms = (const(chunks), *map(counting.room, tile), *lengths)
    first.before += tuple(Allocate(copy(n, ()).attr, held[n], rooms) for n in copied)
    first.before += (For(chunk, ZERO, const(chunks), each_element(cleared), "parallel"),)
    first.after = each_element(merged)
    return skeleton


def _sweep(
    name: str, extents: list[Expr], lanes: int, threads: bool, body: Callable[[list[Expr]], Block]
) -> Block:
    """`body` at every index below `extents`, in vectors along the last axis."""
    if not extents:
        return body([])
    *outer, row = extents
    if outer and row.op == "const" and 0 < row.attr <= _LONGEST_JOINED_ROW and row.attr % lanes:

        def joined(index: list[Expr]) -> Block:
            return body([*index[:-1], floordiv(index[-1], row), mod(index[-1], row)])

        return _sweep(name, [*outer[:-1], mul(outer[-1], row)], lanes, threads, joined)
    *counters, lane = (variable((name, f"e{n}", "sweep"), INT64) for n in range(len(extents) + 1))
    last = add(mul(counters[-1], const(lanes)), lane)
    block = when([less(last, extents[-1])], body([*counters[:-1], last]))
    block = (For(lane, ZERO, const(lanes), block, "vectorized", lanes),)
    for at, extent in reversed(
        list(enumerate([*extents[:-1], quotient_up(extents[-1], const(lanes))]))
    ):
        block = (
            For(counters[at], ZERO, extent, block, "parallel" if threads and not at else "serial"),
        )
    return block
