"""Join neighbouring statements, so that they are written with what they have in common.

Runs on flat loops, in which `flatten` has written out the unrolled copies.

    vectorized for x in 0..8: m[x] = max(m[x], a[x])        vectorized for x in 0..8:
    vectorized for x in 0..8: m[x] = max(m[x], b[x])            m[x] = max(max(m[x], a[x]), b[x])
"""

from dataclasses import replace
from typing import TypeGuard

from vecdsl.lang.build import substitute
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import accesses
from vecdsl.lower.statements import Block, Fetch, Statement, Store, is_straight_vector

_MOST_TERMS = 32


def joined(block: Block) -> Block:
    return _with_extremes_joined(_with_vectors_joined(block))


def _with_vectors_joined(block: Block) -> Block:
    """Copies of a vectorized loop become one, in which they share what depends on indices alone.

    That keeps the order, since each statement is written for all the lanes before the next.
    """
    result: list[Statement] = []
    for each in block:
        last = result[-1] if result else None
        if is_straight_vector(last) and is_straight_vector(each) and last.lanes == each.lanes:
            asked = [own for own in last.body if isinstance(own, Fetch)]
            more = [own for own in each.body if not (isinstance(own, Fetch) and own in asked)]
            result[-1] = replace(last, body=(*last.body, *more))
        else:
            result.append(each)
    return tuple(result)


def _with_extremes_joined(block: Block) -> Block:
    """The unrolled terms of a least or greatest float become a tree, with fewer tests for NaN."""
    result, terms = list[Statement](), 0
    for each in block:
        last = result[-1] if 0 < terms < _MOST_TERMS else None
        if last and isinstance(each, Fetch):
            result.insert(-1, each)
        elif isinstance(last, Store) and _takes_a_term(each) and last.targets == each.targets:
            values = substitute(each.values, {last.targets[0]: last.values[0]})
            result[-1], terms = Store(each.targets, values), terms + 1
        else:
            result.append(each)
            terms = int(_takes_a_term(each))
    return tuple(result)


def _takes_a_term(statement: Statement) -> TypeGuard[Store]:
    """Whether it sets a state to an extreme of that state, and reads no other of its buffer."""
    if not isinstance(statement, Store) or len(statement.targets) > 1:
        return False
    (state,), (value,) = statement.targets, statement.values
    if value.op not in ("min", "max") or not is_float(value.dtype):
        return False
    same = [each for each in accesses([state, value]) if each.attr == state.attr]
    return isinstance(state.attr[0], tuple) and same == [state]
