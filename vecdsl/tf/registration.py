"""Tell TensorFlow of the op, its kernels, its XLA handler, its gradient and its vectorized form."""

import ctypes
from typing import Any

import tensorflow as tf
from llvmlite import ir

from vecdsl.runtime import native
from vecdsl.runtime.guest_ir import Guests
from vecdsl.runtime.loader import Library
from vecdsl.target import Machine
from vecdsl.tf import hooks, xla
from vecdsl.tf.applying import OP, USES_GPU
from vecdsl.tf.gradients import gradient
from vecdsl.tf.native import cuda, ffi
from vecdsl.tf.native.call_ir import RELEASE_SYMBOL, Calls
from vecdsl.tf.native.callbacks import Callbacks
from vecdsl.tf.native.executor_ir import COMPUTE_SYMBOL, CREATE_SYMBOL, define_cpu_kernel
from vecdsl.tf.native.gpu_ir import DRIVER_SYMBOL, define_gpu_kernel
from vecdsl.tf.native.gpu_node import GpuNode
from vecdsl.tf.native.handler_ir import REGISTER_SYMBOL, define_handler
from vecdsl.tf.native.node import CpuNode
from vecdsl.tf.native.records import mirror
from vecdsl.tf.vectorizing import vectorize

# Saved models depend on these, so they never change.
DEFINITION = {
    "Input": ["arguments: Tin"],
    "Output": ["results: Tout"],
    "Attr": ["Tin: list(type) >= 0", "Tout: list(type) >= 1", "program: string"],
}


@native.once
def register() -> Callbacks:
    # TensorFlow ends the process if a name is registered twice.
    if hooks.op_definition(OP) is not None:
        raise ImportError(
            f"the op {OP} is registered already, by another copy of vecdsl.tf "
            "or by an exported library. Restart Python, and import only one, before any library."
        )
    api = _c_call("XLA_FFI_GetApi")
    table = mirror(ffi.API).from_address(api)
    if (table.major, table.minor) != hooks.FFI_VERSION:
        raise hooks.unsupported(f"its XLA has version {table.major}.{table.minor} of the FFI")
    # In any other build, a device named GPU has no CUDA stream.
    if USES_GPU and not tf.test.is_built_with_cuda():
        raise ImportError(
            "VECDSL_TF_GPU is 1, but this TensorFlow was built without CUDA. "
            "Unset it, or install 'tensorflow[and-cuda]'."
        )

    callbacks = Callbacks("tensorflow", _define_for_cpu, CpuNode, {})
    library = callbacks.library
    if not ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(library.address(REGISTER_SYMBOL))(api):
        raise hooks.unsupported("its XLA refuses vecdsl's handler")
    _register_op()
    _register_kernel(b"CPU", library)
    if USES_GPU:
        imports = {DRIVER_SYMBOL: ctypes.addressof(cuda.TABLE)}
        on_gpu = Callbacks("tensorflow gpu", define_gpu_kernel, GpuNode, imports)
        _register_kernel(b"GPU", on_gpu.library)
    hooks.exempt_from_autograph("vecdsl")
    # TensorFlow has no rules for XLA's op. Ours leave a module that is not ours as it was.
    for name in OP, xla.OP:
        if name not in hooks.ops_with_gradients():
            tf.RegisterGradient(name)(gradient)
        hooks.vectorizers.setdefault(name, vectorize)
    return callbacks


def _define_for_cpu(module: ir.Module, machine: Machine) -> None:
    calls, guests = Calls(module), Guests(module, machine.architecture)
    define_cpu_kernel(module, calls, guests)
    define_handler(module, calls, guests)


def _register_op() -> None:
    definition = _c_call("TF_NewOpDefinitionBuilder", OP.encode())
    for part, specifications in DEFINITION.items():
        for each in specifications:
            _c_call(f"TF_OpDefinitionBuilderAdd{part}", definition, each.encode())
    # A shape function in C cannot read the program, so `applying` sets the shapes.
    unknown = hooks.ADDRESSES["TF_ShapeInferenceContextSetUnknownShape"]
    _c_call("TF_OpDefinitionBuilderSetShapeInferenceFunction", definition, unknown)
    _checked("TF_RegisterOpDefinition", definition)


def _register_kernel(device: bytes, library: Library) -> None:
    functions = map(library.address, (CREATE_SYMBOL, COMPUTE_SYMBOL, RELEASE_SYMBOL))
    kernel = _c_call("TF_NewKernelBuilder", OP.encode(), device, *functions)
    _checked("TF_RegisterKernelBuilder", OP.encode(), kernel)


def _c_call(name: str, *arguments: int | bytes, result: Any = ctypes.c_void_p) -> Any:
    """Call a function of TensorFlow's, all of whose parameters are pointers."""
    prototype = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * len(arguments))
    return prototype(hooks.ADDRESSES[name])(*arguments)


def _checked(name: str, *arguments: int | bytes) -> None:
    """The same, for one that takes a status last."""
    status = _c_call("TF_NewStatus")
    try:
        _c_call(name, *arguments, status)
        if _c_call("TF_GetCode", status, result=ctypes.c_int):
            message = _c_call("TF_Message", status, result=ctypes.c_char_p)
            raise hooks.unsupported(f"{name} says {message.decode()!r}")
    finally:
        _c_call("TF_DeleteStatus", status)
