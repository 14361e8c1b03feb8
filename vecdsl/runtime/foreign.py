"""Find the memory of an array that lies on a GPU, and the stream on which its owner works."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vecdsl.errors import TargetError, located
from vecdsl.lang.dtypes import BY_NAME, IN_NUMPY, DType
from vecdsl.runtime import dlpack
from vecdsl.runtime.arrays import (
    REFUSALS,
    refusal,
    refuse_negation,
    refuse_unexportable,
    without_memory,
)
from vecdsl.runtime.cuda.card import card
from vecdsl.runtime.cuda.driver import driver
from vecdsl.runtime.device_array import DeviceArray
from vecdsl.runtime.devices import OUR_STREAM, UNKNOWN_STREAM
from vecdsl.runtime.views import Geometry, View, geometry

# The interface spells bfloat16 as any two bytes. A single byte may be given either order.
_BY_TYPESTR = {
    order + dtype.str[1:]: dtype
    for dtype in IN_NUMPY
    for order in ("|<>" if dtype.itemsize == 1 else "<")
}
_TYPES = f"The element types are {', '.join(BY_NAME)}, in the host's byte order."


def view_of(value: Any) -> View | None:
    """`value`'s own memory, or None if it is not an array on a GPU."""
    kind = type(value)
    if kind is DeviceArray:
        return value._view  # type: ignore[no-any-return]
    if kind is View:
        return value  # type: ignore[no-any-return]
    if kind is np.ndarray or kind is list:
        return None
    view = _foreign_view(value)
    if view and not view.address and view.geometry.nbytes:
        raise without_memory(value)
    return view


def _foreign_view(value: Any) -> View | None:
    refuse_negation(value)
    if (torch := sys.modules.get("torch")) and _is_plain_tensor(torch, type(value)):
        if not value.is_cuda:
            return None
        if view := _from_torch(torch, value):
            return view
    try:
        interface = getattr(value, "__cuda_array_interface__", None)
    except REFUSALS as error:
        if not hasattr(value, "__dlpack_device__"):
            raise refusal(value, str(error), "Convert it to a plain array.") from error
        interface = None
    # DLPack would drop a mask without a word, so this comes before the choice of a protocol.
    if interface and interface.get("mask") is not None:
        advice = "Pass its data and its mask as two arrays."
        raise refusal(value, "its mask would be ignored", advice)
    # Only from version 3 on does the interface tell of pending work.
    if interface and "stream" in interface and interface["typestr"] in _BY_TYPESTR:
        return _from_interface(value, interface, interface["stream"] or OUR_STREAM)
    if _is_on_cuda(value):
        return _from_dlpack(value)
    return _from_interface(value, interface, UNKNOWN_STREAM) if interface else None


def _from_interface(value: Any, interface: Mapping[str, Any], stream: int) -> View:
    dtype, strides = _BY_TYPESTR.get(interface["typestr"]), interface.get("strides")
    if dtype is None:
        raise refusal(value, f"it holds dtype {interface['typestr']}", _TYPES)
    address, is_read_only = interface["data"]
    where = geometry(tuple(interface["shape"]), None if strides is None else tuple(strides), dtype)
    if not where.nbytes:
        # Its address tells no card: it is 0, or before version 2 anything. So its stream may be
        # another card's, and there is no work on its elements to wait for.
        return View(card(), 0, where, value, OUR_STREAM, not is_read_only)
    address = int(address or 0)
    device = card(driver().ordinal_of(address))
    # Libraries that name a stream use the primary context. pycuda names none.
    if not interface.get("stream") and driver().context_of(address) not in (None, device.context):
        advice = "Import `pycuda.autoprimaryctx` in place of `pycuda.autoinit`."
        cause = f"this {type(value).__name__} is not in its GPU's primary context"
        raise TargetError(located(f"{cause}, where kernels run.\n  {advice}"))
    return View(device, address, where, value, stream, not is_read_only)


def _is_on_cuda(value: Any) -> bool:
    try:
        return value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    except (AttributeError, *REFUSALS):
        return False


def _from_dlpack(value: Any) -> View:
    """An exporter does not tell its stream. No stream means ours, and TensorFlow takes no other."""
    refuse_unexportable(value)
    try:
        try:
            capsule = value.__dlpack__(stream=None, max_version=dlpack.VERSION)
        except TypeError:
            capsule = value.__dlpack__(stream=None)
    except REFUSALS as error:
        raise refusal(value, str(error), "Convert it to a plain array.") from error
    tensor = dlpack.tensor_in(capsule)
    if tensor is None:
        raise refusal(value, "its version of DLPack is not known", "Upgrade vecdsl.")
    dtype, rank = dlpack.dtype_of(tensor), tensor.ndim
    if dtype is None:
        raise refusal(value, f"it holds DLPack's type {tensor.code} of {tensor.bits} bits", _TYPES)
    steps = tuple(tensor.strides[:rank]) if tensor.strides else None
    where = _counted_in_elements(tuple(tensor.shape[:rank]), steps, dtype)
    address, is_writeable = tensor.data + tensor.byte_offset, dlpack.is_writeable(capsule)
    # Managed memory has the number 0, whichever card it was allocated for.
    is_managed = tensor.device_type == dlpack.CUDA_MANAGED
    device = card(driver().ordinal_of(address) if is_managed else tensor.device_id)
    return View(device, address, where, capsule, UNKNOWN_STREAM, is_writeable)


def _is_plain_tensor(torch: Any, kind: type) -> bool:
    """Another subclass may keep its elements elsewhere. `torch` may be only partly imported."""
    parameter = getattr(getattr(torch, "nn", None), "Parameter", None)
    return kind is getattr(torch, "Tensor", None) or kind is parameter


def _from_torch(torch: Any, tensor: Any) -> View | None:
    """Neither protocol tells PyTorch's stream, and each takes longer there than a launch."""
    if tensor.requires_grad or tensor.layout is not torch.strided:
        return None
    where = _torch_geometry(tensor.shape, tensor.stride(), tensor.dtype)
    if where is None:
        return None
    ordinal = tensor.get_device()
    return View(card(ordinal), tensor.data_ptr(), where, tensor, _torch_streams(torch)(ordinal))


@functools.lru_cache(1024)
def _torch_geometry(shape: Any, steps: tuple[int, ...], dtype: Any) -> Geometry | None:
    ours = BY_NAME.get(str(dtype).removeprefix("torch."))
    return None if ours is None else _counted_in_elements(tuple(shape), steps, ours)


@functools.cache
def _torch_streams(torch: Any) -> Callable[[int], int]:
    """What gives a card's current stream. The private function is the one that Triton calls."""
    public = lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream
    return getattr(torch._C, "_cuda_getCurrentRawStream", public)


def _counted_in_elements(
    shape: tuple[int, ...], steps: tuple[int, ...] | None, dtype: DType
) -> Geometry:
    strides = None if steps is None else tuple(step * dtype.itemsize for step in steps)
    return geometry(shape, strides, dtype)
