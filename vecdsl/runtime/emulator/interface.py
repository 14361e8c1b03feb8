"""Loading compiled libraries, and the runtime's C interface, which `native/runtime.cpp` defines."""

import ctypes
import enum
import functools
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p

from vecdsl.errors import TargetError, located
from vecdsl.runtime.emulator import toolchain


class Status(enum.IntEnum):
    OK = 0
    FAULT = 1
    NO_MEMORY = 2


class SharedArray(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("from_anchor", c_int64), ("size", c_int64))


class Launch(ctypes.Structure):
    _fields_ = (
        ("module", c_void_p),
        ("entry", c_void_p),
        ("parameters", c_char_p),
        ("arrays", POINTER(SharedArray)),
        ("report", c_void_p),
        *((name, c_int64) for name in ("parameter_count", "array_count", "report_size")),
        *((name, c_int64) for name in ("threads", "dynamic_bytes", "x", "y", "z")),
    )


_SIGNATURES = {
    "vecdsl_allocate": (c_void_p, [c_size_t]),
    "vecdsl_release": (None, [c_void_p]),
    "vecdsl_copy": (c_int, [c_void_p, c_void_p, c_size_t, c_void_p]),
    "vecdsl_launch": (c_int, [POINTER(Launch)]),
}


@functools.cache
def runtime() -> ctypes.CDLL:
    open_library(toolchain.runtime_library())
    # Two threads may each have loaded a copy. The name gives all of them the one that kernels use.
    library = ctypes.CDLL(toolchain.RUNTIME_NAME)
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def open_library(content: bytes) -> ctypes.CDLL:
    with toolchain.folder_of({"library.so": content}) as folder:
        try:
            return ctypes.CDLL(str(folder / "library.so"))
        except OSError as error:
            raise TargetError(located(f"the CUDA emulator cannot load {error}")) from None


def close_library(library: ctypes.CDLL) -> None:
    # This keeps the GIL, as `dlopen` does, so that no thread forks while the loader is at work.
    ctypes.pythonapi.dlclose(c_void_p(library._handle))
