"""Whether so many of a scatter's terms may meet at one element that float32 would lose accuracy.

A copy in float64 costs two more passes over the result. So a result that is large beside the terms,
as the gradient of an embedding is, needs very many. If data picks whole rows, it is quick to count
first how many really meet.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from vecdsl.lang.build import (
    add,
    all_of,
    any_of,
    at_most,
    floordiv,
    less,
    maximum,
    minimum,
    mul,
    negation,
    product,
    replaced,
    select,
)
from vecdsl.lang.dtypes import BOOL, FLOAT32, INT64
from vecdsl.lang.expr import FALSE, ONE, ZERO, Expr, accesses, const, walk
from vecdsl.lang.stages import Scatter, Write
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.writes import is_a_count
from vecdsl.lower.statements import Allocate, Block, For, Let, Store, element, variable, when

_FEW, _MANY, _TERMS_PER_ELEMENT = const(1 << 12), const(1 << 16), const(4)
# Beside the terms of a row this long, it costs little to count the row.
_LEAST_ROW = const(16)
# So many constant terms pay for clearing and converting their counts.
_LEAST_TO_COUNT = const(256)


def crowding(
    header: Header, lengths: Sequence[Expr], n: int, is_finished: Callable[[str], bool]
) -> tuple[Block, Expr]:
    """For the `n`th write: what must run before the scatter's loops, and then the answer."""
    stage, counting = header.stage, header.counting
    assert isinstance(stage, Scatter)
    ranges = {v: counting.extents[e.key] for e in counting.nest.origins for v in e.ranges}
    write, terms, size = stage.writes[n], product(ranges.values()), product(lengths)
    is_cheap = at_most(mul(size, _TERMS_PER_ELEMENT), terms)

    def are_many(meeting: Expr) -> Expr:
        return any_of([less(_MANY, meeting), all_of([less(_FEW, meeting), is_cheap])])

    may_be = are_many(_meeting(write, ranges))
    if is_a_count(write):
        is_quicker = all_of([is_cheap, at_most(_LEAST_TO_COUNT, terms)])
        return (), any_of([is_quicker, may_be if stage.dtypes[n] == FLOAT32 else FALSE])
    if not _can_count(stage, write, is_finished):
        return (), may_be
    row = {
        v: maximum(each, ZERO) for v, each in ranges.items() if v not in write.index[0].variables
    }
    must_be = less(_FEW, floordiv(terms, maximum(size, ONE)))
    pays = all_of([may_be, negation(must_be), at_most(_LEAST_ROW, product(row.values()))])
    if pays is FALSE:
        return (), may_be
    most = element(((stage.name, "most", n), 0), (), INT64)
    answer = variable((stage.name, "crowded", n), BOOL)
    return (
        Allocate(most.attr, INT64, ()),
        Store((most,), (ZERO,)),
        *when([pays], _counted(stage, write.index[0], lengths[0], most)),
        Let(answer, select(pays, less(_FEW, mul(most, _meeting(write, row))), may_be)),
    ), answer


def _can_count(stage: Scatter, write: Write, is_finished: Callable[[str], bool]) -> bool:
    """Whether data picks the row of each point, and can be read before the loops start."""
    loads = accesses(write.index[:1])
    is_even = not any(e.reads or e.variables for r in stage.ranges for e in (r.start, r.stop))
    is_ready = all(is_finished(load.attr[0]) for load in loads)
    # A stage may not have been computed where a test of indices rules the point out.
    tests = walk([write.condition], lambda e: e.op in ("and", "or", "not", "checked"))
    is_ready &= all(each.reads or each.op == "const" for each in tests)
    return bool(loads) and is_ready and is_even and not stage.indices


def _counted(stage: Scatter, row: Expr, rows: Expr, most: Expr) -> Block:
    """Raises `most` to the greatest number of times that one of the `rows` is picked."""

    def named(name: str, role: str) -> Expr:
        return variable((stage.name, name, role, most.attr), INT64)

    ranges = [each for each in stage.ranges if each.var in row.variables]
    counters = {each.var: named(each.var.attr, "range") for each in ranges}
    at, picked = named("row", "each"), named("row", "picked")
    counts = (stage.name, "counts", most.attr), 0
    count = partial(element, counts, dtype=INT64)
    more = Store((count([picked]),), (add(count([picked]), ONE),))
    block: Block = (
        Let(picked, replaced(row, counters)),
        *when([at_most(ZERO, picked), less(picked, rows)], (more,)),
    )
    for each in reversed(ranges):
        block = (For(counters[each.var], each.start, each.stop, block),)
    return (
        Allocate(counts, INT64, (rows,)),
        For(at, ZERO, rows, (Store((count([at]),), (ZERO,)),)),
        *block,
        For(at, ZERO, rows, (Store((most,), (maximum(most, count([at])),)),)),
    )


def _meeting(write: Write, lengths: Mapping[Expr, Expr]) -> Expr:
    """Of terms that meet, each index decides one of the ranges that only it moves with."""
    shares, rest = [], dict(lengths)
    for at, index in enumerate(write.index):
        others = {v for n, each in enumerate(write.index) if n != at for v in each.variables}
        own = [rest.pop(v) for v in lengths if v not in others and is_linear(index, v)]
        each = [product(own[:n] + own[n + 1 :]) for n in range(len(own))]
        shares += [reduce(minimum, each)] if own else []
    return product([*shares, *rest.values()])


def is_linear(index: Expr, var: Expr) -> bool:
    """Whether `index` is a multiple of `var`, and not 0 times, plus what does not depend on it."""
    while index.op in ("add", "sub", "mul"):
        moving = [each for each in index.args if var in each.variables]
        is_multiple = any(each.op == "const" and each is not ZERO for each in index.args)
        if len(moving) != 1 or (index.op == "mul" and not is_multiple):
            return False
        (index,) = moving
    return index is var
