"""The structs of dlpack.h as they lie in a capsule, and its element types."""

import ctypes
from typing import Any

from numpy.typing import NDArray

from vecdsl.lang.dtypes import BY_NAME, IN_NUMPY, DType
from vecdsl.runtime.capsules import capsule_name, capsule_pointer

CPU, CUDA, CUDA_HOST, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 11, 13
INT, UINT, FLOAT, BFLOAT, BOOL = 0, 1, 2, 4, 6
VERSION = (1, 0)

_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"i": INT, "u": UINT, "f": FLOAT, "V": BFLOAT, "b": BOOL}
_DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize, 1): dtype for dtype in IN_NUMPY}


class Tensor(ctypes.Structure):
    """Strides count elements, and may be null for a C-contiguous tensor."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def tensor_in(capsule: Any) -> Tensor | None:
    """It is valid for as long as `capsule` lives, and is None unless that is one we can read."""
    if capsule_name(capsule) == b"dltensor":
        return Tensor.from_address(capsule_pointer(capsule, b"dltensor"))
    versioned = _versioned(capsule)
    return versioned.tensor if versioned and versioned.major == VERSION[0] else None


def dtype_of(tensor: Tensor) -> DType | None:
    key = tensor.code, tensor.bits, tensor.lanes
    return BY_NAME["bfloat16"] if key == (BFLOAT, 16, 1) else _DTYPES.get(key)


def export(
    bits: NDArray[Any],
    dtype: DType,
    device: tuple[int, int],
    version: tuple[int, int] | None,
    is_copy: bool,
) -> Any:
    """A capsule of at most `version` for the memory at which `bits` points, on `device`.

    It is NumPy's, relabelled, and so has a deleter that any thread may call.
    """
    try:
        capsule = bits.__dlpack__(max_version=version)
    except TypeError:  # NumPy 2.0 has no versions.
        capsule = bits.__dlpack__()
    tensor = tensor_in(capsule)
    assert tensor is not None
    tensor.data, tensor.code = tensor.data if bits.size else 0, _CODES[dtype.kind]
    tensor.device_type, tensor.device_id = device
    if is_copy and (versioned := _versioned(capsule)):
        versioned.flags |= _IS_COPIED
    return capsule


def is_writeable(capsule: Any) -> bool:
    """Whether writes are allowed and reach the exporter's array. Only a versioned one can say."""
    versioned = _versioned(capsule)
    return versioned is not None and not versioned.flags & (_READ_ONLY | _IS_COPIED)


def _versioned(capsule: Any) -> _Versioned | None:
    name = capsule_name(capsule)
    if name != b"dltensor_versioned":
        return None
    return _Versioned.from_address(capsule_pointer(capsule, name))
