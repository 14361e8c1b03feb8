"""Which funcs raise their faults at once. The others hand them to their readers."""

from vecdsl.analysis.domains import Survey, Use
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Span
from vecdsl.lang.build import equal, less
from vecdsl.lang.expr import TRUE
from vecdsl.lang.guards import ALWAYS
from vecdsl.lang.stages import Algorithm, Func, is_open_ended


def raising(algorithm: Algorithm, found: Survey, sizes: Scope) -> set[str]:
    optional, names = _chosen_by_data(algorithm, found), set[str]()
    for stage in reversed(algorithm.stages):
        if not isinstance(stage, Func):
            continue
        if found.is_shaped(stage):
            raises = stage.name not in optional or is_open_ended(stage)
        else:
            is_plain = len(stage.values) == 1 and not (stage.order or stage.step)
            uses = [use for use in found.uses[stage.name] if use.site.stage.name in names]
            raises = is_plain and any(_reads_all(use, stage, found, sizes) for use in uses)
        names |= {stage.name} if raises else set()
    return names


def _reads_all(use: Use, stage: Func, found: Survey, sizes: Scope) -> bool:
    """Whether a fault at any point of the domain of `stage` would be one of its reader's."""
    reader, domain = use.site.stage, found.domains[stage.name]
    assert isinstance(reader, Func)
    is_guarded = reader.reduction is not None and reader.reduction.guard is not TRUE
    if use.guard != ALWAYS or not use.site.counts or is_guarded or not domain.is_bounded:
        return False
    theirs, known = found.domains[reader.name], sizes.assuming(domain.live)
    loops = dict(zip([axis.var for axis in reader.axes], theirs.spans, strict=True))
    loops |= {r.var: Span(r.start, r.stop) for r in reader.ranges if use.site.in_ranges}
    ends = [end for span in loops.values() for end in (span.start, span.stop)]
    if any(end is None or end.variables or end.reads for end in ends):
        return False
    needed = [theirs.live]
    for index, own in zip(use.access.args, domain.spans, strict=True):
        if (span := loops.pop(index, None)) is None:
            return False
        needed += [
            equal(a, b) for a, b in ((span.start, own.start), (span.stop, own.stop)) if a and b
        ]
    needed += [less(span.start, span.stop) for span in loops.values() if span.start and span.stop]
    return all(known.simplify(each) is TRUE for each in needed)


def _chosen_by_data(algorithm: Algorithm, found: Survey) -> set[str]:
    """The plain funcs that count only where a condition on data holds."""
    always, chosen = {output.stage for output in algorithm.outputs}, set()
    for stage in reversed(algorithm.stages):
        if stage.name not in always and isinstance(stage, Func) and not (stage.order or stage.step):
            chosen.add(stage.name)
            continue
        for site in found.sites[stage.name]:
            for access, guard in site.accesses.items():
                if not any(each.reads for each in guard.conditions):
                    always.add(access.attr[0])
    return chosen
