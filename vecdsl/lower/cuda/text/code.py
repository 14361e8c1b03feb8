"""Pieces of C: types, literals, and expressions that know when they need parentheses."""

import math
from typing import NamedTuple

import numpy as np

from vecdsl.lang.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, is_half, limits
from vecdsl.lang.expr import Expr
from vecdsl.lower.cuda.text.ranges import Range, of_leaf

_BUILT_IN = {BOOL: "bool", INT32: "int", FLOAT32: "float", FLOAT64: "double"}
_LEVELS = ("?", "||", "&&", "|", "^", "&", "== !=", "< <=", "<< >>", "+ -", "* / %")
_BINDING = {sign: at for at, level in enumerate(_LEVELS) for sign in level.split()}
_UNARY, ATOM = len(_LEVELS), len(_LEVELS) + 1
# Few readers know how these rank, so their operands are always set apart.
_OBSCURE = ("|", "^", "&", "<<", ">>")


class Code(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Value(NamedTuple):
    """`dtype` is the type in C, which is int32 for an int64 that is known to be small."""

    code: Code
    dtype: DType
    range: Range


def type_name(dtype: DType) -> str:
    return _BUILT_IN.get(dtype, dtype.name)


def stored_name(dtype: DType) -> str:
    """Any byte but 0 is true in an array, which C's `bool` does not allow."""
    return type_name(UINT8 if dtype == BOOL else dtype)


def binary(a: Code, sign: str, b: Code) -> Code:
    binding = _BINDING[sign]
    left, right = (_UNARY, _UNARY) if sign in _OBSCURE else (binding, binding + 1)
    if sign in ("||", "==", "!="):
        left, right = (binding if a.binding == binding == 1 else binding + 2), binding + 2
    return Code(f"{a.within(left)} {sign} {b.within(right)}", binding)


def unary(sign: str, a: Code) -> Code:
    return Code(f"{sign}{a.within(ATOM)}", _UNARY)


def choice(condition: Code, yes: Code, no: Code) -> Code:
    return Code(f"{condition.within(1)} ? {yes.within(1)} : {no.within(1)}", 0)


def call(name: str, *args: Code) -> Code:
    return Code(f"{name}({', '.join(each.text for each in args)})")


def converted(a: Code, dtype: DType) -> Code:
    return call(type_name(dtype), a)


def literal(constant: Expr) -> Value:
    number, dtype = constant.attr, constant.dtype
    if dtype == BOOL:
        return Value(Code(str(number).lower()), dtype, of_leaf(constant, number, number))
    if dtype.kind not in "iu":
        return Value(_float(number, dtype), dtype, of_leaf(constant))
    known = of_leaf(constant, number, number)
    dtype = INT32 if dtype == INT64 and known.fits_int else dtype
    suffix = "u" * (dtype.kind == "u" and dtype.itemsize >= 4) + "ll" * (dtype.itemsize == 8)
    code = _signed(f"{number}{suffix}")
    if dtype.itemsize < 4:
        code = converted(code, dtype)
    elif number == limits(dtype)[0] != 0:
        code = binary(_signed(f"{number + 1}{suffix}"), "-", Code("1"))
    return Value(code, dtype, known)


def _float(number: float, dtype: DType) -> Code:
    if is_half(dtype):
        return converted(Code(hex(np.array(number, dtype).view(np.uint16).item())), dtype)
    if math.isfinite(number):
        return _signed(f"{np.float32(number)!s}f" if dtype == FLOAT32 else repr(number))
    code = Code(f"vd::{'nan' if math.isnan(number) else 'infinity'}<{type_name(dtype)}>()")
    return unary("-", code) if math.copysign(1, number) < 0 else code


def _signed(text: str) -> Code:
    return Code(text, _UNARY if text.startswith("-") else ATOM)
