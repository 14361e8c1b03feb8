"""Make a vectorized loop move its contiguous elements 16 bytes at a time.

    vectorized for v in 0..4:               copy x[i] to xs[0], 4
        y[i + v] = 2 * x[i + v]             unrolled for v in 0..4: ys[v] = 2 * xs[v]
                                            copy ys[0] to y[i], 4

Where the loop may be short or `i` may be misaligned, the thread tests that and keeps both forms.
"""

import math
from collections import Counter
from collections.abc import Set
from dataclasses import replace

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, all_of, at_most, equal, mod, substitute
from vecdsl.lang.expr import FALSE, TRUE, ZERO, Expr, accesses, const
from vecdsl.lower.cuda import uses
from vecdsl.lower.printing import label
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.statements import (
    Allocate,
    Barrier,
    Block,
    Buffer,
    Copy,
    For,
    If,
    Let,
    Statement,
    Store,
    element,
    loads_of,
    rewritten,
    statements,
    targets_of,
)
from vecdsl.target import Gpu


def packed(block: Block, scope: Scope, aligned: Set[Buffer]) -> Block:
    """`block` is flat. The `aligned` buffers start at a multiple of 16 bytes."""
    result: list[Statement] = []
    for each in block:
        changed = each
        if isinstance(each, If):
            then = packed(each.then, assuming(scope, each.condition), aligned)
            changed = If(each.condition, then, packed(each.otherwise, scope, aligned))
        elif isinstance(each, For):
            changed = replace(each, body=packed(each.body, inside(scope, each), aligned))
            changed = _loop(changed, scope, aligned) if each.kind == "vectorized" else changed
        elif isinstance(each, Let):
            scope = declaring(scope, each.var)
        result.append(changed)
    return tuple(result)


def _loop(loop: For, scope: Scope, aligned: Set[Buffer]) -> Statement:
    conditions = [at_most(loop.start, ZERO), at_most(const(loop.width), loop.stop)]
    loading: list[Statement] = []
    storing: list[Statement] = []
    lanes: dict[Expr, Expr] = {}
    loads, targets = _movable(loop)
    for access in (*loads, *targets):
        count = math.gcd(loop.width, Gpu.vector_bytes // access.dtype.itemsize)
        first = _first_offset(access, loop.var, scope, count)
        if access.attr not in aligned or count == 1 or first is None:
            continue
        conditions += [access.args[0], equal(mod(first, const(count)), ZERO)]
        name = (label(access.attr[0]), "lanes", len(lanes), loop.var.attr), access.attr[1]
        lanes[access] = element(name, [loop.var], access.dtype)
        loading.append(Allocate(name, access.dtype, (const(loop.width),)))
        for at in map(const, range(0, loop.width, count)):
            near = element(name, [at], access.dtype)
            far = element(access.attr, [add(first, at)], access.dtype)
            if access in targets:
                storing.append(Copy(far, near, count))
            else:
                loading.append(Copy(near, far, count))
    condition = scope.simplify(all_of(conditions))
    if not lanes or condition is FALSE:
        return loop
    body = rewritten(loop.body, lambda roots: substitute(roots, lanes))
    whole = For(loop.var, ZERO, const(loop.width), body, "unrolled", loop.width)
    return If(condition, (*loading, whole, *storing), () if condition is TRUE else (loop,))


def _movable(loop: For) -> tuple[list[Expr], list[Expr]]:
    """The loads that can be done before the loop, and the stores that can be done after it."""
    inner = list(statements(loop.body))
    if any(isinstance(each, Barrier) for each in inner):
        return [], []
    declared = {each.var for each in inner if isinstance(each, Let)}
    read, written = uses.read(loop.body), uses.written(loop.body)
    counts = Counter(target.attr for each in inner for target in targets_of(each))

    def is_settled(access: Expr) -> bool:
        sources = {each.attr for each in accesses(access.args)}
        is_free = loop.var not in access.args[0].variables and declared.isdisjoint(access.variables)
        return is_free and written.isdisjoint(sources)

    loads = dict.fromkeys(e for each in loop.body for e in loads_of(each) if e.attr not in written)
    stored = [e for each in loop.body if isinstance(each, Store) for e in each.targets]
    targets = [e for e in stored if e.attr not in read and counts[e.attr] == 1]
    return list(filter(is_settled, loads)), list(filter(is_settled, targets))


def _first_offset(access: Expr, lane: Expr, scope: Scope, count: int) -> Expr | None:
    """Where the lanes start, if they are adjacent and might be aligned."""
    scope = declaring(scope, lane)
    term = scope.term(access.args[1]) - scope.term(lane)
    return None if lane in term.variables or term.constant % count else scope.expr(term)
