"""`prefetch`: ask for memory some way after what a stage's innermost statements read."""

from collections.abc import Sequence
from functools import partial

from vecdsl.lang.expr import TRUE
from vecdsl.lower.statements import Block, Fetch, Statement, loads_of, with_blocks
from vecdsl.schedule.directives import Prefetch


def prefetching(block: Block, asked: Sequence[Prefetch]) -> Block:
    """Only a statement's last plain read of a source counts, and none inside that statement."""
    if not asked:
        return block
    result: list[Statement] = []
    for statement in block:
        plain = [
            load
            for load in loads_of(statement)
            if load.args[0] is TRUE and not any(arg.reads for arg in load.args)
        ]
        last = {load.attr[0]: load for load in plain}
        result += [Fetch(last[each.source], each.ahead) for each in asked if each.source in last]
        inside = [each for each in asked if each.source not in last]
        result.append(with_blocks(statement, partial(prefetching, asked=inside)))
    return tuple(result)
