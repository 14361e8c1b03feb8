"""Run a loop nest's control flow without its data, and note when each element is stored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ZERO, Expr, indices_of
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import Scatter, Stage
from vecdsl.lower.statements import Block, For, If, Let, Statement, Store, Update, statements
from vecdsl.schedule.directives import CONCURRENT

# The variable and the value of each loop around a statement, outermost first.
Iteration: TypeAlias = tuple[tuple[Expr, int], ...]

# Iterations of all loops, and different values of all expressions. Each bounds the time taken.
_MOST_ITERATIONS, _MOST_VALUES = 40_000, 10_000


class Visit(NamedTuple):
    """Iterations that run in no order start at the same `time`. `task` has those of threads."""

    point: tuple[int, ...]
    time: int
    task: Iteration
    iteration: Iteration


@dataclass
class Walk:
    """`visits` are in the order of a single thread. Data hides some of those in `undecided`."""

    visits: dict[str, list[Visit]] = field(default_factory=lambda: defaultdict(list))
    undecided: set[str] = field(default_factory=set)
    is_cut_short: bool = False


def coordinates(stage: Stage) -> list[Expr]:
    """Data may decide where a scatter writes, so its visits are to the points of its domain."""
    if not isinstance(stage, Scatter):
        return [axis.var for axis in stage.axes]
    own = [axis.var for axis in stage.indices] + [each.var for each in stage.ranges]
    return [each for each in own if each.dtype == INT64]


def marked(safe: SafeAlgorithm) -> SafeAlgorithm:
    """Each scatter also writes its coordinates, last, so that lowering tells what they are.

    What is set goes straight to the result, and through no copy.
    """
    stages = list(safe.algorithm.stages)
    for at, stage in enumerate(stages):
        if isinstance(stage, Scatter):
            mark = replace(stage.writes[0], combiner="set", fill=ZERO)
            marks = [replace(mark, value=each) for each in coordinates(stage) or [ZERO]]
            stages[at] = replace(stage, writes=(*stage.writes, *marks))
    return replace(safe, algorithm=replace(safe.algorithm, stages=tuple(stages)))


def walked(nest: Block, stages: Mapping[str, Stage]) -> Walk:
    """`nest` has no run-time sizes, and its stores use the indices of the `marked` `stages`."""
    walker = _Walker(stages)
    walker.block(nest, (), (), 0)
    return walker.walk


class _Walker:
    def __init__(self, stages: Mapping[str, Stage]) -> None:
        self.walk, self._iterations = Walk(), 0
        self._marks = {
            name: range(len(stage.writes))[-max(1, len(coordinates(stage))) :]
            for name, stage in stages.items()
            if isinstance(stage, Scatter)
        }
        self._marked: list[int | None] = []
        self._values: dict[tuple[object, ...], int | None] = {}
        self._stored: dict[int, dict[str, Expr]] = {}

    def block(self, block: Block, at: Iteration, task: Iteration, time: int) -> int:
        """The time at which `block` ends."""
        known = dict(at)
        for statement in block:
            if (
                isinstance(statement, Let)
                and (value := self._value(statement.value, known)) is not None
            ):
                known[statement.var] = value
                at = (*at, (statement.var, value))
            if not (stored := self._stored_by(statement)):
                continue
            match statement:
                case For():
                    time = self._loop(statement, at, task, time)
                case If(condition, then, otherwise):
                    is_skipped = self._value(condition, known) == 0
                    time = self.block(otherwise if is_skipped else then, at, task, time)
                case Store():
                    for name, target in stored.items():
                        index = [self._value(each, known) for each in indices_of(target)]
                        self._note(name, index, Visit((), time, task, at))
                    time += 1
                case Update(target, _, coordinate):
                    (name,) = stored
                    self._marked.append(self._value(coordinate, known))
                    if target.attr[1] == self._marks[name][-1]:
                        self._note(name, self._marked, Visit((), time, task, at))
                        self._marked, time = [], time + 1
        return time

    def _note(self, name: str, index: Sequence[int | None], visit: Visit) -> None:
        if len(point := tuple(n for n in index if n is not None)) < len(index):
            self.walk.undecided.add(name)
        else:
            self.walk.visits[name].append(visit._replace(point=point))

    def _loop(self, loop: For, at: Iteration, task: Iteration, time: int) -> int:
        start, stop = (self._value(each, dict(at)) for each in (loop.start, loop.stop))
        if start is None or stop is None:
            self.walk.undecided.update(self._stored_by(loop))
            return time
        end = time
        for n in range(start, stop):
            self._iterations += 1
            if self._iterations > _MOST_ITERATIONS or len(self._values) > _MOST_VALUES:
                self.walk.is_cut_short = True
                break
            inner = (*task, (loop.var, n)) if loop.kind in ("parallel", "block") else task
            begin = time if loop.kind in CONCURRENT else end
            end = max(end, self.block(loop.body, (*at, (loop.var, n)), inner, begin))
        return end

    def _stored_by(self, statement: Statement) -> dict[str, Expr]:
        if id(statement) not in self._stored:
            self._stored[id(statement)] = dict(self._writes(statement))
        return self._stored[id(statement)]

    def _writes(self, whole: Statement) -> Iterator[tuple[str, Expr]]:
        """Elements of funcs, and marks of scatters. Lowering names its own buffers by tuples."""
        for statement in statements((whole,)):
            match statement:
                case Store(targets):
                    for target in targets:
                        if isinstance(name := target.attr[0], str) and name not in self._marks:
                            yield name, target
                case Update(target) if target.attr[1] in self._marks.get(target.attr[0], ()):
                    yield target.attr[0], target

    def _value(self, expr: Expr, known: Mapping[Expr, int]) -> int | None:
        """None if data decides it."""
        key = (expr, *map(known.get, expr.variables))
        if key not in self._values:
            value = value_of(expr, known)
            self._values[key] = None if value is None else int(value)
        return self._values[key]
