"""Turn the arrays that users hold into ones that compiled code can read."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecdsl.errors import DefinitionError, located
from vecdsl.lang.dtypes import BY_NAME, IN_NUMPY, is_bfloat16
from vecdsl.lower.variant import DENSE, Layout
from vecdsl.runtime import dlpack

_DTYPES = {dtype: dtype for dtype in IN_NUMPY}
_ADVICE = {
    "c": "Pass the real and imaginary parts as two arrays.",
    "O": "Every element must be a bool, a float or an integer that fits in 64 bits.",
}
_TYPES = f"The element types are {', '.join(BY_NAME)}."

_HOST_DEVICES = (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST)

# What other libraries raise for an array that they cannot export.
REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)

# Overlap is a knapsack problem. Only contrived strides need more steps than this.
_OVERLAP_STEPS = 1_000_000


def as_array(value: Any) -> NDArray[Any]:
    """`value` as a plain, aligned ndarray in native byte order, with a dtype of the language.

    It shares `value`'s memory unless that is misaligned, byte-swapped or not an array at all.
    """
    array = value if type(value) is np.ndarray else _converted(value)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    dtype = BY_NAME["bfloat16"] if is_bfloat16(native) else _DTYPES.get(native)
    if dtype is None:
        advice = _ADVICE.get(array.dtype.kind, _TYPES)
        kind = "strings" if array.dtype.kind in "STU" else f"dtype {array.dtype}"
        raise refusal(value, f"it holds {kind}", advice)
    # Each of these types is aligned to its size, so the flag covers odd strides too.
    return array if array.dtype.isnative and array.flags.aligned else array.astype(dtype)


def layout_of(array: NDArray[Any]) -> Layout:
    """The most that code may assume of `array`'s strides."""
    if array.flags.c_contiguous:
        return DENSE
    return strided_layout(array.shape, array.strides, array.itemsize)


def strided_layout(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Layout:
    """The same for an array that is not to count as dense."""
    axes = enumerate(zip(shape, strides, strict=True))
    unit = [axis for axis, (extent, stride) in axes if extent > 1 and stride == itemsize]
    return Layout(unit_axis=max(unit, default=None))


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two elements share a byte."""
    if array.flags.forc:
        return False
    # If two indices first differ on some axis, they can be shifted to make one 0 up to that axis.
    rests = (array[(0,) * axis] for axis in range(array.ndim))
    return any(overlap(rest[:1], rest[1:]) for rest in rests)


def overlap(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays share a byte. Strides too contrived to decide count as overlapping."""
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_STEPS))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _converted(value: Any) -> NDArray[Any]:
    masked = sys.modules.get("numpy.ma")  # slow to import, and loaded if the value is one
    if masked and isinstance(value, masked.MaskedArray):
        advice = "Pass `array.filled(value)`, or its data and its mask as two arrays."
        raise refusal(value, "its mask would be ignored", advice)
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        _require_host_memory(value)
        refuse_negation(value)
        refuse_unexportable(value)
        try:
            return _from_dlpack(value)
        except DefinitionError:
            raise
        except REFUSALS as error:
            if not hasattr(value, "__array__"):
                raise refusal(value, str(error), "Convert it to a NumPy array.") from error
    try:
        return np.asarray(value)
    except REFUSALS as error:
        if "inhomogeneous" in str(error):
            raise refusal(value, "it is ragged", "Pad its rows to one length.") from error
        advice = "Convert it to a NumPy array."
        if type(value).__module__.startswith(("tensorflow.", "keras.")):
            advice = "In a graph, call vecdsl.tf.op(kernel) or use a vecdsl.tf.KernelLayer."
        raise refusal(value, str(error), advice) from error


def _require_host_memory(value: Any) -> None:
    try:
        device, _ = value.__dlpack_device__()
    except (AttributeError, *REFUSALS):
        return  # NumPy checks the device again when it takes the tensor.
    if device not in _HOST_DEVICES:
        cause = f"it is not on the CPU (its DLPack device type is {int(device)})"
        raise refusal(value, cause, "Copy it to the CPU.")


def _from_dlpack(value: Any) -> NDArray[Any]:
    exporter = _ForNumpy(value)
    array = np.from_dlpack(exporter)
    return array.view(BY_NAME["bfloat16"]) if exporter.relabelled else array


class _ForNumpy:
    """A DLPack exporter that relabels bfloat16, which NumPy refuses, as uint16.

    It refuses a null pointer, for which NumPy would allocate memory and leave that unset.
    """

    def __init__(self, source: Any) -> None:
        self._source = source
        self.relabelled = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        tensor = dlpack.tensor_in(capsule)
        if tensor and not tensor.data and all(tensor.shape[: tensor.ndim]):
            raise without_memory(self._source)
        if tensor and (tensor.code, tensor.bits) == (dlpack.BFLOAT, 16):
            tensor.code, self.relabelled = dlpack.UINT, True
        return capsule


def refuse_negation(value: Any) -> None:
    """PyTorch negates some views lazily, and exports their memory as it is."""
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(value, tensor) and value.is_neg():
        raise refusal(value, "its memory holds its negation", "Pass `tensor.resolve_neg()`.")


def refuse_unexportable(value: Any) -> None:
    """TensorFlow ends the process if it is asked for the memory of strings or of handles."""
    tensor: Any = getattr(sys.modules.get("tensorflow"), "Tensor", ())
    if isinstance(value, tensor) and not (value.dtype.name in BY_NAME or value.dtype.is_complex):
        raise refusal(value, f"it holds dtype {value.dtype.name}", _TYPES)


def without_memory(value: Any) -> DefinitionError:
    return refusal(value, "it has a shape but no memory", "Pass a tensor that holds its elements.")


def refusal(value: Any, cause: str, advice: str) -> DefinitionError:
    subject = f"cannot use this {type(value).__name__} as an array"
    return DefinitionError(located(f"{subject}: {cause.rstrip('.')}.\n  {advice}"))
