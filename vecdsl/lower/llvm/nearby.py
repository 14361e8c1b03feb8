"""Load lanes that lie close together, though unevenly, as those of a resampled row do.

A few registers are loaded from around the middle lane's element, and permuted. That is tried where
the offset looks as if it moves slowly, and the lanes are gathered whenever one lies further off.
"""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from vecdsl.lang.dtypes import BOOL, is_float
from vecdsl.lang.expr import Expr, walk
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import any_lane, joined, like, memory_type, shuffled, widened
from vecdsl.lower.llvm.lanes import LaneReader
from vecdsl.lower.llvm.memory import Access
from vecdsl.lower.llvm.offsets import lane_pattern
from vecdsl.lower.llvm.tables import looked_up
from vecdsl.target import WORD

_LEAST_LANES, _REGISTERS = 8, (2, 4)
_FOLLOWING = frozenset(("cast", "column", "floor", "ceil", "trunc", "rint", "abs", "neg"))
_SCALING = frozenset(("mul", "muladd", "div", "floordiv"))
# Data that displaces an index is taken to move it by so much from lane to lane.
_DISPLACING = 0.5


def from_a_window(
    frame: Frame,
    first: Access,
    load: Expr,
    columns: Sequence[int],
    mask: ir.Value | None,
    gather: Callable[[], Sequence[ir.Value]],
) -> Sequence[ir.Value]:
    """The lanes of `load`, whose access is `first`, at each of the `columns` after it.

    Those outside `mask` may be anything.
    """
    builder, size, span = frame.builder, load.dtype.itemsize, max(columns) + 1
    lanes = min(frame.lanes, frame.machine.vector_bytes // max(size, WORD))
    is_plain = load.dtype != BOOL and load.attr not in frame.stored
    is_even = lanes >= _LEAST_LANES and frame.lanes.bit_count() == 1
    if not (is_plain and is_even) or frame.buffers[load.attr].elements is None:
        return gather()
    pace, is_sure = _pace(load.args[1], frame)
    counts = [n * frame.machine.vector_bytes // size for n in _REGISTERS]
    counts = [n for n in counts if pace * lanes + 2 * span <= n and frame.machine.permutes(n, size)]
    if not counts:
        return gather()
    window = _Window(frame, first, load, lanes, counts[0], span)
    with builder.if_else(window.misses(mask), likely=False) as (apart, near):
        with apart, frame.nested():
            slow = [window.one_by_one(at, mask) for at in columns] if is_sure else gather()
            slow_end = builder.block
        with near:
            quick, quick_end = [window.permuted(at) for at in columns], builder.block
    results = [builder.phi(each.type) for each in quick]
    for phi, one, other in zip(results, quick, slow, strict=True):
        phi.add_incoming(one, quick_end)
        phi.add_incoming(other, slow_end)
    return results


class _Window:
    """`count` elements for each run of `lanes`, which each take up to `span` adjacent ones."""

    def __init__(
        self, frame: Frame, first: Access, load: Expr, lanes: int, count: int, span: int
    ) -> None:
        self._frame, self._builder, self._first = frame, frame.builder, first
        self._load, self._lanes, self._count, self._room = load, lanes, count, count - span
        self._offsets, self._constant = first.offsets()
        builder, before = frame.builder, self._room // 2
        middles = [at // lanes * lanes + lanes // 2 for at in range(frame.lanes)]
        places = builder.sub(self._offsets, shuffled(builder, self._offsets, middles))
        self._places = builder.add(places, like(places, before))
        found = [builder.extract_element(self._offsets, I32(at)) for at in middles[::lanes]]
        self._starts = [
            builder.add(builder.sext(each, I64), I64(self._constant - before)) for each in found
        ]

    def misses(self, mask: ir.Value | None) -> ir.Value:
        """Whether a lane in `mask` lies outside its window, or a window outside the buffer."""
        builder, elements = self._builder, self._frame.buffers[self._load.attr].elements
        is_off = builder.icmp_unsigned(">", self._places, like(self._places, self._room))
        found = any_lane(builder, is_off if mask is None else builder.and_(is_off, mask))
        last = builder.sub(elements, I64(self._count))
        for start in self._starts:
            found = builder.or_(found, builder.icmp_unsigned(">", start, last))
        return builder.or_(found, builder.icmp_signed("<", last, I64(0)))

    def permuted(self, column: int) -> ir.Value:
        frame, builder, dtype, found = self._frame, self._builder, self._load.dtype, []
        places = builder.trunc(self._places, widened(I32, frame.lanes))
        places = builder.add(places, like(places, column))
        for at, start in zip(range(0, frame.lanes, self._lanes), self._starts, strict=True):
            table, own = self._first.address(start), range(at, at + self._lanes)
            kind, part = memory_type(dtype), shuffled(builder, places, own)
            found.append(looked_up(frame, table, self._count, kind, dtype.itemsize, part))
        return joined(builder, found)

    def one_by_one(self, column: int, mask: ir.Value | None) -> ir.Value:
        """In a loop, which is little code for what only the ends of the buffer need."""
        frame, builder, first = self._frame, self._builder, self._first
        vector = widened(memory_type(self._load.dtype), frame.lanes)
        slot, offsets = frame.slot(vector, CACHE_LINE), LaneReader(frame, [self._offsets])
        start = first.address(I64(self._constant + column))
        builder.store(ir.Constant(vector, None), slot)
        with frame.each_lane(mask) as lane:
            builder.store(
                first.read(first.address(offsets[lane], start)), first.address(lane, slot)
            )
        return builder.load(slot, typ=vector)


def _pace(offset: Expr, frame: Frame) -> tuple[float, bool]:
    """A guess of how far it moves from one lane to the next, and whether constants decide that.

    A float factor that is not known counts as 1. Data alone may go anywhere.
    """
    nodes = walk([offset], lambda e: frame.varies(e) and e.op != "load")
    paces, is_sure = dict[Expr, float](), True
    for node in nodes if frame.lane in nodes else ():
        own = [paces.get(arg, math.inf) for arg in node.args]
        if not frame.varies(node):
            paces[node] = 0
        elif not is_float(node.dtype) and (pattern := lane_pattern(node, frame)):
            paces[node] = (max(pattern) - min(pattern)) / (frame.lanes - 1)
        elif node.op in _SCALING and not all(own[:2]):
            other = node.args[1 if own[0] else 0]
            paces[node] = sum(own[2:]) + _scaled(node, own[0], own[1], other)
            is_sure &= other.op == "const" or not any(own[:2])
        elif node.op in ("add", "sub"):
            paces[node] = sum(own)
        elif node.op in _FOLLOWING or node.op in ("min", "max", "select"):
            paces[node] = max(own[node.op == "select" :])
        else:
            paces[node] = {"sqrt": 1, "load": _DISPLACING}.get(node.op, math.inf)
            is_sure = False
    return paces.get(offset, math.inf), is_sure


def _scaled(node: Expr, first: float, second: float, steady: Expr) -> float:
    """The pace of a product or a quotient, of whose operands one is `steady`."""
    if not (first or second):
        return 0
    is_quotient = node.op in ("div", "floordiv")
    if is_quotient and second:
        return math.inf
    if steady.op != "const" or not steady.attr:
        # An integer that is not known is likely to be the length of a row.
        return first + second if is_float(node.dtype) else math.inf
    return (first + second) * abs(float(steady.attr)) ** (-1 if is_quotient else 1)
