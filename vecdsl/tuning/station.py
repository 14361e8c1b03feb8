"""Run one job's trials wherever an executor has put them, each in a sandbox with time limits."""

import statistics
import threading
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace

from vecdsl.errors import ScheduleError
from vecdsl.jit import timing
from vecdsl.jit.arguments import Array
from vecdsl.tuning import turns
from vecdsl.tuning.bench import Bench
from vecdsl.tuning.job import Candidate, Job, Outcome, Status, Survey, Timed, digest
from vecdsl.tuning.sandbox import Late, Lost, Sandbox

# A candidate is given up if it takes this many times as long as its rival, and this much more.
_PATIENCE, _GRACE_SECONDS = 4, 1.0
# A call this long is not disturbed enough to need timing again.
_LONG_SECONDS, _LONGEST_STALL = 0.25, 2
# One whose first call is this much slower than its rival is not raced.
_HOPELESS, _COLD_SECONDS = 4, 5e-3
# Ever longer races sift the candidates: the rounds and seconds of each, and the gain that it takes.
_HEATS = ((1, 0.005, 0.9), (3, 0.02, 1.015))
_ROUNDS, _LAST_ROUNDS, _LAST_SECONDS, LEAST_GAIN = 3, 7, 0.1, 1.02


class Station:
    """Any number of threads may use it at once, and each gets a sandbox of its own."""

    def __init__(self, job: Job) -> None:
        self._job, self._lock = job, threading.Lock()
        self._all: list[Sandbox] = []
        self._free: list[Sandbox] = []
        self._informed: set[Sandbox] = set()
        self._expected: tuple[Array, ...] | None = None
        self._is_closed = False

    def survey(self, is_plain: bool) -> Survey:
        with self._sandbox() as box:
            with turns.sharing():
                survey: Survey = box.call(None, "survey", is_plain)
            with turns.alone():
                self._expected, seconds = box.call(None, "results", survey.baseline.schedule)
                baseline = _timed_again(box, replace(survey.baseline, seconds=seconds))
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
                if own.seconds > _HOPELESS * rival.seconds + _COLD_SECONDS:
                    return Outcome(Status.TIMED, schedule, own.seconds, rival.seconds / own.seconds)
                with turns.alone():
                    return _raced(box, own, baseline, rival)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            return Outcome(_status_of(error), schedule, cause=f"{type(error).__name__}: {cause}")

    def final(
        self, baseline: Timed, finalists: Sequence[Timed], seconds: float
    ) -> list[list[float] | None]:
        """The baseline's times and each finalist's, round by round. One that fails has none."""
        sound = list(filter(lambda each: self._passes(each, baseline), finalists))
        with self._sandbox() as box:
            with turns.sharing():
                box.call(None, "compile", [each.schedule for each in (baseline, *sound)])
            with turns.alone():
                # A baseline that is slow, and far behind, need not run in every round.
                far = max([_LONG_SECONDS, *[_HOPELESS * each.seconds for each in sound]])
                if sound and baseline.seconds > far:
                    baseline = _timed_again(box, baseline)
                entrants = sound if sound and baseline.seconds > far else [baseline, *sound]
                rounds = _LAST_ROUNDS if entrants[0].seconds < _LONG_SECONDS else _ROUNDS
                times = dict(zip(entrants, _race(box, entrants, rounds, seconds), strict=True))
        times.setdefault(baseline, [baseline.seconds] * len(times[entrants[0]]))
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
        patience = _PATIENCE if rival.seconds < _LONG_SECONDS else 1.2
        return _GRACE_SECONDS + patience * rival.seconds + size * 2e-7

    def _inform(self, box: Sandbox, baseline: Timed) -> None:
        """Tell a sandbox the results that it is to expect."""
        if box not in self._informed:
            if self._expected is None:
                self._expected, _ = box.call(None, "results", baseline.schedule)
            box.call(None, "expect", self._expected)
            self._informed.add(box)

    @contextmanager
    def _sandbox(self) -> Iterator[Sandbox]:
        with self._lock:
            if self._is_closed:
                raise Lost("the tuner has ended")
            self._free = [each for each in self._free if each.is_alive]
            if is_new := not self._free:
                self._all.append(Sandbox())
            box = self._all[-1] if is_new else self._free.pop()
        try:
            if is_new:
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


def _raced(box: Sandbox, own: Timed, baseline: Timed, rival: Timed) -> Outcome:
    for rounds, least_seconds, needed in _HEATS:
        seconds, gains = _gains(box, own, [rival], rounds, least_seconds)
        if gains[rival] < needed:
            return Outcome(Status.TIMED, own.schedule, seconds, gains[rival])
    seconds, gains = _gains(box, own, [rival, baseline], _LAST_ROUNDS, _LAST_SECONDS)
    speedup = gains[baseline] if gains[rival] >= LEAST_GAIN else None
    return Outcome(Status.TIMED, own.schedule, seconds, gains[rival], speedup)


def _timed_again(box: Sandbox, timed: Timed) -> Timed:
    """One slow call may have met a stall, and would make every candidate seem fast."""
    if timed.seconds > _LONGEST_STALL:
        return timed
    (times,) = box.call(None, "race", [timed.schedule], 1, 0)
    if times[0] >= _LONG_SECONDS:
        return replace(timed, seconds=min(timed.seconds, times[0]))
    (times,) = box.call(None, "race", [timed.schedule], _ROUNDS, 0)
    return replace(timed, seconds=statistics.median(times))


def _gains(
    box: Sandbox, own: Timed, others: Sequence[Timed], rounds: int, seconds: float
) -> tuple[float, dict[Timed, float]]:
    """The seconds of `own`, and its speed over each of `others`."""
    racing = {each.schedule: each for each in others if each.seconds < _LONG_SECONDS}
    rounds = rounds if own.seconds < _LONG_SECONDS else 0
    mine, *theirs = _race(box, [own, *racing.values()], rounds, seconds * bool(rounds))
    times, mine = dict(zip(racing, theirs, strict=True)), mine or [own.seconds]
    gains = {
        each: timing.speedup(mine, times.get(each.schedule) or [each.seconds] * len(mine))
        for each in others
    }
    return statistics.median(mine), gains


def _race(
    box: Sandbox, entrants: Sequence[Timed], rounds: int, seconds: float
) -> list[list[float]]:
    turn = sum(2 * each.seconds + _COLD_SECONDS for each in entrants)
    limit = _GRACE_SECONDS + _PATIENCE * (seconds + (rounds + 1) * turn)
    schedules = [each.schedule for each in entrants]
    times: list[list[float]] = box.call(limit, "race", schedules, rounds, seconds)
    return times
