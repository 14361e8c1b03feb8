"""Join neighbouring statements, so that they are written with what they have in common.

Runs on flat loops, in which `flatten` has written out the unrolled copies.

    vectorized for x in 0..8: m[x] = max(m[x], a[x])        vectorized for x in 0..8:
    vectorized for x in 0..8: m[x] = max(m[x], b[x])            m[x] = max(max(m[x], a[x]), b[x])
"""

from dataclasses import replace
from itertools import chain
from typing import TypeGuard

from vecdsl.analysis.dots import dot_of
from vecdsl.lang.build import substitute
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr, accesses, node
from vecdsl.lower.statements import Block, Fetch, Statement, Store, is_straight_vector
from vecdsl.target import Machine

_MOST_TERMS = 32


def joined(block: Block, machine: Machine) -> Block:
    return _with_dots_joined(_with_extremes_joined(_with_vectors_joined(block)), machine)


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


def _with_dots_joined(block: Block, machine: Machine) -> Block:
    """Each of the unrolled terms that one instruction takes waits for the last of them."""
    result, waiting = list[Statement](), dict[Expr, list[Store]]()
    for each in block:
        if isinstance(each, Store) and (count := _terms_at_once(each, machine)):
            state = each.targets[0]
            waiting.setdefault(state, []).append(each)
            if len(waiting[state]) >= count:
                terms = [own.values[0].args[1] for own in waiting.pop(state)]
                result.append(Store((state,), (node("dotted", (state, *terms), state.dtype),)))
            continue
        if not isinstance(each, Fetch):
            result += chain.from_iterable(waiting.values())
            waiting = {}
        result.append(each)
    return (*result, *chain.from_iterable(waiting.values()))


def _terms_at_once(store: Store, machine: Machine) -> int:
    """If it adds a narrow product to a state, and so may change places with its like."""
    state, value = store.targets[0], store.values[0]
    if len(store.targets) > 1 or value.op != "add" or value.args[0] is not state:
        return 0
    dot = dot_of(value.args[1], machine)
    if not dot or dot.kind == "distance" or not _is_a_state(state):
        return 0
    return 0 if any(map(_is_a_state, accesses([*state.args, value.args[1]]))) else dot.terms


def _is_a_state(load: Expr) -> bool:
    return isinstance(load.attr[0], tuple) and load.attr[0][1] == "state"
