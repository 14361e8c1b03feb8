"""Drop the guards that a check has made needless. On a CPU, nothing runs after one that fails.

Runs last, since a load that has lost its guard must not move ahead of its check.

    raise BoundsError if not(0 <= ids[i])           raise BoundsError if not(0 <= ids[i])
    y[i] = x[ids[i], when=0 <= ids[i]]              y[i] = x[ids[i]]
"""

from collections.abc import Mapping
from functools import partial

from vecdsl.lang.build import negation, substitute
from vecdsl.lang.expr import TRUE, Expr
from vecdsl.lang.guards import literals
from vecdsl.lower.simplify import scoped
from vecdsl.lower.statements import (
    Block,
    Check,
    If,
    Statement,
    own_expressions,
    with_blocks,
    with_expressions,
)


def vouched(block: Block, given: Mapping[Expr, Expr] | None = None) -> Block:
    """What checks have found is `given` to the next statement, which may then change elements."""
    result: list[Statement] = []
    known = dict(given or {})
    for statement in block:
        own = substitute(own_expressions(statement), known) if known else own_expressions(statement)
        inside = known if isinstance(statement, If) else None
        changed = with_blocks(with_expressions(statement, own), partial(vouched, given=inside))
        if isinstance(changed, If) and changed.condition is TRUE:
            result += scoped(changed.then)
        else:
            result.append(changed)
        if isinstance(statement, Check):
            known |= dict.fromkeys(literals(negation(statement.failed)), TRUE)
        else:
            known = {}
    return tuple(result)
