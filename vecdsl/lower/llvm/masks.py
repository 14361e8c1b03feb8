"""Selects that LLVM writes badly, unless they are taken one register at a time."""

from collections.abc import Callable

from llvmlite import ir

from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import COMPARISONS, Expr, walk
from vecdsl.lower.llvm.arithmetic import primitive
from vecdsl.lower.llvm.instructions import alike, joined, lanes_of, shuffled
from vecdsl.target import Machine

_LOGIC = ("and", "or", "xor", "not")


def select_in_pieces(
    builder: ir.IRBuilder, select: Expr, known: Callable[[Expr], ir.Value | None], machine: Machine
) -> ir.Value | None:
    """None if nothing would be gained. `known` gives the values of `select`'s parts.

    With no registers for masks, LLVM packs a wide mask into bytes before it combines it with
    another, and unpacks it again to use it. In pieces, the mask stays as wide as the values.
    """
    condition, width = select.args[0], machine.vector_bytes // select.dtype.itemsize
    values = list(map(known, select.args))
    if machine.has_masked_memory or condition.op not in _LOGIC or None in values:
        return None
    whole, yes, no = alike(builder, *values)
    count, rest = divmod(lanes_of(whole), width)
    if count < 2 or rest or count.bit_count() > 1 or select.dtype == BOOL:
        return None

    def is_opened(node: Expr) -> bool:
        is_mask = node.dtype == BOOL and (node.op in _LOGIC or node.op in COMPARISONS)
        return is_mask and all(known(arg) is not None for arg in node.args)

    pieces = []
    for first in range(0, count * width, width):

        def cut(value: ir.Value, first: int = first) -> ir.Value:
            lanes = range(first, first + width)
            return shuffled(builder, value, lanes) if lanes_of(value) else value

        found: dict[Expr, ir.Value] = {}
        for node in walk([condition], is_opened):
            if is_opened(node):
                found[node] = primitive(builder, node, [found[arg] for arg in node.args], machine)
            else:
                found[node] = cut(known(node))
        pieces.append(builder.select(*alike(builder, found[condition], cut(yes), cut(no))))
    return joined(builder, pieces)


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
