"""Load a vector that hangs over the end of a row, where its index is clamped, wrapped or mirrored.

Most of its lanes still lie side by side. They take one masked load, and a few more go one by one:

    x[max(i - 1, 0)]        x[i - 1] where 0 <= i - 1, and x[max(i - 1, 0)] for each other lane
"""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from vecdsl.lang.build import all_of, at_most, less, mod, negation, rebuild, replaced, sub
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import TRUE, ZERO, Expr, accesses, const, walk
from vecdsl.lower.llvm.abi import I32
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import integers, splat
from vecdsl.lower.llvm.offsets import lane_pattern
from vecdsl.lower.llvm.ramps import may_wrap
from vecdsl.lower.statements import variable

_ONE_LANE = variable(("one lane",), INT64)
# Fewer lanes are gathered as quickly, and an index with more parts is no edge's.
_LEAST_LANES, _MOST_NODES = 8, 256
# With more than one in so many beyond the border, all the lanes are gathered.
_LANES_PER_STRAY = 4


class Straight(NamedTuple):
    """In the lanes where `condition` holds, an index equals one that moves evenly."""

    condition: Expr
    even: Expr


def straightened(offset: Expr, frame: Frame) -> Straight | None:
    """If `offset` is a run but for its bends, and no data decides them lane by lane."""
    if frame.lanes < _LEAST_LANES or offset.variables & frame.varying != {frame.lane}:
        return None
    if lane_pattern(offset, frame) or any(map(frame.varies, accesses([offset]))):
        return None
    if len(walk([offset], frame.varies)) > _MOST_NODES or not (found := _straight(offset, frame)):
        return None
    pattern = lane_pattern(found.even, frame) or []
    return found if sorted(map(abs, pattern)) == list(range(frame.lanes)) else None


def _straight(index: Expr, frame: Frame) -> Straight | None:
    if lane_pattern(index, frame):
        return Straight(TRUE, index)
    if index.op == "select":
        return _of_a_choice(index, frame)
    moving = [each for each in index.args if frame.varies(each)]
    if index.op not in ("add", "sub", "mul", "min", "max", "mod") or len(moving) > 1:
        return None
    if index.dtype != INT64 or not (inner := _straight(moving[0], frame)):
        return None
    first, last = (inner.even if each is moving[0] else each for each in index.args)
    if index.op in ("min", "max"):
        other = first if last is inner.even else last
        is_kept = at_most(*(inner.even, other)[:: 1 if index.op == "min" else -1])
        return Straight(all_of([inner.condition, is_kept]), inner.even)
    if index.op == "mod":
        return _of_a_remainder(inner, last, frame) if first is inner.even else None
    return Straight(inner.condition, rebuild(index, (first, last)))


def _of_a_choice(index: Expr, frame: Frame) -> Straight | None:
    """The first of the branches that move, unless only the other has no remainder."""
    test, yes, no = index.args
    branches = [each for each in ((test, yes), (negation(test), no)) if frame.varies(each[1])]
    if not branches or not frame.varies(test):
        return None
    chosen, branch = min(branches, key=lambda each: _wraps(each[1], frame))
    inner = _straight(branch, frame)
    return inner and Straight(all_of([chosen, inner.condition]), inner.even)


def _wraps(index: Expr, frame: Frame) -> bool:
    return any(each.op == "mod" and frame.varies(each) for each in walk([index], frame.varies))


def _of_a_remainder(dividend: Straight, divisor: Expr, frame: Frame) -> Straight | None:
    """The lanes that are in the same period as the middle one."""
    assert frame.lane is not None
    if may_wrap(dividend.even) or (divisor.op == "const" and divisor.attr < frame.lanes):
        return None
    middle = replaced(dividend.even, {frame.lane: const(frame.lanes // 2)})
    index = sub(dividend.even, sub(middle, mod(middle, divisor)))
    return Straight(all_of([dividend.condition, at_most(ZERO, index), less(index, divisor)]), index)


def loaded(
    load: Expr,
    straight: Straight,
    frame: Frame,
    value: Callable[[Expr], ir.Value],
    afresh: Callable[[Expr], ir.Value],
    gather: Callable[[], ir.Value],
) -> ir.Value:
    """`afresh` computes a value in code that may not run, and `gather` loads all lanes there."""
    builder, (wanted, _), lanes = frame.builder, load.args, frame.lanes
    most = value(rebuild(load, (all_of([wanted, straight.condition]), straight.even)))
    others = frame.masked(value(all_of([wanted, negation(straight.condition)])))
    most, others = (splat(builder, each, lanes) for each in (most, others))
    slot = frame.slot(most.type)
    builder.store(most, slot)
    count = builder.ctpop(builder.bitcast(others, ir.IntType(lanes)))
    is_few = builder.icmp_unsigned("<=", count, count.type(max(lanes // _LANES_PER_STRAY, 2)))
    with builder.if_else(is_few, likely=True) as (few, many):
        with few:
            _one_by_one(load, others, slot, frame, afresh)
        with many:
            builder.store(splat(builder, gather(), lanes), slot)
    return builder.load(slot, typ=most.type)


def _one_by_one(
    load: Expr, lanes: ir.Value, slot: ir.Value, frame: Frame, afresh: Callable[[Expr], ir.Value]
) -> None:
    assert frame.lane is not None
    builder = frame.builder
    with frame.each_lane(lanes) as lane:
        frame.values[_ONE_LANE] = lane
        one = afresh(rebuild(load, (TRUE, replaced(load.args[1], {frame.lane: _ONE_LANE}))))
        one, here = (splat(builder, each, frame.lanes) for each in (one, builder.trunc(lane, I32)))
        is_here = builder.icmp_unsigned("==", integers(range(frame.lanes), I32), here)
        builder.store(builder.select(is_here, one, builder.load(slot, typ=one.type)), slot)
