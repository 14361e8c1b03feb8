"""Floored division of integers, which never traps.

No machine divides vectors of integers, and none multiplies 64-bit lanes to 128 bits, as dividing by
a constant needs. So lanes are divided as floats that hold them exactly, or in 32 bits if they fit.
"""

from llvmlite import ir

from vecdsl.lang.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, limits
from vecdsl.lang.expr import Expr
from vecdsl.lower.llvm.instructions import (
    intrinsic,
    lanes_of,
    like,
    register_type,
    unless_any,
    widened,
)

_LEAST_LANES = 4


def divided(builder: ir.IRBuilder, node: Expr, a: ir.Value, b: ir.Value) -> ir.Value:
    """The `floordiv` or `mod` that `node` is, of operands with the same lanes."""
    divisor = node.args[1]
    known = divisor.attr if divisor.op == "const" and divisor.attr > 0 else None
    if known and known.bit_count() == 1:
        shift = builder.ashr if node.dtype.kind == "i" else builder.lshr
        is_mod, bits = node.op == "mod", known.bit_length() - 1
        return builder.and_(a, like(a, known - 1)) if is_mod else shift(a, like(a, bits))

    def result(a: ir.Value, b: ir.Value, dtype: DType) -> ir.Value:
        if known:
            quotient = _by_a_constant(builder, a, b, dtype)
            remainder = builder.sub(a, builder.mul(quotient, b))
        else:
            quotient, remainder = _by_any(builder, a, b, dtype)
        return remainder if node.op == "mod" else quotient

    if node.dtype != INT64 or lanes_of(a) < _LEAST_LANES or (known or 0) > limits(INT32)[1]:
        return result(a, b, node.dtype)
    halves = [builder.trunc(each, widened(register_type(INT32), lanes_of(a))) for each in (a, b)]
    # The least int32 is left out, since its quotient by -1 is none.
    most = limits(INT32)[1]
    are_wide = [
        builder.icmp_unsigned(">", builder.add(each, like(a, most)), like(a, 2 * most))
        for each in (a, b)
    ]
    quick = builder.sext(result(halves[0], halves[1], INT32), a.type)
    return unless_any(builder, quick, builder.or_(*are_wide), lambda: result(a, b, INT64))


def _by_a_constant(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, dtype: DType) -> ir.Value:
    is_signed = dtype.kind == "i"
    sign = builder.ashr(a, like(a, 8 * dtype.itemsize - 1)) if is_signed else like(a, 0)
    return builder.xor(builder.udiv(builder.xor(a, sign), b), sign)


def _by_any(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, dtype: DType
) -> tuple[ir.Value, ir.Value]:
    """The quotient and the remainder."""
    zero, one, is_signed = like(a, 0), like(a, 1), dtype.kind == "i"
    # Dividing by 0 or by -1 can trap, and multiplying by either gives what is wanted.
    if is_signed:
        is_special = builder.icmp_unsigned("<=", builder.add(b, one), one)
    else:
        is_special = builder.icmp_unsigned("==", b, zero)
    safe = builder.select(is_special, one, b)
    if lanes_of(a) >= _LEAST_LANES and dtype.itemsize < INT64.itemsize:
        quotient = _as_floats(builder, a, safe, dtype)
        remainder = builder.sub(a, builder.mul(quotient, safe))
    elif is_signed:
        quotient, remainder = builder.sdiv(a, safe), builder.srem(a, safe)
        differ = builder.icmp_signed("<", builder.xor(remainder, b), zero)
        rounds = builder.and_(builder.icmp_signed("!=", remainder, zero), differ)
        quotient = builder.select(rounds, builder.sub(quotient, one), quotient)
        remainder = builder.select(rounds, builder.add(remainder, b), remainder)
    else:
        quotient, remainder = builder.udiv(a, safe), builder.urem(a, safe)
    return builder.select(is_special, builder.mul(a, b), quotient), remainder


def _as_floats(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, dtype: DType) -> ir.Value:
    """A quotient that is not whole is at least 1 / b from any that is. Rounding moves it less."""
    wide = FLOAT64 if dtype.itemsize == INT32.itemsize else FLOAT32
    floats, is_signed = widened(register_type(wide), lanes_of(a)), dtype.kind == "i"
    there, back = (
        (builder.sitofp, builder.fptosi) if is_signed else (builder.uitofp, builder.fptoui)
    )
    quotient = builder.fdiv(there(a, floats), there(b, floats))
    return back(intrinsic(builder, "floor", floats, [quotient]) if is_signed else quotient, a.type)
