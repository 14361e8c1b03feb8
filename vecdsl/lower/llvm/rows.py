"""Updates of adjacent elements, in a row that data picks, become one. Runs on flat loops.

    add a into y[2 * ids[k]]                add (a, b) into y[2 * ids[k]]
    add b into y[2 * ids[k] + 1]

Rows that may overlap stay apart, since a load waits long for a store that holds a part of it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from vecdsl.lang.dtypes import BOOL, is_half
from vecdsl.lang.expr import Expr, accesses, evaluate
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.offsets import lane_pattern, less_a_constant
from vecdsl.lower.nests.copies import MOST_SIDE_BY_SIDE
from vecdsl.lower.statements import Block, Check, Fetch, Statement, Update, loads_of


def in_rows(block: Block, frame: Frame) -> Block:
    found: list[Statement] = []
    for can_move, group in groupby(block, lambda each: _can_move(each, frame)):
        run = [*group]
        found += _gathered(run) if can_move else run
    return tuple(found)


def _can_move(statement: Statement, frame: Frame) -> bool:
    if not isinstance(statement, Update):
        return isinstance(statement, Check | Fetch)
    offset, dtype = statement.target.args[1], statement.target.dtype
    is_plain = statement.combiner != "set" and dtype != BOOL and not is_half(dtype)
    return is_plain and not (frame.varies(offset) and lane_pattern(offset, frame))


def _gathered(run: Sequence[Statement]) -> Sequence[Statement]:
    """The checks go first, and each only once."""
    updates = [each for each in run if isinstance(each, Update)]
    read = {load.attr for each in run for load in accesses(loads_of(each))}
    if len(updates) < 2 or any(each.target.attr in read for each in updates):
        return run
    rows = defaultdict[object, dict[int, Update]](dict)
    for at, each in enumerate(updates):
        rest, constant = less_a_constant(each.target.args[1], is_small=False)
        row, column = divmod(constant, _common_factor(rest) or MOST_SIDE_BY_SIDE)
        place = each.target.attr, each.combiner, rest, row
        rows[at if column in rows[place] else place][column] = each
    merged = [update for row in rows.values() for update in _pieces(row)]
    if len(merged) == len(updates):
        return run
    ahead = [each for kind in (Check, Fetch) for each in run if isinstance(each, kind)]
    return [*dict.fromkeys(ahead), *merged]


def _pieces(row: Mapping[int, Update]) -> Iterator[Update]:
    """Each has a power of two of adjacent columns."""
    columns = sorted(row)
    while columns:
        first, count = columns[0], MOST_SIDE_BY_SIDE
        while columns[:count] != [*range(first, first + count)]:
            count //= 2
        yield replace(row[first], beside=tuple(row[each].value for each in columns[1:count]))
        columns = columns[count:]


def _common_factor(offset: Expr) -> int:
    """A number that divides each of its values, unless they wrap around."""

    def rule(node: Expr, args: tuple[int, ...]) -> int:
        if node.dtype.kind not in "iu":
            return 1
        if node.op == "const":
            return abs(int(node.attr))
        if node.op in ("add", "sub", "cast"):
            return math.gcd(*args)
        return math.prod(args) if node.op == "mul" else 1

    return evaluate([offset], rule)[0]
