"""The dtypes, and the values at which arithmetic on them goes wrong."""

import ml_dtypes
import numpy as np

SIGNED = tuple(map(np.dtype, ["int8", "int16", "int32", "int64"]))
UNSIGNED = tuple(map(np.dtype, ["uint8", "uint16", "uint32", "uint64"]))
HALVES = (np.dtype("float16"), np.dtype(ml_dtypes.bfloat16))
FLOATS = (*HALVES, np.dtype("float32"), np.dtype("float64"))
BOOL = np.dtype("bool")
DTYPES = (BOOL, *SIGNED, *UNSIGNED, *FLOATS)


def edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        extremes = [info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
        ordinary = [0, 0.1, 0.5, 1, 1 + float(info.eps), 1.5, 2, 2.5, 3, 7, 1000]
        positive = np.array([*ordinary, *map(float, extremes)]).astype(dtype)
        return np.concatenate([positive, -positive])
    info = np.iinfo(dtype)
    counts = [info.bits - 1, info.bits, info.bits + 1, 31, 32, 63, 64]
    values = [0, 1, 2, 3, 7, *counts, info.max // 2 + 1, info.max - 1, info.max]
    negative = [-1, -2, -7, info.min + 1, info.min] if info.min else []
    return np.array([*values, *negative], dtype)


def all_pairs(values):
    """Two rows."""
    return np.stack(np.meshgrid(values, values)).reshape(2, -1)


def differing(got, want, signed_zeros=True):
    """The positions at which the two differ, taking all NaNs as one."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.dtype not in FLOATS:
        return np.flatnonzero(got != want)
    got, want = got.astype(np.float64), want.astype(np.float64)
    same = (got == want) & ((np.signbit(got) == np.signbit(want)) | (not signed_zeros))
    return np.flatnonzero(~(same | (np.isnan(got) & np.isnan(want))))
