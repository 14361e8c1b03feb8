"""Scatters: fill, then update. Threads that combine each get a copy of their own."""

from collections.abc import Callable
from functools import partial

from vecdsl.lang.build import add, apply, floordiv, less, mod, mul
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ZERO, Expr, const
from vecdsl.lang.stages import Scatter
from vecdsl.lower.flatten import LONGEST_UNPADDED_BYTES
from vecdsl.lower.nests.copies import copies_of
from vecdsl.lower.nests.counting import quotient_up
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.skeleton import Skeleton, chunk_of
from vecdsl.lower.nests.totals import Totals
from vecdsl.lower.nests.writes import filled, guarded, updates, written
from vecdsl.lower.statements import Block, For, Store, variable, when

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

    def each_element(body: Callable[[list[Expr]], Block]) -> Block:
        sweep = _sweep(stage.name, lengths, lanes, bool(threaded), body)
        return counting.around(tile, sweep, start.guards)

    if not copied:
        totals = Totals(header, lengths, is_finished)
        skeleton = header.skeleton(totals.updates())
        first = skeleton.layers[header.first]
        first.before += each_element(partial(filled, header)) + totals.opening(each_element)
        first.after = totals.closing(each_element)
        return skeleton

    chunk, counters = chunk_of(loops[threaded[0]].counter), [loop.counter for loop in tile]
    copies = copies_of(stage, copied, counting.nest)
    direct = updates(header, partial(written, header, point))
    blocks = {n: block for n, block in direct.items() if n not in copied}
    values, own = point.put([w.value for w in stage.writes]), [point.counts[e.key] for e in tile]
    for copy in copies:
        leader, *others = copy.components
        index = [chunk, *own, *point.put(stage.writes[leader].index)]
        blocks |= {leader: tuple(copy.updates(index, values)), **dict.fromkeys(others, ())}
    skeleton = header.skeleton(guarded(header, blocks))
    skeleton.layers[threaded[0]].chunks = chunks
    for at in threaded[1:]:
        skeleton.layers[at].kind = "serial"
    is_filled_late = len(copied) == len(stage.writes)

    def cleared(index: list[Expr]) -> Block:
        return tuple(copy.cleared([chunk, *counters, *index]) for copy in copies)

    def merged(index: list[Expr]) -> Block:
        held = {n: v for copy in copies for n, v in copy.values([chunk, *counters, *index]).items()}
        targets = {n: written(header, start, n, index) for n in held}
        totals = tuple(apply(stage.writes[n].combiner, targets[n], held[n]) for n in held)
        filling = filled(header, index) if is_filled_late else ()
        return (*filling, For(chunk, ZERO, const(chunks), (Store((*targets.values(),), totals),)))

    first, rooms = skeleton.layers[header.first], (const(chunks), *map(counting.room, tile))
    first.before += () if is_filled_late else each_element(partial(filled, header))
    first.before += tuple(copy.allocation([*rooms, *lengths]) for copy in copies)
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
