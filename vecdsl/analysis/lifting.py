"""Move expressions out of a stage, into one of their own."""

from collections.abc import Collection, Mapping, Sequence

from vecdsl.analysis.shifts import Shift
from vecdsl.analysis.sites import loop_variables
from vecdsl.lang.build import substitute
from vecdsl.lang.expr import Expr, accesses, read
from vecdsl.lang.stages import Axis, Func, Stage, Step, recurrences_around


def lifted(
    name: str,
    values: Sequence[Expr],
    stage: Stage,
    shifts: Sequence[Shift],
    stages: Mapping[str, Stage],
    without: Collection[Expr] = (),
) -> tuple[Func, list[Expr]]:
    """A stage that has `values`, which the `shifts` leave unchanged, and a read of each in `stage`.

    Its axes are the loops that they use, other than those `without`, with one for each shift. It
    has no shape, so a read out of range counts only where it did before. If it reads what belongs
    to a recurrence's step, it is in that step too, whose variables no shift then merges.
    """
    around, sources = recurrences_around(stage), {each.attr[0] for each in accesses(values)}
    is_timeless = not any(e in around or (e in stages and stages[e].step) for e in sources)
    steps = {} if is_timeless else around
    now = {var for point in steps.values() for var in point}
    shifts = [each for each in shifts if now.isdisjoint(each[:2])]
    values = substitute(values, {var: to for each in shifts for var, to in each.merged.items()})
    used = now.union(*[each.variables for each in values]).difference(without)
    axes = _as_read([var for var in loop_variables(stage) if var in used], values)
    places = {each.first: each.place for each in shifts}
    point = [places.get(var, var) for var in axes]
    own = tuple(Step(each, tuple(map(axes.index, at))) for each, at in steps.items())
    found = Func(name, tuple(Axis(var, None) for var in axes), values, step=own, line=stage.line)
    return found, [read(name, point, each.dtype, n) for n, each in enumerate(values)]


def unspanned(stage: Func) -> set[Expr]:
    """The fewest axes without which a map has no more elements than something that it reads."""
    axes = {axis.var for axis in stage.axes}
    alone = [
        [e.variables for e in own.args if len(e.variables) == 1] for own in accesses(stage.values)
    ]
    return min((axes.difference(*each) for each in alone), key=len, default=axes)


def _as_read(axes: list[Expr], values: Sequence[Expr]) -> list[Expr]:
    """Those that the widest read has change places, so that the stage lies as its source does."""
    widest = max(accesses(values), key=lambda each: len(each.variables), default=None)
    found = [var for e in (widest.args if widest else ()) for var in axes if var in e.variables]
    order = iter(dict.fromkeys(found))
    return [next(order) if var in found else var for var in axes]
