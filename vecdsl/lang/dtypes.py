"""The element types, and the facts about them that every layer needs."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from vecdsl import forking

DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
# All but bfloat16.
IN_NUMPY = (BOOL, *SIGNED, *UNSIGNED, FLOAT16, FLOAT32, FLOAT64)


_IMPORTING = forking.lock()


class _ByName(Mapping[str, DType]):
    """Importing ml_dtypes can take most of a second, so that waits until bfloat16 is looked up."""

    def __init__(self) -> None:
        self._loaded = {dtype.name: dtype for dtype in IN_NUMPY}
        self._names = (*self._loaded, "bfloat16")

    def __getitem__(self, name: str) -> DType:
        if name == "bfloat16" and name not in self._loaded:
            with _IMPORTING:
                import ml_dtypes

            self._loaded[name] = np.dtype(ml_dtypes.bfloat16)
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


BY_NAME: Mapping[str, DType] = _ByName()


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    return FLOAT32 if is_half(dtype) else dtype


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of a bool or integer type."""
    if dtype.kind == "b":
        return 0, 1
    bits = 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)


def convert(value: Number, dtype: DType) -> Number:
    """`value` as a cast to `dtype` leaves it: integers wrap, floats saturate, NaN gives 0."""
    if dtype.kind == "b":
        return bool(value)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return float(np.asarray(value if abs(value) < 2**63 else float(value)).astype(dtype))
    low, high = limits(dtype)
    if isinstance(value, float):
        return 0 if value != value else int(min(max(value, low), high))
    return (int(value) - low) % (high - low + 1) + low
