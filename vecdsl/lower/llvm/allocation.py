"""Buffers: small ones on the stack, others in heap blocks that a function keeps until it ends."""

import math
from collections.abc import Sequence
from dataclasses import replace

from llvmlite import ir

from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm import pages
from vecdsl.lower.llvm.abi import I8, I64, POINTER, Status
from vecdsl.lower.llvm.frame import Frame, Memory
from vecdsl.lower.llvm.instructions import across, external, intrinsic, lanes_of, like
from vecdsl.lower.statements import Allocate, Buffer

# A buffer this small gets a slot of its own at each place, so that it can live in registers.
_LARGEST_IN_REGISTERS = 4 << 10
_LARGEST_ON_STACK, _STACK_BUDGET = 64 << 10, 192 << 10
_LARGEST_ON_HEAP = float(1 << 47)
_DOUBLE, _VOID = ir.DoubleType(), ir.VoidType()


class Allocator:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._stack_bytes = frame, 0
        self._shared: dict[tuple[Buffer, int], ir.Value] = {}
        self._heap: dict[Buffer, tuple[ir.Value, ir.Value]] = {}

    def allocate(self, statement: Allocate, extents: Sequence[ir.Value]) -> None:
        memory, count = None, None
        if all(extent.op == "const" for extent in statement.extents):
            count = math.prod(max(extent.attr, 0) for extent in statement.extents)
            memory = self._on_stack(statement, count)
        memory = memory or self._on_heap(statement, extents)
        memory = memory if count is None else replace(memory, elements=I64(count))
        self._frame.buffers[statement.buffer] = memory

    def free(self, buffer: Buffer) -> None:
        if buffer in self._heap:
            builder, (block, capacity) = self._frame.builder, self._heap[buffer]
            self._release(builder.load(block, typ=POINTER))
            _clear(builder, block, capacity)

    def free_all(self) -> None:
        for buffer in self._heap:
            self.free(buffer)

    def _on_stack(self, statement: Allocate, count: int) -> Memory | None:
        size = count * statement.dtype.itemsize
        key = statement.buffer, size
        if key not in self._shared or (size <= _LARGEST_IN_REGISTERS and self._has_room(size)):
            if size > _LARGEST_ON_STACK or (size > CACHE_LINE and not self._has_room(size)):
                return None
            self._stack_bytes += size
            self._shared[key] = self._frame.slot(
                ir.ArrayType(I8, size), CACHE_LINE if size >= CACHE_LINE else 8
            )
        return Memory(self._shared[key], private=count)

    def _has_room(self, size: int) -> bool:
        return self._stack_bytes + size <= _STACK_BUDGET

    def _on_heap(self, statement: Allocate, extents: Sequence[ir.Value]) -> Memory:
        frame, builder = self._frame, self._frame.builder
        if statement.buffer not in self._heap:
            self._heap[statement.buffer] = frame.slot(POINTER), frame.slot(I64)
            _clear(frame.entry, *self._heap[statement.buffer])
        block, capacity = self._heap[statement.buffer]
        # The size is worked out in floating point too, where it cannot wrap.
        size, estimate = I64(statement.dtype.itemsize), _DOUBLE(statement.dtype.itemsize)
        for extent in map(self._longest, extents):
            size, estimate = (
                builder.mul(size, extent),
                builder.fmul(estimate, builder.sitofp(extent, _DOUBLE)),
            )
        frame.fail_if(
            builder.fcmp_ordered(">", estimate, _DOUBLE(_LARGEST_ON_HEAP)), Status.NO_MEMORY
        )
        with frame.only(builder.icmp_signed(">", size, builder.load(capacity, typ=I64))):
            self.free(statement.buffer)
            self._acquire(size, block)
            builder.store(size, capacity)
        count = builder.udiv(size, I64(statement.dtype.itemsize))
        return Memory(builder.load(block, typ=POINTER), count)

    def _acquire(self, size: ir.Value, block: ir.Value) -> None:
        """Store the address of `size` fresh bytes in `block`."""
        frame, builder = self._frame, self._frame.builder
        alignment = pages.alignment_of(builder, size)
        rounded = builder.and_(builder.add(size, alignment), builder.neg(alignment))
        fresh = external(builder, "aligned_alloc", POINTER, [alignment, rounded])
        frame.fail_if(builder.icmp_unsigned("==", fresh, POINTER(None)), Status.NO_MEMORY)
        builder.store(fresh, block)
        with frame.only(pages.is_huge(builder, size)):
            pages.ask_for_huge_pages(builder, fresh, rounded)

    def _release(self, address: ir.Value) -> None:
        external(self._frame.builder, "free", _VOID, [address])

    def _longest(self, extent: ir.Value) -> ir.Value:
        builder, mask = self._frame.builder, self._frame.mask
        if mask is not None and lanes_of(extent):
            extent = builder.select(mask, extent, like(extent, 0))
        return intrinsic(builder, "smax", I64, [across(builder, "smax", extent), I64(0)])


def _clear(builder: ir.IRBuilder, block: ir.Value, capacity: ir.Value) -> None:
    builder.store(POINTER(None), block)
    builder.store(I64(-1), capacity)
