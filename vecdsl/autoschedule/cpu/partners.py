"""Which stages can share loops, so that they share what they read."""

from collections.abc import Iterable, Mapping, Set

from vecdsl.autoschedule.boxes import Box, Factors, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.vectors import core_of, cores_of
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.traits import advancing, has_even_ranges, ignored
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Reduce, Stage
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
    whole, needed = model.whole(leader), upstream(leader.name, model)
    sizes = [model.evaluations(leader, whole, in_terms) for in_terms in (False, True)]
    found: list[Stage] = [
        stage
        for stage in free
        if stage.name not in needed and isinstance(stage, Func) and not stage.order
        if _can_share_terms(stage, model.whole(stage), model)
        if model.evaluations(stage, model.whole(stage), True) in sizes
    ]
    return found[:_MOST_SIDE_SUMS]


def fellow_sums(leader: Stage, free: Iterable[Stage], model: Model[Machine]) -> list[Stage]:
    """Reductions that need just the stages that `leader` does, as a minimum and a maximum.

    If they needed others, two such groups might each need the other.
    """
    needed = upstream(leader.name, model)
    found = side_sums(leader, free, model) if leader.ranges else []
    theirs = {stage.name: upstream(stage.name, model) for stage in found}
    alike = [s for s in found if model.stages.keys().isdisjoint(theirs[s.name] ^ needed)]
    return [stage for stage in alike if theirs[stage.name] & needed]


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
    cuts = [dict(zip(variables, factors.values(), strict=False)) for variables in choices]
    cuts = [c for c in cuts if _lengths(stage, c, model) == _lengths(leader, factors, model)]
    if not cuts:
        return None
    # In a square array, the lengths alone would not tell rows from columns.
    theirs = _axes_read(leader, factors, model)
    own = max(cuts, key=lambda cut: len(_axes_read(stage, cut, model) & theirs))
    return own if _fits(core_of(stage, tile_of(whole, own), model, {}), own, stage) else None


def is_product(stage: Stage, factors: Factors, model: Model[Machine]) -> bool:
    """Whether a partner has a register tile."""
    return core_of(stage, tile_of(model.whole(stage), factors), model, {}).is_contraction


def partner_core(stage: Stage, factors: Factors, model: Model[Machine], layouts: Layouts) -> Core:
    """The best that fits the tiles, and heeds the layouts that others have chosen."""
    tile = tile_of(model.whole(stage), factors)
    heeding = cores_of(stage, tile, model, layouts)
    return next((c for c in heeding if _fits(c, factors, stage)), core_of(stage, tile, model, {}))


def _fits(core: Core, factors: Factors, stage: Stage) -> bool:
    """A partial vector in each tile does not matter to a map with one element for each row."""
    is_light = is_map(stage) and len(stage.axes) == 1
    return all(
        n > 1 and (is_light or not n % core.span(v)) for v, n in factors.items() if core.spans(v)
    )


def _axes_read(stage: Stage, cut: Factors, model: Model[Machine]) -> set[tuple[int, str, int]]:
    """For the nth variable of `cut`: n, with each source and axis that it moves along."""
    return {
        (n, read.source, axis)
        for n, var in enumerate(cut)
        for read in model.reads_by[stage.name]
        for axis, index in enumerate(read.indices)
        if var in index.variables
    }


def depths_of(members: Iterable[str], model: Model[Machine]) -> dict[str, int]:
    """The longest chain of readers above each of a tile's `members`, which come readers first.

    If only those of one depth share loops, no two groups can need each other.
    """
    found: dict[str, int] = {}
    for name in members:
        found[name] = 1 + max(found.get(read.host, 0) for read in model.reads_of[name])
    return found


def are_twins(
    first: str,
    second: str,
    members: Mapping[str, Box],
    cores: Mapping[str, Core],
    model: Model[Machine],
) -> bool:
    """Whether two `members` of a tile share a read, and can share all their loops."""
    if first not in members or second not in members:
        return False
    ours, theirs = ({(r.source, r.indices) for r in model.reads_by[n]} for n in (first, second))
    if not ours & theirs or {source for source, _ in ours | theirs} & {first, second}:
        return False
    fewer, more = sorted([{source for source, _ in each} for each in (ours, theirs)], key=len)
    if is_map(model.stages[first]) and not fewer <= more:
        return False
    outline, other = (
        _outline(model.stages[n], members[n], cores[n], model) for n in (first, second)
    )
    return outline is not None and outline == other


def _outline(stage: Stage, box: Box, core: Core, model: Model[Machine]) -> object:
    """What twins have in common. They are cheap maps for the same readers, or plain reductions."""
    common = core.vector, core.lanes, box, stage.dtypes
    if not (stage.axes or stage.ranges):
        return None
    if is_map(stage):
        is_plain = core.vector is stage.axes[-1].var and not (core.unrolled or core.flat)
        is_plain &= model.cost(stage.name, False) <= _MOST_TWIN_COST
        places = {read.indices for read in model.reads_of[stage.name]}
        return (*common, places) if is_plain else None
    if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce) or stage.order:
        return None
    is_plain = bool(core.vector) and not (core.is_contraction or core.packed)
    is_plain &= core.unrolled.keys() <= {each.var for each in stage.ranges}
    is_plain &= has_even_ranges(stage)
    shape = core.unrolled, core.short, core.flat, core.sweep, core.spacing, core.phases
    return (*common, stage.ranges, *shape) if is_plain else None


def _can_share_terms(stage: Func, whole: Box, model: Model[Machine]) -> bool:
    if not isinstance(stage.reduction, Reduce) or ignored(stage):
        return False
    terms, results = (model.evaluations(stage, whole, in_terms) for in_terms in (True, False))
    return terms >= _LEAST_TERMS_PER_CORE * model.target.cores * results and has_even_ranges(stage)


def _lengths(
    stage: Stage, variables: Iterable[Expr], model: Model[Machine]
) -> list[tuple[int, bool]]:
    """A guessed length does not match a known one, even if it is the same number."""
    whole = model.whole(stage)
    return [(length(whole[var]), model.is_fixed(stage, var)) for var in variables]
