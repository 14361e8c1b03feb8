"""One call of a node, for any host: TensorFlow's executor, on a CPU or a GPU, or XLA's.

It describes the inputs, finds the first code that takes their sizes, allocates the outputs and
runs. Only a call that finds no code, or that fails, enters Python and so takes the GIL.

The hosts' threads flush denormals. All of this runs in the default mode instead, the compiler
too, since it folds constants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import tensorflow as tf
from llvmlite import ir

from vecdsl.lower.llvm.abi import (
    ARRAY,
    ENTRY,
    I8,
    I32,
    I64,
    PARALLEL_FOR,
    POINTER,
    TASK,
    Status,
    Struct,
)
from vecdsl.runtime.guest_ir import Guests
from vecdsl.runtime.routine import FALSE, NULL, VOID, Place, Record, Routine
from vecdsl.tf.native.records import CODE, CONSULT, CREATE, GATE, NODE, SLOT, Refusal

GATE_SYMBOL = "vecdsl_gate"
PUBLISH_SYMBOL = "vecdsl_publish"
RELEASE_SYMBOL = "vecdsl_release"

# TensorFlow ends the process at a shape whose product overflows, even if an extent is 0.
_MOST_BYTES = float(1 << 62)
_DOUBLE = ir.DoubleType()
_OK = I32(0)

_CALL = Struct(
    dict.fromkeys(("node", "frame", "batch", "code", "runtime", "parallel_for"), POINTER)
)


class Host(Protocol):
    """Writes the code that differs between hosts. `context` is the host's own pointer."""

    def counts(self, b: Routine, context: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The numbers of inputs and of outputs."""

    def take(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        """An input's data, after writing its extents to `shape`. It may return a `Refusal`."""

    def reuse(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        """Whether the input `index` had no other use, and so has become the only output."""

    def allocate(
        self, b: Routine, context: ir.Value, index: ir.Value, slot: Record, shape: ir.Value
    ) -> ir.Value:
        """An output's data, for the extents in `shape`. It may return a `Refusal`."""


class Runner(Protocol):
    def __call__(
        self, b: Routine, context: ir.Value, call: Record, run: Callable[[], ir.Value]
    ) -> ir.Value:
        """Set the `runtime` of a call, and the `parallel_for` for its batch, and give `run()`."""


def on_threads(guests: Guests, threads: ir.Function, schedule: ir.Function) -> Runner:
    """Run on the CPU, with a host's own threads."""

    def runner(
        b: Routine, context: ir.Value, call: Record, run: Callable[[], ir.Value]
    ) -> ir.Value:
        guest = guests.begin(b, context, threads, schedule)
        call["runtime"], call["parallel_for"] = guest.address, guest["parallel_for"]
        status = run()
        guests.end(b, guest)
        return status

    return runner


def refuse_if(b: Routine, condition: ir.Value, refusal: Refusal) -> None:
    b.return_if(condition, I32(refusal.value))


@dataclass(frozen=True)
class _Call:
    """A `_CALL`, as seen from the routine `b`."""

    b: Routine
    own: Record

    @property
    def node(self) -> Record:
        return self.b.record(NODE, self.own["node"])

    def slot(self, index: ir.Value) -> Record:
        return self.b.record(SLOT, self.node["slots"], index)

    def shape(self, slot: Record) -> ir.Value:
        return self.b.element(I64, self.own["frame"], slot["word"]).address

    def strides(self, slot: Record) -> ir.Value:
        return self.b.element(I64, self.shape(slot), slot["rank"]).address

    def extents(self) -> ir.Value:
        """Where `shapes` writes."""
        last = self.slot(self.b.sub(self.node["slot_count"], I64(1)))
        return self.b.element(I64, self.strides(last), last["rank"]).address

    def batch(self, axis: ir.Value) -> Place:
        return self.b.element(I64, self.own["batch"], axis)

    def describe(self, index: ir.Value, data: ir.Value) -> None:
        """Fill in a slot's `ARRAY`, from its extents. An axis of extent 1 gets a stride of 0."""
        b, slot = self.b, self.slot(index)
        shape, strides, step = self.shape(slot), self.strides(slot), b.variable(slot["itemsize"])
        with b.loop(slot["rank"]) as count:
            axis = b.sub(b.sub(slot["rank"], count), I64(1))
            extent = b.element(I64, shape, axis).get()
            b.element(I64, strides, axis).set(b.select(b.test(extent, "==", 1), I64(0), step.get()))
            step.set(b.mul(step.get(), extent))
        array = b.record(ARRAY, self.own["frame"], index)
        array["data"] = data
        array["shape"] = b.element(I64, shape, slot["batch_rank"]).address
        array["strides"] = b.element(I64, strides, slot["batch_rank"]).address


def _begin(
    module: ir.Module, name: str, result: ir.Type, *others: ir.Type
) -> tuple[Routine, _Call]:
    """Start a function whose first parameter is a `_CALL`."""
    b = Routine(module, module.get_unique_name(name), result, [POINTER, *others])
    return b, _Call(b, b.record(_CALL, b.parameters[0]))


class Calls:
    """Adds to `module` what all hosts share.

    int32 create(char *program, int64 length, Node **, char *message)
    void vecdsl_release(Node *)
    void vecdsl_publish(int64 *address, int64 word)
    """

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self.create = _define_gated(module, "create", CREATE)
        self.release = _define_release(module)
        _define_publish(module)
        self._consult = _define_gated(module, "consult", CONSULT)
        self._select, self._run = _define_select(module), _define_run(module)

    def define(self, host: Host, runner: Runner) -> ir.Function:
        """int32 call(Node *, context, char *message) gives 0 or an error code."""
        module = self._module
        take, finish = _define_take(module, host), self._define_finish(host, runner)
        b = Routine(module, module.get_unique_name("call"), I32, [POINTER] * 3)
        address, context, message = b.parameters
        call, node = b.record(_CALL, b.stack(_CALL.type)), b.record(NODE, address)
        words = b.add(node["batch_rank"], node["frame_words"])
        call["node"], call["code"] = address, NULL
        status, error = b.variable(I32(Refusal.NO_ROOM.value)), b.variable(_OK)

        def consult() -> None:
            arguments = [address, call["frame"], call["code"], status.get(), message]
            error.set(b.call(self._consult, arguments))

        with b.scratch(words) as frame, b.default_float_mode():
            call["frame"], call["batch"] = frame, b.element(I64, frame, node["frame_words"]).address
            with b.if_then(b.test(frame, "!=", NULL)):
                status.set(b.call(take, [call.address, context]))
            with b.if_then(b.test(status.get(), "==", 0)):
                status.set(b.call(self._select, [call.address]))
            with b.if_then(b.test(status.get(), "==", Refusal.MISSING)):
                consult()
                with b.if_then(b.test(error.get(), "==", 0)):
                    found = b.call(self._select, [call.address])
                    is_missing = b.test(found, "==", Refusal.MISSING)
                    status.set(b.select(is_missing, I32(Status.MISMATCH.value), found))
            with b.if_then(b.test(status.get(), "==", 0)):
                status.set(b.call(finish, [call.address, context]))
            with b.if_then(b.and_(b.test(status.get(), "!=", 0), b.test(error.get(), "==", 0))):
                consult()
                # An interrupt can end a callback before its first line, and it then gives anything.
                is_lost = b.test(error.get(), "==", 0)
                error.set(b.select(is_lost, I32(tf.errors.CANCELLED), error.get()))
        b.ret(error.get())
        return b.function

    def _define_finish(self, host: Host, runner: Runner) -> ir.Function:
        """int32 finish(call, context) allocates the outputs and runs the code."""
        b, call = _begin(self._module, "finish", I32, POINTER)
        context, node, extents = b.parameters[1], call.node, b.variable(call.extents())
        with b.loop(b.sub(node["slot_count"], node["first_output"])) as position:
            index = b.add(node["first_output"], position)
            slot = call.slot(index)
            size = b.variable(b.sitofp(slot["itemsize"], _DOUBLE))
            with b.loop(slot["rank"]) as axis:
                extent = b.element(I64, call.shape(slot), axis)
                with b.if_else(b.test(axis, "<", slot["batch_rank"])) as (outer, inner):
                    with outer:
                        extent.set(call.batch(axis).get())
                    with inner:
                        extent.set(b.load(extents.get(), typ=I64))
                        extents.set(b.element(I64, extents.get(), I64(1)).address)
                # Read as unsigned, a negative extent is too large as well.
                factor = b.select(b.test(extent.get(), "==", 0), I64(1), extent.get())
                size.set(b.fmul(size.get(), b.uitofp(factor, _DOUBLE)))
            refuse_if(b, b.fcmp_ordered(">", size.get(), _DOUBLE(_MOST_BYTES)), Refusal.NO_ROOM)
            donor, data = b.record(CODE, call.own["code"])["donor"], b.variable(NULL)
            is_reused = b.variable(FALSE)
            with b.if_then(b.test(donor, ">=", 0)):
                is_reused.set(host.reuse(b, context, donor, slot, call.shape(slot)))
                data.set(b.record(ARRAY, call.own["frame"], donor)["data"])
            with b.if_then(b.not_(is_reused.get())):
                data.set(host.allocate(b, context, position, slot, call.shape(slot)))
            call.describe(index, data.get())
        b.ret(runner(b, context, call.own, lambda: b.call(self._run, [call.own.address])))
        return b.function


def _define_gated(module: ir.Module, name: str, type: ir.FunctionType) -> ir.Function:
    """A call of the gate's callback `name`, whose last parameter is the message."""
    b = Routine(module, name, type.return_type, type.args)
    gate, error = b.record(GATE, b.symbol(GATE_SYMBOL)), b.variable(I32(tf.errors.CANCELLED))
    b.call_c("strcpy", POINTER, b.parameters[-1], b.text("Python was interrupted or is exiting."))
    gate.field("inside").atomic_add(I64(1))
    with b.if_then(b.test(gate.field("closed").atomic_get(), "==", 0)), b.default_float_mode():
        error.set(b.call_address(gate[name], type, *b.parameters))
    gate.field("inside").atomic_add(I64(-1))
    b.ret(error.get())
    return b.function


def _define_release(module: ir.Module) -> ir.Function:
    """Python frees the node later: a host may let go of it at any time, even at exit."""
    b = Routine(module, RELEASE_SYMBOL, VOID, [POINTER], exported=True)
    with b.if_then(b.test(b.parameters[0], "!=", NULL)):
        b.record(NODE, b.parameters[0]).field("released").publish(I64(1))
    b.ret_void()
    return b.function


def _define_publish(module: ir.Module) -> None:
    b = Routine(module, PUBLISH_SYMBOL, VOID, [POINTER, I64], exported=True)
    Place(b, b.parameters[0], I64).publish(b.parameters[1])
    b.ret_void()


def _define_take(module: ir.Module, host: Host) -> ir.Function:
    """int32 take(call, context) describes the inputs and the constants, and finds the batch."""
    b, call = _begin(module, "take", I32, POINTER)
    context, node = b.parameters[1], call.node
    inputs, outputs = host.counts(b, context)
    refuse_if(b, b.test(inputs, "!=", node["inputs"]), Refusal.SIGNATURE)
    slots = b.add(node["first_output"], outputs)
    refuse_if(b, b.test(slots, "!=", node["slot_count"]), Refusal.SIGNATURE)
    with b.loop(node["batch_rank"]) as axis:
        call.batch(axis).set(I64(1))
    with b.loop(node["first_output"]) as index:
        slot = call.slot(index)
        shape, data = call.shape(slot), b.variable(slot["data"])
        with b.if_else(b.test(index, "<", inputs)) as (given, constant):
            with given:
                data.set(host.take(b, context, index, slot, shape))
            with constant:
                b.call_c("memcpy", POINTER, shape, slot["shape"], b.mul(slot["rank"], I64(8)))
        call.describe(index, data.get())
        with b.loop(slot["batch_rank"]) as axis:
            extent, common = b.element(I64, shape, axis).get(), call.batch(axis)
            with b.if_then(b.test(extent, "!=", 1)):
                clash = b.and_(b.test(common.get(), "!=", 1), b.test(common.get(), "!=", extent))
                refuse_if(b, clash, Refusal.BATCH)
                common.set(extent)
    b.ret(_OK)
    return b.function


def _define_select(module: ir.Module) -> ir.Function:
    """int32 select(call) finds the code, which writes the outputs' extents."""
    b, call = _begin(module, "select", I32)
    link = b.variable(call.node.field("code").address)
    with b.forever():
        address = Place(b, link.get(), I64).atomic_get()
        refuse_if(b, b.test(address, "==", 0), Refusal.MISSING)
        code = b.record(CODE, b.inttoptr(address, POINTER))
        status = b.call_address(code["shapes"], ENTRY, call.own["frame"], call.extents())
        with b.if_then(b.test(status, "!=", Status.MISMATCH)):
            call.own["code"] = code.address
            b.ret(status)
        link.set(code.field("next").address)
    return b.function


def _define_run(module: ir.Module) -> ir.Function:
    """int32 run(call) runs the code at each point of the batch."""
    task = _define_task(module)
    b, call = _begin(module, "run", I32)
    runtime, count = call.own["runtime"], b.variable(I64(1))
    with b.if_then(b.test(call.node["batch_rank"], "==", 0)):
        run = b.record(CODE, call.own["code"])["run"]
        b.ret(b.call_address(run, ENTRY, call.own["frame"], runtime))
    with b.loop(call.node["batch_rank"]) as axis:
        count.set(b.mul(count.get(), call.batch(axis).get()))
    parallel_for = call.own["parallel_for"]
    b.ret(b.call_address(parallel_for, PARALLEL_FOR, runtime, task, call.own.address, count.get()))
    return b.function


def _define_task(module: ir.Module) -> ir.Function:
    """An `abi.TASK` over the points of the batch, in row-major order."""
    b, call = _begin(module, "task", TASK.return_type, *TASK.args[1:])
    _, begin, end = b.parameters
    slots, status = call.node["slot_count"], b.variable(_OK)
    size = b.mul(slots, I64(8 * len(ARRAY.fields)))
    arrays = b.call_c("malloc", POINTER, size)
    refuse_if(b, b.test(arrays, "==", NULL), Refusal.NO_ROOM)
    point = b.variable(begin)

    def goes_on() -> ir.Value:
        return b.and_(b.test(point.get(), "<", end), b.test(status.get(), "==", 0))

    with b.while_(goes_on):
        b.call_c("memcpy", POINTER, arrays, call.own["frame"], size)
        with b.loop(slots) as index:
            data = b.record(ARRAY, arrays, index).field("data")
            data.set(
                b.element(I8, data.get(), _offset(call, call.slot(index), point.get())).address
            )
        run = b.record(CODE, call.own["code"])["run"]
        status.set(b.call_address(run, ENTRY, arrays, call.own["runtime"]))
        point.add(I64(1))
    b.call_c("free", VOID, arrays)
    b.ret(status.get())
    return b.function


def _offset(call: _Call, slot: Record, point: ir.Value) -> ir.Value:
    """In bytes, of a slot's part for one point of the batch."""
    b = call.b
    offset, rest = b.variable(I64(0)), b.variable(point)
    with b.loop(slot["batch_rank"]) as count:
        axis = b.sub(b.sub(slot["batch_rank"], count), I64(1))
        extent, stride = call.batch(axis).get(), b.element(I64, call.strides(slot), axis).get()
        offset.add(b.mul(b.urem(rest.get(), extent), stride))
        rest.set(b.udiv(rest.get(), extent))
    return offset.get()
