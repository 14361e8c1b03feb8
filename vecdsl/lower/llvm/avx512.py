"""The primitives that only AVX-512 has, at any width."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from vecdsl.lang.expr import Expr
from vecdsl.lower.llvm.abi import I1, I32
from vecdsl.lower.llvm.instructions import (
    external,
    integers,
    joined,
    lanes_of,
    like,
    shuffled,
    splat,
)

INSTRUCTIONS = {"scale": "mask.scalef", "rough_rsqrt": "rsqrt14"}
_USUAL_ROUNDING, _BITS = I32(4), 512
# Four bits for each class of input. The two lowest are the quiet and the signalling NaNs.
_NAN_FOR_NANS = 0x33


def instruction(builder: ir.IRBuilder, node: Expr, args: Sequence[ir.Value]) -> ir.Value:
    """The last of `args` is the mask of the lanes that are wanted. The others are 0."""

    def arranged(parts: list[ir.Value], mask: ir.Value, bits: int) -> list[ir.Value]:
        rounding = [_USUAL_ROUNDING] * (node.op == "scale" and bits == _BITS)
        return [*parts, like(parts[0], 0), mask, *rounding]

    return _by_registers(builder, INSTRUCTIONS[node.op], args, node.dtype.itemsize, arranged)


def fixed_up(builder: ir.IRBuilder, value: ir.Value, tested: ir.Value, size: int) -> ir.Value:
    """`value`, or the NaN of an invalid operation where `tested` is any NaN."""

    def arranged(parts: list[ir.Value], mask: ir.Value, bits: int) -> list[ir.Value]:
        table = integers([_NAN_FOR_NANS] * lanes_of(parts[0]), ir.IntType(8 * size))
        return [*parts, table, I32(0), mask, *[_USUAL_ROUNDING] * (bits == _BITS)]

    return _by_registers(builder, "mask.fixupimm", [value, tested, I1(1)], size, arranged)


def _by_registers(
    builder: ir.IRBuilder,
    stem: str,
    args: Sequence[ir.Value],
    size: int,
    arranged: Callable[[list[ir.Value], ir.Value, int], list[ir.Value]],
) -> ir.Value:
    """The operands are padded to a power of two of whole registers."""
    lanes = lanes_of(args[0])
    padded = max(1 << max(lanes - 1, 0).bit_length(), 16 // size)
    own, pieces = min(padded, _BITS // 8 // size), []
    name = f"llvm.x86.avx512.{stem}.p{'s' if size == 4 else 'd'}.{8 * size * own}"
    *vectors, mask = [splat(builder, each, lanes or 1) for each in args]
    for first in range(0, padded, own):
        picks = [min(at, max(lanes - 1, 0)) for at in range(first, first + own)]
        parts = [shuffled(builder, each, picks) for each in vectors]
        wanted = shuffled(builder, mask, picks * max(8 // own, 1))
        operands = arranged(parts, builder.bitcast(wanted, ir.IntType(max(own, 8))), 8 * size * own)
        pieces.append(external(builder, name, parts[0].type, operands))
    whole = joined(builder, pieces)
    return (
        shuffled(builder, whole, range(lanes)) if lanes else builder.extract_element(whole, I32(0))
    )
