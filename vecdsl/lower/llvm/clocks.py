"""Flat statements as LLVM IR that also counts the cycles of each stage, for a profile.

Each largest run of loops that writes only one stage is timed. So is each parallel loop as a whole,
among whose stages its threads' counts then divide the time that it took.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from llvmlite import ir

from vecdsl.lower.llvm.abi import I64
from vecdsl.lower.llvm.body import Body
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import external
from vecdsl.lower.statements import Block, For, If, Statement, statements, targets_of


@dataclass(frozen=True, eq=False)
class Clock:
    """The int64 `symbol` adds up the cycles in which `stages` were written.

    Those of a clock that is `within` a parallel loop's own are summed over the threads.
    """

    symbol: str
    stages: frozenset[str]
    within: "Clock | None"


class ClockedBody(Body):
    """It adds its clocks to `clocks`."""

    def __init__(
        self,
        frame: Frame,
        first_failure: int,
        runtime: ir.Value | None = None,
        *,
        clocks: list[Clock],
        within: Clock | None = None,
    ) -> None:
        super().__init__(frame, first_failure, runtime)
        self._clocks, self._within = clocks, within
        self._running: Clock | None = None
        self._counts: dict[Clock, ir.Value] = {}

    def write(self, block: Block) -> None:
        if self._running:
            super().write(block)
            return
        for stages, run in groupby(block, _timed_stages):
            if not stages:
                super().write(tuple(run))
            elif len(stages) == 1:
                self._timed(stages, partial(super().write, tuple(run)))
            else:
                for each in run:
                    self._timed(stages, partial(super().write, (each,)))

    def finish(self) -> None:
        """A call that fails leaves by other ways, and counts nothing."""
        for clock, count in self._counts.items():
            total = ir.GlobalVariable(self._builder.module, I64, clock.symbol)
            total.initializer = I64(0)
            self._builder.atomic_rmw("add", total, self._builder.load(count, typ=I64), "monotonic")
        super().finish()

    def _task(self, frame: Frame) -> Body:
        if self._running and len(self._running.stages) > 1:
            return ClockedBody(frame, self.first_failure, clocks=self._clocks, within=self._running)
        return super()._task(frame)

    def _timed(self, stages: frozenset[str], write: Callable[[], None]) -> None:
        """Reading the counter twice at the start measures what a reading itself takes."""
        clock = self._running = Clock(f"vecdsl_clock_{len(self._clocks)}", stages, self._within)
        self._clocks.append(clock)
        count = self._counts[clock] = self._frame.slot(I64)
        self._frame.entry.store(I64(0), count)
        builder, before, start = self._builder, self._now(), self._now()
        write()
        taken = builder.sub(builder.sub(self._now(), start), builder.sub(start, before))
        builder.store(builder.add(builder.load(count, typ=I64), taken), count)
        self._running = None

    def _now(self) -> ir.Value:
        return external(self._builder, "llvm.readcyclecounter", I64, [])


def _timed_stages(statement: Statement) -> frozenset[str]:
    """The stages that a statement writes, or none if they are to be timed further in."""
    inside = list(statements((statement,)))
    names = [target.attr[0] for each in inside for target in targets_of(each)]
    stages = frozenset(str(name[0] if isinstance(name, tuple) else name) for name in names)
    kinds = [each.kind for each in inside[1:] if isinstance(each, For)]
    if isinstance(statement, For) and statement.kind in ("parallel", "vectorized"):
        return stages
    has_parts = isinstance(statement, If | For) and ("serial" in kinds or "parallel" in kinds)
    return frozenset() if len(stages) > 1 and has_parts else stages
