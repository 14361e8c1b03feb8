"""The least and the greatest of floats, which pass a NaN on.

A comparison and a select are one instruction on x86, which passes on a NaN in its second operand
only. So a tree of them is taken with no more care, and then its other leaves are tested in pairs.
"""

import math
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from vecdsl.lang.expr import Expr
from vecdsl.lower.llvm import avx512
from vecdsl.lower.llvm.instructions import alike, fenced, lanes_of, like, widened
from vecdsl.target import Machine

_MOST_UNTESTED = 32


class Extreme(NamedTuple):
    """The result is NaN if any of the leaves `untested` is, and otherwise `plain`.

    `plain` is NaN if the leaf `passed` is.
    """

    plain: ir.Value
    passed: ir.Value
    untested: tuple[ir.Value, ...] = ()


def extreme(builder: ir.IRBuilder, node: Expr, operands: list[Extreme]) -> Extreme:
    """Of two zeros it is the second, as in NumPy. Beside a number, the other operand is kept."""
    numbers = [arg.op == "const" and not math.isnan(arg.attr) for arg in node.args]
    other, kept = reversed(operands) if numbers[1] else operands
    a, b = alike(builder, other.plain, kept.plain)
    beats = "<" if node.op == "min" else ">"
    if numbers[1] and node.args[1].attr == 0:
        # The operands have changed places, so the constant must win a tie.
        beats += "="
    plain = builder.select(builder.fcmp_ordered(beats, a, b), a, b)
    lost = () if any(numbers) else (other.passed, *other.untested)
    leaves = [each for each in (*kept.untested, *lost) if each is not kept.passed]
    return Extreme(plain, kept.passed, tuple(dict.fromkeys(leaves)))


def is_large(tree: Extreme) -> bool:
    """Each node of a tree has its own tests, which LLVM drops if they are not used."""
    return len(tree.untested) > _MOST_UNTESTED


def tested(builder: ir.IRBuilder, tree: Extreme, bits: int, machine: Machine) -> ir.Value:
    """A float with all its `bits` set is a NaN. To set them is cheaper than to select."""
    if not tree.untested:
        return tree.plain
    plain, *leaves = alike(builder, tree.plain, *tree.untested)
    if len(leaves) == 1 and lanes_of(plain) and machine.has_avx512:
        return avx512.fixed_up(builder, plain, leaves[0], bits // 8)
    pairs = zip(leaves[::2], [*leaves[1::2], leaves[-1]], strict=False)
    tests = [builder.fcmp_unordered("uno", a, b) for a, b in pairs]
    if not lanes_of(plain):
        return builder.select(reduce(builder.or_, tests), like(plain, math.nan), plain)
    whole = widened(ir.IntType(bits), lanes_of(plain))
    if machine.is_narrow_x86 and len(tests) > 1:
        # LLVM would pack the masks of several registers to join them, and then unpack them.
        marks = [fenced(builder, builder.sext(each, whole), bits // 8) for each in tests]
    else:
        marks = [builder.sext(reduce(builder.or_, tests), whole)]
    return builder.bitcast(reduce(builder.or_, marks, builder.bitcast(plain, whole)), plain.type)


def spoiled(
    builder: ir.IRBuilder, value: ir.Value, leaf: ir.Value, bits: int, machine: Machine
) -> ir.Value:
    """`value` unless `leaf` is NaN. The NaN that it is then has the same bits at any width."""
    if machine.has_avx512:
        return avx512.fixed_up(builder, value, leaf, bits // 8)
    whole = widened(ir.IntType(bits), lanes_of(value))
    is_nan = builder.fcmp_unordered("uno", leaf, leaf)
    if not lanes_of(value):
        return builder.select(is_nan, builder.bitcast(whole(-1), value.type), value)
    marked = builder.or_(builder.bitcast(value, whole), builder.sext(is_nan, whole))
    return builder.bitcast(marked, value.type)
