"""Vector loads and stores on arrays that touch a page which cannot be accessed.

A stray access ends the process, so `test_memory` runs this in one of its own.
"""

import ctypes
import mmap

import numpy as np

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import open_sizes, scheduled

_PROT_NONE = 0


def fenced(array, side):
    """A copy of `array` whose `side`, "start" or "end", is at the edge of a forbidden page."""
    page = mmap.PAGESIZE
    room = (array.nbytes // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), _PROT_NONE) == 0
    start = page if side == "start" else page + room - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _map(length, element):
    return vd.kernel(
        lambda a: vd.func(length(a.shape[0]), lambda x: element(a, x, a.shape[0]), name="g")
    )


def _padded(mode):
    shifted = lambda a, x, n: vd.extend(a, mode)[x - 2] + vd.extend(a, mode)[x + 2]
    return _map(_all, shifted), lambda a: np.pad(a, 2, mode)[:-4] + np.pad(a, 2, mode)[4:]


def _all(n):
    return n


CASES = {
    "dense": (_map(_all, lambda a, x, n: a[x] + a[x]), lambda a: a + a),
    "reversed": (_map(_all, lambda a, x, n: a[n - 1 - x]), lambda a: a[::-1]),
    "every second": (_map(lambda n: (n + 1) // 2, lambda a, x, n: a[2 * x]), lambda a: a[::2]),
    "every third, backwards": (
        _map(lambda n: (n + 2) // 3, lambda a, x, n: a[n - 1 - 3 * x]),
        lambda a: a[::-3],
    ),
    "repeated": (_map(lambda n: 2 * n, lambda a, x, n: a[x // 2]), lambda a: a.repeat(2)),
    "gathered": (
        _map(_all, lambda a, x, n: vd.where(a[x] > 0, a[x * 7 % n], a[x])),
        lambda a: np.where(a > 0, a[np.arange(len(a)) * 7 % len(a)], a),
    ),
    "constant": _padded("constant"),
    "edge": _padded("edge"),
    "maximum": (vd.kernel(lambda a: vd.max(a.shape, lambda x: a[x], name="g")), np.max),
}


def check(name, dtype, sizes, exact=False):
    print(name, dtype, flush=True)
    kernel, numpy = CASES[name]
    kernel = scheduled(kernel, "g.vectorize('x', 16)")
    general = None if exact else kernel.compile(*open_sizes(data(1, dtype=dtype)))
    for n in sizes:
        a = data(n, dtype=dtype)
        want, compiled = np.asarray(numpy(a)), general or kernel.compile(a)
        for side in ("start", "end"):
            same(compiled(fenced(a, side), out=fenced(np.full_like(want, 77), side)), want)


def check_strided_results(dtype):
    kernel = scheduled(CASES["dense"][0], "g.vectorize('x', 16)")
    for step in (-1, 2, -3):
        print("results", dtype, step, flush=True)
        for n in (37, *range(2, 35)):
            a, want = data(n, dtype=dtype), np.full((n - 1) * abs(step) + 1, 77, dtype)
            want[::step] = a + a
            for side in ("start", "end"):
                whole = fenced(np.full_like(want, 77), side)
                kernel(a, out=whole[::step])
                same(whole, want)


def check_all():
    for name in CASES:
        check(name, "float32", range(1, 52))
        check(name, "int8", range(1, 52))
        check(name, "float64", [47], exact=True)
        check(name, "int8", [43], exact=True)
    check_strided_results("float32")
