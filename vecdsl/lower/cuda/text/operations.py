"""The primitive operations in C. None of them is undefined, whatever its operands."""

from collections.abc import Sequence

from vecdsl.lang.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, DType, is_float, limits
from vecdsl.lang.expr import Expr, const
from vecdsl.lower.cuda.text import ranges
from vecdsl.lower.cuda.text.code import (
    Code,
    Value,
    binary,
    call,
    choice,
    converted,
    literal,
    type_name,
    unary,
)

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LOGICAL = {"and": "&&", "min": "&&", "or": "||", "max": "||", "xor": "!="}
_MATH = {"abs": "fabs", "muladd": "fma"}


def primitive(node: Expr, operands: Sequence[Value]) -> Value:
    known = ranges.of_result(node, [each.range for each in operands])
    may_wrap, known = known is None, known or ranges.whole(node.dtype)
    is_small = known.fits_int and all(each.dtype != INT64 for each in operands)
    dtype = INT32 if node.dtype == INT64 and is_small else node.dtype
    codes = [each.code for each in operands]
    if node.op in _COMPARISONS:
        code = binary(codes[0], _COMPARISONS[node.op], codes[1])
    elif node.op == "select":
        code = choice(*codes)
        dtype = INT32 if operands[1].dtype == operands[2].dtype == INT32 else node.dtype
    elif node.op == "cast":
        code = _cast(operands[0], dtype)
    elif node.op == "bitcast":
        code = call(f"vd::bits<{type_name(dtype)}>", exactly(operands[0], node.args[0].dtype))
    elif node.op == "shuffle":
        code = call("vd::shuffle_{}<{}>".format(*node.attr), *codes)
        dtype = node.dtype
    elif is_float(dtype):
        code = _float(node, codes)
    elif dtype == BOOL:
        code = (
            unary("!", *codes)
            if node.op == "not"
            else binary(codes[0], _LOGICAL[node.op], codes[1])
        )
    else:
        code = _integer(node.op, operands, dtype, may_wrap)
    return Value(code, dtype, known)


def exactly(value: Value, dtype: DType) -> Code:
    return value.code if value.dtype == dtype else converted(value.code, dtype)


def _float(node: Expr, codes: Sequence[Code]) -> Code:
    if node.op in _ARITHMETIC:
        return binary(codes[0], _ARITHMETIC[node.op], codes[1])
    if node.op == "neg":
        return unary("-", codes[0])
    if node.op in ("min", "max", "sigmoid"):
        return call(f"vd::{node.op}", *codes)
    name = node.attr if node.op == "libm" else _MATH.get(node.op, node.op.replace("arc", "a"))
    return call(name + "f" * (node.dtype == FLOAT32), *codes)


def _integer(op: str, operands: Sequence[Value], dtype: DType, may_wrap: bool) -> Code:
    """C computes in `int` on anything narrower, so such a result is converted back."""
    a, b = operands[0], operands[-1]
    if op == "neg":
        op, a = "sub", literal(const(0, dtype))
    sign = _plain_sign(op, a, b, dtype, may_wrap)
    if op == "not":
        code = unary("~", exactly(a, dtype))
    elif sign is None:
        codes = [a.code] if op == "abs" else [a.code, b.code]
        return call(f"vd::{op}<{type_name(dtype)}>", *codes)
    elif sign == ">>" and op == "floordiv":
        code = binary(exactly(a, dtype), sign, Code(str(b.range.low.bit_length() - 1)))
    elif sign == "&" and op == "mod":
        code = binary(exactly(a, dtype), sign, literal(const(b.range.low - 1, dtype)).code)
    else:
        is_widened = b.dtype == dtype and sign not in ("<<", ">>")
        code = binary(a.code if is_widened else exactly(a, dtype), sign, b.code)
    return converted(code, dtype) if dtype.itemsize < INT32.itemsize else code


def _plain_sign(op: str, a: Value, b: Value, dtype: DType, may_wrap: bool) -> str | None:
    """C's operator, if it gives the right result for these operands."""
    is_modular = dtype.kind == "u" and dtype.itemsize >= INT32.itemsize
    if op in _ARITHMETIC:
        return _ARITHMETIC[op] if is_modular or not may_wrap else None
    if op in ("floordiv", "mod") and b.range.low > 0:
        if a.range.low >= 0:
            return "/" if op == "floordiv" else "%"
        if b.range.low == b.range.high and b.range.low.bit_count() == 1:
            return ">>" if op == "floordiv" else "&"
    if op in ("shl", "shr") and b.range.low >= 0 and b.range.high < 8 * dtype.itemsize:
        fits = a.range.low >= 0 and a.range.high << b.range.high <= limits(dtype)[1]
        return ">>" if op == "shr" else "<<" if is_modular or fits else None
    return _BITWISE.get(op)


def _cast(value: Value, dtype: DType) -> Code:
    if value.dtype == FLOAT16:
        return call("vd::from_float16", value.code)
    if dtype == FLOAT16:
        return call("vd::to_float16", value.code)
    if dtype == BOOL:
        return binary(value.code, "!=", Code("0"))
    if is_float(value.dtype) and not is_float(dtype):
        ends = [literal(const(end, dtype)).code for end in limits(dtype)]
        return call(f"vd::saturated<{type_name(dtype)}>", value.code, *ends)
    return exactly(value, dtype)
