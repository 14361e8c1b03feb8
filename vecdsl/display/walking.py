"""Run a loop nest's control flow without its data, and note when each element is stored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from vecdsl.lang.expr import Expr, indices_of
from vecdsl.lang.sizes import value_of
from vecdsl.lower.statements import Block, For, If, Let, Statement, Store, statements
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


def walked(nest: Block) -> Walk:
    """`nest` has no run-time sizes, and its stores use their stages' own indices."""
    walker = _Walker()
    walker.block(nest, (), (), 0)
    return walker.walk


def _stores(block: Block) -> Iterator[Expr]:
    """The elements of stages that `block` writes. Lowering's own buffers are named by tuples."""
    for statement in statements(block):
        if isinstance(statement, Store):
            yield from [each for each in statement.targets if isinstance(each.attr[0], str)]


class _Walker:
    def __init__(self) -> None:
        self.walk, self._iterations = Walk(), 0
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
                        if len(point := tuple(n for n in index if n is not None)) < len(index):
                            self.walk.undecided.add(name)
                        else:
                            self.walk.visits[name].append(Visit(point, time, task, at))
                    time += 1
        return time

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
            self._stored[id(statement)] = {each.attr[0]: each for each in _stores((statement,))}
        return self._stored[id(statement)]

    def _value(self, expr: Expr, known: Mapping[Expr, int]) -> int | None:
        """None if data decides it."""
        key = (expr, *map(known.get, expr.variables))
        if key not in self._values:
            value = value_of(expr, known)
            self._values[key] = None if value is None else int(value)
        return self._values[key]
