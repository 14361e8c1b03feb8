"""LLVM types and constants, and instructions that work alike on scalars and vectors.

A bool is an `i1` in a register and an `i8` in memory. A half-precision value is its 16 bits.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from llvmlite import ir

from vecdsl.lang.dtypes import BOOL, FLOAT32, FLOAT64, DType, Number, is_half
from vecdsl.lower.llvm.abi import I1, I32, I64


def register_type(dtype: DType) -> ir.Type:
    return I1 if dtype == BOOL else memory_type(dtype)


def memory_type(dtype: DType) -> ir.Type:
    if dtype in (FLOAT32, FLOAT64):
        return ir.FloatType() if dtype == FLOAT32 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


def lanes_of(value: ir.Value) -> int:
    """0 for a scalar."""
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 0


def widened(scalar: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(scalar, lanes) if lanes else scalar


def constant(value: Number, dtype: DType) -> ir.Constant:
    bits = int(np.array(value, dtype).view(np.int16)) if is_half(dtype) else value
    return ir.Constant(register_type(dtype), int(bits) if dtype == BOOL else bits)


def like(model: ir.Value, value: Number) -> ir.Constant:
    """`value` in the type of `model`."""
    lanes = lanes_of(model)
    scalar = ir.Constant(model.type.element if lanes else model.type, value)
    return _repeated(scalar, lanes) if lanes else scalar


def integers(values: Sequence[int], scalar: ir.Type = I32) -> ir.Constant:
    return _integers(tuple(values), scalar)


@lru_cache(maxsize=256)
def _integers(values: tuple[int, ...], scalar: ir.Type) -> ir.Constant:
    return ir.Constant(ir.VectorType(scalar, len(values)), list(values))


def splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """`value` as a vector, unless it is one or `lanes` is 0."""
    if not lanes or lanes_of(value):
        return value
    if isinstance(value, ir.Constant):
        return _repeated(value, lanes)
    first = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, I32(0)
    )
    return builder.shuffle_vector(first, first, integers([0] * lanes))


def alike(builder: ir.IRBuilder, *values: ir.Value) -> list[ir.Value]:
    """`values`, as vectors if any of them is one."""
    lanes = max(map(lanes_of, values))
    return [splat(builder, value, lanes) for value in values]


def shuffled(
    builder: ir.IRBuilder, first: ir.Value, picks: Sequence[int], second: ir.Value | None = None
) -> ir.Value:
    """The lanes `picks` of `first` followed by `second`, which is zeros by default."""
    return builder.shuffle_vector(first, second or ir.Constant(first.type, None), integers(picks))


def joined(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """A power of two of like vectors, one after another."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffled(builder, a, range(2 * lanes_of(a)), b) for a, b in pairs]
    return vectors[0]


def fenced(builder: ir.IRBuilder, vector: ir.Value, size: int) -> ir.Value:
    """`vector`, whose elements have `size` bytes, with nothing for LLVM to move across it."""
    lanes, word = lanes_of(vector), FLOAT64 if size == FLOAT64.itemsize else FLOAT32
    words = -(-lanes * size // word.itemsize)
    count = words * word.itemsize // size
    padded = shuffled(builder, vector, [min(at, lanes) for at in range(count)])
    floats = widened(register_type(word), words)
    held = intrinsic(builder, "arithmetic.fence", floats, [builder.bitcast(padded, floats)])
    return shuffled(builder, builder.bitcast(held, padded.type), range(lanes))


def fenced_mask(builder: ir.IRBuilder, mask: ir.Value, size: int) -> ir.Value:
    """For a masked load on AVX2, of elements of `size` bytes.

    If a mask is false throughout one of its registers, LLVM 22 can fold that to a constant whose
    sign bits alone are right. It then takes those lanes for true, and loads them or aborts.
    """
    if size < FLOAT32.itemsize:
        return mask
    signs = fenced(builder, builder.sext(mask, widened(ir.IntType(8 * size), lanes_of(mask))), size)
    return builder.icmp_signed("<", signs, like(signs, 0))


def opaque(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    """An int64 after empty assembly, so that LLVM cannot tell how it was made."""
    same = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [word], side_effect=False)
    same.attributes.add("readnone")
    same.attributes.add("nounwind")
    return same


def any_lane(builder: ir.IRBuilder, condition: ir.Value) -> ir.Value:
    return across(builder, "or", condition)


def unless_any(
    builder: ir.IRBuilder, quick: ir.Value, is_rare: ir.Value, compute: Callable[[], ir.Value]
) -> ir.Value:
    """`quick`, or `compute()` if any lane `is_rare`."""
    before = builder.block
    with builder.if_then(any_lane(builder, is_rare), likely=False):
        slow, last = compute(), builder.block
    result = builder.phi(quick.type)
    result.add_incoming(quick, before)
    result.add_incoming(slow, last)
    return result


def across(builder: ir.IRBuilder, operation: str, value: ir.Value) -> ir.Value:
    if not lanes_of(value):
        return value
    return intrinsic(builder, f"vector.reduce.{operation}", value.type.element, [value])


def intrinsic(
    builder: ir.IRBuilder,
    name: str,
    result: ir.Type,
    args: Sequence[ir.Value],
    overloads: Sequence[ir.Type] = (),
) -> ir.Value:
    """Calls `llvm.name`, which is overloaded on `overloads` or else on its first argument."""
    suffix = ".".join(map(_mangled, overloads or [args[0].type]))
    return external(builder, f"llvm.{name}.{suffix}", result, args)


def external(
    builder: ir.IRBuilder, name: str, result: ir.Type, args: Sequence[ir.Value]
) -> ir.Value:
    module = builder.module
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(module.globals.get(name) or ir.Function(module, signature, name), args)


def _repeated(scalar: ir.Constant, lanes: int) -> ir.Constant:
    # llvmlite would spell out every lane, so the type is widened after the text is set.
    vector = ir.FormattedConstant(scalar.type, f"splat ({scalar})")
    vector.type = ir.VectorType(scalar.type, lanes)
    return vector


def _mangled(of: ir.Type) -> str:
    if isinstance(of, ir.VectorType):
        return f"v{of.count}{_mangled(of.element)}"
    return "p0" if isinstance(of, ir.PointerType) else str(of.intrinsic_name)
