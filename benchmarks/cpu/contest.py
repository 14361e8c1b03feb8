"""Check and time workloads, with each contender in a process of its own, turn by turn.

Separate processes keep one library's threads and heap from slowing another's. They live from one
workload to the next, and a turn ends only when its process is idle again. A round gives each
contender a turn, of which the best call counts. Every call allocates its result.
"""

import pickle
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.cpu import steps
from benchmarks.cpu.contenders import OURS, PEERS
from benchmarks.cpu.sets import ALL
from benchmarks.cpu.timing import await_idle
from benchmarks.processes import Failure, Worker
from benchmarks.workload import Scale

STEP_SECONDS = 600


@dataclass
class Outcome:
    """A contender has a form and a time for every round, or a failure, or took no part."""

    name: str
    times: dict[str, list[float]] = field(default_factory=dict)
    forms: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def seconds(self, contender: str) -> float:
        return statistics.median(self.times[contender])

    @property
    def fastest_peer(self) -> str | None:
        return min(self.times.keys() & PEERS, key=self.seconds, default=None)

    @property
    def speed(self) -> float | None:
        """The fastest peer's time over ours."""
        if OURS not in self.times or self.fastest_peer is None:
            return None
        return self.seconds(self.fastest_peer) / self.seconds(OURS)


class Contest:
    """A contender that fails a step takes no further part in that workload."""

    def __init__(self, scale: Scale, rounds: int) -> None:
        self._scale, self._rounds = scale, rounds
        self._workers: dict[str, Worker] = defaultdict(Worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.stop()

    def run(self, name: str, entrants: Mapping[str, str | None]) -> Outcome:
        """`entrants` gives each contender's form, or None to find its fastest."""
        outcome, brief = Outcome(name), self._scale == "small"
        self._prepare(outcome, entrants)
        for contender in list(outcome.times):
            outcome.forms[contender] = self._step(outcome, contender, steps.choose, brief)
        for number in range(self._rounds):
            # No contender always runs in the wake of the same other one.
            for contender in list(outcome.times)[:: -1 if number % 2 else 1]:
                if seconds := self._step(outcome, contender, steps.turn, brief):
                    outcome.times[contender].append(seconds)
        return outcome

    def _prepare(self, outcome: Outcome, entrants: Mapping[str, str | None]) -> None:
        """All compile side by side."""
        workload = ALL[outcome.name]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "reference")
            with path.open("wb") as file:
                pickle.dump(workload.reference(workload.arguments(self._scale)), file, protocol=5)
            for contender, form in entrants.items():
                job = outcome.name, contender, form, self._scale, path
                self._workers[contender].start(STEP_SECONDS, steps.prepare, *job)
            for contender in entrants:
                if self._result(outcome, contender):
                    outcome.times[contender] = []
        await_idle()

    def _step(self, outcome: Outcome, contender: str, step: Callable[..., Any], brief: bool) -> Any:
        self._workers[contender].start(STEP_SECONDS, step, brief)
        return self._result(outcome, contender)

    def _result(self, outcome: Outcome, contender: str) -> Any:
        try:
            return self._workers[contender].result()
        except Failure as failure:
            outcome.times.pop(contender, None)
            outcome.failures[contender] = str(failure)
            return None
