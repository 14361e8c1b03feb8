"""Cut a wide vector whose width is no power of two into equal parts that are.

LLVM takes the masked loads and stores of such a vector apart lane by lane. Runs on flat loops.

    vectorized for x in 0..37 of 48:        vectorized for x in 0..16:      ... a[x] ...
        ... a[x] ...                        vectorized for x in 0..16:      ... a[x + 16] ...
                                            vectorized for x in 0..5 of 16: ... a[x + 32] ...
"""

from dataclasses import replace
from functools import partial

from vecdsl.lang.build import add, maximum, minimum, sub, substitute
from vecdsl.lang.expr import ZERO, const
from vecdsl.lower.statements import Block, For, Statement, rewritten, with_blocks
from vecdsl.target import Machine


def cut(block: Block, machine: Machine) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and statement.kind == "vectorized":
            result += _parts(statement, machine)
        else:
            result.append(with_blocks(statement, partial(cut, machine=machine)))
    return tuple(result)


def _parts(loop: For, machine: Machine) -> list[For]:
    width, parts = loop.width & -loop.width, []
    if width == loop.width or width < machine.vector_bytes // 8:
        return [loop]
    for first in map(const, range(0, loop.width, width)):
        start = maximum(sub(loop.start, first), ZERO)
        stop = minimum(sub(loop.stop, first), const(width))
        if start.op != "const" or stop.op != "const" or start.attr < stop.attr:
            moved = partial(substitute, replacements={loop.var: add(loop.var, first)})
            body = rewritten(loop.body, moved)
            parts.append(replace(loop, start=start, stop=stop, body=body, width=width))
    return parts
