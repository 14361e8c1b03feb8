"""A graph's nodes in an order in which they can run, and what each must wait for."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Node: TypeAlias = Any
"""A `tf.Operation`."""

_ON_ONE_VARIABLE = {
    "ReadVariableOp",
    "ResourceGather",
    "AssignVariableOp",
    "AssignAddVariableOp",
    "AssignSubVariableOp",
}


def producers(node: Node) -> list[Node]:
    return [*[each.op for each in node.inputs], *node.control_inputs]


def has_state(node: Node) -> bool:
    return node.op_def.is_stateful or any(each.dtype == tf.resource for each in node.inputs)


def reached(roots: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The roots, and all that repeated steps lead to."""
    found = set(roots)
    pending = list(found)
    while pending:
        fresh = set(step(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def waits(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """What each node waits for, given the nodes in the order in which they were made.

    TensorFlow orders stateful nodes only when the trace ends. These edges include all that it
    will add, so a region that closes no cycle here closes none then.
    """
    present = set(nodes)
    edges = {node: [each for each in producers(node) if each in present] for node in nodes}
    barrier: list[Node] = []
    last_use: dict[str, Node] = {}
    for node in filter(has_state, nodes):
        edges[node] += barrier
        if node.type in _ON_ONE_VARIABLE:
            variable = node.inputs[0].name
            edges[node] += [last_use[variable]] if variable in last_use else []
            last_use[variable] = node
        else:
            edges[node] += last_use.values()
            barrier, last_use = [node], {}
    return edges


def in_order(edges: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """Producers first, and otherwise as made. It leaves out what is on a cycle or after one.

    They were not always made in such an order: a loop's gradient gives the loop more inputs.
    """
    nodes = list(edges)
    missing = [len(edges[node]) for node in nodes]
    waiting: dict[Node, list[int]] = defaultdict(list)
    for position, node in enumerate(nodes):
        for each in edges[node]:
            waiting[each].append(position)
    ready, order = [position for position, count in enumerate(missing) if not count], []
    while ready:
        order.append(nodes[heapq.heappop(ready)])
        for position in waiting[order[-1]]:
            missing[position] -= 1
            if not missing[position]:
                heapq.heappush(ready, position)
    return order
