"""The functions that an exported kernel's header declares, in LLVM IR.

They check what `vecdsl.lower.llvm.abi` has a caller vouch for, and then describe the arguments and
the embedded constants as its `ARRAY`s.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from llvmlite import ir

from vecdsl.jit.exporting.bundle import Bundle, Member, status_messages
from vecdsl.jit.exporting.interface import Interface, Operand, Parameter, Refusal
from vecdsl.lower.llvm.abi import ARRAY, I32, I64, PARALLEL_FOR, POINTER, RUNTIME, TASK, Status
from vecdsl.lower.llvm.instructions import memory_type
from vecdsl.runtime.joinable_ir import define_joinable_pool
from vecdsl.runtime.routine import FALSE, NULL, Routine

_MOST_BYTES = float(1 << 62)
_DOUBLE = ir.DoubleType()

_MESSAGES = {
    Status.OK: "there was no error.",
    Refusal.BAD_SHAPE: "an extent is negative, or an array is too large for any memory.",
    Refusal.BAD_POINTER: "a pointer is null, or is not aligned to its element.",
    Refusal.OVERLAP: "an output shares memory with an input or with another output.",
}


def define_entries(bundle: Bundle, interface: Interface, members: Sequence[Member]) -> None:
    _define_shapes(bundle, interface, members)
    _define_run(bundle, interface, members)
    failures = [message for member in members for message in member.failures]
    bundle.define_messages(interface.symbol("message"), _MESSAGES | status_messages(failures))
    names = interface.symbol("threads_new"), interface.symbol("threads_free")
    define_joinable_pool(bundle.module, bundle.machine.architecture, *names)


def _define_shapes(bundle: Bundle, interface: Interface, members: Sequence[Member]) -> None:
    entry = _Entry(bundle, interface, members, with_data=False)
    b, outputs = entry.b, [each for each in interface.operands if each.role == "output"]
    places = [(each, axis) for each in outputs for axis in range(len(each.shape))]
    extents = b.stack(I64, len(places) + 1)
    status = entry.attempt(lambda member: b.call(member.shapes, [entry.arrays, extents]))
    with b.if_then(b.test(status, "==", Status.OK)):
        for at, (output, axis) in enumerate(places):
            shape = entry.given[Parameter(output, "shape")]
            b.element(I64, shape, I64(axis)).set(b.element(I64, extents, I64(at)).get())
    b.ret(status)


def _define_run(bundle: Bundle, interface: Interface, members: Sequence[Member]) -> None:
    entry = _Entry(bundle, interface, members, with_data=True)
    b, threads = entry.b, entry.b.parameters[-1]
    entry.check_memory()
    alone = b.record(RUNTIME, b.stack(RUNTIME.type))
    alone["parallel_for"] = _define_serial_for(bundle.module)
    runtime = b.select(b.test(threads, "==", NULL), alone.address, threads)
    b.ret(entry.attempt(lambda member: b.call(member.run, [entry.arrays, runtime])))


def _define_serial_for(module: ir.Module) -> ir.Function:
    b = Routine(module, "serial.parallel_for", PARALLEL_FOR.return_type, PARALLEL_FOR.args)
    _, task, closure, count = b.parameters
    b.return_if(b.test(count, "<=", 0), I32(0))
    b.ret(b.call_address(task, TASK, closure, I64(0), count))
    return b.function


class _Entry:
    """The start of `run`, or without the data of `shapes`, up to where `arrays` is filled in."""

    def __init__(
        self, bundle: Bundle, interface: Interface, members: Sequence[Member], with_data: bool
    ) -> None:
        parameters = interface.parameters(with_data)
        types = [memory_type(of.dtype) if part == "value" else POINTER for of, part in parameters]
        name = interface.symbol("run" if with_data else "shapes")
        b = self.b = Routine(bundle.module, name, I32, types + [POINTER] * with_data, exported=True)
        self.given = dict(zip(parameters, b.parameters, strict=False))
        self._members, self._bytes = members, dict[Operand, ir.Value]()
        for (_, part), value in self.given.items():
            if part == "shape":
                self._refuse_if(b.test(value, "==", NULL), Refusal.BAD_POINTER)

        found = [self._described(each) for each in interface.operands if each.role != "output"]
        for each in members[0].variant.algorithm.constants:
            numbers = np.array(each.data.shape, np.int64), np.array(each.data.strides, np.int64)
            found.append(tuple(map(bundle.array, (each.data, *numbers))))
        if with_data:
            found += [self._described(each) for each in interface.operands if each.role == "output"]
        self.arrays = b.stack(ARRAY.type, len(found) + 1)
        for at, fields in enumerate(found):
            array = b.record(ARRAY, self.arrays, I64(at))
            array["data"], array["shape"], array["strides"] = fields

    def check_memory(self) -> None:
        b, spans = self.b, []
        for operand, size in self._bytes.items():
            start = b.ptrtoint(self.given[Parameter(operand, "data")], I64)
            is_misaligned = b.test(b.and_(start, I64(operand.dtype.itemsize - 1)), "!=", 0)
            is_bad = b.or_(b.test(start, "==", 0), is_misaligned)
            self._refuse_if(b.and_(b.test(size, ">", 0), is_bad), Refusal.BAD_POINTER)
            spans.append((operand, start, b.add(start, size)))
        overlaps = FALSE
        # The outputs come last.
        for (_, start, end), (later, other_start, other_end) in combinations(spans, 2):
            if later.role == "output":
                shared = b.test(b.maximum(start, other_start), "<", b.minimum(end, other_end))
                overlaps = b.or_(overlaps, shared)
        self._refuse_if(overlaps, Refusal.OVERLAP)

    def attempt(self, call: Callable[[Member], ir.Value]) -> ir.Value:
        """The status from the first member that takes the arguments.

        Each one's failures are numbered after those of the members before it.
        """
        b, earlier = self.b, 0
        status = b.variable(I32(Status.MISMATCH.value))
        with b.default_float_mode():
            for member in self._members:
                with b.if_then(b.test(status.get(), "==", Status.MISMATCH)):
                    own = call(member)
                    is_failure = b.test(own, ">=", Status.FIRST_FAILURE)
                    status.set(b.select(is_failure, b.add(own, I32(earlier)), own))
                earlier += len(member.failures)
        return status.get()

    def _described(self, operand: Operand) -> tuple[ir.Value, ...]:
        """The fields of its `ARRAY`."""
        b = self.b
        if operand.role == "number":
            return b.variable(self.given[Parameter(operand, "value")]).address, NULL, NULL
        shape = self.given.get(Parameter(operand, "shape"), NULL)
        strides, step = b.stack(I64, len(operand.shape) + 1), I64(operand.dtype.itemsize)
        estimate = _DOUBLE(operand.dtype.itemsize)
        for axis in reversed(range(len(operand.shape))):
            extent = b.element(I64, shape, I64(axis)).get()
            b.element(I64, strides, I64(axis)).set(step)
            step = b.mul(step, extent)
            # Read as unsigned, a negative extent is too large as well.
            factor = b.select(b.test(extent, "==", 0), I64(1), extent)
            estimate = b.fmul(estimate, b.uitofp(factor, _DOUBLE))
        self._refuse_if(b.fcmp_ordered(">", estimate, _DOUBLE(_MOST_BYTES)), Refusal.BAD_SHAPE)
        self._bytes[operand] = step
        return self.given.get(Parameter(operand, "data"), NULL), shape, strides

    def _refuse_if(self, condition: ir.Value, refusal: Refusal) -> None:
        self.b.return_if(condition, I32(refusal.value))
