"""Load CUDA code into the context that TensorFlow has made current.

This calls NVIDIA's driver directly, since native code launches by handle and pycuda hides them.
"""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from numpy.typing import NDArray

from vecdsl.errors import TargetError
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime import native
from vecdsl.target import Gpu
from vecdsl.tf.native.records import DRIVER, FUNCTION, mirror

TABLE = mirror(DRIVER)()

_Function = mirror(FUNCTION)
_OUT_OF_MEMORY = 2
_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_BYTES_OPTIN = 75, 76, 16, 97
_MAX_DYNAMIC_SHARED_BYTES = 8


@native.once
def connect() -> ctypes.CDLL:
    """Fill in `TABLE`, from the driver that TensorFlow has loaded and initialized."""
    library = ctypes.CDLL("libcuda.so.1")
    for name in DRIVER.fields:
        setattr(TABLE, name, ctypes.cast(library[name], c_void_p).value)
    return library


def failure(result: int) -> Exception:
    """What to raise for a `CUresult`."""
    text = c_char_p()
    connect().cuGetErrorString(result, byref(text))
    cause = text.value.decode() if text.value else f"number {result}"
    if result == _OUT_OF_MEMORY:
        way_out = "Leave some outside TensorFlow's pool, with `set_memory_growth`."
        return MemoryError(f"the GPU's memory is full: {cause}.\n  {way_out}")
    way_out = "Unset VECDSL_TF_GPU to run the op on the CPU."
    return TargetError(f"the CUDA driver reports an error: {cause}.\n  {way_out}")


def current_context() -> int:
    return _answer(c_size_t, "cuCtxGetCurrent")


def current_gpu() -> Gpu:
    device = _answer(c_int, "cuCtxGetDevice")
    major, minor, cores, shared_bytes = (
        _answer(c_int, "cuDeviceGetAttribute", name, device)
        for name in (_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_BYTES_OPTIN)
    )
    return Gpu(f"sm_{major}{minor}", cores, shared_bytes)


class Module:
    """A cubin and its constants on the card, with the two arrays that a `GPU_CODE` points at."""

    def __init__(
        self, cubin: bytes, functions: Sequence[DeviceFunction], constants: Sequence[NDArray[Any]]
    ) -> None:
        self._held: list[tuple[str, int]] = []
        weakref.finalize(self, _give_back, connect(), current_context(), self._held).atexit = False
        module = self._acquire("cuModuleLoadData", "cuModuleUnload", cubin) if functions else 0
        self.functions = (_Function * len(functions))(*[_found(module, x) for x in functions])
        self.constants = (c_size_t * len(constants))(*map(self._uploaded, constants))
        if constants:
            # An upload may return before it is complete, and TensorFlow's stream would not wait.
            _call("cuCtxSynchronize")

    def _acquire(self, name: str, opposite: str, argument: object) -> int:
        handle = _answer(c_size_t, name, argument)
        self._held.append((opposite, handle))
        return handle

    def _uploaded(self, constant: NDArray[Any]) -> int:
        address = self._acquire("cuMemAlloc_v2", "cuMemFree_v2", c_size_t(constant.nbytes or 1))
        if data := constant.tobytes():
            _call("cuMemcpyHtoD_v2", c_size_t(address), data, c_size_t(len(data)))
        return address


def _found(module: int, function: DeviceFunction) -> ctypes.Structure:
    handle = _answer(c_size_t, "cuModuleGetFunction", c_size_t(module), function.name.encode())
    if size := function.dynamic_bytes:
        # A block gets more than 48 KB, its static arrays included, only if it asks.
        _call("cuFuncSetAttribute", c_size_t(handle), _MAX_DYNAMIC_SHARED_BYTES, size)
    return _Function(handle, 8 * function.parameters, function.threads, size)


def _give_back(library: ctypes.CDLL, context: int, held: Sequence[tuple[str, int]]) -> None:
    """This runs on any thread, while launches may be pending. It has no one to tell of a fault."""
    if library.cuCtxPushCurrent_v2(c_size_t(context)):
        return
    library.cuCtxSynchronize()
    for name, handle in held:
        library[name](c_size_t(handle))
    library.cuCtxPopCurrent_v2(byref(c_void_p()))


def _call(name: str, *arguments: object) -> None:
    if result := getattr(connect(), name)(*arguments):
        raise failure(result)


def _answer(kind: type[c_int | c_size_t], name: str, *arguments: object) -> int:
    """Call a function whose first parameter is where it writes."""
    answer = kind()
    _call(name, byref(answer), *arguments)
    return answer.value
