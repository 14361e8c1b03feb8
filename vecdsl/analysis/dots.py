"""Terms of integer sums, several of which an x86 multiplies and adds up in one instruction."""

from functools import lru_cache
from typing import Literal, NamedTuple

from vecdsl.analysis.magnitudes import Magnitudes
from vecdsl.lang.dtypes import BOOL, INT8, INT16, INT32, UINT8, DType
from vecdsl.lang.expr import Expr, const, walk
from vecdsl.target import Machine

_TERMS = {"distance": 8, "bytes": 4, "words": 2}


class Dot(NamedTuple):
    """The product of two `operands`, or their distance. Each fits its type in `dtypes`."""

    kind: Literal["distance", "bytes", "words"]
    operands: tuple[Expr, Expr]
    dtypes: tuple[DType, DType]

    @property
    def terms(self) -> int:
        """How many go into one lane."""
        return _TERMS[self.kind]

    @property
    def itemsize(self) -> int:
        """That of the operands, as the instruction takes them."""
        return 2 if self.kind == "words" else 1


@lru_cache(maxsize=256)
def dot_of(term: Expr, machine: Machine) -> Dot | None:
    """`term` has the type of its sum."""
    dtype = term.dtype
    if dtype.kind not in "iu" or dtype.itemsize == 1 or "avx2" not in machine.enabled_features:
        return None
    value, nodes = _uncast(term), walk([term], lambda each: each.op != "load")
    if any(each.op == "load" and each.dtype.itemsize > INT16.itemsize for each in nodes):
        # To narrow such lanes takes longer than to add them up.
        return None
    if value.op == "mul":
        return _product(value, dtype, machine) if dtype.itemsize >= INT32.itemsize else None
    pair = value, const(0, UINT8)
    if value.op == "abs" and (inner := _uncast(value.args[0])).op == "sub":
        a, b = map(_uncast, inner.args)
        pair = (a, b) if inner.dtype.kind == "i" and inner.dtype.itemsize > 1 else pair
    is_bytes = all(each.dtype in (BOOL, UINT8) for each in pair)
    return Dot("distance", pair, (UINT8, UINT8)) if is_bytes else None


def _product(value: Expr, dtype: DType, machine: Machine) -> Dot | None:
    """It may wrap only if it and its sum have 32 bits, as the instructions' lanes do."""
    a, b = map(_uncast, value.args)
    sizes = [Magnitudes().of(each) for each in (a, b)]
    first, second = (next(filter(each.fits, (UINT8, INT8, INT16)), None) for each in sizes)
    is_exact = sizes[0].times(sizes[1]).fits(value.dtype)
    wraps_alike = value.dtype.itemsize == dtype.itemsize == INT32.itemsize
    if first is None or second is None or not (is_exact or wraps_alike):
        return None
    is_bytes = INT16 not in (first, second) and machine.has_byte_products
    return Dot("bytes" if is_bytes else "words", (a, b), (first, second))


def _uncast(value: Expr) -> Expr:
    """Without the casts that leave an integer as it is."""
    while (
        value.op == "cast"
        and value.dtype != BOOL
        and Magnitudes().of(value.args[0]).fits(value.dtype)
    ):
        value = value.args[0]
    return value
