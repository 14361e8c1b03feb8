"""Run one job's trials wherever an executor has put them, each in a sandbox with time limits."""

import threading
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace

from vecdsl.errors import ScheduleError
from vecdsl.jit.arguments import Array
from vecdsl.tuning import placements, races, turns
from vecdsl.tuning.bench import Bench
from vecdsl.tuning.job import Candidate, Job, Outcome, Status, Survey, Timed, digest
from vecdsl.tuning.sandbox import Late, Lost, Sandbox

_COMPARING_SECONDS_PER_ELEMENT = 2e-7


class Station:
    """Any number of threads may use it at once, and each gets a sandbox of its own."""

    def __init__(self, job: Job) -> None:
        self._job, self._lock = job, threading.Lock()
        self._all: list[Sandbox] = []
        self._free: list[Sandbox] = []
        self._informed: set[Sandbox] = set()
        self._expected: tuple[Array, ...] | None = None
        self._is_closed = False

    def survey(self, is_plain: bool, sandboxes: int) -> Survey:
        """So many `sandboxes` start up meanwhile."""
        with self._lock:
            while len(self._all) < sandboxes and not self._is_closed:
                self._free.append(self._started())
        with self._sandbox() as box:
            with turns.sharing():
                survey: Survey = box.call(None, "survey", is_plain)
            with turns.alone():
                self._expected, seconds = box.call(None, "results", survey.baseline.schedule)
                baseline = races.timed_again(box, replace(survey.baseline, seconds=seconds))
        return replace(survey, baseline=baseline)

    def trial(
        self, candidate: Candidate, baseline: Timed, rival: Timed, tried: Set[str], limit: float
    ) -> Outcome:
        """`tried` has the digests of other trials' schedules. `limit` is for compiling."""
        schedule = None
        try:
            with self._sandbox() as box:
                with turns.sharing():
                    schedule = box.call(limit, "schedule", candidate)
                    if digest(schedule) in tried:
                        return Outcome(Status.REPEAT)
                    self._inform(box, baseline)
                    box.call(None, "compile", [baseline.schedule, rival.schedule])
                    box.call(limit, "compile", [schedule])
                    own = Timed(schedule, box.call(self._limit(rival), "check", schedule))
                    if outcome := races.sifted(box, own, rival):
                        return outcome
                with turns.alone():
                    return races.raced(box, own, baseline, rival)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            return Outcome(_status_of(error), schedule, cause=f"{type(error).__name__}: {cause}")

    def final(
        self, baseline: Timed, finalists: Sequence[Timed], seconds: float, anew: bool
    ) -> list[list[list[float]] | None]:
        """The baseline's times and each finalist's, for each placement. One that fails has none.

        `anew` asks for a new process, and for other placements.
        """
        sound, times = [each for each in finalists if self._passes(each, baseline)], {}
        if sound:
            with self._sandbox(anew) as box:
                with turns.sharing():
                    box.call(None, "compile", [each.schedule for each in (baseline, *sound)])
                with turns.alone():
                    times = races.final(box, baseline, sound, seconds, anew * placements.KINDS)
        return [times.get(each) for each in (baseline, *finalists)]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for each in self._all:
            each.close()

    def _passes(self, finalist: Timed, baseline: Timed) -> bool:
        """A finalist may come from an earlier run, which had other data."""
        with suppress(Exception), self._sandbox() as box, turns.sharing():
            self._inform(box, baseline)
            box.call(None, "compile", [finalist.schedule])
            box.call(self._limit(baseline), "check", finalist.schedule)
            return True
        return False

    def _limit(self, rival: Timed) -> float:
        """For a call, and for comparing its results."""
        size = sum(each.size for each in self._expected or ())
        return races.limit_beside(rival) + size * _COMPARING_SECONDS_PER_ELEMENT

    def _inform(self, box: Sandbox, baseline: Timed) -> None:
        """Tell a sandbox the results that it is to expect."""
        if box not in self._informed:
            if self._expected is None:
                self._expected, _ = box.call(None, "results", baseline.schedule)
            box.call(None, "expect", self._expected)
            self._informed.add(box)

    def _started(self) -> Sandbox:
        self._all.append(Sandbox())
        return self._all[-1]

    @contextmanager
    def _sandbox(self, anew: bool = False) -> Iterator[Sandbox]:
        with self._lock:
            if self._is_closed:
                raise Lost("the tuner has ended")
            self._free = [each for each in self._free if each.is_alive]
            box = self._free.pop() if self._free and not anew else self._started()
        try:
            if not box.is_holding:
                with turns.sharing():
                    box.hold(Bench, self._job)
            yield box
        except (AssertionError, ScheduleError):
            raise
        except BaseException:
            # A fault may have spoilt its memory, or its GPU's context.
            box.close()
            raise
        finally:
            with self._lock:
                self._free.append(box)


def _status_of(error: Exception) -> Status:
    kinds = {
        Late: Status.TIMEOUT,
        Lost: Status.CRASHED,
        ScheduleError: Status.REFUSED,
        AssertionError: Status.WRONG,
    }
    return kinds.get(type(error), Status.FAILED)
