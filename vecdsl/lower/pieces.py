"""Give each piece of a concatenation its own version of the innermost loop's body.

    for xo:                                 for xo:
        vectorized for xi:                      if xo < 4: ... a[x] ...
            ... a[x] if x < 32 else b[x - 32]   elif 4 <= xo: ... b[x - 32] ...
                                                else: the old body

The pieces are found by trying the conditions at sample points, so a wrong guess costs only time.
If they are joined along an outer axis, each gets a version of the whole loop.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from vecdsl.analysis.estimates import guess
from vecdsl.analysis.scope import Scope
from vecdsl.index.intervals import Projection
from vecdsl.lang.build import all_of, at_most, less, negation
from vecdsl.lang.expr import ZERO, Expr, indices_of, walk
from vecdsl.lower.scoping import inside
from vecdsl.lower.simplify import simplified
from vecdsl.lower.statements import Fetch, For, If, Statement, Store, own_expressions, statements

_SAMPLES, _LEAST_SAMPLES, _MOST_PIECES, _MOST_CONDITIONS = 32, 3, 8, 32


def in_pieces(loop: For, scope: Scope, sample: Mapping[Expr, int]) -> For | None:
    """`loop` with a test for each piece, if it has several long ones."""
    if (lanes := _lanes_of(loop)) is None:
        return None
    conditions = _conditions(lanes, loop.var)
    start, stop = guess(loop.start, sample), guess(loop.stop, sample)
    if not 0 < len(conditions) <= _MOST_CONDITIONS or stop - start < 2 * _LEAST_SAMPLES:
        return None
    points = [start + (2 * n + 1) * (stop - start) // (2 * _SAMPLES) for n in range(_SAMPLES)]
    answers = Counter(
        tuple(guess(each, {**sample, loop.var: at, lanes.var: 0}) for each in conditions)
        for at in points
    )
    common = [each for each, count in answers.most_common(_MOST_PIECES) if count >= _LEAST_SAMPLES]
    if len(common) < 2:
        return None
    within, body = inside(scope, loop), loop.body
    for answer in reversed(common):
        holding = [c if true else negation(c) for c, true in zip(conditions, answer, strict=True)]
        granted = _for_all_lanes(holding, lanes, within)
        steady = simplified(loop.body, within.assuming(*granted))
        body = (If(within.simplify(all_of(granted)), steady, body),) if steady else body
    return replace(loop, body=body)


def choice_of_rows(loop: For, scope: Scope, sample: Mapping[Expr, int]) -> If | None:
    """Two versions of a long `loop`, if outer loops decide which piece it reads.

    One of them has no further choice, so that their number grows only as that of the pieces.
    """
    choices = _outer_choices(loop)
    is_long = guess(loop.stop, sample) - guess(loop.start, sample) >= _LEAST_SAMPLES
    if not 0 < len(choices) < _MOST_PIECES or not is_long:
        return None
    first = choices[-1]
    versions = [simplified((loop,), scope.assuming(each)) for each in (first, negation(first))]
    left = [{e for each in statements(v) for e in _outer_choices(each)} for v in versions]
    is_progress = all(len(each) < len(choices) for each in left)
    return If(first, *versions) if is_progress and not all(left) else None


def _lanes_of(loop: Statement) -> For | None:
    """The vectorized stores that are all of a serial loop's body."""
    match loop:
        case For(kind="serial", body=[For(kind="vectorized") as lanes]):
            return lanes if all(isinstance(e, Store | Fetch) for e in lanes.body) else None
    return None


def _outer_choices(loop: Statement) -> list[Expr]:
    """The comparisons of outer loops' variables that choose between two reads, outermost last."""
    if not isinstance(loop, For) or (lanes := _lanes_of(loop)) is None:
        return []
    nodes = walk(root for each in lanes.body for root in own_expressions(each))
    tests = [e.args[0] for e in nodes if e.op == "select" and e.args[1].reads and e.args[2].reads]
    outer = [e for e in tests if e.variables and e.variables.isdisjoint((loop.var, lanes.var))]
    return [e for e in dict.fromkeys(outer) if e.op in ("lt", "le") and not e.reads]


def _conditions(lanes: For, var: Expr) -> list[Expr]:
    """The comparisons with `var` in them that choose a value, guard a read, or say if it wraps."""
    nodes = walk(root for each in lanes.body for root in own_expressions(each))
    tests = [each.args[0] for each in nodes if each.op in ("select", "load") and each.reads]
    indices = [index for each in nodes if each.op == "load" for index in indices_of(each)]
    wraps = [
        less(*each.args) for each in indices if each.op == "mod" and lanes.var in each.variables
    ]
    parts = walk([*tests, *wraps], lambda e: e.op in ("and", "or", "not"))
    return [e for e in parts if e.op in ("lt", "le") and not e.reads and var in e.variables]


def _for_all_lanes(conditions: list[Expr], lanes: For, scope: Scope) -> list[Expr]:
    """Conditions under which the vector is full, and `conditions` hold in each of its lanes."""
    inner = inside(scope, lanes)
    projection = Projection(inner.facts, scope.facts.depth)
    bounds = [projection.lower(term) for each in conditions for term in inner.inequalities(each)]
    full = [-scope.term(lanes.start), scope.term(lanes.stop) - lanes.width]
    terms = [each for each in (*full, *bounds) if each is not None]
    return [at_most(ZERO, scope.expr(term)) for term in terms]
