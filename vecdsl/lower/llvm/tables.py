"""Look elements up in a table that is small enough for registers, by permuting them."""

from llvmlite import ir

from vecdsl.lower.llvm.abi import I8, I32, I64, POINTER
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import (
    external,
    integers,
    intrinsic,
    joined,
    lanes_of,
    like,
    shuffled,
    widened,
)
from vecdsl.target import WORD


def looked_up(
    frame: Frame, table: ir.Value, count: int, element: ir.Type, size: int, places: ir.Value
) -> ir.Value:
    """A table of `count` elements of `size` bytes is read whole. Any int32 is a safe place.

    Registers are permuted in words. So byte 6 is found by taking word 1, and shifting 2 bytes out.
    """
    builder, lanes = frame.builder, lanes_of(places)
    unit = max(size, WORD)
    word, width, share = ir.IntType(8 * unit), frame.machine.vector_bytes // unit, unit // size
    registers = [
        builder.bitcast(_register(frame, table, at, count * size - at), widened(word, width))
        for at in range(0, count * size, frame.machine.vector_bytes)
    ]
    words = builder.lshr(places, like(places, share.bit_length() - 1))
    words = builder.zext(words, widened(word, lanes))
    firsts = range(0, max(1 << (lanes - 1).bit_length(), width), width)
    parts = [[min(at, lanes - 1) for at in range(first, first + width)] for first in firsts]
    found = [_permuted(frame, registers, shuffled(builder, words, part)) for part in parts]
    result = shuffled(builder, joined(builder, found), range(lanes))
    if share > 1:
        within = builder.and_(places, like(places, share - 1))
        result = builder.lshr(result, builder.mul(within, like(places, 8 * size)))
        return builder.trunc(result, widened(element, lanes))
    return builder.bitcast(result, widened(element, lanes))


def _register(frame: Frame, table: ir.Value, at: int, left: int) -> ir.Value:
    builder, size = frame.builder, frame.machine.vector_bytes
    place, whole = builder.gep(table, [I64(at)], source_etype=I8), ir.VectorType(I8, size)
    if left < size and frame.machine.has_masked_memory:
        mask = integers([n < left for n in range(size)], ir.IntType(1))
        args = [place, I32(1), mask, ir.Constant(whole, None)]
        return intrinsic(builder, "masked.load", whole, args, [whole, POINTER])
    part = builder.load(place, typ=ir.VectorType(I8, min(left, size)), align=1)
    return shuffled(builder, part, [min(n, left) for n in range(size)])


def _permuted(frame: Frame, registers: list[ir.Value], places: ir.Value) -> ir.Value:
    """An instruction uses the low bits of a place, and each higher bit chooses between halves."""
    builder, letter = frame.builder, "d" if places.type.element.width == 8 * WORD else "q"
    if frame.machine.has_avx512 and len(registers) <= 2:
        name = f"llvm.x86.avx512.vpermi2var.{letter}.512"
        return external(builder, name, places.type, [registers[0], places, registers[-1]])
    if len(registers) == 1:
        return external(builder, "llvm.x86.avx2.permd", places.type, [registers[0], places])
    half = 1 << (len(registers) - 1).bit_length() - 1
    bit = builder.and_(places, like(places, half * lanes_of(places)))
    low, high = (_permuted(frame, part, places) for part in (registers[:half], registers[half:]))
    return builder.select(builder.icmp_unsigned("==", bit, like(places, 0)), low, high)
