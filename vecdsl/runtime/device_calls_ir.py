"""The functions of an `abi.DEVICE_RUNTIME`, in LLVM IR. Each calls a Python function.

They need the GIL. One that fails leaves its exception set for the caller of `vecdsl_run`, where a
callback made by ctypes would swallow it, and so lose a launch to a KeyboardInterrupt.
"""

from llvmlite import ir

from vecdsl.lower.llvm import abi
from vecdsl.lower.llvm.abi import I32, I64, POINTER, Status, Struct
from vecdsl.runtime.routine import NULL, VOID, Record, Routine
from vecdsl.target import Machine

RUNTIME = Struct(
    abi.DEVICE_RUNTIME.fields
    | dict.fromkeys(("launchers", "parameter_bytes", "allocator", "releaser", "fetcher"), POINTER)
)


def define_device_runtime(module: ir.Module, machine: Machine) -> None:
    """Add `vecdsl_` and the name of each field of `abi.DEVICE_RUNTIME` to `module`."""
    for define in (_define_launch, _define_allocate, _define_release, _define_fetch):
        define(module)


def _define_launch(module: ir.Module) -> None:
    b, runtime, (function, x, y, z, parameters) = _begin(module, "launch", abi.LAUNCH)
    size = b.element(I64, runtime["parameter_bytes"], function).get()
    packed = b.call_c("PyBytes_FromStringAndSize", POINTER, parameters, size)
    launcher = b.call_c("PyTuple_GetItem", POINTER, runtime["launchers"], function)
    _finish(b, _call(b, launcher, "(LLL)N", x, y, z, packed))


def _define_allocate(module: ir.Module) -> None:
    b, runtime, (size, address) = _begin(module, "allocate", abi.ALLOCATE)
    result = _call(b, runtime["allocator"], "L", size)
    with b.if_then(b.test(result, "!=", NULL)):
        b.store(b.call_c("PyLong_AsVoidPtr", POINTER, result), address)
    _finish(b, result)


def _define_release(module: ir.Module) -> None:
    """This one is also called after a failure, whose exception it must keep."""
    b, runtime, (address,) = _begin(module, "release", abi.RELEASE)
    parts = [b.variable(NULL) for _ in range(3)]
    b.call_c("PyErr_Fetch", VOID, *[part.address for part in parts])
    result = _call(b, runtime["releaser"], "K", address)
    with b.if_then(b.test(parts[0].get(), "!=", NULL)):
        b.call_c("PyErr_Restore", VOID, *[part.get() for part in parts])
    _finish(b, result)


def _define_fetch(module: ir.Module) -> None:
    b, runtime, arguments = _begin(module, "fetch", abi.FETCH)
    _finish(b, _call(b, runtime["fetcher"], "KKL", *arguments))


def _begin(
    module: ir.Module, name: str, type: ir.FunctionType
) -> tuple[Routine, Record, list[ir.Value]]:
    b = Routine(module, f"vecdsl_{name}", type.return_type, type.args, exported=True)
    runtime, *others = b.parameters
    if type is not abi.RELEASE:
        # The caller goes on after a release that was interrupted, and Python must not run then.
        has_failed = b.test(b.call_c("PyErr_Occurred", POINTER), "!=", NULL)
        b.return_if(has_failed, I32(Status.DEVICE_FAULT.value))
    return b, b.record(RUNTIME, runtime), others


def _call(b: Routine, function: ir.Value, format: str, *arguments: ir.Value) -> ir.Value:
    return b.call_c("PyObject_CallFunction", POINTER, function, b.text(format), *arguments, fixed=2)


def _finish(b: Routine, result: ir.Value) -> None:
    b.return_if(b.test(result, "==", NULL), I32(Status.DEVICE_FAULT.value))
    b.call_c("Py_DecRef", VOID, result)
    b.ret(I32(Status.OK.value))
