"""The arrays that a kernel leaves on a GPU, and how other libraries take them."""

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecdsl.errors import located
from vecdsl.lang.dtypes import DType, is_bfloat16
from vecdsl.runtime import dlpack
from vecdsl.runtime.cuda.card import Card, card
from vecdsl.runtime.devices import ORDERED_STREAMS, OUR_STREAM
from vecdsl.runtime.emulator import emulator
from vecdsl.runtime.views import View

_HOST, _NO_ORDERING = (dlpack.CPU, 0), -1
_ON_EMULATOR = "an array on the CUDA emulator cannot be shared. Copy it with `.numpy()`."


class DeviceArray:
    """A C-contiguous array on a GPU: what `vd.to_device` gives, and a kernel given such arrays.

    Other libraries share its memory through `__cuda_array_interface__` or DLPack.
    """

    __slots__ = ("__weakref__", "_view")

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._view.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The elements' type, as a NumPy dtype."""
        return self._view.dtype

    @property
    def target(self) -> str:
        """Where it lies: on "cuda" or on "cuda-emulator"."""
        return self._view.target

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, once the work that writes it is done."""
        return self._view.downloaded()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(located("an array on a GPU reaches NumPy only as a copy."))
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        return len(self._view.outline())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickled, (self.numpy(), self.target)

    def __copy__(self) -> "DeviceArray":
        return DeviceArray(self._view.copied())

    def __deepcopy__(self, _: object) -> "DeviceArray":
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.target}>"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not isinstance(self._view.device, Card):
            raise AttributeError(_ON_EMULATOR)
        if is_bfloat16(self.dtype):
            raise AttributeError("__cuda_array_interface__ has no bfloat16. Use DLPack.")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None,
            "typestr": self.dtype.str,
            "data": (self._view.address, False),
            "stream": OUR_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._card().ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) == _HOST:
            if copy is False:
                raise BufferError(located("an array on a GPU reaches the CPU only as a copy."))
            bits = self.numpy().view(f"u{self.dtype.itemsize}")
            return dlpack.export(bits, self.dtype, _HOST, max_version, is_copy=True)
        device, place = self._card(), self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            raise BufferError(located("it can be exported only to its own GPU or to the CPU."))
        view = self._view.copied() if copy else self._view
        outline = view.outline()
        if stream is not None and stream not in ORDERED_STREAMS:
            if stream != _NO_ORDERING:
                device.order(OUR_STREAM, stream)
            weakref.finalize(outline, device.expect_foreign_work).atexit = False
        return dlpack.export(outline, self.dtype, place, max_version, is_copy=bool(copy))

    def _card(self) -> Card:
        if not isinstance(self._view.device, Card):
            raise BufferError(located(_ON_EMULATOR))
        return self._view.device


def unpickled(array: NDArray[Any], target: str) -> DeviceArray:
    """Pickles refer to this function by its name."""
    return DeviceArray(View.uploaded(card() if target == "cuda" else emulator(), array))
