"""A kernel for a GPU that follows the native interface, written without the compiler."""

import functools

import numpy as np
from llvmlite import ir

from vecdsl.lower.llvm import abi
from vecdsl.lower.llvm.abi import ARRAY, DEVICE_RUNTIME, I32, I64, POINTER, DeviceFunction, Status
from vecdsl.lower.llvm.codegen import object_code
from vecdsl.runtime.device_calls import DeviceCode
from vecdsl.runtime.loader import Library
from vecdsl.runtime.routine import NULL, Routine
from vecdsl.runtime.signature import ArraySlot
from vecdsl.target import host

SOURCE = """
extern "C" __global__ void add(long long *out, const long long *x, long long *last, long long k) {
  out[blockIdx.x] = x[blockIdx.x] + k;
  if (blockIdx.x == gridDim.x - 1) *last = out[blockIdx.x];
}
"""
ADD = DeviceFunction("add", 4, 1, 0)
OUTPUTS = (ArraySlot(np.dtype(np.int64), 1),)


def adding_code(device, source=SOURCE):
    """`out = x + k` for a dense int64 `x`. It fails if the last element of `out` is negative."""
    return DeviceCode(Library(_host_code()), device, source, [ADD], ())


@functools.cache
def _host_code():
    module = ir.Module()
    b = Routine(module, abi.SHAPES_SYMBOL, I32, abi.ENTRY.args, exported=True)
    b.store(b.load(b.record(ARRAY, b.parameters[0])["shape"], typ=I64), b.parameters[1])
    b.ret(I32(0))

    b = Routine(module, abi.RUN_SYMBOL, I32, abi.ENTRY.args, exported=True)
    arguments, runtime = b.parameters
    x, k, out = (b.record(ARRAY, arguments, I64(position)) for position in range(3))

    def ask(name, type, *values):
        return b.call_address(b.record(DEVICE_RUNTIME, runtime)[name], type, runtime, *values)

    last, fetched, parameters = b.variable(NULL), b.variable(I64(0)), b.stack(I64, 4)
    status = b.variable(ask("allocate", abi.ALLOCATE, I64(8), last.address))
    b.return_if(b.test(status.get(), "!=", 0), status.get())
    for at, word in enumerate((out["data"], x["data"], last.get(), b.load(k["data"], typ=POINTER))):
        b.element(POINTER, parameters, I64(at)).set(word)
    blocks = b.load(x["shape"], typ=I64)
    status.set(ask("launch", abi.LAUNCH, I64(0), blocks, I64(1), I64(1), parameters))
    with b.if_then(b.test(status.get(), "==", 0)):
        status.set(ask("fetch", abi.FETCH, fetched.address, last.get(), I64(8)))
    ask("release", abi.RELEASE, last.get())
    b.return_if(b.test(fetched.get(), "<", 0), I32(Status.FIRST_FAILURE.value))
    b.ret(status.get())
    return object_code(str(module), host())
