"""The stages of an algorithm while it is being differentiated."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from vecdsl.analysis.domains import known_of_sizes, survey
from vecdsl.analysis.sites import Domain
from vecdsl.lang.build import rebuild, substitute
from vecdsl.lang.expr import Expr, evaluate, node, var
from vecdsl.lang.ordering import producers_first
from vecdsl.lang.runnable import measured_size, reachable
from vecdsl.lang.stages import (
    Algorithm,
    Constant,
    Func,
    Output,
    Requirement,
    Stage,
    expressions,
    sources,
    transformed,
)
from vecdsl.lang.tracing.naming import distinct


class Graph:
    """Here a `measure` is a plain size. Stages may be added in any order, and need not be used."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.stages: dict[str, Stage] = {}
        self.constants = list(algorithm.constants)
        self.requirements: list[Requirement] = list(algorithm.requirements)
        self._measures: dict[Expr, Expr] = {}
        things = (*algorithm.parameters, *algorithm.constants, *algorithm.stages)
        self._taken = {each.name: 0 for each in things}
        calls = [s.rule.call for s in algorithm.stages if isinstance(s, Func) and s.rule]
        self._calls = itertools.count(max(calls, default=-1) + 1)
        for stage in algorithm.stages:
            self.adopt(stage)
        self.sizes = known_of_sizes(algorithm)

    def add(self, stage: Stage) -> None:
        self.stages[stage.name] = stage

    def adopt(self, stage: Stage) -> None:
        """Add a stage that may hold measures."""

        def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
            return self.measure(args[0]) if old.op == "measure" else rebuild(old, args)

        self.add(transformed(stage, lambda roots: evaluate(roots, rule)))

    def measure(self, count: Expr) -> Expr:
        """A size with the value of `count`, which is a read of a stage with no axes."""
        size = measured_size(count.attr[0])
        self._measures[size] = node("measure", (count,), count.dtype)
        return size

    def stage_name(self, name: str) -> str:
        return distinct(name, self._taken)

    def constant_name(self, constant: Constant) -> str:
        same = (each for each in self.constants if each.data is constant.data)
        if (found := next(same, None)) is None:
            self.constants.append(found := Constant(self.stage_name(constant.name), constant.data))
        return found.name

    def variables(self, own: Sequence[Expr], leading: Sequence[Expr]) -> list[Expr]:
        return apart(own, leading)

    def call(self) -> int:
        return next(self._calls)

    def needed(self, outputs: Sequence[Output]) -> list[Stage]:
        """The stages that `outputs` need, apart from measures, producers first."""
        return _ordered(self.stages, outputs)

    def domains(self, stages: Sequence[Stage]) -> dict[str, Domain]:
        """Where each of `stages` is read. A rule counts as reading its inputs."""

        def reading_inputs(stage: Stage) -> Stage:
            if not isinstance(stage, Func) or not stage.rule:
                return stage
            return replace(stage, values=(*stage.values, *expressions(stage.rule)))

        algorithm = replace(self.algorithm, stages=tuple(map(reading_inputs, stages)))
        return survey(algorithm, self.sizes).domains

    def finished(self, outline: Algorithm) -> Algorithm:
        """`outline` with the stages, constants and requirements that its outputs need."""
        stages = {
            name: transformed(stage, lambda roots: substitute(roots, self._measures))
            if self._measures
            else stage
            for name, stage in self.stages.items()
        }
        needed = tuple(_ordered(stages, outline.outputs))
        read = set(sources(needed))
        return replace(
            outline,
            stages=needed,
            constants=tuple(each for each in self.constants if each.name in read),
            requirements=tuple(dict.fromkeys((*self.requirements, *outline.requirements))),
        )


def apart(own: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
    """Variables like `own`, whose names differ from each other and from those of `others`."""
    taken = {each.attr: 0 for each in others}
    return [var(distinct(each.attr, taken), each.dtype) for each in own]


def _ordered(stages: dict[str, Stage], outputs: Sequence[Output]) -> list[Stage]:
    """In the order of their making, except that a stage waits for what it reads."""
    needed = reachable(stages, [output.stage for output in outputs])
    kept = [stage for stage in stages.values() if stage.name in needed]
    position = {stage.name: at for at, stage in enumerate(kept)}
    reads = [
        (at, position[source])
        for at, stage in enumerate(kept)
        for source in sources(stage)
        if source in position and source not in (stage.name, *[s.recurrence for s in stage.step])
    ]
    order = producers_first(len(kept), reads)
    assert len(order) == len(kept)
    return [kept[at] for at in order]
