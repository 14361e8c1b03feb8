"""A product of an array with itself can read one of its operands through a stage of its own.

A packed copy serves all the reads of its source, and the two operands want different ones.

    c(i, j) = sum(x[k, i] * x[k, j])        c.x(i0, i1) = x[i0, i1]
                                            c(i, j) = sum(c.x[k, i] * x[k, j])
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.lang.build import substitute
from vecdsl.lang.expr import TRUE, Expr, accesses, indices_of, load
from vecdsl.lang.stages import Algorithm, Func, Reduce, Stage, expressions, sources, transformed
from vecdsl.schedule.caches import copy_of


class Operand(NamedTuple):
    """What the terms of `stage` read of `source` without the stage's last index."""

    stage: str
    source: str

    @property
    def name(self) -> str:
        return f"{self.stage}.{self.source}"


def operands_of(algorithm: Algorithm) -> list[Operand]:
    """All that a schedule can mention, since sizes may decide which of them have any reads."""
    reducing = [stage for stage in algorithm.stages if _reads(stage)]
    found = [Operand(stage.name, source) for stage in reducing for source in sources(stage)]
    named = (*algorithm.stages, *algorithm.parameters, *algorithm.constants, *found)
    uses = Counter(each.name for each in named)
    return [each for each in found if uses[each.name] == 1]


def is_one_of_two(operand: Operand, algorithm: Algorithm) -> bool:
    """Whether it has one read, and its source one other."""
    stage = algorithm.by_name[operand.stage]
    names = ([each.attr[0] for each in reads(stage)] for reads in (_rows, _reads))
    return [each.count(operand.source) for each in names] == [1, 2]


def stage_names(algorithm: Algorithm) -> set[str]:
    """Its own, and those of its operands."""
    return {each.name for each in (*algorithm.stages, *operands_of(algorithm))}


def with_operands(safe: SafeAlgorithm, operands: Iterable[Operand]) -> SafeAlgorithm:
    """Their reads have been checked already, so an error names the user's own stages."""
    for operand in operands:
        name, stage = operand.name, safe.algorithm.by_name[operand.stage]
        assert isinstance(stage, Func)
        moved = {
            each: load(name, indices_of(each), each.dtype, each.attr[1])
            for each in _rows(stage)
            if each.attr[0] == operand.source and each.args[0] is TRUE
        }
        reduction = transformed(stage.reduction, partial(substitute, replacements=moved))
        pair = copy_of(operand.source, name, safe, stage.line), replace(stage, reduction=reduction)
        stages = [new for old in safe.algorithm.stages for new in (pair if old is stage else [old])]
        safe = replace(
            safe,
            algorithm=replace(safe.algorithm, stages=tuple(stages)),
            domains={**safe.domains, name: safe.domains[operand.source]},
        )
    return safe


def _reads(stage: Stage) -> list[Expr]:
    if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce):
        return []
    is_plain = len(stage.axes) > 1 and not (stage.order or stage.step)
    return accesses(expressions(stage.reduction.accumulators)) if is_plain else []


def _rows(stage: Stage) -> list[Expr]:
    """The reads at plain indices, of which the stage's last is none."""
    return [
        each
        for each in _reads(stage)
        if stage.axes[-1].var not in each.variables
        if all(index.op == "var" for index in indices_of(each))
    ]
