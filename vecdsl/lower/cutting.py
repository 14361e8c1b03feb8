"""Cut a wide vector whose width is no power of two into equal parts that are.

LLVM takes the masked loads and stores of such a vector apart lane by lane. Runs on flat loops.

    vectorized for x in 0..37 of 48:        vectorized for x in 0..16:      ... a[x] ...
        ... a[x] ...                        vectorized for x in 0..16:      ... a[x + 16] ...
                                            vectorized for x in 0..5 of 16: ... a[x + 32] ...
"""

import math
from dataclasses import replace
from functools import partial
from itertools import accumulate

from vecdsl.analysis.costs import is_function
from vecdsl.lang.build import add, maximum, minimum, sub, substitute
from vecdsl.lang.dtypes import FLOAT32
from vecdsl.lang.expr import ZERO, const, walk
from vecdsl.lower.statements import (
    Block,
    For,
    Statement,
    own_expressions,
    rewritten,
    statements,
    with_blocks,
)
from vecdsl.target import Machine


def cut(block: Block, machine: Machine) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and statement.kind == "vectorized":
            result += _parts(statement, _widths(statement, machine))
        else:
            result.append(with_blocks(statement, partial(cut, machine=machine)))
    return tuple(result)


def _widths(loop: For, machine: Machine) -> list[int]:
    """LLVM drops the registers that a row's end leaves empty, but not where a function branches."""
    width, least = loop.width & -loop.width, machine.vector_bytes // FLOAT32.itemsize
    if width < loop.width:
        return [width] * (loop.width // width) if 2 * width >= least else [loop.width]
    used = math.ceil(loop.stop.attr / least) if loop.stop.op == "const" else width
    if 0 < used < width // least:
        roots = [root for each in statements(loop.body) for root in own_expressions(each)]
        if any(map(is_function, walk(roots))):
            return [least << bit for bit in reversed(range(used.bit_length())) if used >> bit & 1]
    return [width]


def _parts(loop: For, widths: list[int]) -> list[For]:
    if widths == [loop.width]:
        return [loop]
    parts = []
    for first, width in zip(map(const, accumulate(widths, initial=0)), widths, strict=False):
        start = maximum(sub(loop.start, first), ZERO)
        stop = minimum(sub(loop.stop, first), const(width))
        if start.op != "const" or stop.op != "const" or start.attr < stop.attr:
            moved = partial(substitute, replacements={loop.var: add(loop.var, first)})
            body = rewritten(loop.body, moved)
            parts.append(replace(loop, start=start, stop=stop, body=body, width=width))
    return parts
