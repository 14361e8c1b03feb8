"""Reach NVIDIA's driver: through pycuda, and directly for what pycuda lacks."""

import ctypes
import functools
import importlib
import os
from typing import Any

from vecdsl.errors import TargetError, located
from vecdsl.runtime import native

_ADDRESS, _INT = ctypes.c_void_p, ctypes.c_int
_PARAMETERS = {
    "cuGetErrorString": (_INT, ctypes.POINTER(ctypes.c_char_p)),
    "cuPointerGetAttribute": (_ADDRESS, _INT, ctypes.c_uint64),
    "cuEventCreate": (ctypes.POINTER(_ADDRESS), ctypes.c_uint),
    "cuEventRecord": (_ADDRESS, _ADDRESS),
    "cuStreamWaitEvent": (_ADDRESS, _ADDRESS, ctypes.c_uint),
}
_CONTEXT, _DEVICE_ORDINAL, _DISABLE_TIMING = 1, 9, 2
_ELSEWHERE = "Without a GPU, `.on('cuda-emulator')` runs the same code."


class Driver:
    """`pycuda` is the module `pycuda.driver`, which takes no stream that another library made."""

    def __init__(self) -> None:
        self._library, self.pycuda, self._process = _library(), _pycuda(), os.getpid()
        for name, parameters in _PARAMETERS.items():
            getattr(self._library, name).argtypes = parameters
        try:
            self.pycuda.init()
            self.cards: int = self.pycuda.Device.count()
        except self.pycuda.Error as error:
            way_out = f"Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. {_ELSEWHERE}"
            raise TargetError(located(f"CUDA finds no GPU: {error}.\n  {way_out}")) from error

    def ordinal_of(self, address: int) -> int:
        """Which card holds `address`."""
        if self.cards == 1 or not address:
            return 0
        ordinal = _INT()
        self._call("cuPointerGetAttribute", ctypes.byref(ordinal), _DEVICE_ORDINAL, address)
        return ordinal.value

    def context_of(self, address: int) -> int | None:
        """The context that allocated `address`. Memory from a stream's pool has none."""
        context = _ADDRESS()
        status = self._library.cuPointerGetAttribute(ctypes.byref(context), _CONTEXT, address)
        return None if status else context.value

    def new_event(self) -> ctypes.c_void_p:
        event = _ADDRESS()
        self._call("cuEventCreate", event, _DISABLE_TIMING)
        return event

    def order(self, first: int, then: int, event: ctypes.c_void_p) -> None:
        """Make the stream `then` wait for what the stream `first` has been given so far."""
        self._call("cuEventRecord", event, first)
        self._call("cuStreamWaitEvent", then, event, 0)

    def failure(self, cause: object) -> Exception:
        """What to raise for an error of the driver's."""
        if os.getpid() != self._process:
            way_out = "Start workers with multiprocessing's 'spawn' method."
            return TargetError(located(f"CUDA cannot be used after a fork.\n  {way_out}"))
        if isinstance(cause, self.pycuda.MemoryError):
            return MemoryError(located(f"the GPU's memory is full: {cause}."))
        return TargetError(located(f"the CUDA driver reports an error: {cause}."))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(status, text)
            raise self.failure(f"{name} failed: {text.value.decode() if text.value else status}")


@functools.cache  # A warm call must not wait for the lock, which is held during a compilation.
@native.once
def driver() -> Driver:
    return Driver()


def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        way_out = f"Install NVIDIA's driver, release 580 or later. {_ELSEWHERE}"
        raise TargetError(located(f"there is no CUDA driver: {error}.\n  {way_out}")) from None


def _pycuda() -> Any:
    try:
        return importlib.import_module("pycuda.driver")
    except ImportError as error:
        way_out = "Install it with `pip install 'vecdsl[cuda]'`, which needs the CUDA toolkit."
        raise TargetError(located(f"a GPU needs pycuda: {error}.\n  {way_out}")) from error
