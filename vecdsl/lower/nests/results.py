"""Store a func's values: directly if it is a map, or after its reduction."""

from collections.abc import Sequence
from dataclasses import replace

from vecdsl.lang.build import substitute
from vecdsl.lang.expr import ONE, Expr, state
from vecdsl.lang.stages import Func
from vecdsl.lower.nests.aligning import aligned
from vecdsl.lower.nests.counting import Counting, Point, Stretch
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.skeleton import Skeleton, layered
from vecdsl.lower.statements import Block, Store, element
from vecdsl.schedule.nests import Loop, Nest


def at_point(roots: Sequence[Expr], point: Point, held: Sequence[Expr]) -> tuple[Expr, ...]:
    """`roots` at `point`, with `held` as the reduction's state."""
    states = {state(n, each.dtype): each for n, each in enumerate(held)}
    return substitute(roots, {**point.variables, **states})


def plain(stage: Func, nest: Nest, region: Sequence[Stretch]) -> Skeleton:
    counting = Counting(nest, region)
    point = counting.point(nest.loops)
    if nest.streams_above is not None and not stage.order:
        point = aligned(counting, point, region)
    return layered(counting, (_stored(stage, point, ()),), point.guards)


def results(
    header: Header, finishing: Block, held: Sequence[Expr], is_rolled: bool = False
) -> Block:
    """The values of a tile. `finishing` must run once for each state before it is used.

    With `is_rolled` the states are in memory, so nothing is gained by unrolling.
    """
    counting, (store, guards) = header.counting, _guarded_store(header, held)
    everything, with_state = counting.tile(header.first), header.tile(header.first)
    if is_rolled:
        everything, with_state = (list(map(_rolled, each)) for each in (everything, with_state))
    if everything == with_state:
        return counting.around(everything, (*finishing, store), guards, sites=True)
    first = counting.across(with_state, finishing) if finishing else ()
    return (*first, *counting.around(everything, (store,), guards, sites=True))


def in_a_vector(header: Header, held: Sequence[Expr]) -> Block:
    """The same, if the finished states adjoin. Those along the last axis then make one vector."""
    stage, (store, guards) = header.stage, _guarded_store(header, held)
    assert isinstance(stage, Func)
    loops, row = header.counting.tile(header.first), header.tile(header.first)[-1]
    long = [axis.var for axis in stage.axes if axis.extent is not ONE]
    is_plain = all(each.kind != "vectorized" for each in loops) and not stage.order
    if is_plain and row.indices == {*long[-1:]} and row.width.bit_count() == 1:
        loops = [replace(each, kind="vectorized") if each == row else each for each in loops]
    return header.counting.around(loops, (store,), guards, sites=True)


def _guarded_store(header: Header, held: Sequence[Expr]) -> tuple[Store, list[Expr]]:
    stage, counting = header.stage, header.counting
    assert isinstance(stage, Func)
    point = counting.point([*header.outer, *counting.tile(header.first)])
    known = counting.point(header.outer).guards
    return _stored(stage, point, held), [each for each in point.guards if each not in known]


def _rolled(loop: Loop) -> Loop:
    return replace(loop, kind="serial", width=0) if loop.kind == "unrolled" else loop


def _stored(stage: Func, point: Point, held: Sequence[Expr]) -> Store:
    index = [point.variables[axis.var] for axis in stage.axes]
    targets = tuple(element((stage.name, n), index, dtype) for n, dtype in enumerate(stage.dtypes))
    return Store(targets, at_point(stage.values, point, held))
