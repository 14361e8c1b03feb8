"""Which stages can share loops, so that they share what they read."""

from collections.abc import Iterable, Mapping, Set

from vecdsl.autoschedule.cpu.cores import Core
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
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

# Threads that share a reduction each hold all its results, which must be few beside its terms.
_LEAST_TERMS_PER_CORE = 32
# Dearer maps gain little from sharing loads, and would crowd the registers.
_MOST_TWIN_COST = 32
_MOST_SIDE_SUMS = 8


def side_sums(leader: Stage, free: Iterable[Stage], model: Model[Machine]) -> list[Stage]:
    """Reductions over as much as `leader` covers, which it does not need, though others do.

    The gradients of a scale and a bias are such, when a little arithmetic follows them.
    """
    size, needed = (
        model.evaluations(leader, model.whole(leader), False),
        upstream(leader.name, model),
    )
    found: list[Stage] = [
        stage
        for stage in free
        if stage.name not in needed and isinstance(stage, Func) and not stage.order
        if _can_share_terms(stage, model.whole(stage), model)
        if model.evaluations(stage, model.whole(stage), True) == size
    ]
    return found[:_MOST_SIDE_SUMS]


def upstream(name: str, model: Model[Machine]) -> Set[str]:
    """All that a stage needs, however indirectly."""
    return model.remembered(_upstream, name)


def _upstream(model: Model[Machine], name: str) -> Set[str]:
    found, pending = set[str](), [name]
    while pending:
        fresh = {read.source for read in model.reads_by[pending.pop()]} - found
        found |= fresh
        pending += fresh
    return found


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


def are_twins(
    first: str,
    second: str,
    members: Mapping[str, Box],
    cores: Mapping[str, Core],
    model: Model[Machine],
) -> bool:
    """Whether two `members` of a tile are cheap maps of the same elements, for the same readers."""
    if first not in members or second not in members:
        return False

    def outline(name: str) -> object:
        stage, core = model.stages[name], cores[name]
        axes = [axis.var for axis in stage.axes]
        is_plain = is_map(stage) and core.vector is axes[-1] and not (core.flat or core.unrolled)
        places = {(read.host, read.indices) for read in model.reads_of[name]}
        sources = {read.source for read in model.reads_by[name]}
        is_plain &= model.cost(name, False) <= _MOST_TWIN_COST and not sources & {first, second}
        return is_plain and (core.lanes, model.ends(name), stage.dtypes, places, sources)

    ours, theirs = ({(r.source, r.indices) for r in model.reads_by[n]} for n in (first, second))
    has_axes = all(model.stages[name].axes for name in (first, second))
    return bool(has_axes and ours & theirs and outline(first) and outline(first) == outline(second))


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
