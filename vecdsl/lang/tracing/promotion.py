"""NumPy 2's type promotion, with weak sizes and indices."""

from collections.abc import Sequence

import numpy as np

from vecdsl.errors import DefinitionError, located
from vecdsl.lang.build import all_of, at_most, cast
from vecdsl.lang.dtypes import (
    BOOL,
    BY_NAME,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    is_bfloat16,
    is_float,
    is_integer,
    limits,
    widened,
)
from vecdsl.lang.expr import const
from vecdsl.lang.sizes import is_size
from vecdsl.lang.tracing.recorder import recorder
from vecdsl.lang.tracing.value import Strength, Value, scalar


def strongest(values: Sequence[Value]) -> Strength:
    found = {value.strength for value in values}
    return "strong" if "strong" in found else "index" if "index" in found else "weak"


def common_type(values: Sequence[Value]) -> DType:
    strong = [value.dtype for value in values if value.strength == "strong"]
    weak = [value for value in values if value.strength != "strong"]
    dtype = _promoted(strong) if strong else BOOL
    if is_float(dtype):
        return dtype
    if any(is_float(value.dtype) for value in weak):
        return FLOAT64
    integers = [value for value in weak if is_integer(value.dtype)]
    if any(value.strength == "index" for value in integers):
        return _promoted([dtype, INT64]) if strong else INT64
    if integers and dtype == BOOL:
        return UINT64 if any(value.dtype == UINT64 for value in integers) else INT64
    return dtype


def _promoted(dtypes: Sequence[DType]) -> DType:
    if not any(map(is_bfloat16, dtypes)):
        return np.result_type(*dtypes)
    # As ml_dtypes' ufuncs do: bfloat16 holds only the 8-bit integers; beside more it is float32.
    others = [dtype for dtype in dtypes if not is_bfloat16(dtype) and dtype.itemsize > 1]
    return np.result_type(FLOAT32, *others) if others else BY_NAME["bfloat16"]


def float_type(dtype: DType) -> DType:
    """The type in which NumPy computes a function such as `exp` of `dtype`."""
    return dtype if is_float(dtype) else np.result_type(FLOAT16, dtype)


def sum_type(dtype: DType) -> DType:
    return dtype if is_float(dtype) else UINT64 if dtype.kind == "u" else INT64


def astype(value: Value, dtype: DType) -> Value:
    """An explicit cast of a scalar."""
    return scalar(cast(value.expr, dtype))


def promote(value: Value, dtype: DType) -> Value:
    """An implicit cast of a scalar, which refuses a Python integer that does not fit."""
    if value.strength == "weak" and is_integer(value.dtype) and is_integer(dtype):
        _require_fit(value, dtype)
    if value.dtype == dtype:
        return value
    return Value((), dtype, value.strength, cast(cast(value.expr, dtype), widened(dtype)))


def _require_fit(value: Value, dtype: DType) -> None:
    low, high = limits(dtype)
    expr = value.expr
    if expr.op == "const" and not low <= expr.attr <= high:
        raise DefinitionError(
            located(
                f"the Python integer {expr.attr} does not fit in {dtype}. Widen it with astype."
            )
        )
    if expr.op != "const" and dtype != expr.dtype == INT64 and is_size(expr):
        fits = [at_most(const(low), expr), at_most(expr, const(min(high, 2**63 - 1)))]
        recorder().require(
            all_of(fits),
            f"a size or an int argument does not fit in {dtype}. Widen it with astype.",
        )
