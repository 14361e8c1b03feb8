"""Carry cotangents backwards through expressions, from their roots to what they read.

A node's cotangent comes with the conditions under which the node counts, and means nothing where
they fail. They are applied only where paths meet and at the leaves, so a branch that is not chosen
is never multiplied into anything, whatever NaN it holds.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from vecdsl.autodiff.activity import carries
from vecdsl.autodiff.conditions import Condition, Gate, provided
from vecdsl.autodiff.derivatives import pulled_back
from vecdsl.lang.build import add, negation
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.guards import literals


@dataclass(frozen=True)
class Flow:
    """`node` has the cotangent `value`, where `conditions` hold."""

    node: Expr
    conditions: tuple[Condition, ...]
    value: Expr


def backwards(seeds: Sequence[Flow], is_wanted: Callable[[Expr], bool]) -> list[Flow]:
    """The flow into each wanted leaf under `seeds`."""
    order = walk([seed.node for seed in seeds], lambda e: carries(e) and e.op != "read")
    active: set[Expr] = set()
    for node in filter(carries, order):
        is_leaf = node.op == "read" or not node.args
        if is_wanted(node) if is_leaf else not active.isdisjoint(node.args):
            active.add(node)
    incoming: dict[Expr, list[Flow]] = {node: [] for node in active}
    for seed in seeds:
        incoming.get(seed.node, []).append(seed)
    found = []
    for node in reversed(order):
        if not incoming.get(node):
            continue
        flow = _merged(incoming[node])
        if node.op == "read" or not node.args:
            found.append(flow)
            continue
        onwards = _through_gate(flow, active) if node.op == "gate" else _onwards(flow)
        for each in onwards:
            incoming.get(each.node, []).append(each)
    return found[::-1]


def _onwards(flow: Flow) -> list[Flow]:
    node, conditions = flow.node, flow.conditions
    if node.op == "select":
        tests = node.args[0], negation(node.args[0])
        return [
            Flow(branch, tuple(dict.fromkeys((*conditions, *literals(test)))), flow.value)
            for branch, test in zip(node.args[1:], tests, strict=True)
        ]
    values = pulled_back(node, flow.value)
    return [Flow(arg, conditions, value) for arg, value in zip(node.args, values, strict=True)]


def _through_gate(flow: Flow, active: set[Expr]) -> list[Flow]:
    """The flows into a gate's cotangent and, still behind the gate, into the other factors."""
    cotangent, value = flow.node.args
    order = walk([value], lambda e: e is not cotangent and e.op != "read")
    linear = {cotangent}
    for node in order:
        if node.op != "read" and not linear.isdisjoint(node.args):
            linear.add(node)
    incoming, found = {value: [Flow(value, (), flow.value)]}, []
    for node in reversed(order):
        if node not in incoming or node not in active:
            continue
        own = _merged(incoming[node])
        if node in linear and node is not cotangent:
            for each in _through_gate(own, active) if node.op == "gate" else _onwards(own):
                incoming.setdefault(each.node, []).append(each)
        else:
            gates = [Gate(cotangent)] if node not in linear and value in linear else []
            found.append(Flow(node, (*flow.conditions, *gates, *own.conditions), own.value))
    return found


def _merged(flows: Sequence[Flow]) -> Flow:
    first = flows[0]
    shared = 0
    while all(
        len(f.conditions) > shared and f.conditions[shared] == first.conditions[shared]
        for f in flows
    ):
        shared += 1
    by_rest: dict[tuple[Condition, ...], list[Expr]] = {}
    for flow in flows:
        by_rest.setdefault(flow.conditions[shared:], []).append(flow.value)
    total = _total({rest: reduce(add, values) for rest, values in by_rest.items()})
    tests = {rest[0] for rest in by_rest if len(rest) == 1 and isinstance(rest[0], Expr)}
    always = () in by_rest or any(negation(test) in tests for test in tests)
    return Flow(first.node, (*first.conditions[:shared], *([] if always else [Gate(total)])), total)


def _total(terms: Mapping[tuple[Condition, ...], Expr]) -> Expr:
    """The sum of each term provided its conditions.

    Terms that start with the same tests of data share them. Otherwise a chain of n selects, whose
    branches all read one value, would give n * n / 2.
    """
    root: dict[object, Any] = {}
    branches: list[tuple[dict[object, Any], Condition]] = []
    for conditions, value in terms.items():
        level, are_of_data = root, all(isinstance(c, Expr) and c.reads for c in conditions)
        for test in conditions if are_of_data else ():
            if test not in level:
                branches.append((level, test))
            level = level.setdefault(test, {})
        level[conditions] = value if are_of_data else provided(conditions, value)
    for level, test in reversed(branches):
        level[test] = provided([test], reduce(add, level[test].values()))
    total: Expr = reduce(add, root.values())
    return total
