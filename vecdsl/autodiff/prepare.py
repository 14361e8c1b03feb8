"""Bring the stages that gradients pass through into the few forms that the sweep knows.

Afterwards each of them has a bounded domain and bounded ranges, none is a fold or a product, and a
reduction has one accumulator. Where data decides a length, the longest is measured first.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from vecdsl.analysis.sites import Domain
from vecdsl.autodiff import folds
from vecdsl.autodiff.activity import active_stages
from vecdsl.autodiff.cloning import Cloner
from vecdsl.autodiff.conditions import provided
from vecdsl.autodiff.graph import Graph
from vecdsl.autodiff.lengths import longest
from vecdsl.autodiff.loops import axes_for_states, box_of, point_of, recounted
from vecdsl.autodiff.operands import lift_operands
from vecdsl.autodiff.shifts import stopped_shifts
from vecdsl.autodiff.windows import slides, with_offsets
from vecdsl.lang.build import add, minimum, rebuild, sub, substitute
from vecdsl.lang.expr import TRUE, ZERO, Expr, accesses, evaluate, read, state, walk
from vecdsl.lang.stages import (
    Fold,
    Func,
    Output,
    Range,
    Reduce,
    Stage,
    Step,
    expressions,
    recurrences_around,
    transformed,
)

_LARGEST_TABLE, _MOST_COPIES = 4096, 4


def prepared(
    graph: Graph, inputs: Collection[object], outputs: Sequence[Output]
) -> tuple[list[Stage], set[str], dict[str, Domain]]:
    """The stages that `outputs` need, the names of the active ones, and the domains."""
    needed = replace(graph.algorithm, stages=tuple(graph.needed(outputs)), outputs=tuple(outputs))
    for shift in stopped_shifts(needed):
        graph.add(shift)
    stages = graph.needed(outputs)
    if sliding := [stage for stage in stages if any(map(slides, stage.ranges))]:
        domains = graph.domains(stages)
        for stage in sliding:
            graph.add(with_offsets(stage, domains[stage.name], graph.sizes))
    for stage in graph.needed(outputs):
        lift_operands(stage, graph)
    while True:
        stages = graph.needed(outputs)
        active = active_stages(stages, inputs, [output.stage for output in outputs])
        domains = graph.domains(stages)
        unbounded = {name for name in active if not domains[name].is_bounded}
        unbounded |= active & (_thinly_read(stages, domains, graph) | _banded(stages))
        ready = [stage for stage in stages if stage.name in active - unbounded]
        if not [s for s in ready if _improved(s, domains[s.name], unbounded, graph)]:
            return stages, active, domains


def _thinly_read(stages: Sequence[Stage], domains: Mapping[str, Domain], graph: Graph) -> set[str]:
    """The stages with no shape that data indexes, within limits too wide to hold a gradient."""
    found = set()
    for access in accesses(expressions(tuple(stages))):
        if source := graph.stages.get(access.attr[0]):
            parts = zip(access.args, source.axes, domains[source.name].spans, strict=True)
            lengths = [
                graph.sizes.simplify(sub(span.stop, span.start))
                for index, axis, span in parts
                if index.reads and not axis.extent and span.start and span.stop
            ]
            if math.prod(n.attr for n in lengths if n.op == "const") > _LARGEST_TABLE:
                found.add(source.name)
    return found


def _banded(stages: Sequence[Stage]) -> set[str]:
    """The stages with no shape that are read only near a diagonal, as in `f[i, i + k]`."""
    verdicts: dict[str, list[bool]] = defaultdict(list)
    by_name = {stage.name: stage for stage in stages}
    for stage in stages:
        own = {axis.var for axis in stage.axes}
        for access in accesses(expressions(stage)):
            source = by_name.get(access.attr[0])
            if isinstance(source, Func) and not (source.order or source.step):
                pairs = zip(access.args, source.axes, strict=True)
                moves = [index.variables & own for index, axis in pairs if not axis.extent]
                verdicts[source.name].append(any(a & b for a, b in combinations(moves, 2)))
    return {name for name, each in verdicts.items() if all(each) and len(each) <= _MOST_COPIES}


def _improved(stage: Stage, domain: Domain, unbounded: set[str], graph: Graph) -> bool:
    """Make one change to `stage`, if it needs any."""
    reads = [e for e in accesses(expressions(stage)) if e.attr[0] in unbounded]
    if isinstance(stage, Func) and stage.reduction:
        is_fold = isinstance(stage.reduction, Fold) or folds.is_product(stage.reduction)
        is_several = isinstance(stage.reduction, Reduce) and len(stage.reduction.accumulators) > 1
        if (
            is_several
            or (is_fold and stage.order)
            or (not is_fold and any(e.op == "state" for e in walk(reads)))
        ):
            graph.add(_without_reduction(stage, graph))
            return True
        if is_fold:
            graph.add(folds.as_recurrence(stage, domain, graph))
            return True
    if (bounded := _with_bounded_ranges(stage, domain, graph)) is not stage:
        graph.add(bounded)
    elif reads:
        graph.add(_reading_own_copies(stage, unbounded, graph))
    return bounded is not stage or bool(reads)


def _without_reduction(stage: Func, graph: Graph) -> Func:
    """`stage` as a map over new stages, one for each accumulator."""
    assert stage.reduction is not None
    parts: list[tuple[Reduce | Fold, Sequence[Expr]]]
    if isinstance(stage.reduction, Fold):
        parts = [(stage.reduction, stage.reduction.init)]
    else:
        parts = [
            (replace(stage.reduction, accumulators=(a,)), a.terms)
            for a in stage.reduction.accumulators
        ]
    steps = (*stage.step, *([Step(stage.name, stage.order.over)] if stage.order else []))
    axes, results = axes_for_states(stage), dict[Expr, Expr]()
    for reduction, models in parts:
        name = graph.stage_name(f"{stage.name}.k")
        states = tuple(state(n, each.dtype) for n, each in enumerate(models))
        graph.add(
            Func(
                name,
                axes,
                tuple(provided([reduction.guard], each) for each in states),
                reduction,
                None,
                steps,
                stage.line,
            )
        )
        for n, each in enumerate(states):
            results[state(len(results), each.dtype)] = read(name, point_of(stage), each.dtype, n)
    return replace(stage, values=substitute(stage.values, results), reduction=None)


def _with_bounded_ranges(stage: Stage, domain: Domain, graph: Graph) -> Stage:
    """A range that sizes do not bound counts from 0, up to at most the longest of its lengths."""
    box = box_of(stage.indices, domain, graph.sizes)
    ragged = next((each for each in stage.ranges if box.with_range(each) is None), None)
    if ragged is None:
        return stage
    guard = stage.reduction.guard if isinstance(stage, Func) and stage.reduction else TRUE
    length = sub(ragged.stop, ragged.start)
    counted = Range(ragged.var, ZERO, minimum(length, longest(length, guard, stage, box, graph)))
    ranges = tuple(counted if each is ragged else each for each in stage.ranges)
    return recounted(stage, ranges, {ragged.var: add(ragged.start, ragged.var)})


def _reading_own_copies(stage: Stage, unbounded: set[str], graph: Graph) -> Stage:
    """Each read of a stage in `unbounded` goes to a copy that loops index."""
    around = recurrences_around(stage)
    order = [*[axis.var for axis in stage.indices], *[each.var for each in stage.ranges]]

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        new = rebuild(old, args)
        if old.op != "read" or old.attr[0] not in unbounded or old.attr[0] in around:
            return new
        source = graph.stages[old.attr[0]]
        open_indices = [arg for arg, axis in zip(args, source.axes, strict=True) if not axis.extent]
        used = {
            v
            for each in (*open_indices, *[v for vs in around.values() for v in vs])
            for v in each.variables
        }
        leading = [each for each in order if each in used]
        steps = [Step(name, tuple(map(leading.index, point))) for name, point in around.items()]
        cloner = Cloner(
            graph, {source.name}, "at", leading, steps, lambda s, axis: not s.axes[axis].extent
        )
        return cloner.reading_copies(new)

    return transformed(stage, lambda roots: evaluate(roots, rule))
