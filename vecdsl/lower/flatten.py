"""Give every load one offset, in elements, and write out unrolled loops.

Afterwards no vectorized or parallel loop lies inside a vectorized one, nor a parallel loop inside
another. A buffer allocated inside a vectorized loop has the lanes as one more, last, axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from vecdsl.analysis.scope import Scope, positive
from vecdsl.lang.build import (
    add,
    all_of,
    at_most,
    equal,
    floordiv,
    less,
    mod,
    mul,
    rebuild,
    select,
    substitute,
)
from vecdsl.lang.dtypes import DType
from vecdsl.lang.expr import FALSE, ONE, TRUE, ZERO, Expr, accesses, const, evaluate, node, walk
from vecdsl.lower.simplify import scoped
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Statement,
    own_expressions,
    with_blocks,
    with_expressions,
)
from vecdsl.target import Machine

CACHE_LINE = 64
# Rows this far apart, or any multiple of it, compete for the same few sets of a cache.
_CONFLICT_BYTES = 2048
_LEAST_PADDED_LINES = 4
LONGEST_UNPADDED_BYTES = (_LEAST_PADDED_LINES - 1) * CACHE_LINE


@dataclass(frozen=True)
class _Context:
    """`replaced` has the value of each unrolled variable, and the stand-in of each size."""

    machine: Machine
    strides: dict[Buffer, Sequence[Expr]]
    lanes: dict[Buffer, Expr]
    replaced: Mapping[Expr, Expr]
    vector: For | None = None
    in_parallel: bool = False


def flattened(
    block: Block,
    strides: Mapping[Buffer, Sequence[Expr]],
    machine: Machine,
    stand_ins: Mapping[Expr, Expr],
) -> Block:
    """`strides` are those of the arguments. With `stand_ins`, arrays of one shape share offsets."""
    context = _Context(machine, {}, {}, stand_ins)
    context.strides.update({buffer: substitute(own, stand_ins) for buffer, own in strides.items()})
    return _block(block, context)


def dense_strides(extents: Sequence[Expr], last: Expr = ONE) -> list[Expr]:
    strides = [last]
    for extent in reversed(extents[1:]):
        strides.append(mul(strides[-1], extent))
    return strides[::-1][: len(extents)]


def _block(block: Block, context: _Context) -> Block:
    context = replace(context, strides=dict(context.strides), lanes=dict(context.lanes))

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op != "load" or args[0] is FALSE:
            return rebuild(old, args)
        offset = offset_of(_marked(old, args[1:], context), context.strides[old.attr])
        return rebuild(old, (args[0], add(offset, context.lanes.get(old.attr, ZERO))))

    result: list[Statement] = []
    for original in block:
        statement = with_expressions(
            original, evaluate(own_expressions(original), rule, context.replaced)
        )
        if isinstance(statement, Allocate):
            result.append(_allocate(statement, context))
        elif isinstance(statement, For):
            result += _loop(statement, context)
        elif isinstance(statement, If) and statement.condition.op == "const":
            taken = statement.then if statement.condition.attr else statement.otherwise
            result += scoped(_block(taken, context))
        else:
            result.append(with_blocks(statement, lambda inner: _block(inner, context)))
    return tuple(result)


def _marked(load: Expr, indices: Sequence[Expr], context: _Context) -> Sequence[Expr]:
    """If data picks the lanes from one row that fits in registers, the last index says so."""
    strides, lane = context.strides[load.attr], context.vector and context.vector.var
    if len(indices) < 2 or strides[-1] is not ONE or strides[-2].op != "const":
        return indices
    *row, column = indices
    is_shared = not any(lane in each.variables for each in row)
    is_picked = any(lane in each.variables for each in accesses([column]))
    if is_shared and is_picked and context.machine.permutes(strides[-2].attr, load.dtype.itemsize):
        return (*row, node("column", (column,), column.dtype, strides[-2].attr))
    return indices


def offset_of(indices: Sequence[Expr], strides: Sequence[Expr]) -> Expr:
    """In elements. `[i // n, i % n]` in rows of `n`, as a reshape reads, is just `i`."""
    axes: list[tuple[Expr, Expr]] = []
    for index, stride in zip(indices, strides, strict=True):
        if axes and index.op == "mod" and axes[-1][1] is mul(stride, row := index.args[1]):
            # An array with empty rows is never read.
            joined = Scope().assuming(positive(row)).simplify(add(mul(axes[-1][0], row), index))
            if len(walk([joined])) < len(walk([axes[-1][0], index])):
                axes[-1] = joined, stride
                continue
        axes.append((index, stride))
    return reduce(add, [mul(index, stride) for index, stride in axes], ZERO)


def _allocate(allocate: Allocate, context: _Context) -> Allocate:
    extents, vector = allocate.extents, context.vector
    context.lanes[allocate.buffer] = vector.var if vector else ZERO
    if vector:
        context.strides[allocate.buffer] = dense_strides(extents, const(vector.width))
        return replace(allocate, extents=(*extents, const(vector.width)))
    if len(extents) > 1:
        extents = (*extents[:-1], _padded(extents[-1], allocate.dtype))
    context.strides[allocate.buffer] = dense_strides(extents)
    return replace(allocate, extents=extents)


def _padded(row: Expr, dtype: DType) -> Expr:
    """A long row takes whole cache lines, and no number of them that makes rows collide."""
    line = const(CACHE_LINE // dtype.itemsize)
    lines = floordiv(add(row, const(line.attr - 1)), line)
    collides = equal(mod(lines, const(_CONFLICT_BYTES // CACHE_LINE)), ZERO)
    padded = mul(add(lines, select(collides, ONE, ZERO)), line)
    return select(less(lines, const(_LEAST_PADDED_LINES)), row, padded)


def _loop(loop: For, context: _Context) -> Block:
    if loop.kind == "unrolled":
        copies: list[Statement] = []
        for index in map(const, range(loop.width)):
            runs = all_of([at_most(loop.start, index), less(index, loop.stop)])
            if runs is not FALSE:
                body = _block(
                    loop.body, replace(context, replaced={**context.replaced, loop.var: index})
                )
                copies += scoped(body) if runs is TRUE else (If(runs, body),)
        return tuple(copies)
    if context.vector or (loop.kind == "parallel" and context.in_parallel):
        loop = replace(loop, kind="serial")
    elif loop.kind == "vectorized":
        context = replace(context, vector=loop)
    elif loop.kind == "parallel":
        context = replace(context, in_parallel=True)
    return (replace(loop, body=_block(loop.body, context)),)
