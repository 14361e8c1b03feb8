"""What `schedules` needs to know of an algorithm that has no source, such as a derived one."""

from dataclasses import replace

from law.terms import Site
from vecdsl.analysis import sites
from vecdsl.lang.expr import accesses
from vecdsl.lang.stages import Fold, Scatter

_USUAL_LENGTH = 6


def outlined(program, algorithm):
    """`program`, with the sites and outputs of `algorithm` in place of its own."""
    found = {}
    # A recurrence comes after the stages of its body.
    for stage in reversed(algorithm.stages):
        parent = found[stage.step[-1].recurrence][0] if stage.step else None
        found[stage.name] = _sites(stage, parent)
    own = tuple(site for each in found.values() for site in each)
    return replace(program, sites=own, outputs=algorithm.outputs)


def _sites(stage, parent):
    def site(kind, loops, around, roots, ordered=()):
        names = tuple(each.var.attr for each in loops)
        points = _USUAL_LENGTH ** len(names) * (around.points if around else 1)
        reads = list(dict.fromkeys(each.attr[0] for each in accesses(roots)))
        ordered = tuple(each.var.attr for each in ordered)
        return Site(stage.name, kind, names, around, points, ordered, len(ordered) > 1, reads)

    outside, terms = (*sites.header(stage), *sites.results(stage)), sites.terms(stage)
    if isinstance(stage, Scatter):
        return [site("scatter", stage.ranges, parent, (*outside, *terms))]
    steps = [stage.axes[axis] for axis in stage.order.over] if stage.order else []
    kind = "recurrence" if steps else "inner func" if parent else "func"
    body = site(kind, stage.axes, parent, outside, steps)
    if isinstance(stage.reduction, Fold):
        return [body, site("fold", stage.ranges, body, terms, stage.ranges)]
    return [body, site("reduction", stage.ranges, body, terms)] if stage.ranges else [body]
