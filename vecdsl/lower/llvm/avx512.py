"""The math library's two primitives that only AVX-512 has, at any width."""

from collections.abc import Sequence

from llvmlite import ir

from vecdsl.lang.expr import Expr
from vecdsl.lower.llvm.abi import I32
from vecdsl.lower.llvm.instructions import external, joined, lanes_of, like, shuffled, splat

INSTRUCTIONS = {"scale": "mask.scalef", "rough_rsqrt": "rsqrt14"}
_USUAL_ROUNDING = I32(4)


def instruction(builder: ir.IRBuilder, node: Expr, args: Sequence[ir.Value]) -> ir.Value:
    """The operands are padded to a power of two of whole registers."""
    lanes, size = lanes_of(args[0]), node.dtype.itemsize
    padded = max(1 << max(lanes - 1, 0).bit_length(), 16 // size)
    own, pieces = min(padded, 64 // size), []
    name = f"llvm.x86.avx512.{INSTRUCTIONS[node.op]}.p{'s' if size == 4 else 'd'}.{8 * size * own}"
    *vectors, mask = [splat(builder, each, lanes or 1) for each in args]
    for first in range(0, padded, own):
        picks = [min(at, max(lanes - 1, 0)) for at in range(first, first + own)]
        parts = [shuffled(builder, each, picks) for each in vectors]
        wanted = shuffled(builder, mask, picks * max(8 // own, 1))
        rounding = [_USUAL_ROUNDING] * (node.op == "scale" and size * own == 64)
        rest = [like(parts[0], 0), builder.bitcast(wanted, ir.IntType(max(own, 8))), *rounding]
        pieces.append(external(builder, name, parts[0].type, [*parts, *rest]))
    whole = joined(builder, pieces)
    return (
        shuffled(builder, whole, range(lanes)) if lanes else builder.extract_element(whole, I32(0))
    )
