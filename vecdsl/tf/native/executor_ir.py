"""The op's kernel for TensorFlow's executor, as `tensorflow/c/kernels.h` asks for it.

    Node *vecdsl_create(TF_OpKernelConstruction *)
    void vecdsl_compute(Node *, TF_OpKernelContext *)

New results are tensors of our own until they are complete. The context may copy one as it takes
it, when a collective op wants it in a buffer with others.
"""

import tensorflow as tf
from llvmlite import ir

from vecdsl.lower.llvm.abi import I1, I8, I32, I64, POINTER, Struct
from vecdsl.runtime.guest_ir import JOB, SCHEDULE, THREADS, Guests
from vecdsl.runtime.routine import FALSE, NULL, VOID, Record, Routine
from vecdsl.tf import hooks
from vecdsl.tf.native.call_ir import Calls, Host, Runner, on_threads, refuse_if
from vecdsl.tf.native.records import MESSAGE_BYTES, Refusal

CREATE_SYMBOL = "vecdsl_create"
COMPUTE_SYMBOL = "vecdsl_compute"

# `numbers` has a word for each input, into which one that lies on a GPU may be copied.
CONTEXT = Struct({"kernel": POINTER, "results": POINTER, "made": I64, "numbers": POINTER})

# Room for a Tensor or a TensorShape, with as much again to spare.
OBJECT = ir.ArrayType(I64, 8)
_DEFAULT_ALLOCATOR = I64(0)

# Eigen::ThreadPoolDevice, and the start of its ThreadPoolInterface's virtual table.
_DEVICE = Struct({"pool": POINTER, "threads": I32})
_POOL_METHODS = Struct({"schedule": POINTER})
_POOL_SCHEDULE = ir.FunctionType(VOID, [POINTER, POINTER])

# libstdc++'s std::function, with two words of ours as its target.
_FUNCTION = Struct({"job": POINTER, "data": POINTER, "manager": POINTER, "invoker": POINTER})
_GET_TYPE, _GET_TARGET, _CLONE = range(3)


def define_cpu_kernel(module: ir.Module, calls: Calls, guests: Guests) -> None:
    runner = on_threads(guests, _define_threads(module), _define_schedule(module))
    define_kernel(module, calls, Executor(), runner)


def define_kernel(module: ir.Module, calls: Calls, host: Host, runner: Runner) -> None:
    _define_create(module, calls)
    call = calls.define(host, runner)
    b = Routine(module, COMPUTE_SYMBOL, VOID, [POINTER, POINTER], exported=True)
    node, kernel = b.parameters
    context, message = b.record(CONTEXT, b.stack(CONTEXT.type)), b.stack(I8, MESSAGE_BYTES)
    count = b.sext(b.call_c("TF_NumOutputs", I32, kernel), I64)
    inputs = b.sext(b.call_c("TF_NumInputs", I32, kernel), I64)
    words = b.mul(count, I64(OBJECT.count))
    with b.scratch(b.add(words, inputs)) as results:
        context["numbers"] = b.element(I64, results, words).address
        context["kernel"], context["results"], context["made"] = kernel, results, I64(0)
        error = b.call(call, [node, context.address, message])
        with b.loop(context["made"]) as index:
            tensor = b.element(OBJECT, results, index).address
            with b.if_then(b.test(error, "==", 0)):
                method(b, "OpKernelContext::set_output", VOID, kernel, b.trunc(index, I32), tensor)
            method(b, "Tensor::~Tensor", VOID, tensor)
    with b.if_then(b.test(error, "!=", 0)):
        status = b.call_c("TF_NewStatus", POINTER)
        b.call_c("TF_SetStatus", VOID, status, error, message)
        b.call_c("TF_OpKernelContext_Failure", VOID, kernel, status)
        b.call_c("TF_DeleteStatus", VOID, status)
    b.ret_void()


def _define_create(module: ir.Module, calls: Calls) -> None:
    b = Routine(module, CREATE_SYMBOL, POINTER, [POINTER], exported=True)
    (construction,) = b.parameters
    status, name = b.call_c("TF_NewStatus", POINTER), b.text("program")
    node, length, message = b.variable(NULL), b.variable(I32(0)), b.stack(I8, MESSAGE_BYTES)
    sizes = b.stack(I32), length.address
    b.call_c("TF_OpKernelConstruction_GetAttrSize", VOID, construction, name, *sizes, status)
    size = b.maximum(b.sext(length.get(), I64), I64(0))
    text = b.call_c("malloc", POINTER, b.add(size, I64(1)))
    # Whatever goes wrong here leaves a program that is empty, which is refused.
    size = b.select(b.test(text, "==", NULL), I64(0), size)
    b.call_c("TF_OpKernelConstruction_GetAttrString", VOID, construction, name, text, size, status)
    size = b.select(b.test(b.call_c("TF_GetCode", I32, status), "==", 0), size, I64(0))
    error = b.call(calls.create, [text, size, node.address, message])
    with b.if_then(b.test(node.get(), "==", NULL)):
        error = b.select(b.test(error, "==", 0), I32(tf.errors.CANCELLED), error)
        b.call_c("TF_SetStatus", VOID, status, error, message)
        b.call_c("TF_OpKernelConstruction_Failure", VOID, construction, status)
    b.call_c("free", VOID, text)
    b.call_c("TF_DeleteStatus", VOID, status)
    b.ret(node.get())


class Executor:
    """A `Host` whose context is a `CONTEXT`."""

    def counts(self, b: Routine, context: ir.Value) -> tuple[ir.Value, ir.Value]:
        kernel = b.record(CONTEXT, context)["kernel"]
        inputs = b.call_c("TF_NumInputs", I32, kernel)
        return b.sext(inputs, I64), b.sext(b.call_c("TF_NumOutputs", I32, kernel), I64)

    def take(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        which = b.record(CONTEXT, context)["kernel"], b.trunc(index, I32)
        dtype = b.call_c("TF_InputDatatype", I32, *which)
        refuse_if(b, b.test(dtype, "!=", slot["tf_type"]), Refusal.SIGNATURE)
        # A tensor starts with its shape.
        tensor = method(b, "OpKernelContext::input", POINTER, *which)
        rank = b.sext(method(b, "TensorShape::dims", I32, tensor), I64)
        refuse_if(b, b.test(rank, "!=", slot["rank"]), Refusal.SIGNATURE)
        with b.loop(rank) as axis:
            extent = method(b, "TensorShape::dim_size", I64, tensor, b.trunc(axis, I32))
            b.element(I64, shape, axis).set(extent)
        return method(b, "Tensor::data", POINTER, tensor)

    def reuse(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        kernel, extents = b.record(CONTEXT, context)["kernel"], b.stack(OBJECT)
        method(b, "TensorShape::TensorShape", VOID, extents, shape, slot["rank"])
        arguments = kernel, b.trunc(index, I32), I32(0), extents, b.stack(POINTER)
        is_reused = method(b, "OpKernelContext::forward_input", I1, *arguments)
        method(b, "TensorShape::Clear", VOID, extents)
        return is_reused

    def allocate(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        own, count = b.record(CONTEXT, context), b.variable(I64(1))
        kernel = own["kernel"]
        dtype = b.call_c("TF_ExpectedOutputDataType", I32, kernel, b.trunc(index, I32))
        refuse_if(b, b.test(dtype, "!=", slot["tf_type"]), Refusal.SIGNATURE)
        refuse_if(b, b.test(own["results"], "==", NULL), Refusal.NO_ROOM)
        tensor = b.element(OBJECT, own["results"], index).address
        data = construct(b, tensor, kernel, dtype, shape, slot["rank"])
        own.field("made").add(I64(1))
        with b.loop(slot["rank"]) as axis:
            count.set(b.mul(count.get(), b.element(I64, shape, axis).get()))
        has_failed = b.and_(b.test(data, "==", NULL), b.test(count.get(), ">", 0))
        refuse_if(b, has_failed, Refusal.NO_ROOM)
        return data


def construct(
    b: Routine, tensor: ir.Value, kernel: ir.Value, dtype: ir.Value, shape: ir.Value, rank: ir.Value
) -> ir.Value:
    """Make a tensor on the op's device. Its data is NULL if it is empty, or there is no room."""
    allocator = method(b, "OpKernelContext::get_allocator", POINTER, kernel, _DEFAULT_ALLOCATOR)
    extents = b.stack(OBJECT)
    method(b, "TensorShape::TensorShape", VOID, extents, shape, rank)
    method(b, "Tensor::Tensor", VOID, tensor, allocator, dtype, extents)
    method(b, "TensorShape::Clear", VOID, extents)
    return method(b, "Tensor::data", POINTER, tensor)


def method(b: Routine, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    return b.call_c(hooks.METHODS[name], result, *arguments)


def _device(b: Routine, context: ir.Value) -> Record:
    """The intra-op pool, with the limit that holds for this op, such as a `tf.data` pipeline's."""
    kernel = b.record(CONTEXT, context)["kernel"]
    return b.record(_DEVICE, method(b, "OpKernelContext::eigen_device", POINTER, kernel))


def _define_threads(module: ir.Module) -> ir.Function:
    b = Routine(module, "executor_threads", THREADS.return_type, THREADS.args)
    b.ret(b.sext(_device(b, b.parameters[0])["threads"], I64))
    return b.function


def _define_schedule(module: ir.Module) -> ir.Function:
    manager, invoker = _define_manager(module), _define_invoker(module)
    b = Routine(module, "executor_schedule", SCHEDULE.return_type, SCHEDULE.args)
    context, job, data = b.parameters
    function = b.record(_FUNCTION, b.stack(_FUNCTION.type))
    function["job"], function["data"] = job, data
    function["manager"], function["invoker"] = manager, invoker
    pool = _device(b, context)["pool"]
    methods = b.record(_POOL_METHODS, b.load(pool, typ=POINTER))
    b.call_address(methods["schedule"], _POOL_SCHEDULE, pool, function.address)
    b.ret_void()
    return b.function


def _define_manager(module: ir.Module) -> ir.Function:
    """bool manager(destination, source, operation). Destroying the target takes nothing."""
    b = Routine(module, "function_manager", I1, [POINTER, POINTER, I32])
    destination, source = (b.record(_FUNCTION, address) for address in b.parameters[:2])
    for operation, answer in ((_GET_TYPE, NULL), (_GET_TARGET, source.address)):
        with b.if_then(b.test(b.parameters[2], "==", operation)):
            b.store(answer, destination.address)
    with b.if_then(b.test(b.parameters[2], "==", _CLONE)):
        destination["job"], destination["data"] = source["job"], source["data"]
    b.ret(FALSE)
    return b.function


def _define_invoker(module: ir.Module) -> ir.Function:
    b = Routine(module, "function_invoker", VOID, [POINTER])
    function = b.record(_FUNCTION, b.parameters[0])
    b.call_address(function["job"], JOB, function["data"])
    b.ret_void()
    return b.function
