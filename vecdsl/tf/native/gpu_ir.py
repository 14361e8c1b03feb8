"""The op's kernel for a GPU: the executor's own, with an `abi.DEVICE_RUNTIME` for its code.

TensorFlow makes the card's context current around each op, and gives all ops of a device one
stream. Its allocator relies on that order, so a temporary is freed while its launches are pending.
"""

from collections.abc import Callable

import tensorflow as tf
from llvmlite import ir

from vecdsl.lower.llvm import abi
from vecdsl.lower.llvm.abi import ARRAY, I1, I32, I64, POINTER, Status, Struct
from vecdsl.runtime.routine import FALSE, NULL, VOID, Record, Routine
from vecdsl.target import Machine
from vecdsl.tf.native.call_ir import Calls, refuse_if
from vecdsl.tf.native.executor_ir import CONTEXT, OBJECT, Executor, construct, define_kernel, method
from vecdsl.tf.native.records import DRIVER, FUNCTION, GPU_CODE, NODE, Refusal

DRIVER_SYMBOL = "vecdsl_driver"

_RUNTIME = Struct(
    abi.DEVICE_RUNTIME.fields
    | dict.fromkeys(("kernel", "stream", "functions", "temporaries"), POINTER)
)
# A list, with the newest first.
_TEMPORARY = Struct({"next": POINTER, "data": POINTER, "tensor": OBJECT})
_MOST_BYTES = 1 << 62

# Eigen::GpuDevice, and the start of its StreamInterface's virtual table.
_DEVICE = Struct({"interface": POINTER})
_STREAM_METHODS = Struct(dict.fromkeys(("destroy", "delete", "stream"), POINTER))
_STREAM = ir.FunctionType(POINTER, [POINTER])

# The keys of cuLaunchKernel's `extra`.
_END, _BUFFER_POINTER, _BUFFER_SIZE = map(I64, range(3))
_EXTRA = Struct(
    {"buffer_key": I64, "buffer": POINTER, "size_key": I64, "size": POINTER, "end": I64}
)


def define_gpu_kernel(module: ir.Module, machine: Machine) -> None:
    define_kernel(module, Calls(module), _GpuExecutor(), _OnStream(module))


class _GpuExecutor(Executor):
    def take(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        """A Python number that TensorFlow has put on the device is copied back."""
        own = b.record(CONTEXT, context)
        data = b.variable(super().take(b, context, index, slot, shape))
        with b.if_then(b.test(slot["is_number"], "!=", 0)):
            status, which = b.call_c("TF_NewStatus", POINTER), b.trunc(index, I32)
            is_on_host = b.call_c("TF_IsHostMemoryInput", I1, own["kernel"], which, status)
            b.call_c("TF_DeleteStatus", VOID, status)
            with b.if_then(b.not_(is_on_host)):
                refuse_if(b, b.test(own["results"], "==", NULL), Refusal.NO_ROOM)
                copy = b.element(I64, own["numbers"], index).address
                _fetch(b, copy, data.get(), slot["itemsize"], _stream(b, own["kernel"]))
                data.set(copy)
        return data.get()

    def reuse(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        """CUDA functions take it that their arrays do not overlap."""
        return FALSE


class _OnStream:
    """A `Runner`. The points of a batch are launched one after another."""

    def __init__(self, module: ir.Module) -> None:
        self._in_turn = _define_in_turn(module)
        self._services = {
            "launch": _define_launch(module),
            "allocate": _define_allocate(module),
            "release": _define_release(module),
            "fetch": _define_fetch(module),
        }

    def __call__(
        self, b: Routine, context: ir.Value, call: Record, run: Callable[[], ir.Value]
    ) -> ir.Value:
        node, code = b.record(NODE, call["node"]), b.record(GPU_CODE, call["code"])
        with b.loop(b.sub(node["first_output"], node["inputs"])) as index:
            constant = b.record(ARRAY, call["frame"], b.add(node["inputs"], index))
            constant["data"] = b.element(POINTER, code["constants"], index).get()
        runtime = b.record(_RUNTIME, b.stack(_RUNTIME.type))
        for name, function in self._services.items():
            runtime[name] = function
        runtime["kernel"] = kernel = b.record(CONTEXT, context)["kernel"]
        runtime["stream"] = _stream(b, kernel)
        runtime["functions"], runtime["temporaries"] = code["functions"], NULL
        call["runtime"], call["parallel_for"] = runtime.address, self._in_turn
        return run()


def _stream(b: Routine, kernel: ir.Value) -> ir.Value:
    """`kernel->eigen_gpu_device().stream()`, which is a reference to a `CUstream`."""
    device = b.record(_DEVICE, method(b, "OpKernelContext::eigen_gpu_device", POINTER, kernel))
    methods = b.record(_STREAM_METHODS, b.load(device["interface"], typ=POINTER))
    return b.load(b.call_address(methods["stream"], _STREAM, device["interface"]), typ=POINTER)


def _require(b: Routine, name: str, *arguments: ir.Value) -> None:
    """Call the driver, and return a status if it fails."""
    function = b.record(DRIVER, b.symbol(DRIVER_SYMBOL))[name]
    type = ir.FunctionType(I32, [each.type for each in arguments])
    result = b.call_address(function, type, *arguments)
    b.return_if(b.test(result, "!=", 0), b.sub(I32(Refusal.DRIVER.value), result))


def _fetch(b: Routine, to: ir.Value, address: ir.Value, size: ir.Value, stream: ir.Value) -> None:
    _require(b, "cuMemcpyDtoHAsync_v2", to, address, size, stream)
    _require(b, "cuStreamSynchronize", stream)


def _begin(
    module: ir.Module, name: str, type: ir.FunctionType
) -> tuple[Routine, Record, list[ir.Value]]:
    b = Routine(module, f"device_{name}", type.return_type, type.args)
    runtime, *others = b.parameters
    return b, b.record(_RUNTIME, runtime), others


def _end(b: Routine) -> ir.Function:
    b.ret(I32(Status.OK.value))
    return b.function


def _define_in_turn(module: ir.Module) -> ir.Function:
    b, _, (task, closure, count) = _begin(module, "in_turn", abi.PARALLEL_FOR)
    b.ret(b.call_address(task, abi.TASK, closure, I64(0), count))
    return b.function


def _define_launch(module: ir.Module) -> ir.Function:
    b, runtime, (index, *grid, parameters) = _begin(module, "launch", abi.LAUNCH)
    function = b.record(FUNCTION, runtime["functions"], index)
    extra = b.record(_EXTRA, b.stack(_EXTRA.type))
    extra["buffer_key"], extra["size_key"], extra["end"] = _BUFFER_POINTER, _BUFFER_SIZE, _END
    extra["buffer"], extra["size"] = parameters, function.field("parameter_bytes").address
    blocks, threads = [b.trunc(each, I32) for each in grid], (function["threads"], I32(1), I32(1))
    rest = function["dynamic_bytes"], runtime["stream"], NULL, extra.address
    _require(b, "cuLaunchKernel", function["handle"], *blocks, *threads, *rest)
    return _end(b)


def _define_allocate(module: ir.Module) -> ir.Function:
    b, runtime, (size, address) = _begin(module, "allocate", abi.ALLOCATE)
    no_memory = I32(Status.NO_MEMORY.value)
    b.return_if(b.icmp_unsigned(">", size, I64(_MOST_BYTES)), no_memory)
    own = b.record(_TEMPORARY, b.call_c("malloc", POINTER, I64(8 * (2 + OBJECT.count))))
    b.return_if(b.test(own.address, "==", NULL), no_memory)
    shape, dtype = b.variable(b.maximum(size, I64(1))), I32(tf.uint8.as_datatype_enum)
    tensor = own.field("tensor").address
    own["data"] = construct(b, tensor, runtime["kernel"], dtype, shape.address, I64(1))
    with b.if_then(b.test(own["data"], "==", NULL)):
        _discard(b, own)
        b.ret(no_memory)
    own["next"], runtime["temporaries"] = runtime["temporaries"], own.address
    b.store(own["data"], address)
    return _end(b)


def _define_release(module: ir.Module) -> ir.Function:
    b, runtime, (address,) = _begin(module, "release", abi.RELEASE)
    link = b.variable(runtime.field("temporaries").address)

    def linked() -> Record:
        return b.record(_TEMPORARY, b.load(link.get(), typ=POINTER))

    with b.while_(lambda: b.test(linked()["data"], "!=", address)):
        link.set(linked().field("next").address)
    own = linked()
    b.store(own["next"], link.get())
    _discard(b, own)
    return _end(b)


def _discard(b: Routine, temporary: Record) -> None:
    method(b, "Tensor::~Tensor", VOID, temporary.field("tensor").address)
    b.call_c("free", VOID, temporary.address)


def _define_fetch(module: ir.Module) -> ir.Function:
    b, runtime, (to, address, size) = _begin(module, "fetch", abi.FETCH)
    _fetch(b, to, address, size, runtime["stream"])
    return _end(b)
