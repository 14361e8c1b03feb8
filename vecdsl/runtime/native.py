"""The runtime's own machine code, the thread pool and the call entry, loaded once a process."""

import ctypes
import functools
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from llvmlite import ir
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from vecdsl import forking
from vecdsl.errors import TargetError, located
from vecdsl.lower.llvm.codegen import object_code
from vecdsl.runtime import cache
from vecdsl.runtime.capsules import capsule_pointer
from vecdsl.runtime.entry_ir import define_entry
from vecdsl.runtime.loader import Library
from vecdsl.runtime.temporaries_ir import STAND_INS, define_temporaries
from vecdsl.runtime.threads_ir import define_pool
from vecdsl.target import Machine, host

# Places in NumPy's table of C functions, which are fixed for all of NumPy 2.
NUMPY_FUNCTIONS = {
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
}

_T = TypeVar("_T")

# Held while anything is compiled, so that a fork never catches the compiler half way.
LOCK = forking.lock()


def once(create: Callable[[], _T]) -> Callable[[], _T]:
    """`functools.cache`, except that other threads and forks wait for a call in progress."""
    cached = functools.cache(create)

    @functools.wraps(create)
    def get() -> _T:
        with LOCK:
            return cached()

    return get


@once
def library() -> Library:
    return permanent("runtime", _define_runtime, _numpy_functions())


def kernel_library(code: bytes) -> Library:
    """A kernel's code, whose large temporaries are kept from one call to the next."""
    return Library(code, {name: library().address(own) for name, own in STAND_INS.items()})


def permanent(
    name: str, define: Callable[[ir.Module, Machine], None], imports: Mapping[str, int]
) -> Library:
    """The functions that `define` writes, loaded for as long as the process lasts."""
    machine = host()
    if machine.architecture not in ("x86_64", "aarch64") or object.__basicsize__ != 16:
        raise TargetError(
            located(
                f"cannot run kernels in Python {sys.version} on {machine.triple}.\n"
                "  They need x86-64 or aarch64, and a build of CPython that has the GIL."
            )
        )
    key = cache.key(name, machine.triple, machine.cpu, machine.features)
    code = cache.get(key)
    if code is None:
        module = ir.Module(name)
        define(module, machine)
        # This is part of a user's first call, and the full pipeline makes the code no faster.
        code = object_code(str(module), machine, quick=True)
        cache.put(key, code)
    loaded = Library(code, imports)
    # Workers are still inside this code while the interpreter shuts down, so it is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))
    return loaded


def _define_runtime(module: ir.Module, machine: Machine) -> None:
    define_pool(module, machine.architecture)
    define_entry(module, machine.architecture)
    define_temporaries(module)


def _numpy_functions() -> dict[str, int]:
    address = capsule_pointer(_multiarray_umath._ARRAY_API, None)
    table = ctypes.cast(address, ctypes.POINTER(ctypes.c_size_t))
    return {name: table[place] for name, place in NUMPY_FUNCTIONS.items()}
