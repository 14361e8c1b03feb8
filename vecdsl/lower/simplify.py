"""Simplify statements under what their loops and conditions say, and turn guards into bounds.

for xi in 0..8:                      if y < h:
    if y < h and 8 * xo + xi < w:        for xi in 0..min(8, w - 8 * xo):
"""

from dataclasses import replace

from vecdsl.analysis.scope import Scope
from vecdsl.analysis.trimming import bounds_from, trimmed
from vecdsl.lang.build import all_of, negation, sub, substitute
from vecdsl.lang.expr import FALSE, ONE, TRUE
from vecdsl.lang.guards import literals
from vecdsl.lang.stages import Range
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Check,
    For,
    Free,
    If,
    Let,
    Statement,
    own_expressions,
    rewritten,
    when,
    with_expressions,
)
from vecdsl.schedule.directives import ON_GPU


def simplified(block: Block, scope: Scope) -> Block:
    result: list[Statement] = []
    for original in block:
        statement = with_expressions(original, scope.simplified(own_expressions(original)))
        match statement:
            case For():
                result += _loop(statement, scope)
            case If():
                for each in _branch(statement, scope):
                    result[-1:] = _joined(result[-1], each) if result else [each]
            case Check(failed=never) | Break(condition=never) if never is FALSE:
                pass
            case _:
                result.append(statement)
        if isinstance(statement, Let):
            scope = declaring(scope, statement.var)
    does_nothing = all(isinstance(each, Allocate | Free | Let | Break) for each in result)
    return () if does_nothing else tuple(result)


def scoped(block: Block) -> Block:
    """`block` to be spliced into another, which must not see what it declares."""
    declares = any(isinstance(each, Allocate | Let) for each in block)
    return (If(TRUE, block),) if declares else block


def _branch(branch: If, scope: Scope) -> Block:
    condition = branch.condition
    if_so = assuming(scope, condition)
    if if_so.facts.impossible or condition is FALSE:
        return scoped(simplified(branch.otherwise, scope))
    then = simplified(branch.then, if_so)
    if condition is TRUE:
        return scoped(then)
    otherwise = branch.otherwise and simplified(
        branch.otherwise, assuming(scope, negation(condition))
    )
    if not otherwise and (inner := _only_branch(then)) and not inner.condition.reads:
        return (If(all_of([condition, inner.condition]), inner.then),)
    return (If(condition, then, otherwise),) if then or otherwise else ()


def _joined(first: Statement, second: Statement) -> Block:
    """Stages that share their loops have the same guard, which can then become a bound."""
    if isinstance(first, If) and isinstance(second, If) and first.condition is second.condition:
        is_plain = not (first.otherwise or second.otherwise or first.condition.reads)
        if is_plain and first.condition is not TRUE:
            return (If(first.condition, (*scoped(first.then), *scoped(second.then))),)
    return first, second


def _only_branch(block: Block) -> If | None:
    only = block[0] if len(block) == 1 else None
    return only if isinstance(only, If) and not only.otherwise else None


def _loop(loop: For, scope: Scope) -> Block:
    inner = inside(scope, loop)
    if inner.facts.impossible:
        return ()
    runs_once = not loop.start.reads and scope.simplify(sub(loop.stop, loop.start)) is ONE
    # A GPU's loop also says who runs its body.
    if runs_once and loop.kind not in ON_GPU:
        body = rewritten(loop.body, lambda roots: substitute(roots, {loop.var: loop.start}))
        return scoped(simplified(body, scope))
    body = simplified(loop.body, inner)
    if not body:
        return ()
    branch = _only_branch(body)
    return _trimmed(loop, branch, scope, inner) if branch else (replace(loop, body=body),)


def _trimmed(loop: For, branch: If, scope: Scope, inner: Scope) -> Block:
    """A loop around a single guard, with the guard moved into its bounds or outside it."""
    tight, outside, kept = Range(loop.var, loop.start, loop.stop), [], []
    for part in literals(branch.condition):
        if not part.reads and loop.var not in part.variables:
            outside.append(part)
            continue
        facts = [] if part.reads else inner.inequalities(part)
        if facts and all(bounds_from(fact, loop.var, scope) for fact in facts):
            tight = trimmed(tight, facts, scope)
        else:
            kept.append(part)
    body = (If(all_of(kept), branch.then),) if kept else branch.then
    start, stop = scope.simplified([tight.start, tight.stop])
    return when(outside, (replace(loop, start=start, stop=stop, body=body),))
