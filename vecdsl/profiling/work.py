"""The bytes and the operations that an algorithm needs, whatever its schedule."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vecdsl.analysis import sites
from vecdsl.analysis.domains import input_shapes, known_of_sizes, survey
from vecdsl.analysis.sites import Span
from vecdsl.lang.dtypes import FLOAT64, DType, is_float
from vecdsl.lang.expr import FALSE, OPERATIONS, Expr, accesses, walk
from vecdsl.lang.runnable import phases
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import Algorithm, Func, Reduce, Scatter, Stage, is_open_ended
from vecdsl.lower.variant import Variant
from vecdsl.runtime import native


class Work(NamedTuple):
    """`flops` is None if data decides it. `is_float64` says whether most of them are."""

    bytes: int
    flops: int | None
    is_float64: bool


def work_of(algorithm: Algorithm, sizes: Mapping[Expr, int]) -> Work:
    """Each stage is computed once, each argument is read at most once, and each result written."""
    with native.LOCK:
        algorithm = phases(Variant(algorithm, sizes).specialized())[-1]
        domains = survey(algorithm, known_of_sizes(algorithm)).domains
    reads, operations = dict[tuple[str, DType], float](), Counter[DType]()
    written, is_known = 0.0, True
    for stage in algorithm.stages:
        domain = domains[stage.name]
        elements, terms = (0, 0) if domain.live is FALSE else _counts(stage, domain.spans)
        results = [each.component for each in algorithm.outputs if each.stage == stage.name]
        written += sum(elements * stage.dtypes[n].itemsize for n in results)
        each_element = (*sites.results(stage), *sites.header(stage)), elements, list[DType]()
        for roots, count, combined in each_element, (sites.terms(stage), terms, _combined(stage)):
            for each in accesses(roots):
                key = each.attr[0], each.dtype
                reads[key] = reads.get(key, 0) + count
            for dtype in filter(is_float, [*_operations(roots), *combined]):
                is_known &= math.isfinite(count)
                operations[dtype] += round(count) if is_known else 0
    shapes = {
        name: [value_of(n, {}) or 0 for n in s] for name, s in input_shapes(algorithm).items()
    }
    read = sum(
        min(count, math.prod(shapes[name])) * dtype.itemsize
        for (name, dtype), count in reads.items()
        if name in shapes
    )
    flops = operations.total()
    return Work(round(read + written), flops if is_known else None, 2 * operations[FLOAT64] > flops)


def _counts(stage: Stage, spans: Sequence[Span]) -> tuple[float, float]:
    """A stage's elements and all their terms. Either is infinite if data decides it.

    A range that depends on an index has the mean of its lengths at the two middle points.
    """
    middles: list[dict[Expr, int]] = [{}, {}]
    lengths = []
    variables = [each.var for each in (*stage.axes, *stage.ranges)]  # type: ignore[attr-defined]
    for variable, span in zip(
        variables, (*spans, *[Span(r.start, r.stop) for r in stage.ranges]), strict=True
    ):
        length = 0.0
        for upper, known in enumerate(middles):
            start, stop = (end and value_of(end, known) for end in (span.start, span.stop))
            if isinstance(start, int) and isinstance(stop, int):
                known[variable] = (start + stop - 1 + upper) // 2
                length += max(stop - start, 0) / 2
            else:
                length = math.inf
        lengths.append(length)
    own, ranges = lengths[: len(stage.axes)], lengths[len(stage.axes) :]
    ranges += [math.inf] * is_open_ended(stage)
    return _product(own), _product([*own[: len(stage.indices)], *ranges])


def _product(lengths: Sequence[float]) -> float:
    return 0 if 0 in lengths else math.prod(lengths)


def _operations(roots: Sequence[Expr]) -> list[DType]:
    """The operands' type of each operation that is not the same at every point."""
    nodes = [each for each in walk(roots) if each.reads or each.variables]
    return [each.args[0].dtype for each in nodes if each.op in OPERATIONS]


def _combined(stage: Stage) -> list[DType]:
    """The type of each operation that takes in a term."""
    match stage:
        case Func(reduction=Reduce(accumulators=accumulators)):
            return [each.terms[0].dtype for each in accumulators]
        case Scatter():
            return [each.value.dtype for each in stage.writes if each.combiner != "set"]
    return []
