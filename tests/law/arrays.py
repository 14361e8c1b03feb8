"""The arrays that cases pass: their values, their strides, and guard pages around them."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lower.fenced import fenced

# Each is the text of an array, with other strides or another address, made from a dense one.
LAYOUTS = (
    "np.asfortranarray({})",
    "{}[::-1]",
    "{}[..., ::-1]",
    "np.repeat({}, 2, axis=-1)[..., ::2]",
    "np.repeat({}, 3, axis=0)[1::3]",
    "np.repeat({}, 3, axis=-1)[..., ::-3]",
    "arrays.padded({})",
    "arrays.unaligned({})",
    "arrays.in_records({})",
)
INPUT_LAYOUTS = (*LAYOUTS, "arrays.broadcast({})", "arrays.swapped({})")

_BLANK = 77


def data(seed, shape, dtype, low, high):
    return np.asarray(np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype))


def padded(array):
    wider = np.zeros([n + 3 for n in array.shape], array.dtype)
    inside = wider[(slice(1, -2),) * array.ndim]
    inside[...] = array
    return inside


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    moved[...] = array
    return moved


def in_records(array):
    """Its strides are no multiples of its element's size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def broadcast(array):
    return np.broadcast_to(array[:1], array.shape)


def swapped(array):
    return array.astype(array.dtype.newbyteorder()) if array.dtype.kind in "iuf" else array


def restrided(array, dtype):
    """Of a narrower `dtype`, with the same strides in elements, as far as those are whole."""
    size, old = np.dtype(dtype).itemsize, array.itemsize
    if not array.size or any(stride % old for stride in array.strides):
        return array.astype(dtype)
    low, high = byte_bounds(array)
    strides = [stride // old * size for stride in array.strides]
    offset = (array.ctypes.data - low) // old * size
    found = np.ndarray(array.shape, dtype, bytearray(high - low), offset, strides)
    found[...] = array.astype(dtype)
    return found


def dense(argument):
    if not isinstance(argument, np.ndarray):
        return argument
    return np.array(argument, argument.dtype.newbyteorder("="), order="C")


class Guarded:
    """`array` has the strides of `like`, and its `side`, start or end, touches a forbidden page."""

    def __init__(self, like, side):
        low, high = byte_bounds(like) if like.size else (like.ctypes.data,) * 2
        # An unaligned array stays so, at the price of a few bytes between it and the page.
        skew = low % like.itemsize
        room = np.full(high - low + like.itemsize * bool(skew), _BLANK, np.uint8)
        self._bytes = fenced(room, side)
        offset, strides = like.ctypes.data - low + skew, like.strides if like.size else None
        self.array = np.ndarray(like.shape, like.dtype, self._bytes, offset, strides)

    def is_blank(self):
        return bool((self._bytes == _BLANK).all())

    def taken(self):
        """A copy of the array, which is left blank."""
        # NumPy would turn a blank bool into a 1.
        bits = self.array.view(f"u{self.array.itemsize}")
        found = bits.copy()
        bits[...] = int.from_bytes(bytes([_BLANK] * bits.itemsize), "little")
        return found.view(self.array.dtype)


def guarded(argument, side):
    """A copy of an argument against a guard page."""
    if not isinstance(argument, np.ndarray):
        return argument
    copy = Guarded(argument, side).array
    copy[...] = argument
    return copy
