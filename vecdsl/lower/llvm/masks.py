"""Masks that LLVM combines or applies badly, unless it is shown how."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from vecdsl.lang.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT32
from vecdsl.lang.expr import COMPARISONS, Expr
from vecdsl.lower.llvm.arithmetic import primitive
from vecdsl.lower.llvm.instructions import (
    alike,
    fenced,
    joined,
    lanes_of,
    like,
    shuffled,
    splat,
    widened,
)
from vecdsl.target import Machine

_LOGIC = {"and": "and_", "or": "or_", "xor": "xor", "not": "not_"}
# Narrower masks need little packing. Those of int64 mostly guard gathers, which take 32 bits.
_COMPARED = FLOAT32, FLOAT64, INT32, UINT32


class Logic:
    """Combines comparisons as integers that are as wide as what they compared.

    With no registers for masks, LLVM would pack each into bytes first, and unpack the result.
    """

    def __init__(self, builder: ir.IRBuilder, machine: Machine) -> None:
        self._builder, self._machine = builder, machine
        self._signs: dict[ir.Value, ir.Value] = {}

    def combined(self, node: Expr, operands: Sequence[ir.Value]) -> ir.Value | None:
        """None if nothing would be gained."""
        if node.dtype != BOOL or node.op not in _LOGIC or self._machine.has_masked_memory:
            return None
        if node.op == "not" and operands[0] not in self._signs:
            return None
        pairs = zip(node.args, operands, strict=True)
        sizes = {self._size(arg, mask) for arg, mask in pairs if arg.reads and lanes_of(mask)}
        size, lanes = sizes.pop() if len(sizes) == 1 else 0, max(map(lanes_of, operands))
        if size * lanes < self._machine.vector_bytes:
            return None
        builder = self._builder
        signs = [self._signs.get(each) or self._widened(each, lanes, size) for each in operands]
        result = getattr(builder, _LOGIC[node.op])(*signs)
        mask = builder.icmp_signed("<", result, like(result, 0))
        self._signs[mask] = result
        return mask

    def _size(self, node: Expr, mask: ir.Value) -> int:
        """The bytes in each lane of `mask` as it comes, or 0 if it is better left to LLVM."""
        if mask in self._signs:
            return int(self._signs[mask].type.element.width) // 8
        node = node.args[0] if node.op == "not" else node
        is_plain = node.op in COMPARISONS and node.args[0].dtype in _COMPARED
        return node.args[0].dtype.itemsize if is_plain else 0

    def _widened(self, mask: ir.Value, lanes: int, size: int) -> ir.Value:
        builder, whole = self._builder, widened(ir.IntType(8 * size), lanes)
        return fenced(builder, builder.sext(splat(builder, mask, lanes), whole), size)


def masked_product(
    builder: ir.IRBuilder, select: Expr, known: Callable[[Expr], ir.Value | None], machine: Machine
) -> ir.Value | None:
    """A sum that takes in a product in some lanes. On a wide vector LLVM would blend it in."""
    condition, yes, no = select.args
    added, held = (yes, no) if yes.op == "muladd" else (no, yes)
    if not machine.has_avx512 or added.op != "muladd" or added.args[2] is not held:
        return None
    values = list(map(known, (condition, *added.args)))
    lanes, width = lanes_of(values[0]), machine.vector_bytes // select.dtype.itemsize
    if None in values or lanes < width or lanes.bit_count() > 1:
        return None
    mask, *operands = alike(builder, *values)
    mask, pieces = mask if added is yes else builder.not_(mask), []
    for first in range(0, lanes, width):
        own, *parts = (shuffled(builder, e, range(first, first + width)) for e in (mask, *operands))
        pieces.append(builder.select(own, primitive(builder, added, parts, machine), parts[2]))
    return joined(builder, pieces)
