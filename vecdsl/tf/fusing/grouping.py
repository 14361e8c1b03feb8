"""Grow regions along the edges of a graph, as far as each can still run as one node.

A region must be convex: no path may leave it and come back, through a node or another region.

    a = exp(x); b = sort(a); c = a * b; d = c + 1          {a}, {c, d}, and not {a, c, d}
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from vecdsl.tf.fusing.dependences import Node

# The time to compile a region and its gradient grows faster than its length.
MOST_NODES = 100


def groups(
    order: Sequence[Node], waits: Mapping[Node, Sequence[Node]], eligible: Collection[Node]
) -> list[list[Node]]:
    """Connected sets of eligible nodes. Each set, and the list of them, is in order."""
    owner = {node: node for node in order}
    members = {node: [node] for node in order}
    # It holds only nodes that have been met. No path among those passes through a later one.
    followers: dict[Node, list[Node]] = defaultdict(list)

    def after(group: Node) -> set[Node]:
        return {owner[each] for node in members[group] for each in followers[node]} - {group}

    def has_detour(source: Node, target: Node) -> bool:
        seen = after(source) - {target}
        pending = list(seen)
        while pending and target not in seen:
            fresh = after(pending.pop()) - seen
            seen |= fresh
            pending += fresh
        return target in seen

    position = {node: at for at, node in enumerate(order)}
    for node in order:
        for each in waits[node]:
            followers[each].append(node)
        sources = [each for each in waits[node] if each in eligible and node in eligible]
        # The latest first, since joining it may absorb the detour from an earlier one.
        for each in sorted(sources, key=position.__getitem__, reverse=True):
            source = owner[each]
            fits = source is not node and len(members[source]) + len(members[node]) <= MOST_NODES
            if fits and node.device == each.device and not has_detour(source, node):
                owner.update(dict.fromkeys(members[source], node))
                members[node] += members.pop(source)
    return [sorted(members[n], key=position.__getitem__) for n in members if n in eligible]
