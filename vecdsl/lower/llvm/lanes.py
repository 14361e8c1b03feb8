"""Take a vector apart, where no instruction reaches memory with all its lanes at once."""

from collections.abc import Sequence

from llvmlite import ir

from vecdsl.lang.dtypes import DType
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I1, I32, I64, POINTER
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import (
    alike,
    intrinsic,
    joined,
    lanes_of,
    memory_type,
    opaque,
    shuffled,
    widened,
)


def apart(frame: Frame, offsets: ir.Value) -> list[ir.Value]:
    """Each lane in a register. Those moves hold up an AVX2 gather, so narrow ones go in pairs."""
    builder, lanes = frame.builder, lanes_of(offsets)
    if offsets.type.element != I32 or lanes % 2 or not frame.machine.is_narrow_x86:
        return [builder.extract_element(offsets, I32(lane)) for lane in range(lanes)]
    pairs, found = builder.bitcast(offsets, ir.VectorType(I64, lanes // 2)), []
    for at in range(lanes // 2):
        # LLVM would take each half out of the vector after all.
        pair = opaque(builder, builder.extract_element(pairs, I32(at)))
        found += [builder.trunc(pair, I32), builder.ashr(pair, I64(32))]
    return found


def running_count(frame: Frame) -> ir.Value:
    return frame.builder.sub(frame.running.stop, frame.running.start)


def copy_running_lanes(frame: Frame, source: ir.Value, target: ir.Value, dtype: DType) -> None:
    """By a call, which is little code. A stencil has dozens of loads that seldom need it."""
    builder, element = frame.builder, memory_type(dtype)
    ends = [builder.gep(e, [frame.running.start], source_etype=element) for e in (target, source)]
    ends[0].type = ends[1].type = POINTER
    args = [*ends, builder.mul(running_count(frame), I64(dtype.itemsize)), I1(0)]
    intrinsic(builder, "memcpy", ir.VoidType(), args, [POINTER, POINTER, I64])


def copy_in_pieces(frame: Frame, source: ir.Value, target: ir.Value, dtype: DType) -> None:
    """The same, in a piece for each bit of their number. Rows end alike, so that is foreseen."""
    builder, element = frame.builder, memory_type(dtype)
    start, count = frame.running.start, running_count(frame)
    for lanes in [1 << bit for bit in reversed(range(frame.lanes.bit_length()))]:
        with frame.only(builder.icmp_unsigned("!=", builder.and_(count, I64(lanes)), I64(0))):
            done = builder.add(start, builder.and_(count, I64(-2 * lanes)))
            here, there = (builder.gep(e, [done], source_etype=element) for e in (source, target))
            here.type = there.type = POINTER
            piece = builder.load(here, typ=widened(element, lanes), align=dtype.itemsize)
            builder.store(piece, there, align=dtype.itemsize)


def side_by_side(builder: ir.IRBuilder, scalars: Sequence[ir.Value]) -> ir.Value:
    """A vector of them, unless there is just one."""
    if len(scalars) == 1:
        return scalars[0]
    row = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), None)
    for at, each in enumerate(scalars):
        row = builder.insert_element(row, each, I32(at))
    return row


class LaneReader:
    """Through memory, since taking a lane that a counter names out of a register is slow.

    It gives that lane of each of `values` side by side. Their number is a power of two.
    """

    def __init__(self, frame: Frame, values: Sequence[ir.Value]) -> None:
        builder, values = frame.builder, alike(frame.builder, *values)
        self._builder, self._count, self._lanes = builder, len(values), lanes_of(values[0])
        if not self._lanes:
            self._value = side_by_side(builder, values)
            return
        self._value = joined(builder, values)
        if self._count > 1:
            picks = [at * self._lanes + n for n in range(self._lanes) for at in range(self._count)]
            self._value = shuffled(builder, self._value, picks)
        self._slot = frame.slot(self._value.type, CACHE_LINE)
        builder.store(self._value, self._slot, align=CACHE_LINE)

    def __getitem__(self, lane: ir.Value) -> ir.Value:
        if not self._lanes:
            return self._value
        row = widened(self._value.type.element, self._count * (self._count > 1))
        return self._builder.load(self._builder.gep(self._slot, [lane], source_etype=row), typ=row)
