"""Casts from and to float16 and bfloat16, which all pass through float32.

Widening to float32 is exact. On the way down, a value that float32 cannot hold is rounded to odd:
the last bit records that something was lost, so the second rounding is that of the original.
"""

from vecdsl.lang.dtypes import (
    BY_NAME,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    UINT16,
    UINT32,
    DType,
    is_bfloat16,
    is_integer,
)
from vecdsl.lang.formula import Formula, minimum, select

_DROPPED = 23 - 10
"""How many more fraction bits float32 has than float16."""
_REBIAS = (127 - 15) << 23
_LEAST_NORMAL = 2.0**-14
_INFINITY, _QUIET_NAN, _SIGN = 0x7C00, 0x7E00, 0x8000


def convert(x: Formula, dtype: DType, native_half: bool) -> Formula:
    """`x` as `dtype`, where either type is of half precision."""
    if is_bfloat16(x.dtype):
        x = (x.bitcast(UINT16).cast(UINT32) << 16).bitcast(FLOAT32)
    elif x.dtype == FLOAT16:
        x = x.cast(FLOAT32) if native_half else _from_float16(x)
    if is_bfloat16(dtype):
        return _to_bfloat16(_odd_float32(x))
    if dtype == FLOAT16:
        # An integer that float32 has to round is far beyond float16's range.
        single = x.cast(FLOAT32) if is_integer(x.dtype) else _odd_float32(x)
        return single.cast(FLOAT16) if native_half else _to_float16(single)
    return x.cast(dtype)


def _odd_float32(x: Formula) -> Formula:
    if x.dtype == FLOAT32 or x.width <= 16:
        return x.cast(FLOAT32)
    if is_integer(x.dtype) and x.width == 64:
        spare = (1 << 11) - 1
        odd = (x | ((x & spare) + spare)) & ~spare
        x = select(abs(x.cast(FLOAT64)) < 2.0**53, x, odd)
    x = x.cast(FLOAT64)
    nearest = x.cast(FLOAT32)
    back = nearest.cast(FLOAT64)
    truncated = nearest.bits - (abs(back) > abs(x)).cast(INT32)
    return (truncated | back.differs(x).cast(INT32)).bitcast(FLOAT32)


def _shift_to_nearest_even(bits: Formula, count: int) -> Formula:
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _to_bfloat16(x: Formula) -> Formula:
    quiet = (x.unsigned >> 16) | 0x40
    bits = select(x.differs(x), quiet, _shift_to_nearest_even(x.unsigned, 16))
    return bits.cast(UINT16).bitcast(BY_NAME["bfloat16"])


def _to_float16(x: Formula) -> Formula:
    a = abs(x)
    normal = minimum(_shift_to_nearest_even(a.bits - _REBIAS, _DROPPED), _INFINITY)
    # The last place of 0.5 is float16's least denormal, so this addition does the rounding.
    denormal = (a + 0.5).bits & 0x7FF
    bits = select(x.differs(x), _QUIET_NAN, select(a < _LEAST_NORMAL, denormal, normal))
    return (bits | ((x.bits >> 16) & _SIGN)).cast(UINT16).bitcast(FLOAT16)


def _from_float16(x: Formula) -> Formula:
    bits = x.bitcast(UINT16).cast(INT32)
    magnitude = bits & ~_SIGN
    normal = (magnitude << _DROPPED) + _REBIAS
    # No float32 denormal appears here, so a caller that flushes them still gets these values.
    denormal = (magnitude.cast(FLOAT32) * 2.0**-24).bits
    wide = select(magnitude < 0x400, denormal, normal)
    wide = select(magnitude >= _INFINITY, normal + _REBIAS, wide)
    return (wide | ((bits & _SIGN) << 16)).bitcast(FLOAT32)
