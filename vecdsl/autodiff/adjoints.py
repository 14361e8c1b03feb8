"""Build the stage that adds up all the contributions to one stage or parameter.

Each becomes a gather if its index can be solved for, and otherwise a scatter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from vecdsl.analysis.sites import Domain, Span
from vecdsl.autodiff.conditions import Gate, fixed, provided
from vecdsl.autodiff.contributions import Contribution
from vecdsl.autodiff.factors import factored, times
from vecdsl.autodiff.graph import Graph
from vecdsl.autodiff.loops import box_of, within
from vecdsl.autodiff.scatters import merged
from vecdsl.autodiff.sums import Sum, named, needed_conditions, sums_of
from vecdsl.autodiff.transposing import Solution, UnsolvableError, solved
from vecdsl.lang.build import (
    add,
    all_of,
    any_of,
    attempt,
    conjuncts,
    equal,
    maximum,
    replaced,
    sub,
    substitute,
)
from vecdsl.lang.dtypes import DType, is_float
from vecdsl.lang.expr import ONE, TRUE, ZERO, Expr, const, read, state, walk
from vecdsl.lang.stages import Accumulator, Axis, Func, Range, Reduce, Scatter, Write, expressions

_CASE_SPLITS = frozenset(("min", "max", "select", "mod"))


@dataclass(frozen=True)
class Target:
    """What contributions go to. The first `solved` axes must not be scattered to."""

    name: str
    axes: tuple[Axis, ...]
    domain: Domain
    line: str
    solved: int = 0

    @property
    def point(self) -> tuple[Expr, ...]:
        return tuple(axis.var for axis in self.axes)


class Assembler:
    def __init__(self, target: Target, graph: Graph) -> None:
        self._target, self._graph = target, graph
        self._box = box_of(target.axes, target.domain, graph.sizes)

    def sums(self, contributions: Sequence[Contribution]) -> list[Sum]:
        parts = [each for contribution in contributions for each in self._parts(contribution)]
        found = [each for each in parts if isinstance(each, Sum)]
        return [*found, *map(self._read_back, merged(e for e in parts if isinstance(e, Scatter)))]

    def stage(self, components: Sequence[tuple[DType, Sequence[Sum]]]) -> Func:
        """The stage whose components are these totals. It owns the loops of a single sum."""
        target = self._target
        loops: dict[tuple[tuple[Range, ...], Expr], dict[int, list[Expr]]] = {}
        parts: list[list[Expr]] = [[] for _ in components]
        for n, (_, sums) in enumerate(components):
            for each in sums:
                if each.ranges:
                    loops.setdefault((each.ranges, each.guard), {}).setdefault(n, []).append(
                        each.term
                    )
                else:
                    parts[n].append(provided([each.guard], each.term))
        reduction = None
        for (ranges, guard), terms in loops.items():
            factors, bare = zip(*[factored(reduce(add, e)) for e in terms.values()], strict=True)
            reduction = Reduce(ranges, guard, tuple(Accumulator("add", (each,)) for each in bare))
            totals = [state(at, components[n][0]) for at, n in enumerate(terms)]
            if len(loops) > 1:
                totals, reduction = self._by_itself(reduction, totals), None
            for n, factor, total in zip(terms, factors, totals, strict=True):
                parts[n].append(provided([guard], times(factor, total)))
        values = tuple(
            reduce(add, each or [const(0, dtype)])
            for each, (dtype, _) in zip(parts, components, strict=True)
        )
        return Func(target.name, target.axes, values, reduction, line=target.line)

    def _by_itself(self, reduction: Reduce, totals: Sequence[Expr]) -> list[Expr]:
        """Reads of a stage for one of several sums.

        An axis that only says where the sum goes, as a column's does, has the length 1 there. The
        sums for all of a table's columns then have the same loops, and a schedule can join them.
        """
        target, tests = self._target, conjuncts(reduction.guard)
        others = [replace(reduction, guard=TRUE), *[axis.extent for axis in target.axes]]
        used = {var for each in expressions(tuple(others)) for var in each.variables}
        single = {
            axis.var
            for axis in target.axes[target.solved :]
            if axis.var not in used and axis.extent is not None
            if (own := [each for each in tests if axis.var in each.variables])
            if all(leaf.op == "const" or leaf is axis.var for leaf in walk(own) if not leaf.args)
        }
        guard = all_of(each for each in tests if each.variables.isdisjoint(single))
        name = self._graph.stage_name(f"{target.name}.{reduction.ranges[0].var.attr}")
        axes = tuple(Axis(each.var, ONE) if each.var in single else each for each in target.axes)
        values = tuple(provided([guard], each) for each in totals)
        self._graph.add(Func(name, axes, values, replace(reduction, guard=guard), line=target.line))
        point = [ZERO if var in single else var for var in target.point]
        return [read(name, point, each.dtype, each.attr) for each in totals]

    def _parts(self, contribution: Contribution) -> Sequence[Sum | Scatter]:
        contribution = self._one_clamp_at_a_time(contribution)
        target = self._target
        solutions = [Solution.of(contribution, self._box.scope)]
        for at, loop in enumerate(self._box.loops):
            try:
                solutions = solved(solutions, loop.var, sub(loop.stop, loop.start))
            except UnsolvableError:
                if at >= target.solved:
                    return [total for each in solutions for total in self._scattered(each)]
                solutions = [
                    each.solved.given(equal(loop.var, each.index[0])) for each in solutions
                ]
        solutions = [_at_its_target(each, target.point) for each in solutions]
        return [total for each in solutions for total in sums_of(each, target.point)]

    def _scattered(self, solution: Solution) -> list[Scatter]:
        """With no name yet, for the axes that `solution` has left, which it counts from 0."""
        target, solution = self._target, named(solution, self._target.point)
        conditions = needed_conditions(solution)
        if conditions is None:
            return []
        count = len(target.axes) - len(solution.index)
        own = self._box.loops[count:]
        starts = [loop.start for loop in own]
        axes = [Axis(loop.var, maximum(sub(loop.stop, loop.start), ZERO)) for loop in own]
        axes = [
            new if old.extent is None or old.extent.variables else old
            for old, new in zip(target.axes[count:], axes, strict=True)
        ]
        index = tuple(map(sub, solution.index, starts))
        gates = [each for each in conditions if isinstance(each, Gate)]
        value = provided(gates, solution.value)
        allowed = provided([c.is_open if isinstance(c, Gate) else c for c in conditions], TRUE)
        if gates:
            # A 0 is written too, for its derivatives, though its read may never have been made.
            inside = within(index, axes)
            tests = [each for each in conditions if isinstance(each, Expr)]
            allowed = provided(fixed(tests), any_of([attempt(provided(tests, inside)), allowed]))
        write = Write("add", const(0, value.dtype), index, value, allowed)
        return [Scatter("", (*target.axes[:count], *axes), solution.loops, (write,))]

    def _read_back(self, scatter: Scatter) -> Sum:
        target, count = self._target, len(scatter.indices)
        name = self._graph.stage_name(f"{target.name}.scatter")
        self._graph.add(replace(scatter, name=name, line=target.line))
        starts = [loop.start for loop in self._box.loops[count:]]
        place = (*target.point[:count], *map(sub, target.point[count:], starts))
        return Sum((), TRUE, read(name, place, scatter.dtypes[0]), False)

    def _one_clamp_at_a_time(self, contribution: Contribution) -> Contribution:
        """The cases of several clamped axes would multiply, so all but the last get a stage."""
        index = contribution.index
        hard = [at for at, each in enumerate(index) if _has_cases(each)]
        loops = {loop.var: loop for loop in contribution.loops}
        if (
            len(hard) < 2
            or len(index[hard[-1]].variables) != 1
            or any(each.reads or is_float(each.dtype) for each in walk(index))
        ):
            return contribution
        at, (raw,) = hard[-1], index[hard[-1]].variables
        target, name = self._target, self._graph.stage_name(f"{self._target.name}.padded")
        spans = list(target.domain.spans)
        spans[at] = Span(loops[raw].start, loops[raw].stop)
        axes = tuple(Axis(axis.var, None) for axis in target.axes)
        padded = replace(
            target, name=name, axes=axes, domain=Domain(tuple(spans), target.domain.live)
        )
        inner = Assembler(padded, self._graph)
        sums = inner.sums([replace(contribution, index=(*index[:at], raw, *index[at + 1 :]))])
        self._graph.add(inner.stage([(contribution.value.dtype, sums)]))
        last = (
            *padded.point[:at],
            replaced(index[at], {raw: padded.point[at]}),
            *padded.point[at + 1 :],
        )
        value = read(name, padded.point, contribution.value.dtype)
        return Contribution(inner._box.loops, (), last, value, contribution.line)


def _at_its_target(solution: Solution, point: Sequence[Expr]) -> Solution:
    """Test `point` in place of the data that must equal it, where that makes a test read nothing.

    Such a test comes first, which keeps a recurrence from reading itself at a later step.
    """
    tests = [each for each in solution.conditions if isinstance(each, Expr)]
    equals = {t.args[1]: t.args[0] for t in tests if t.op == "eq" and t.args[0] in point}
    return solution.given(*fixed(substitute([each for each in tests if each.reads], equals)))


def _has_cases(index: Expr) -> bool:
    return any(each.op in _CASE_SPLITS and each.variables for each in walk([index]))
