"""Take several narrow integer terms into each lane of a sum at once.

A `pooled` sum's lanes are all added up in the end, so adjacent terms go into one lane, and the
later lanes stay as they are. A `dotted` one has several terms for each lane, which are interleaved.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from llvmlite import ir

from vecdsl.analysis.dots import Dot, dot_of
from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, cast, sub
from vecdsl.lang.dtypes import INT8, INT16, UINT8, DType
from vecdsl.lang.expr import TRUE, Expr, const
from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import (
    external,
    joined,
    lanes_of,
    like,
    shuffled,
    splat,
    widened,
)
from vecdsl.lower.llvm.memory import Access

_LEAST_BYTES, _SIGN = 16, -128
# By the bytes of a register.
_DISTANCES = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}
_WORDS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}


def summed(node: Expr, frame: Frame, value: Callable[[Expr], ir.Value]) -> ir.Value:
    """The value of a `pooled` or `dotted` node, by plain additions if its lanes do not suit."""
    held, *terms = node.args
    dots = [dot for each in terms if (dot := dot_of(each, frame.machine))]
    is_alike = len(dots) == len(terms) and len({(each.kind, each.dtypes) for each in dots}) == 1
    if not (is_alike and _has_lanes_for(node, dots[0], frame)):
        return value(reduce(add, node.args))
    writer = _Writer(frame, dots[0], value)
    a, b = (
        writer.interleaved([each.operands[n] for each in dots], dtype)
        for n, dtype in enumerate(dots[0].dtypes)
    )
    return writer.taken_into(value(held), a, b)


def _has_lanes_for(node: Expr, dot: Dot, frame: Frame) -> bool:
    """Inside another vectorized loop, a sum's own one is serial, and the lanes are not its own."""
    held, *terms = node.args
    size = frame.lanes * len(terms) * dot.itemsize
    if frame.lane is None or size < _LEAST_BYTES or size.bit_count() > 1 or not frame.varies(held):
        return False
    if node.op == "pooled":
        return frame.lane.attr == node.attr and frame.mask is None
    return len(terms) == dot.terms


class _Writer:
    def __init__(self, frame: Frame, dot: Dot, value: Callable[[Expr], ir.Value]) -> None:
        self._frame, self._builder, self._dot, self._value = frame, frame.builder, dot, value

    def interleaved(self, operands: Sequence[Expr], dtype: DType) -> ir.Value:
        """Each lane's, in the type that the instruction takes."""
        frame, builder, count = self._frame, self._builder, len(operands)
        if self._are_adjacent(operands, dtype):
            access = Access(frame, operands[0], self._value)
            run = access.read(access.address(self._value(operands[0].args[1])), count)
            word = builder.bitcast(run, ir.IntType(8 * dtype.itemsize * count))
            words = splat(builder, word, frame.lanes)
            whole = builder.bitcast(words, widened(run.type.element, count * frame.lanes))
        else:
            values = [splat(builder, self._value(cast(e, dtype)), frame.lanes) for e in operands]
            picks = [n * frame.lanes + lane for lane in range(frame.lanes) for n in range(count)]
            whole = shuffled(builder, joined(builder, values), picks)
        extend = builder.zext if dtype == UINT8 else builder.sext
        return extend(whole, widened(ir.IntType(8 * self._dot.itemsize), lanes_of(whole)))

    def _are_adjacent(self, operands: Sequence[Expr], dtype: DType) -> bool:
        """Whether they are a run of elements, which all the lanes share."""
        first = operands[0]
        return all(
            (each.op, each.dtype, each.attr) == ("load", dtype, first.attr)
            and each.args[0] is TRUE
            and not (self._frame.varies(each) or each.args[1].reads)
            and Scope().simplify(sub(each.args[1], first.args[1])) is const(at)
            for at, each in enumerate(operands)
        )

    def taken_into(self, held: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        builder, lanes, kind = self._builder, lanes_of(held), held.type.element
        count = lanes_of(a) // self._dot.terms
        if self._dot.kind == "distance":
            sums = self._by_registers(_DISTANCES.__getitem__, I64, [a, b])
            # Each is so small that the other parts of its lane are 0.
            sums = builder.bitcast(sums, widened(kind, count * I64.width // kind.width))
        elif kind == I32:
            first = self._products(shuffled(builder, held, range(count)), a, b)
            picks = [*range(lanes, lanes + count), *range(count, lanes)]
            return shuffled(builder, held, picks, self._padded(first, lanes))
        else:
            # Two products of -32,768 with itself come to one more than 32 bits hold.
            less = ir.Constant(widened(I32, count), -int(self._dot.dtypes == (INT16, INT16)))
            wide = widened(kind, count)
            sums = builder.sub(*[builder.sext(e, wide) for e in (self._products(less, a, b), less)])
        return builder.add(held, self._padded(sums, lanes))

    def _padded(self, vector: ir.Value, lanes: int) -> ir.Value:
        return shuffled(self._builder, vector, [min(at, lanes_of(vector)) for at in range(lanes)])

    def _products(self, held: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        """The instruction takes a byte with no sign and one with. Else one is shifted by 128."""
        builder, dtypes = self._builder, self._dot.dtypes
        if self._dot.kind == "words":
            return builder.add(held, self._by_registers(_WORDS.__getitem__, I32, [a, b]))

        def bytes_into(*operands: ir.Value) -> ir.Value:
            return self._by_registers(lambda size: f"avx512.vpdpbusd.{8 * size}", I32, operands)

        nothing, shift = ir.Constant(held.type, None), like(a, _SIGN)
        if dtypes == (INT8, INT8):
            return builder.sub(
                bytes_into(held, builder.xor(a, shift), b), bytes_into(nothing, shift, b)
            )
        if dtypes == (UINT8, UINT8):
            return builder.sub(
                bytes_into(held, b, builder.xor(a, shift)), bytes_into(nothing, b, shift)
            )
        return bytes_into(held, a, b) if dtypes[0] == UINT8 else bytes_into(held, b, a)

    def _by_registers(
        self, named: Callable[[int], str], kind: ir.Type, operands: Sequence[ir.Value]
    ) -> ir.Value:
        """All the operands have as many bytes as the result, whose lanes are of `kind`."""
        size = lanes_of(operands[-1]) * self._dot.itemsize
        own, pieces = min(size, self._frame.machine.vector_bytes), []
        for first in range(0, size, own):
            parts = [
                shuffled(self._builder, each, range(n * first // size, n * (first + own) // size))
                for each in operands
                for n in [lanes_of(each)]
            ]
            result = widened(kind, 8 * own // kind.width)
            pieces.append(external(self._builder, f"llvm.x86.{named(own)}", result, parts))
        return joined(self._builder, pieces)
