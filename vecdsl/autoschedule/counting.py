"""Refuse an inlining that makes too many copies, long before their indices could be written out."""

from collections import defaultdict
from collections.abc import Container

from vecdsl.analysis import sites
from vecdsl.analysis.estimates import guess
from vecdsl.autoschedule.boxes import middle
from vecdsl.autoschedule.model import Model
from vecdsl.lang.expr import Expr, accesses, indices_of
from vecdsl.schedule.limits import check_inlined
from vecdsl.target import Target


def check_copies(inlined: Container[str], model: Model[Target]) -> None:
    """Count the elements of `inlined` maps that one element of each host needs, depth first."""
    onward, branching = dict[str, list[Expr]](), set[str]()
    for name, stage in model.stages.items():
        loads = accesses([root for part in sites.PARTS for root in part(stage)])
        counted = [e for e in loads if e.attr[0] in onward and not _follows_data(e)]
        if name in inlined:
            if len(loads) > 1:
                branching.add(name)
            if counted or name in branching:
                onward[name] = counted
            continue
        places, point = defaultdict[str, set[tuple[int, ...]]](set), middle(model.whole(stage))
        waiting = [(each, {**model.sizes, **point}) for each in counted]
        while waiting:
            load, known = waiting.pop()
            source, at = load.attr[0], tuple(guess(index, known) for index in indices_of(load))
            if at not in places[source]:
                places[source].add(at)
                if source in branching:
                    check_inlined(source, {name: len(places[source])})
                axes = [axis.var for axis in model.stages[source].axes]
                known = {**model.sizes, **dict(zip(axes, at, strict=True))}
                waiting += [(each, known) for each in onward[source]]


def _follows_data(load: Expr) -> bool:
    return any(index.reads for index in indices_of(load))
