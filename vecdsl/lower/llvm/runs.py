"""Combine neighbouring lanes that go to one element, since their updates would wait for each other.

Sorted keys and the labels of an image's regions come in such runs.

    offsets   7 7 7 2 2 9
    values    a b c d e f        become        . . a+b+c . d+e f
"""

from collections.abc import Callable

from llvmlite import ir

from vecdsl.lower.llvm.instructions import lanes_of, shuffled

# Runs are cut at each multiple of this many lanes, and the first so many stand for all.
RUN_LANES = 16
# With fewer that repeat their neighbour, enough updates overlap as it is.
_LEAST_REPEATS = 12


def has_runs(builder: ir.IRBuilder, offsets: ir.Value) -> ir.Value:
    first = shuffled(builder, offsets, range(RUN_LANES))
    same = builder.icmp_signed("==", first, _from_before(builder, first, 1))
    count = builder.ctpop(builder.bitcast(same, ir.IntType(RUN_LANES)))
    return builder.icmp_unsigned(">", count, count.type(_LEAST_REPEATS))


class Runs:
    """Of the lanes in `mask`. Each has its whole in the lane at which it `ends`."""

    def __init__(self, builder: ir.IRBuilder, offsets: ir.Value, mask: ir.Value | None) -> None:
        self._builder, lanes = builder, lanes_of(offsets)
        word = ir.IntType(lanes)
        same = builder.icmp_signed("==", offsets, _from_before(builder, offsets, 1))
        running = word(-1) if mask is None else builder.bitcast(mask, word)
        inner = word(sum(1 << at for at in range(lanes) if at % RUN_LANES))
        goes_on = builder.and_(builder.bitcast(same, word), inner)
        goes_on = builder.and_(goes_on, builder.and_(running, builder.shl(running, word(1))))
        ends = builder.and_(running, builder.not_(builder.lshr(goes_on, word(1))))
        self.ends = builder.bitcast(ends, same.type)
        # For each distance, the lanes whose run reaches back so far.
        self._reaching = {}
        for distance in [1 << bit for bit in range(RUN_LANES.bit_length() - 1)]:
            self._reaching[distance] = builder.bitcast(goes_on, same.type)
            goes_on = builder.and_(goes_on, builder.shl(goes_on, word(distance)))

    def wholes(
        self, values: ir.Value, combined: Callable[[ir.Value, ir.Value], ir.Value]
    ) -> ir.Value:
        for distance, reaches in self._reaching.items():
            more = combined(_from_before(self._builder, values, distance), values)
            values = self._builder.select(reaches, more, values)
        return values


def _from_before(builder: ir.IRBuilder, vector: ir.Value, distance: int) -> ir.Value:
    """The first lanes after each cut get the last ones before the next."""
    lanes = range(lanes_of(vector))
    picks = [at - at % RUN_LANES + (at - distance) % RUN_LANES for at in lanes]
    return shuffled(builder, vector, picks)
