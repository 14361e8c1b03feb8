"""One LLVM function while it is being written: its values, its lanes and its way out."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from vecdsl.lang.expr import Expr
from vecdsl.lower.llvm.abi import I1, I32, I64, POINTER
from vecdsl.lower.llvm.instructions import alike, any_lane
from vecdsl.lower.statements import Buffer
from vecdsl.target import Machine

# In a buffer with fewer elements, an offset less a constant that is smaller too fits in 32 bits.
FEW_ELEMENTS = 1 << 30


@dataclass(frozen=True)
class Memory:
    """`elements` is their number if they have no gaps, and `private` if on this function's stack.

    If there is a `misfit`, a vector whose address has none of its bits is stored past the caches.
    """

    pointer: ir.Value
    elements: ir.Value | None = None
    private: int = 0
    misfit: ir.Value | None = None

    @property
    def count(self) -> int | None:
        """`elements`, if that is a constant."""
        return _known(self.elements)

    @property
    def is_small(self) -> bool:
        return self.count is not None and self.count < FEW_ELEMENTS


class Running(NamedTuple):
    """The lanes that a vectorized loop's own bounds leave: from `start` up to `stop`."""

    mask: ir.Value | None
    start: ir.Value
    stop: ir.Value


class Frame:
    """Inside a vectorized loop, each statement runs once for all the lanes that are in `mask`.

    A value is a vector if it depends on a variable in `varying`. Code is reached only if some lane
    is in the mask, so what does not vary can be done without one. None is the mask of all lanes.
    """

    def __init__(self, function: ir.Function, machine: Machine) -> None:
        function.attributes.add("nounwind")
        self.function, self.machine = function, machine
        self.entry = ir.IRBuilder(function.append_basic_block("entry"))
        self._start = function.append_basic_block("start")
        self.builder = ir.IRBuilder(self._start)
        self.values: ChainMap[Expr, ir.Value] = ChainMap()
        self.buffers: dict[Buffer, Memory] = {}
        self.lane: Expr | None = None
        self.lanes = 0
        self.varying: frozenset[Expr] = frozenset()
        self.mask: ir.Value | None = None
        self.running = Running(None, I64(0), I64(0))
        self.has_streamed = False
        self.stored: set[Buffer] = set()
        """The buffers that the statement at hand stores to."""
        self._tags: dict[Buffer, ir.MDValue] = {}
        self._exits: list[tuple[ir.Value, ir.Block]] = []

    @property
    def prefix(self) -> ir.Value | None:
        """A mask known to have no lane missing before its last."""
        return self.running.mask if _known(self.running.start) == 0 else None

    @property
    def prefix_length(self) -> int | None:
        """The number of its lanes, if that is known too."""
        return _known(self.running.stop)

    @property
    def known_lanes(self) -> int | None:
        """How many are in `mask`, if it is a prefix whose length is known."""
        return self.prefix_length if self.mask is not None and self.mask is self.prefix else None

    def varies(self, expr: Expr) -> bool:
        return not self.varying.isdisjoint(expr.variables)

    def tag(self, buffer: Buffer) -> ir.MDValue:
        """The type, in LLVM's analysis of aliases, that only `buffer` has."""
        if buffer not in self._tags:
            described = self.function.module.add_metadata
            kind = described([ascii(buffer), described(["vecdsl"]), I64(0)])
            self._tags[buffer] = described([kind, kind, I64(0)])
        return self._tags[buffer]

    def slot(self, of: ir.Type, alignment: int = 8) -> ir.Value:
        slot = self.entry.alloca(of)
        slot.type, slot.align = POINTER, alignment
        return slot

    @contextmanager
    def nested(self) -> Iterator[None]:
        """For code that may not run: what it computes and declares is forgotten after it."""
        saved = self.values, self.buffers, self.lane, self.lanes, self.varying, self.mask
        self.values, self.buffers = self.values.new_child(), dict(self.buffers)
        yield
        self.values, self.buffers, self.lane, self.lanes, self.varying, self.mask = saved

    def masked(self, condition: ir.Value) -> ir.Value:
        """`condition`, in the lanes that are running."""
        return (
            condition
            if self.mask is None
            else self.builder.and_(*alike(self.builder, self.mask, condition))
        )

    @contextmanager
    def only(self, condition: ir.Value) -> Iterator[None]:
        """For code that runs in the lanes where `condition` holds."""
        is_vector = isinstance(condition.type, ir.VectorType)
        mask = self.masked(condition) if is_vector else self.mask
        then, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch(any_lane(self.builder, mask) if is_vector else condition, then, after)
        self.builder.position_at_end(then)
        with self.nested():
            self.mask = mask
            yield
        self.builder.branch(after)
        self.builder.position_at_end(after)

    @contextmanager
    def counting(self, start: ir.Value, stop: ir.Value) -> Iterator[tuple[ir.Value, ir.Block]]:
        """A loop. Gives its counter, and the block that follows it."""
        builder = self.builder
        before, body, after = (
            builder.block,
            builder.append_basic_block(),
            builder.append_basic_block(),
        )
        builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
        builder.position_at_end(body)
        counter = builder.phi(I64)
        counter.add_incoming(start, before)
        with self.nested():
            yield counter, after
        following = builder.add(counter, I64(1), flags=["nsw"])
        counter.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        builder.position_at_end(after)

    @contextmanager
    def each_lane(self, mask: ir.Value | None) -> Iterator[ir.Value]:
        """A loop over the lanes in `mask`, in order. Only its end is a branch to predict."""
        if mask is None:
            with self.counting(I64(0), I64(self.lanes)) as (lane, _):
                yield lane
            return
        builder, word = self.builder, ir.IntType(max(self.lanes, 64))
        bits = builder.zext(builder.bitcast(mask, ir.IntType(self.lanes)), word)
        before, body, after = builder.block, *(builder.append_basic_block() for _ in range(2))
        builder.cbranch(builder.icmp_unsigned("!=", bits, word(0)), body, after)
        builder.position_at_end(body)
        left = builder.phi(word)
        left.add_incoming(bits, before)
        with self.nested():
            yield builder.trunc(builder.cttz(left, I1(1)), I64)
        rest = builder.and_(left, builder.sub(left, word(1)))
        left.add_incoming(rest, builder.block)
        builder.cbranch(builder.icmp_unsigned("!=", rest, word(0)), body, after)
        builder.position_at_end(after)

    def fail_if(self, condition: ir.Value, status: ir.Value | int, at_once: bool = False) -> None:
        """`at_once` keeps LLVM from branching on each part of a conjunction."""
        failed, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        jump = self.builder.cbranch(condition, failed, after)
        jump.set_weights([1, 1 << 20])
        if at_once:
            jump.set_metadata("unpredictable", self.builder.module.add_metadata([]))
        self._exits.append((I32(int(status)) if isinstance(status, int) else status, failed))
        self.builder.position_at_end(after)

    def join_exits(self) -> ir.Value:
        """Ends the work. Gives the status, in a block that every way out leads to."""
        builder, last = self.builder, self.builder.append_basic_block("exit")
        self._exits.append((I32(0), builder.block))
        status = ir.IRBuilder(last).phi(I32)
        for value, block in self._exits:
            ir.IRBuilder(block).branch(last)
            status.add_incoming(value, block)
        builder.position_at_end(last)
        return status

    def finish(self, result: ir.Value) -> None:
        self.builder.ret(result)
        self.entry.branch(self._start)


def _known(number: ir.Value | None) -> int | None:
    return int(number.constant) if isinstance(number, ir.Constant) else None
