"""The primitive operations. None of them traps, and none gives poison, whatever its operands."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from vecdsl.lang.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    is_float,
    limits,
)
from vecdsl.lang.expr import Expr
from vecdsl.lower.llvm import avx512
from vecdsl.lower.llvm.abi import I32
from vecdsl.lower.llvm.division import divided
from vecdsl.lower.llvm.extremes import spoiled
from vecdsl.lower.llvm.instructions import (
    alike,
    external,
    fenced,
    intrinsic,
    lanes_of,
    like,
    register_type,
    unless_any,
    widened,
)
from vecdsl.target import Machine

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER_INSTRUCTIONS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
}


def primitive(
    builder: ir.IRBuilder, node: Expr, operands: Sequence[ir.Value], machine: Machine
) -> ir.Value:
    """The value of `node`, given those of its operands. `extremes` has min and max of floats."""
    if node.op == "column":
        return operands[0]
    if node.op == "select":
        condition, *branches = alike(builder, *operands) if lanes_of(operands[0]) else operands
        return builder.select(condition, *alike(builder, *branches))
    args, dtype = alike(builder, *operands), node.args[0].dtype
    if node.op == "cast" and dtype in (FLOAT32, FLOAT64) and node.dtype in (INT32, INT64):
        return _to_index(builder, args[0], dtype, node.dtype, machine)
    if node.op == "cast" and _lacks_conversion(args[0], {dtype, node.dtype}, machine):
        return _from_index(builder, args[0], node.dtype)
    if node.op == "cast":
        return _cast(builder, args[0], dtype, node.dtype)
    if node.op == "bitcast":
        return builder.bitcast(args[0], widened(register_type(node.dtype), lanes_of(args[0])))
    if is_float(dtype):
        return _float(builder, node, args, machine)
    return _integer(builder, node, args, signed=dtype.kind == "i")


def _float(builder: ir.IRBuilder, node: Expr, args: list[ir.Value], machine: Machine) -> ir.Value:
    match node.op:
        case "neg" if node.args[0].op in ("min", "max") and lanes_of(args[0]):
            # LLVM would negate both branches of its select, which is then no single instruction.
            return builder.fneg(fenced(builder, args[0], node.dtype.itemsize))
        case op if op in _FLOAT_INSTRUCTIONS:
            return getattr(builder, _FLOAT_INSTRUCTIONS[op])(*args)
        case "ne":
            return builder.fcmp_unordered("!=", *args)
        case op if op in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[op], *args)
        case "muladd" if not machine.has_fma:
            return builder.fadd(builder.fmul(*args[:2]), args[2])
        case op if op in avx512.INSTRUCTIONS:
            return avx512.instruction(builder, node, args)
        case "spoiled":
            return spoiled(builder, args[0], args[1], 8 * node.dtype.itemsize, machine)
        case "libm":
            return _each_lane(builder, node.attr + ("f" if node.dtype == FLOAT32 else ""), args)
    name = {"abs": "fabs", "muladd": "fma"}.get(node.op, node.op)
    return intrinsic(builder, name, args[0].type, args)


def _each_lane(builder: ir.IRBuilder, name: str, args: list[ir.Value]) -> ir.Value:
    result = args[0]
    if not lanes_of(result):
        return external(builder, name, result.type, args)
    # A loop, since this is rare and every copy of a call costs time to compile.
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    lane, partial = builder.phi(I32), builder.phi(result.type)
    value = _each_lane(builder, name, [builder.extract_element(arg, lane) for arg in args])
    more, following = builder.insert_element(partial, value, lane), builder.add(lane, I32(1))
    for phi, first, then in ((lane, I32(0), following), (partial, result, more)):
        phi.add_incoming(first, before)
        phi.add_incoming(then, loop)
    builder.cbranch(builder.icmp_signed("<", following, I32(lanes_of(result))), loop, after)
    builder.position_at_end(after)
    return more


def _integer(builder: ir.IRBuilder, node: Expr, args: list[ir.Value], signed: bool) -> ir.Value:
    a, b = args[0], args[-1]
    match node.op:
        case "not":
            return builder.xor(a, like(a, 1 if node.dtype == BOOL else -1))
        case "neg":
            return builder.sub(like(a, 0), a)
        case op if op in _INTEGER_INSTRUCTIONS:
            return getattr(builder, _INTEGER_INSTRUCTIONS[op])(a, b)
        case op if op in _COMPARISONS:
            return (builder.icmp_signed if signed else builder.icmp_unsigned)(
                _COMPARISONS[op], a, b
            )
        case "min" | "max":
            return intrinsic(builder, "us"[signed] + node.op, a.type, args)
        case "abs":
            return (
                intrinsic(builder, "smax", a.type, [a, builder.sub(like(a, 0), a)]) if signed else a
            )
        case "shl" | "shr":
            last = like(a, 8 * node.dtype.itemsize - 1)
            count = intrinsic(builder, "umin", a.type, [b, last])
            if node.op == "shr" and signed:
                return builder.ashr(a, count)
            shifted = (builder.shl if node.op == "shl" else builder.lshr)(a, count)
            return builder.select(builder.icmp_unsigned("<=", b, last), shifted, like(a, 0))
    return divided(builder, node, a, b)


def _cast(builder: ir.IRBuilder, value: ir.Value, source: DType, dtype: DType) -> ir.Value:
    lanes = lanes_of(value)
    wanted, half = widened(register_type(dtype), lanes), widened(ir.HalfType(), lanes)
    if source == FLOAT16:
        return builder.fpext(builder.bitcast(value, half), wanted)
    if dtype == FLOAT16:
        return builder.bitcast(builder.fptrunc(value, half), wanted)
    if dtype == BOOL:
        return (builder.fcmp_unordered if is_float(source) else builder.icmp_unsigned)(
            "!=", value, like(value, 0)
        )
    narrows = dtype.itemsize < source.itemsize
    if is_float(source) and is_float(dtype):
        return (builder.fptrunc if narrows else builder.fpext)(value, wanted)
    if is_float(source):
        return _saturated(builder, value, source, dtype)
    if is_float(dtype):
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, wanted)
    return (builder.trunc if narrows else builder.sext if source.kind == "i" else builder.zext)(
        value, wanted
    )


def _lacks_conversion(value: ir.Value, dtypes: set[DType], machine: Machine) -> bool:
    """Whether a vector cannot be converted between these two types at once."""
    is_wide = dtypes in ({INT64, FLOAT32}, {INT64, FLOAT64})
    return is_wide and machine.is_narrow_x86 and lanes_of(value) > 1


def _from_index(builder: ir.IRBuilder, value: ir.Value, dtype: DType) -> ir.Value:
    """Lanes are converted one by one only if some need more than 32 bits."""
    narrow = _cast(builder, value, INT64, INT32)
    quick = _cast(builder, narrow, INT32, dtype)
    is_wide = builder.icmp_signed("!=", builder.sext(narrow, value.type), value)
    return unless_any(builder, quick, is_wide, lambda: _cast(builder, value, INT64, dtype))


def _to_index(
    builder: ir.IRBuilder, value: ir.Value, source: DType, dtype: DType, machine: Machine
) -> ir.Value:
    """Saturating takes several instructions, so it is done only if some lane may need it."""
    lanes = lanes_of(value)
    through = INT32 if _lacks_conversion(value, {source, dtype}, machine) else dtype
    whole = builder.fptosi(value, widened(register_type(through), lanes))
    size = intrinsic(builder, "fabs", value.type, [value])
    is_large = builder.fcmp_unordered(">=", size, like(value, -float(limits(through)[0])))
    quick = builder.sext(whole, widened(register_type(dtype), lanes))
    return unless_any(builder, quick, is_large, lambda: _saturated(builder, value, source, dtype))


def _saturated(builder: ir.IRBuilder, value: ir.Value, source: DType, dtype: DType) -> ir.Value:
    """LLVM's own saturating conversion takes vectors apart."""
    low, high = limits(dtype)
    is_exact = int(source.type(high)) == high
    top = float(high if is_exact else np.nextafter(source.type(high), source.type(0)))
    least, most = like(value, float(low)), like(value, top)
    clamped = builder.select(builder.fcmp_ordered(">", value, least), value, least)
    clamped = builder.select(builder.fcmp_ordered("<", clamped, most), clamped, most)
    through = INT32 if dtype.itemsize < INT32.itemsize else dtype
    convert = builder.fptosi if through.kind == "i" else builder.fptoui
    whole = convert(clamped, widened(register_type(through), lanes_of(value)))
    whole = builder.trunc(whole, widened(register_type(dtype), lanes_of(value)))
    if not is_exact:
        whole = builder.select(builder.fcmp_ordered(">", value, most), like(whole, high), whole)
    return (
        builder.select(builder.fcmp_unordered("uno", value, value), like(whole, 0), whole)
        if low
        else whole
    )
