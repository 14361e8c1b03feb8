"""Which other outputs can be computed in a stage's tiles, so that they share what they read."""

from collections.abc import Iterable

from vecdsl.autoschedule.cpu.vectors import core_of
from vecdsl.autoschedule.model import (
    Box,
    Factors,
    Model,
    advancing,
    ignored,
    length,
    tile_of,
)
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Reduce, Stage, expressions
from vecdsl.target import Machine

# Threads that share a reduction each hold all its results, which must be few beside its terms.
_LEAST_TERMS_PER_CORE = 32


def cut_alike(
    stage: Stage, factors: Factors, leader: Stage, model: Model[Machine]
) -> Factors | None:
    """The stage's first axes, or else its first ranges, cut as `factors` cut `leader`."""
    if not isinstance(stage, Func) or advancing(stage):
        return None
    whole = model.whole(stage)
    choices = [[axis.var for axis in stage.axes if axis.var not in ignored(stage)]]
    if _can_share_terms(stage, whole, model):
        choices.append([each.var for each in stage.ranges])
    for variables in choices:
        own = dict(zip(variables, factors.values(), strict=False))
        if _lengths(stage, own, model) == _lengths(leader, factors, model):
            core = core_of(stage, tile_of(whole, own), model, {})
            fits = all(n > 1 and not n % core.span(v) for v, n in own.items() if core.spans(v))
            return own if fits and not core.is_contraction else None
    return None


def _can_share_terms(stage: Func, whole: Box, model: Model[Machine]) -> bool:
    if not isinstance(stage.reduction, Reduce) or ignored(stage):
        return False
    ends = list(expressions(tuple((each.start, each.stop) for each in stage.ranges)))
    terms, results = (model.evaluations(stage, whole, in_terms) for in_terms in (True, False))
    is_long = terms >= _LEAST_TERMS_PER_CORE * model.target.cores * results
    return is_long and not any(end.reads or end.variables for end in ends)


def _lengths(
    stage: Stage, variables: Iterable[Expr], model: Model[Machine]
) -> list[tuple[int, bool]]:
    """A guessed length does not match a known one, even if it is the same number."""
    whole = model.whole(stage)
    return [(length(whole[var]), model.is_fixed(stage, var)) for var in variables]
