"""Find the integer sums that can take several terms into each lane at once."""

from typing import NamedTuple

from vecdsl.analysis.costs import cost_of
from vecdsl.analysis.dots import Dot, dot_of
from vecdsl.autoschedule.model import Model
from vecdsl.lang.build import replaced
from vecdsl.lang.expr import Expr, accesses, walk
from vecdsl.lang.stages import Func, Reduce
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

# A term with more operations than this gains little.
_MOST_COST = 32


class Sum(NamedTuple):
    """`operations` make the operands of one term, apart from widening them."""

    dot: Dot
    operations: float


def narrow_sum(model: Model[Machine], name: str) -> Sum | None:
    stage = model.stages[name]
    if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce) or stage.order:
        return None
    first, *others = stage.reduction.accumulators
    is_plain = not others and first.combiner == "add" and first.terms[0].dtype.kind in "iu"
    if not is_plain or model.cost(name, True) > _MOST_COST:
        return None
    stored = {read.source for read in model.reads_by[name]}
    dot = dot_of(_through_inlined(first.terms[0], stored, model), model.target)
    if dot is None:
        return None
    nodes = walk(dot.operands, lambda each: each.op != "load")
    return Sum(dot, sum(cost_of(e) for e in nodes if e.args and e.op not in ("load", "cast")))


def _through_inlined(term: Expr, stored: set[str], model: Model[Machine]) -> Expr:
    """With the arithmetic and the types of the inlined stages, though not with their indices."""
    for _ in range(_MOST_COST):
        values = {
            load: source.values[load.attr[1]]
            for load in accesses([term])
            if isinstance(source := model.stages.get(load.attr[0]), Func)
            if source.name not in stored and is_map(source)
        }
        if not values:
            break
        term = replaced(term, values)
    return term
