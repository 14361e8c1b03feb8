"""The host's part of a GPU kernel. Its buffers are device memory, which it reads by copying."""

from collections.abc import Sequence

from llvmlite import ir

from vecdsl.lang.dtypes import BOOL, INT64
from vecdsl.lang.expr import ZERO, Expr
from vecdsl.lower.llvm import abi
from vecdsl.lower.llvm.abi import I8, I32, I64, POINTER
from vecdsl.lower.llvm.allocation import Allocator
from vecdsl.lower.llvm.body import Body
from vecdsl.lower.llvm.expressions import Evaluation
from vecdsl.lower.llvm.frame import Frame, Memory
from vecdsl.lower.llvm.instructions import memory_type
from vecdsl.lower.statements import Allocate, Block, Buffer, Launch, Statement, element

_TYPES = {
    "launch": abi.LAUNCH,
    "allocate": abi.ALLOCATE,
    "release": abi.RELEASE,
    "fetch": abi.FETCH,
}


class HostBody(Body):
    def __init__(self, frame: Frame, first_failure: int, runtime: ir.Value) -> None:
        super().__init__(frame, first_failure, runtime)
        self._allocator = _DeviceAllocator(frame)

    def write(self, block: Block) -> None:
        for statement in block:
            self._statement(statement, _Fetching(self._frame))

    def measure(self, buffer: Buffer, block: Block) -> ir.Value:
        self.write((Allocate(buffer, INT64, ()), *block))
        return _Fetching(self._frame).value(element(buffer, [ZERO], INT64))

    def _statement(self, statement: Statement, evaluation: Evaluation) -> None:
        if not isinstance(statement, Launch):
            super()._statement(statement, evaluation)
            return
        frame, builder = self._frame, self._builder
        given = [frame.buffers[each].pointer for each in statement.buffers]
        given += map(evaluation.value, statement.numbers)
        parameters = frame.slot(ir.ArrayType(I64, len(given)))
        for at, value in enumerate(given):
            place = builder.gep(parameters, [I64(at)], source_etype=I64)
            place.type = POINTER
            builder.store(value, place)
        grid = map(evaluation.value, statement.grid)
        _require(frame, "launch", [I64(statement.function), *grid, parameters])


class _Fetching(Evaluation):
    def _loaded(self, load: Expr) -> ir.Value:
        frame, builder, kind = self._frame, self._frame.builder, memory_type(load.dtype)
        (wanted, offset), slot = map(self.value, load.args), frame.slot(I64)
        builder.store(I64(0), slot)
        with frame.only(wanted):
            address = builder.gep(frame.buffers[load.attr].pointer, [offset], source_etype=kind)
            address.type = POINTER
            _require(frame, "fetch", [slot, address, I64(load.dtype.itemsize)])
        found = builder.load(slot, typ=kind)
        return builder.icmp_unsigned("!=", found, I8(0)) if load.dtype == BOOL else found


class _DeviceAllocator(Allocator):
    def _on_stack(self, statement: Allocate, count: int) -> Memory | None:
        return None

    def _acquire(self, size: ir.Value, block: ir.Value) -> None:
        _require(self._frame, "allocate", [size, block])

    def _release(self, address: ir.Value) -> None:
        with self._frame.only(self._frame.builder.icmp_unsigned("!=", address, POINTER(None))):
            _call(self._frame, "release", [address])


def _call(frame: Frame, name: str, args: Sequence[ir.Value]) -> ir.Value:
    runtime = frame.function.args[1]
    function = abi.DEVICE_RUNTIME.load(frame.builder, runtime, name)
    function.type = _TYPES[name].as_pointer()
    return frame.builder.call(function, [runtime, *args])


def _require(frame: Frame, name: str, args: Sequence[ir.Value]) -> None:
    status = _call(frame, name, args)
    frame.fail_if(frame.builder.icmp_signed("!=", status, I32(0)), status)
