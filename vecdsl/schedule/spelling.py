"""An inlined reduction of very few terms is spelled out, so that it is an expression like a map."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial, reduce

from vecdsl.lang.build import apply, replaced, substitute
from vecdsl.lang.dtypes import is_half
from vecdsl.lang.expr import TRUE, Expr, const, state
from vecdsl.lang.stages import Accumulator, Algorithm, Func, Reduce, Stage, sources
from vecdsl.schedule import directives as d

_MOST_TERMS = 4
# Along a chain of inlined stages, the copies of a term multiply.
_MOST_COPIES = 16


def spellable(names: Collection[str], algorithm: Algorithm) -> set[str]:
    """Those of `names` that can be spelled out together."""
    found, copies = set[str](), dict[str, int]()
    for stage in algorithm.stages if names else ():
        inner = max([copies.get(source, 1) for source in sources(stage)], default=1)
        count = _terms(stage) if stage.name in names else 0
        if 0 < count <= _MOST_TERMS and count * inner <= _MOST_COPIES:
            found.add(stage.name)
            inner *= count
        # Even a loop at each read repeats what is inlined into it.
        copies[stage.name] = inner
    return found


def _terms(stage: Stage) -> int:
    """0 unless it is a plain reduction of a constant number."""
    if not isinstance(stage, Func) or stage.order or not isinstance(stage.reduction, Reduce):
        return 0
    ranges, parts = stage.ranges, stage.reduction.accumulators
    if any(end.op != "const" for each in ranges for end in (each.start, each.stop)):
        return 0
    counts = [max(each.stop.attr - each.start.attr, 0) for each in ranges]
    is_plain = all(len(each.terms) == 1 and not is_half(each.terms[0].dtype) for each in parts)
    return math.prod(counts) if is_plain and stage.reduction.guard is TRUE else 0


def spelled_out_by(directives: Sequence[d.Directive], algorithm: Algorithm) -> set[str]:
    """The stages that can be, are inlined, and have no loop that any directive needs."""
    counts = Counter(each.stage for each in directives)
    with_hosts = d.ComputeAt, d.StoreAt, d.ComputeWith, d.Join
    counts.update(each.host for each in directives if isinstance(each, with_hosts))
    lone = {e.stage for e in directives if isinstance(e, d.Inline) and counts[e.stage] == 1}
    return spellable(lone, algorithm)


def spelled_out(algorithm: Algorithm, names: Collection[str]) -> Algorithm:
    stages = tuple(_spelled_out(s) if s.name in names else s for s in algorithm.stages)
    return replace(algorithm, stages=stages) if names else algorithm


def _spelled_out(stage: Stage) -> Func:
    assert isinstance(stage, Func)
    assert isinstance(stage.reduction, Reduce)
    variables = [each.var for each in stage.ranges]
    values = [map(const, range(each.start.attr, each.stop.attr)) for each in stage.ranges]
    points = [dict(zip(variables, each, strict=True)) for each in itertools.product(*values)]

    def total(part: Accumulator) -> Expr:
        """A sum starts from 0, as a loop would, which turns -0.0 into 0."""
        first = [const(0, part.terms[0].dtype)] * (part.combiner == "add")
        terms = [replaced(part.terms[0], point) for point in points]
        return reduce(partial(apply, part.combiner), [*first, *terms])

    totals = map(total, stage.reduction.accumulators)
    states = {state(n, each.dtype): each for n, each in enumerate(totals)}
    return replace(stage, values=substitute(stage.values, states), reduction=None)
