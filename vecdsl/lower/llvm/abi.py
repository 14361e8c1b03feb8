"""The native interface of a compiled kernel, shared by every caller.

    int32 vecdsl_shapes(Array *arguments, int64 *extents)
    int32 vecdsl_run(Array *arguments, Runtime *runtime)

`arguments` holds the parameters that are not None, then the constants, then (for `vecdsl_run`)
the outputs. Strides are in bytes. A scalar's `data` points at an int64, a double or a one-byte
bool, and its other fields are not read.

The caller vouches for each array's type and rank, that its data is aligned to its element and in
native byte order, and that no output overlaps itself or another argument. Both functions check
everything else. `vecdsl_shapes` writes the outputs' extents one after another.

A kernel for a GPU has the same two functions, which run on the host. Its arrays' `data` is device
memory, and `runtime` is a `DEVICE_RUNTIME`. There a dense array must also start at a multiple of
16 bytes. When `vecdsl_run` returns, its launches may not have finished.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from llvmlite import ir

SHAPES_SYMBOL = "vecdsl_shapes"
RUN_SYMBOL = "vecdsl_run"

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()


class Status(IntEnum):
    DEVICE_FAULT = -1
    """A function of the `DEVICE_RUNTIME` failed. Whoever supplied it knows why."""
    OK = 0
    MISMATCH = 1
    """A size or a stride is not what this code was specialized for. Nothing was written."""
    WRONG_OUTPUT = 2
    """An output does not have the result's shape. Nothing was written."""
    NO_MEMORY = 3
    FIRST_FAILURE = 4
    """This and higher values number the kernel's own failures."""


@dataclass(frozen=True)
class Struct:
    """A C struct whose fields are reached by name."""

    fields: dict[str, ir.Type]

    @property
    def type(self) -> ir.LiteralStructType:
        return ir.LiteralStructType(self.fields.values())

    def address(self, builder: ir.IRBuilder, base: ir.Value, name: str, at: int = 0) -> ir.Value:
        """Where the field `name` of the `at`th struct after `base` lies."""
        path = [I64(at), I32(list(self.fields).index(name))]
        return builder.gep(base, path, source_etype=self.type)

    def load(self, builder: ir.IRBuilder, base: ir.Value, name: str, at: int = 0) -> ir.Value:
        return builder.load(self.address(builder, base, name, at), typ=self.fields[name])


ARRAY = Struct({"data": POINTER, "shape": POINTER, "strides": POINTER})
RUNTIME = Struct({"parallel_for": POINTER})

ENTRY = ir.FunctionType(I32, [POINTER, POINTER])

# int32 task(void *closure, int64 begin, int64 end) runs the iterations from begin up to end.
TASK = ir.FunctionType(I32, [POINTER, I64, I64])

# int32 parallel_for(Runtime *, task, void *closure, int64 count) covers 0 up to count, in any
# order and on any threads. It returns 0, or the status of a task that failed.
PARALLEL_FOR = ir.FunctionType(I32, [POINTER, POINTER, POINTER, I64])

# These act in order, as on one stream. Each gives a status, and one that is not 0 ends the call.
DEVICE_RUNTIME = Struct(dict.fromkeys(("launch", "allocate", "release", "fetch"), POINTER))

# int32 launch(Runtime *, int64 function, int64 x, int64 y, int64 z, int64 *parameters) starts the
# `function`th `DeviceFunction` on a grid that is not empty.
LAUNCH = ir.FunctionType(I32, [POINTER, I64, I64, I64, I64, POINTER])

# int32 allocate(Runtime *, int64 bytes, void **address) gives at least 1 byte, aligned to 16.
ALLOCATE = ir.FunctionType(I32, [POINTER, I64, POINTER])

# int32 release(Runtime *, void *address) is called for each allocation before the call ends.
RELEASE = ir.FunctionType(I32, [POINTER, POINTER])

# int32 fetch(Runtime *, void *to, void *address, int64 bytes) waits, and copies to the host.
FETCH = ir.FunctionType(I32, [POINTER, POINTER, POINTER, I64])


class DeviceFunction(NamedTuple):
    """An `extern "C" __global__` function with `parameters` parameters of 8 bytes each.

    A block is `threads` threads along x, with `dynamic_bytes` of dynamic shared memory.
    """

    name: str
    parameters: int
    threads: int
    dynamic_bytes: int
