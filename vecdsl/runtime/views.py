"""Arrays in a device's memory, whoever owns them, and copies to and from the host."""

import ctypes
import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vecdsl.errors import located
from vecdsl.lang.dtypes import DType
from vecdsl.lower.variant import DENSE, Layout
from vecdsl.runtime.arrays import strided_layout
from vecdsl.runtime.cuda.card import Card
from vecdsl.runtime.devices import ORDERED_STREAMS, OUR_STREAM, Device
from vecdsl.target import Gpu

# Up to this many bytes for each that is used, a copy with its gaps is faster than closing them.
_MOST_SPARSITY = 2


class Geometry:
    """Where an array's elements lie: from `low` up to `high` bytes after the first one.

    `geometry` gives the same object for the same arguments, so it makes a cheap key.
    """

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> None:
        # Some libraries count in NumPy's integers, which could overflow.
        shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
        self.shape, self.dtype = shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        dense = _dense_strides(shape, dtype)
        axes = zip(shape, strides, dense, strict=True)
        self.strides = tuple(own if n > 1 and self.nbytes else usual for n, own, usual in axes)
        self.is_dense = self.strides == dense
        reaches = [(n - 1) * stride for n, stride in zip(shape, self.strides, strict=True)]
        self.low = sum(min(reach, 0) for reach in reaches) if self.nbytes else 0
        self.high = sum(max(reach, 0) for reach in reaches) + dtype.itemsize if self.nbytes else 0
        self._words = (ctypes.c_int64 * (2 * len(shape)))(*shape, *self.strides)
        self.shape_address = ctypes.addressof(self._words)
        self.strides_address = self.shape_address + 8 * len(shape)


@functools.lru_cache(1024)
def geometry(shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: DType) -> Geometry:
    """`strides` are in bytes, or None for a C-contiguous array."""
    return Geometry(shape, _dense_strides(shape, dtype) if strides is None else strides, dtype)


class View:
    """`owner` keeps the memory alive, and works on it in `stream`."""

    __slots__ = ("address", "device", "geometry", "owner", "stream", "writeable")

    def __init__(
        self,
        device: Device,
        address: int,
        geometry: Geometry,
        owner: Any,
        stream: int = OUR_STREAM,
        writeable: bool = True,
    ) -> None:
        self.device, self.geometry, self.owner = device, geometry, owner
        self.address = address if geometry.nbytes else 0
        self.stream, self.writeable = stream, writeable

    @classmethod
    def empty(cls, device: Device, geometry: Geometry) -> Self:
        size = geometry.high - geometry.low
        if size >= 2**63:
            raise MemoryError(located("the kernel's result would take 2**63 bytes or more"))
        memory = device.allocate(size or 1)
        return cls(device, memory.address - geometry.low, geometry, memory)

    @classmethod
    def uploaded(cls, device: Device, array: NDArray[Any]) -> Self:
        """A copy of `array`. It has the same strides, unless they leave wide gaps."""
        where = geometry(array.shape, array.strides, array.dtype)
        if where.high - where.low > _MOST_SPARSITY * where.nbytes:
            return cls.uploaded(device, array.copy())
        view = cls.empty(device, where)
        if where.nbytes:
            span = geometry((where.high - where.low,), None, np.dtype(np.uint8))
            device.upload(view.address + where.low, at(array.ctypes.data + where.low, span, array))
        return view

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geometry.shape

    @property
    def ndim(self) -> int:
        return len(self.geometry.shape)

    @property
    def dtype(self) -> DType:
        return self.geometry.dtype

    @property
    def target(self) -> str:
        return "cuda" if isinstance(self.device, Card) else "cuda-emulator"

    @property
    def is_aligned(self) -> bool:
        """Whether every element lies at a multiple of its size."""
        return not any(n % self.dtype.itemsize for n in (self.address, *self.geometry.strides))

    @property
    def layout(self) -> Layout:
        """The most that code may assume of it."""
        if self.geometry.is_dense and not (self.ndim and self.address % Gpu.vector_bytes):
            return DENSE
        return strided_layout(self.shape, self.geometry.strides, self.dtype.itemsize)

    def on(self, device: Device) -> "View | None":
        """The same memory, if it lies on `device`. An empty array lies on every card."""
        if self.device == device:
            return self
        if self.geometry.nbytes or type(self.device) is not type(device):
            return None
        return View(device, 0, self.geometry, self.owner, OUR_STREAM, self.writeable)

    def downloaded(self) -> NDArray[Any]:
        """An aligned copy on the host."""
        where = self.geometry
        if where.is_dense:
            span = array = np.empty(where.shape, where.dtype)
        else:
            span = np.empty(where.high - where.low, np.uint8)
            array = np.ndarray(where.shape, where.dtype, span, -where.low, where.strides)
        if span.size:
            with ordered_with(self.device, [self.stream]):
                self.device.download(span, self.address + where.low)
        return array if array.flags.aligned else array.copy()

    def copied(self) -> "View":
        """A copy on the same device."""
        where = self.geometry
        if not (isinstance(self.device, Card) and where.nbytes):
            return View.uploaded(self.device, self.downloaded())
        view = View.empty(self.device, where)
        with ordered_with(self.device, [self.stream]):
            size = where.high - where.low
            self.device.copy(view.address + where.low, self.address + where.low, size)
        return view

    def may_overlap(self, other: "View") -> bool:
        """Whether the spans of the two meet."""
        gap = other.address - self.address
        ours, theirs = self.geometry, other.geometry
        return ours.low < gap + theirs.high and gap + theirs.low < ours.high

    def outline(self) -> NDArray[Any]:
        """Unsigned integers at the same addresses, for NumPy to reason about. Never read them."""
        return at(self.address, self.geometry, self)


@contextmanager
def ordered_with(device: Device, streams: Iterable[int]) -> Iterator[None]:
    """Our work inside follows what `streams` have been given, and precedes what they will be."""
    foreign = set(streams).difference(ORDERED_STREAMS)
    if not (foreign and isinstance(device, Card)):
        yield
        return
    for stream in foreign:
        device.order(stream, OUR_STREAM)
    try:
        yield
    finally:
        for stream in foreign:
            device.order(OUR_STREAM, stream)


def at(address: int, where: Geometry, owner: object = None) -> NDArray[Any]:
    """The memory at `address`, as unsigned integers of the elements' size."""
    interface = {
        "version": 3,
        # NumPy refuses a null pointer, even for an empty array.
        "data": (address or Gpu.vector_bytes, False),
        "shape": where.shape,
        "strides": where.strides,
        "typestr": f"<u{where.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def _dense_strides(shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
