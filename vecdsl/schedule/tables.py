"""Costly functions of only some of a stage's variables can go into a stage of their own.

y(i) = sum(x[i + k] * exp(-k * k / s))        y.of_k(k) = exp(-k * k / s)
                                              y(i) = sum(x[i + k] * y.of_k[k])
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vecdsl.analysis import sites
from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.costs import is_slow
from vecdsl.analysis.sites import Domain, Span, loop_variables
from vecdsl.lang.build import all_of, less, substitute
from vecdsl.lang.dtypes import FLOAT32, FLOAT64, INT64
from vecdsl.lang.expr import FALSE, TRUE, ZERO, Expr, const, evaluate, load, walk
from vecdsl.lang.stages import Algorithm, Axis, Func, Stage, transformed


class Table(NamedTuple):
    """What `stage` works out from just these `variables`, which are in the order of its loops."""

    stage: str
    variables: tuple[Expr, ...]

    @property
    def name(self) -> str:
        return f"{self.stage}.of_{'_'.join(var.attr for var in self.variables)}"


def tables_of(algorithm: Algorithm) -> list[Table]:
    """All that a schedule can mention. Of one stage's, those with more variables come first."""
    found = [Table(stage.name, each) for stage in algorithm.stages for each in _variables(stage)]
    named = (*algorithm.stages, *algorithm.parameters, *algorithm.constants, *found)
    uses = Counter(each.name for each in named)
    return [each for each in found if uses[each.name] == 1]


def _variables(stage: Stage) -> list[tuple[Expr, ...]]:
    loops = loop_variables(stage)
    if stage.step or any(var.dtype != INT64 for var in loops):
        return []
    used = [each.variables for each in walk(sites.innermost(stage)) if is_slow(each)]
    found = [tuple(var for var in loops if var in each) for each in used if each < {*loops}]
    return sorted(filter(None, dict.fromkeys(found)), key=len, reverse=True)


def with_tables(safe: SafeAlgorithm, tables: Iterable[Table]) -> SafeAlgorithm:
    """Their reads have been checked already. One that holds nothing at these sizes is not read."""
    for table in tables:
        stage, point = safe.algorithm.by_name[table.stage], table.variables
        values = contents(table, safe)
        moved = {each: load(table.name, point, each.dtype, n) for n, each in enumerate(values)}
        own = Func(
            table.name,
            tuple(Axis(var, None) for var in point),
            tuple(values) or (const(0, FLOAT32),),
            line=stage.line,
        )
        pair = own, transformed(stage, partial(substitute, replacements=moved))
        stages = [new for old in safe.algorithm.stages for new in (pair if old is stage else [old])]
        nowhere = Domain(tuple(Span(ZERO, ZERO) for _ in point), FALSE)
        safe = replace(
            safe,
            algorithm=replace(safe.algorithm, stages=tuple(stages)),
            domains={**safe.domains, table.name: _domain(table, safe) if values else nowhere},
        )
    return safe


def contents(table: Table, safe: SafeAlgorithm) -> list[Expr]:
    """The largest expressions of just its variables that are slow."""
    stage, wanted = safe.algorithm.by_name[table.stage], frozenset(table.variables)
    if not _is_a_box(stage, safe) or not wanted < {*loop_variables(stage)}:
        return []
    roots = sites.innermost(stage)
    others = [*sites.header(stage), *(sites.results(stage) if stage.ranges else ())]
    # Those that are also needed outside the terms would be read there, at no point of the ranges.
    staying = {*walk(others)}
    worth: dict[Expr, bool] = {}

    def rule(node: Expr, args: tuple[tuple[bool, bool], ...]) -> tuple[bool, bool]:
        """Whether it can move, and whether it has a slow operation of just those variables."""
        can_move = all(each for each, _ in args) and _is_timeless(node, stage, safe)
        is_own = node.variables == wanted and node not in staying
        pays = is_own and (is_slow(node) or any(each for _, each in args))
        worth[node] = can_move and pays and node.dtype in (FLOAT32, FLOAT64)
        return can_move, pays

    evaluate(roots, rule)
    return [each for each in walk(roots, lambda e: not worth.get(e)) if worth.get(each)]


def _is_timeless(node: Expr, stage: Stage, safe: SafeAlgorithm) -> bool:
    """Whether it can be evaluated before the stage starts, with no effect."""
    if node.op != "load":
        return node.op not in ("state", "checked")
    name = node.attr[0]
    source = safe.algorithm.by_name.get(name)
    return name != stage.name and name not in safe.endless and not (source and source.step)


def _spans(stage: Stage, safe: SafeAlgorithm) -> dict[Expr, Span]:
    spans = [*safe.domains[stage.name].spans[: len(stage.indices)]]
    spans += [Span(each.start, each.stop) for each in stage.ranges]
    return dict(zip(loop_variables(stage), spans, strict=True))


def _is_a_box(stage: Stage, safe: SafeAlgorithm) -> bool:
    """Whether no variable limits another, so that the proofs of its reads hold in a table too."""
    ends = [end for span in _spans(stage, safe).values() for end in (span.start, span.stop)]
    reduction = stage.reduction if isinstance(stage, Func) else None
    is_guarded = reduction is not None and reduction.guard is not TRUE
    return not is_guarded and all(end and not (end.variables or end.reads) for end in ends)


def _domain(table: Table, safe: SafeAlgorithm) -> Domain:
    """A proof may count on any of the stage's loops having an iteration."""
    spans = _spans(safe.algorithm.by_name[table.stage], safe)
    runs = [less(each.start, each.stop) for each in spans.values() if each.start and each.stop]
    live = safe.sizes.simplify(all_of([safe.domains[table.stage].live, *runs]))
    return Domain(tuple(spans[var] for var in table.variables), live)
