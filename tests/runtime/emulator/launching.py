"""Run the body of a CUDA function on the emulator, with NumPy arrays for its pointers."""

import functools
import struct

import numpy as np
import pytest

from vecdsl.errors import TargetError
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.emulator import emulator

TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}

PRELUDE = """
namespace vd {
template <typename T, int N> struct alignas(sizeof(T) * N) pack { T v[N]; };
template <int N, typename T> __device__ __forceinline__ pack<T, N> load(const T *at) {
    return *reinterpret_cast<const pack<T, N> *>(at);
}
template <int N, typename T> __device__ __forceinline__ void store(T *at, pack<T, N> value) {
    *reinterpret_cast<pack<T, N> *>(at) = value;
}
__device__ __forceinline__ void add_byte(unsigned char *at, unsigned value) {
    unsigned *word = (unsigned *)((unsigned long long)at & ~3ull);
    unsigned shift = 8 * ((unsigned long long)at & 3), seen = *(volatile unsigned *)word, old;
    do {
        old = seen;
        unsigned sum = ((old >> shift) + value) & 255;
        seen = atomicCAS(word, old, (old & ~(255u << shift)) | sum << shift);
    } while (seen != old);
}
__device__ __forceinline__ void wait() { __syncthreads(); }
}
extern __shared__ __align__(16) unsigned char vd_shared[];
"""


def run(body, *, threads=64, grid=(1, 1, 1), dynamic_bytes=0, prelude=PRELUDE, **arguments):
    """`t` is the thread and `b` the block along x. Arrays are updated, and the last is given.

    An array that is not writeable is `const`.
    """
    parameters = ", ".join(f"{_type(value)} {name}" for name, value in arguments.items())
    source = (
        f'{prelude}extern "C" __global__ void __launch_bounds__(1024) subject({parameters}) {{\n'
        f"const int t = threadIdx.x, b = blockIdx.x;\n{body}\n}}\n"
    )
    launch = _loaded(source, DeviceFunction("subject", len(arguments), threads, dynamic_bytes))
    device, copies, words = emulator(), [], b""
    for value in arguments.values():
        if isinstance(value, np.ndarray):
            memory = device.allocate(value.nbytes)
            device.upload(memory.address, value)
            copies.append((value, memory))
            value = memory.address
        words += struct.pack("d" if isinstance(value, float) else "q", value)
    launch(grid, words)
    for array, memory in copies:
        if array.flags.writeable:
            device.download(array, memory.address)
    return copies[-1][0] if copies else None


def fault(body, **arguments):
    """The report of the fault in `body`, on one line."""
    with pytest.raises(TargetError) as raised:
        run(body, **arguments)
    return " ".join(str(raised.value).split())


def ints(count=64):
    return np.zeros(count, np.int32)


def constant(array):
    array.flags.writeable = False
    return array


@functools.lru_cache(maxsize=4)
def _loaded(source, function):
    return emulator().load(source, [function])[0]


def _type(value):
    if isinstance(value, np.ndarray):
        return f"{'' if value.flags.writeable else 'const '}{TYPES[value.dtype.name]} *__restrict__"
    return "double" if isinstance(value, float) else "long long"
