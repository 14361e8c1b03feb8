"""Take a vector apart, where no instruction reaches memory with all its lanes at once."""

from llvmlite import ir

from vecdsl.lang.dtypes import DType
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I1, I32, I64, POINTER
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import intrinsic, lanes_of, memory_type, opaque, widened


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


class LaneReader:
    """Through memory, since taking a lane that a counter names out of a register is slow."""

    def __init__(self, frame: Frame, value: ir.Value) -> None:
        self._builder, self._value = frame.builder, value
        if lanes_of(value):
            self._slot = frame.slot(value.type, CACHE_LINE)
            frame.builder.store(value, self._slot, align=CACHE_LINE)

    def __getitem__(self, lane: ir.Value) -> ir.Value:
        if not lanes_of(self._value):
            return self._value
        element = self._value.type.element
        return self._builder.load(
            self._builder.gep(self._slot, [lane], source_etype=element), typ=element
        )
