"""Gather adjacent elements together: a point's coordinates, or the ends of an interpolation.

A gather takes about as long for a few adjacent elements in each lane as for one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

from llvmlite import ir

from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import TRUE, Expr, accesses
from vecdsl.lower.gathering import MOST_COLUMNS, rows_of
from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import joined, like, memory_type, widened
from vecdsl.lower.llvm.lanes import apart
from vecdsl.lower.llvm.memory import Access
from vecdsl.lower.llvm.nearby import from_a_window
from vecdsl.lower.llvm.offsets import lane_pattern, less_a_constant
from vecdsl.lower.llvm.shuffles import columns_of, section_of

_LONGEST_WORD = 8

# Loads whose offsets differ by constants, and how far each lies after the first.
Row: TypeAlias = Mapping[Expr, int]


def rows_in(roots: Sequence[Expr], frame: Frame) -> dict[Expr, Row]:
    """The row of each gather under `roots` that has neighbours. All of them are safe to read."""
    if frame.mask is not None or frame.lanes < MOST_COLUMNS or frame.lanes.bit_count() > 1:
        return {}
    families: dict[object, dict[Expr, int]] = defaultdict(dict)
    for load in accesses(roots):
        (wanted, offset), memory = load.args, frame.buffers[load.attr]
        is_plain = wanted is TRUE and load.dtype != BOOL and load.attr not in frame.stored
        if is_plain and lane_pattern(offset, frame) is None:
            rest, constant = less_a_constant(offset, memory.is_small)
            families[load.attr, rest][load] = constant
    return {load: row for family in families.values() for row in rows_of(family) for load in row}


def gathered(frame: Frame, first: Access, row: Row) -> dict[Expr, ir.Value]:
    """`first` is the access of the row's first load."""
    load, columns = min(row, key=row.__getitem__), [*row.values()]
    found = from_a_window(frame, first, load, columns, None, lambda: _by_lanes(frame, first, row))
    return dict(zip(row, found, strict=True))


def _by_lanes(frame: Frame, first: Access, row: Row) -> list[ir.Value]:
    builder, dtype, span = frame.builder, next(iter(row)).dtype, max(row.values()) + 1
    (offsets, constant), size = first.offsets(), dtype.itemsize
    start = first.address(I64(constant))
    places = apart(frame, offsets)

    def piece(top: int, lane: int, column: int, count: int) -> ir.Value:
        address = first.address(places[top + lane], start)
        return first.read(first.address(I64(column), address), count)

    if span * size > _LONGEST_WORD:
        step = max(min(frame.lanes, frame.machine.vector_bytes // size), MOST_COLUMNS)
        section, tops = section_of(frame.machine, size, step), range(0, frame.lanes, step)
        blocks = [columns_of(builder, partial(piece, top), step, span, section) for top in tops]
        return [joined(builder, [each[at] for each in blocks]) for at in row.values()]
    word = ir.IntType(8 * size << (span - 1).bit_length())
    words = ir.Constant(ir.VectorType(word, frame.lanes), None)
    for lane in range(frame.lanes):
        whole = builder.zext(
            builder.bitcast(piece(0, lane, 0, span), ir.IntType(8 * size * span)), word
        )
        words = builder.insert_element(words, whole, I32(lane))
    bits, kind = (widened(each, frame.lanes) for each in (ir.IntType(8 * size), memory_type(dtype)))
    shifted = [builder.lshr(words, like(words, 8 * size * at)) for at in row.values()]
    return [builder.bitcast(builder.trunc(each, bits), kind) for each in shifted]
