"""The pool of threads that runs parallel loops, and how large it is."""

import ctypes
import functools
import os

from vecdsl import target
from vecdsl.errors import TargetError, located
from vecdsl.runtime import native
from vecdsl.runtime.threads_ir import MAX_THREADS


@native.once
def runtime_address() -> int:
    """The `Runtime *` that this process's kernels share. The first call fixes its size."""
    return create_pool(thread_count(), fits_cpus=not _setting())


def create_pool(threads: int, fits_cpus: bool = False) -> int:
    """A `Runtime *` that runs loops on the caller and on `threads - 1` workers.

    The workers start with the first parallel loop, and last as long as the process. With
    `fits_cpus` they are fewer if affinity has narrowed by then, as it may in a forked child.
    """
    library = native.library()
    create = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_int32)
    reset = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(library.address("vecdsl_pool_reset"))
    pool: int | None = create(library.address("vecdsl_pool_create"))(threads, fits_cpus)
    if pool is None:
        raise MemoryError("cannot allocate the thread pool")
    os.register_at_fork(after_in_child=functools.partial(reset, pool))
    return pool


def thread_count() -> int:
    """VECDSL_NUM_THREADS, or else as many CPUs as affinity and container limits allow."""
    setting = _setting()
    if not setting:
        return min(target.usable_cpus(), MAX_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
        raise TargetError(
            located(
                f"VECDSL_NUM_THREADS is {setting!r}.\n"
                f"  Set it to a whole number from 1 to {MAX_THREADS}, or unset it to use every CPU."
            )
        )
    return int(setting)


def _setting() -> str:
    return os.environ.get("VECDSL_NUM_THREADS", "").strip()
