"""Scatters on a GPU: fill, then update atomically.

A block that has more terms than a small result has elements first gathers them in bins of its own:

    block for io:
        allocate bins[256]
        thread for ii: add 1 into bins[x[4096 * io + ii]]
        thread for e: add bins[e] into counts[e]
"""

from collections.abc import Callable, Sequence
from functools import partial

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, apply, cast, floordiv, less, maximum, mod, mul, product
from vecdsl.lang.dtypes import INT32, INT64, DType, limits
from vecdsl.lang.expr import ZERO, Expr, const
from vecdsl.lang.stages import Scatter, Write
from vecdsl.lower.nests.combining import identity, wide
from vecdsl.lower.nests.counting import quotient_up
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.skeleton import Skeleton
from vecdsl.lower.nests.totals import Totals
from vecdsl.lower.nests.writes import filled, guarded, updates, written
from vecdsl.lower.statements import Allocate, Block, For, Store, Update, element, variable, when
from vecdsl.schedule.directives import ON_GPU, Kind
from vecdsl.schedule.widths import USUAL_THREADS

MOST_BIN_BYTES = 32 << 10


def scattering_atomically(header: Header, lengths: list[Expr]) -> Skeleton:
    """`lengths` are those of the axes that are written to."""
    stage, counting = header.stage, header.counting
    kinds = {loop.kind for loop in counting.nest.loops if loop.ranges}
    start, totals = header.element(header.first), Totals(header, lengths, lambda _: False)

    def each_element(body: Callable[[list[Expr]], Block]) -> Block:
        sweep = _sweep(stage.name, lengths, kinds, body)
        return counting.around(header.tile(header.first), sweep, start.guards)

    binned = _binned(header, lengths) if "block" in kinds else None
    skeleton = binned or header.skeleton(totals.updates())
    first = skeleton.layers[header.first]
    first.before += each_element(partial(filled, header))
    if not binned:
        first.before += totals.opening(each_element)
        first.after = totals.closing(each_element)
    return skeleton


def _binned(header: Header, lengths: list[Expr]) -> Skeleton | None:
    stage, counting = header.stage, header.counting
    assert isinstance(stage, Scatter)
    loops = counting.nest.loops
    first = max(at for at, loop in enumerate(loops) if loop.kind == "block") + 1
    inside, size = loops[first:], product(lengths)
    if not inside or any(loop.indices for loop in inside) or size.op != "const":
        return None
    terms = Scope().most(product(counting.extents[loop.key] for loop in inside))
    held = [_bin_type(write, terms) for write in stage.writes]
    is_small = size.attr * sum(each.itemsize for each in held) <= MOST_BIN_BYTES
    is_busy = terms is None or terms > size.attr
    if not is_small or not is_busy or any(write.combiner == "set" for write in stage.writes):
        return None
    empty = tuple(map(identity, [write.combiner for write in stage.writes], held))

    def bin_of(n: int, index: Sequence[Expr]) -> Expr:
        return element(((stage.name, "bins"), n), index, held[n])

    def cleared(index: list[Expr]) -> Block:
        return (Store(tuple(bin_of(n, index) for n in range(len(held))), empty),)

    def emptied(index: list[Expr]) -> Block:
        block: Block = ()
        for n, write in enumerate(stage.writes):
            target, value = written(header, header.point, n, index), bin_of(n, index)
            update = Update(target, write.combiner, cast(value, target.dtype))
            block += when([apply("ne", value, empty[n])], (update,))
        return block

    skeleton = header.skeleton(guarded(header, updates(header, bin_of)))
    layer, kinds = skeleton.layers[first], {loop.kind for loop in inside}
    layer.before = (
        *[Allocate(bin_of(n, ()).attr, dtype, tuple(lengths)) for n, dtype in enumerate(held)],
        *_sweep(stage.name, lengths, kinds, cleared),
    )
    layer.after = _sweep(stage.name, lengths, kinds, emptied)
    return skeleton


def _bin_type(write: Write, terms: int | None) -> DType:
    """Shared memory adds 32-bit integers in one instruction, and wider ones in a loop."""
    value = write.value
    if write.combiner == "add" and value.dtype == INT64 and terms is not None:
        facts, term = Scope().facts, Scope().term(value)
        if terms * max(facts.most(term), -facts.least(term)) <= limits(INT32)[1]:
            return INT32
    return wide(write.combiner, value.dtype)


def _sweep(
    name: str, extents: list[Expr], kinds: set[Kind], body: Callable[[list[Expr]], Block]
) -> Block:
    """`body` at every index below `extents`, in blocks and threads if `kinds` has them."""
    outer, inner = (variable((name, each, "sweep"), INT64) for each in ("eo", "ei"))
    width, extents = const(USUAL_THREADS), [maximum(each, ZERO) for each in extents]
    count, rest = product(extents), add(mul(outer, width), inner)
    is_real, index = less(rest, count), list[Expr]()
    for extent in reversed(extents[1:]):
        index, rest = [mod(rest, extent), *index], floordiv(rest, extent)
    block = when([is_real], body([rest, *index] if extents else []))
    block = (For(inner, ZERO, width, block, "serial" if kinds.isdisjoint(ON_GPU) else "thread"),)
    kind: Kind = "block" if "block" in kinds else "serial"
    return (For(outer, ZERO, quotient_up(count, width), block, kind),)
