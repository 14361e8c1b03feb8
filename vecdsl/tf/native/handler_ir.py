"""The op as a custom call that XLA runs on the CPU.

    bool vecdsl_register_handler(XLA_FFI_Api *)

XLA instantiates each call site once, which makes a node from the program attribute and leaves it
as that site's state. It allocates the outputs itself, so we only check them.
"""

import ctypes

import tensorflow as tf
from llvmlite import ir

from vecdsl.lower.llvm.abi import I8, I32, I64, POINTER, Struct
from vecdsl.runtime.guest_ir import JOB, SCHEDULE, THREADS, Guests
from vecdsl.runtime.routine import FALSE, NULL, Record, Routine
from vecdsl.tf import hooks
from vecdsl.tf.native import ffi
from vecdsl.tf.native.call_ir import Calls, on_threads, refuse_if
from vecdsl.tf.native.records import MESSAGE_BYTES, Refusal, mirror

REGISTER_SYMBOL = "vecdsl_register_handler"
TARGET = "vecdsl_kernel"
_PLATFORM = "Host"


def define_handler(module: ir.Module, calls: Calls, guests: Guests) -> None:
    state_type = ir.GlobalVariable(module, I64, "state_type")
    state_type.initializer, state_type.linkage = I64(0), "internal"
    instantiate = _define_instantiate(module, calls)
    runner = on_threads(guests, _define_threads(module), _define_schedule(module))
    execute = _define_execute(module, calls.define(_Xla(), runner))

    b = Routine(module, REGISTER_SYMBOL, I8, [POINTER], exported=True)
    (api,) = b.parameters
    name = {"name": b.text(TARGET), "name_length": I64(len(TARGET))}
    info = _filled(b, ffi.TYPE_INFO, deleter=calls.release)
    error, _ = _invoke(b, api, "type_register", **name, type=_state_type(b), info=info.address)
    b.return_if(_discarded(b, api, error), I8(0))
    platform = {"platform": b.text(_PLATFORM), "platform_length": I64(len(_PLATFORM))}
    stages = {"instantiate": instantiate, "execute": execute}
    error, _ = _invoke(b, api, "handler_register", **name, **platform, **stages)
    b.ret(b.zext(b.not_(_discarded(b, api, error)), I8))


def _state_type(b: Routine) -> ir.Value:
    """The address of the number that XLA gives to the type of our state."""
    return b.symbol("state_type")


def _filled(b: Routine, struct: Struct, /, **fields: ir.Value) -> Record:
    """A struct on the stack. The fields that are not given are 0."""
    record = b.record(struct, b.stack(struct.type))
    fields["struct_size"] = I64(ctypes.sizeof(mirror(struct)))
    for name, type in struct.fields.items():
        record[name] = fields.get(name, type(None))
    return record


def _invoke(
    b: Routine, api: ir.Value, function: str, /, **fields: ir.Value
) -> tuple[ir.Value, Record]:
    """Call one of XLA's functions. It gives the error, and the arguments as they were left."""
    arguments = _filled(b, ffi.ARGUMENTS[function], **fields)
    address = b.record(ffi.API, api)[function]
    return b.call_address(address, ffi.FUNCTION, arguments.address), arguments


def _discarded(b: Routine, api: ir.Value, error: ir.Value) -> ir.Value:
    """Whether there was an error. One that is not returned to XLA is ours to destroy."""
    has_failed = b.test(error, "!=", NULL)
    with b.if_then(has_failed):
        _invoke(b, api, "error_destroy", error=error)
    return has_failed


def _begin_stage(module: ir.Module, name: str) -> tuple[Routine, Record]:
    """Start a handler. XLA also calls it as it is registered, to ask what it was built for."""
    b = Routine(module, name, POINTER, [POINTER])
    frame = b.record(ffi.CALL_FRAME, b.parameters[0])
    with b.if_then(b.test(frame["extension"], "!=", NULL)):
        extension = b.record(ffi.EXTENSION, frame["extension"])
        with b.if_then(b.test(extension["kind"], "==", ffi.METADATA_QUERY)):
            metadata = b.record(ffi.METADATA, extension["metadata"])
            metadata["major"], metadata["minor"] = map(I32, hooks.FFI_VERSION)
            metadata["traits"], metadata["state_type"] = I32(0), b.load(_state_type(b), typ=I64)
            b.ret(NULL)
    return b, frame


def _state(b: Routine, frame: Record) -> dict[str, ir.Value]:
    return {"context": frame["context"], "stage": I32(ffi.INSTANTIATE), "type": _state_type(b)}


def _define_instantiate(module: ir.Module, calls: Calls) -> ir.Function:
    b, frame = _begin_stage(module, "instantiate")
    # Any other attributes than one string leave a program that is empty, which is refused.
    text, length = b.variable(NULL), b.variable(I64(0))
    with b.if_then(b.test(frame["attribute_count"], "==", 1)):
        kind = b.load(frame["attribute_kinds"], typ=I32)
        with b.if_then(b.test(kind, "==", ffi.STRING_ATTRIBUTE)):
            attribute = b.record(ffi.BYTES, b.load(frame["attributes"], typ=POINTER))
            text.set(attribute["data"])
            length.set(attribute["length"])
    node, message = b.variable(NULL), b.stack(I8, MESSAGE_BYTES)
    code = b.call(calls.create, [text.get(), length.get(), node.address, message])
    with b.if_then(b.test(node.get(), "==", NULL)):
        code = b.select(b.test(code, "==", 0), I32(tf.errors.CANCELLED), code)
        b.ret(_invoke(b, frame["api"], "error_create", message=message, code=code)[0])
    error, _ = _invoke(b, frame["api"], "state_set", **_state(b, frame), state=node.get())
    with b.if_then(b.test(error, "!=", NULL)):
        b.call(calls.release, [node.get()])
    b.ret(error)
    return b.function


def _define_execute(module: ir.Module, call: ir.Function) -> ir.Function:
    b, frame = _begin_stage(module, "execute")
    error, answer = _invoke(b, frame["api"], "state_get", **_state(b, frame))
    b.return_if(b.test(error, "!=", NULL), error)
    message = b.stack(I8, MESSAGE_BYTES)
    code = b.call(call, [answer["state"], frame.address, message])
    b.return_if(b.test(code, "==", 0), NULL)
    b.ret(_invoke(b, frame["api"], "error_create", message=message, code=code)[0])
    return b.function


class _Xla:
    """A `Host` whose context is an `ffi.CALL_FRAME`."""

    def counts(self, b: Routine, context: ir.Value) -> tuple[ir.Value, ir.Value]:
        frame = b.record(ffi.CALL_FRAME, context)
        return frame["argument_count"], frame["result_count"]

    def take(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        buffer = _buffer(b, b.record(ffi.CALL_FRAME, context)["arguments"], index, slot)
        b.call_c("memcpy", POINTER, shape, buffer["shape"], b.mul(slot["rank"], I64(8)))
        return buffer["data"]

    def reuse(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        """XLA has assigned its buffers already."""
        return FALSE

    def allocate(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        buffer = _buffer(b, b.record(ffi.CALL_FRAME, context)["results"], index, slot)
        order = b.call_c("memcmp", I32, shape, buffer["shape"], b.mul(slot["rank"], I64(8)))
        refuse_if(b, b.test(order, "!=", 0), Refusal.SIGNATURE)
        return buffer["data"]


def _buffer(b: Routine, buffers: ir.Value, index: ir.Value, slot: Record) -> Record:
    buffer = b.record(ffi.BUFFER, b.element(POINTER, buffers, index).get())
    refuse_if(b, b.test(buffer["type"], "!=", slot["xla_type"]), Refusal.SIGNATURE)
    refuse_if(b, b.test(buffer["rank"], "!=", slot["rank"]), Refusal.SIGNATURE)
    return buffer


def _define_threads(module: ir.Module) -> ir.Function:
    """A computation that was given no pool gets an error here, and runs on its own thread."""
    b = Routine(module, "xla_threads", THREADS.return_type, THREADS.args)
    frame, threads = b.record(ffi.CALL_FRAME, b.parameters[0]), b.variable(I64(1))
    fields = {"context": frame["context"], "threads": threads.address}
    error, _ = _invoke(b, frame["api"], "pool_threads", **fields)
    _discarded(b, frame["api"], error)
    b.ret(threads.get())
    return b.function


def _define_schedule(module: ir.Module) -> ir.Function:
    b = Routine(module, "xla_schedule", SCHEDULE.return_type, SCHEDULE.args)
    context, job, data = b.parameters
    frame = b.record(ffi.CALL_FRAME, context)
    fields = {"context": frame["context"], "job": job, "data": data}
    error, _ = _invoke(b, frame["api"], "pool_schedule", **fields)
    with b.if_then(_discarded(b, frame["api"], error)):
        b.call_address(job, JOB, data)
    b.ret_void()
    return b.function
