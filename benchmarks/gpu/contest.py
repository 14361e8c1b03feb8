"""Check and time cases, with each contender in a process of its own.

Compiling, and NumPy's reference, take far longer than the timing. So several cases get ready side
by side, and then one contender at a time has the card, while every other process is idle.
"""

import tempfile
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.gpu import steps
from benchmarks.gpu.cases import EAGER, OURS, OURS_ON_TENSORS, Setting
from benchmarks.gpu.timing import Time
from benchmarks.processes import Failure, Worker

PREPARE_SECONDS = 90
STEP_SECONDS = 30
_REFERENCE = "numpy"


@dataclass
class Outcome:
    """Each contender has either a time for every round, or a failure."""

    case: str
    times: dict[str, list[Time]]
    failures: dict[str, str] = field(default_factory=dict)


def run(
    cases: Sequence[str], peers: Sequence[str], setting: Setting, rounds: int, jobs: int
) -> Generator[Outcome, None, None]:
    teams: list[dict[str, Worker]] = [defaultdict(Worker) for _ in range(jobs)]
    try:
        for first in range(0, len(cases), jobs):
            batch = zip(cases[first : first + jobs], teams, strict=False)
            contests = [_Contest(case, peers, team) for case, team in batch]
            with tempfile.TemporaryDirectory() as folder:
                for contest in contests:
                    contest.prepare(setting, Path(folder))
                for contest in contests:
                    contest.check()
                for contest in contests:
                    contest.await_all()
            for contest in contests:
                yield contest.time(rounds)
    finally:
        for team in teams:
            for worker in team.values():
                worker.stop()


class _Contest:
    """A contender that fails a step takes no further part."""

    def __init__(self, case: str, peers: Sequence[str], team: dict[str, Worker]) -> None:
        ours = [OURS, OURS_ON_TENSORS] if case == "launch" and EAGER in peers else [OURS]
        self._case, self._team = case, team
        self._outcome = Outcome(case, {name: [] for name in (*ours, *peers)})

    def prepare(self, setting: Setting, folder: Path) -> None:
        reference = self._team[_REFERENCE]
        reference.start(PREPARE_SECONDS, steps.save_reference, self._case, setting, folder)
        for name in self._remaining():
            self._team[name].start(PREPARE_SECONDS, steps.prepare, self._case, name, setting)

    def check(self) -> None:
        self.await_all()
        try:
            reference = self._team[_REFERENCE].result()
        except Failure as failure:
            for name in self._remaining():
                self._drop(name, f"there is no reference: {failure}")
        else:
            for name in self._remaining():
                self._team[name].start(STEP_SECONDS, steps.check, reference)

    def await_all(self) -> None:
        for name in self._remaining():
            self._await(name)

    def time(self, rounds: int) -> Outcome:
        for number in range(rounds):
            # No contender always runs in the wake of the same other one.
            for name in self._remaining()[:: -1 if number % 2 else 1]:
                self._team[name].start(STEP_SECONDS, steps.turn)
                if time := self._await(name):
                    self._outcome.times[name].append(time)
        return self._outcome

    def _remaining(self) -> list[str]:
        return list(self._outcome.times)

    def _await(self, name: str) -> Any:
        try:
            return self._team[name].result()
        except Failure as failure:
            self._drop(name, str(failure))
            return None

    def _drop(self, name: str, cause: str) -> None:
        del self._outcome.times[name]
        self._outcome.failures[name] = cause
