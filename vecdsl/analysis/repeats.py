"""Costly stages that a program defines twice, as `exp(x - x.max()) / exp(x - x.max()).sum()` does.

Cheap ones stay apart. Each is then inlined into its one reader, or packed to suit it. So do those
that are read at a distance or transposed, since one box would have to span what both readers need.
"""

from collections.abc import Mapping
from dataclasses import replace

from vecdsl.analysis import sites
from vecdsl.analysis.costs import is_function
from vecdsl.lang.build import rebuild
from vecdsl.lang.expr import ONE, Expr, accesses, evaluate, node, walk
from vecdsl.lang.runnable import pruned, reachable
from vecdsl.lang.stages import Algorithm, Func, Stage, expressions, transformed


def repeats_in(algorithm: Algorithm) -> dict[str, str]:
    """For each, the first stage that is the same. Stages in a recurrence's steps are left out."""
    first, alike, found = dict[Stage, str](), dict[str, str](), {}
    for stage in algorithm.stages:
        if stage.step or (isinstance(stage, Func) and stage.order) or not sites.is_shaped(stage):
            continue
        meaning = replace(_reading(stage, alike), name="")
        if (twin := first.setdefault(meaning, stage.name)) != stage.name:
            alike[stage.name] = twin
            if stage.ranges or any(map(is_function, walk(sites.results(stage)))):
                found[stage.name] = twin
    askew = reachable(algorithm.by_name, _read_askew(algorithm)) if found else set()
    return {name: twin for name, twin in found.items() if askew.isdisjoint((name, twin))}


def without_repeats(algorithm: Algorithm, repeats: Mapping[str, str]) -> Algorithm:
    """With each read of a repeat led to its first. An output is still computed by itself."""
    here = {name: twin for name, twin in repeats.items() if twin in algorithm.by_name}
    return pruned(replace(algorithm, stages=tuple(_reading(s, here) for s in algorithm.stages)))


def _read_askew(algorithm: Algorithm) -> set[str]:
    """The stages with a read whose index is not its reader's own on that axis, nor a range's."""
    found = set()
    for stage in algorithm.stages:
        ranges = {each.var for each in stage.ranges}
        for read in accesses(expressions(stage)):
            axes = source.axes if (source := algorithm.by_name.get(read.attr[0])) else ()
            for at, (index, axis) in enumerate(zip(read.args, axes, strict=False)):
                is_own = any(index is own.var for own in stage.axes[at : at + 1])
                if not (is_own or index in ranges or axis.extent is ONE):
                    found.add(read.attr[0])
    return found


def _reading(stage: Stage, instead: Mapping[str, str]) -> Stage:
    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "read" and old.attr[0] in instead:
            return node("read", args, old.dtype, (instead[old.attr[0]], old.attr[1]))
        return rebuild(old, args)

    return transformed(stage, lambda roots: evaluate(roots, rule)) if instead else stage
