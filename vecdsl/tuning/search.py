"""Keep an executor busy with trials until the time is up, and follow the best so far."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from vecdsl.schedule import Schedule
from vecdsl.tuning.dispatch import Dispatcher, Task
from vecdsl.tuning.history import History
from vecdsl.tuning.job import Candidate, Outcome, Status, Survey, Timed, digest
from vecdsl.tuning.progress import Progress
from vecdsl.tuning.result import Trial
from vecdsl.tuning.spaces import Space
from vecdsl.tuning.suggesting import Question, Suggester

# A candidate may take this many times as long to compile as the baseline did, and this much more.
_COMPILING_PATIENCE, _COMPILING_SECONDS = 4, 2
# After this many suggestions in a row that were nothing new, the space counts as exhausted.
_MOST_REPEATS = 200
_POLL_SECONDS, _DRAIN_SECONDS = 0.25, 10


@dataclass(frozen=True)
class Leader:
    """The fastest schedule so far, and its speed over the baseline."""

    timed: Timed
    speedup: float


@dataclass(frozen=True)
class _Pending:
    candidate: Candidate
    question: Question | None
    rival: Leader


class Search:
    """It starts from the record's `holder`, if there is one.

    `contenders` has each schedule that was timed, with its speed over the baseline, and `sources`
    the candidate that it came from.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        survey: Survey,
        space: Space,
        history: History,
        holder: Leader | None,
        progress: Progress,
        seed: int | None,
    ) -> None:
        self._dispatcher, self._survey, self._space = dispatcher, survey, space
        self._history, self._progress, self._suggester = history, progress, Suggester(history, seed)
        self._leader, self._best = (
            holder or Leader(survey.baseline, 1),
            history.best if holder else None,
        )
        self._pending: dict[Task, _Pending] = {}
        self._queue, self._asked, self._repeats = list(space.firsts), set[str](), 0
        self._began, self._ended = progress.elapsed, 0
        self.trials: list[Trial] = []
        self.contenders: dict[Timed, float] = {}
        self.sources: dict[str, Candidate] = {}
        if history.best and not holder:
            # The record has gone, so what led to it is worth finding again.
            history.tried.clear()
            self._queue.append(history.best)
        history.tried = list(dict.fromkeys([*history.tried, digest(survey.baseline.schedule)]))

    def run(self, seconds: float) -> bool:
        """Search until `seconds` have elapsed. Gives whether Ctrl-C ended it before that."""
        try:
            while (left := seconds - self._progress.elapsed) > 0:
                if self._has_room(left) and self._repeats < _MOST_REPEATS:
                    self._start_one(left)
                elif self._pending:
                    self._collect(min(left, _POLL_SECONDS))
                else:
                    break
        except KeyboardInterrupt:
            self._drain()
            return True
        self._drain()
        return False

    def _has_room(self, left: float) -> bool:
        """An executor may queue trials, so no more are handed over than will end in time."""
        pace = (self._progress.elapsed - self._began) / self._ended if self._ended else 0
        return len(self._pending) < self._dispatcher.width and len(self._pending) * pace < left

    def _drain(self) -> None:
        """Trials that are under way may yet win, and would hold up the finals."""
        end = self._progress.elapsed + _DRAIN_SECONDS
        self._dispatcher.drop_waiting()
        while self._dispatcher.running and self._progress.elapsed < end:
            self._collect(_POLL_SECONDS, is_over=True)
        self._dispatcher.abandon()

    def _start_one(self, left: float) -> None:
        question = None if self._queue else self._suggester.ask()
        if question is None:
            candidate = self._queue.pop(0)
        else:
            number = len(self._history.scores) + len(self._pending)
            candidate = self._space.candidate(question.suggest, self._best, number)
        if repr(candidate) in self._asked:
            self._repeats += 1
            if question:
                question.answer(0)
            return
        self._asked.add(repr(candidate))
        limit = _COMPILING_SECONDS + _COMPILING_PATIENCE * self._survey.compiling_seconds
        rivals, tried = (self._survey.baseline, self._leader.timed), frozenset(self._history.tried)
        task = self._dispatcher.start("trial", candidate, *rivals, tried, min(limit, left + 1))
        self._pending[task] = _Pending(candidate, question, self._leader)

    def _collect(self, seconds: float, is_over: bool = False) -> None:
        """Once the search `is_over`, a trial that runs out of time is not to blame."""
        for task, future in self._dispatcher.finished(seconds):
            outcome, pending = _outcome(future), self._pending.pop(task, None)
            self._ended += 1
            if pending and not (is_over and outcome.status is Status.TIMEOUT):
                self._note(pending, outcome)
        self._progress.show(len(self.trials), self._leader.speedup)

    def _note(self, pending: _Pending, outcome: Outcome) -> None:
        speedup = outcome.speedup or (outcome.gain and outcome.gain * pending.rival.speedup)
        if pending.question:
            pending.question.answer(self._space.score(outcome.gain or 0, speedup or 0))
        # Two trials that were under way together may have come to one schedule.
        is_twin = outcome.schedule and digest(outcome.schedule) in self._history.tried
        self._repeats = self._repeats + 1 if outcome.status is Status.REPEAT or is_twin else 0
        if self._repeats:
            return
        if outcome.schedule:
            self._history.tried.append(digest(outcome.schedule))
        if outcome.schedule and outcome.seconds and speedup:
            timed = Timed(outcome.schedule, outcome.seconds)
            self.contenders[timed], self.sources[timed.schedule] = speedup, pending.candidate
            if outcome.speedup:
                self._won(pending, Leader(timed, speedup))
        schedule = Schedule.from_json(outcome.schedule) if outcome.schedule else None
        figures = pending.candidate.settings, outcome.seconds, speedup, outcome.cause
        self.trials.append(Trial(self._progress.elapsed, outcome.status.value, schedule, *figures))

    def _won(self, pending: _Pending, winner: Leader) -> None:
        """If another has beaten the same rival meanwhile, both their changes are tried together."""
        candidate, best, is_stale = pending.candidate, self._best, pending.rival is not self._leader
        if is_stale and best and best.start == candidate.start:
            self._queue.append(replace(best, settings={**best.settings, **candidate.settings}))
        if not is_stale or winner.speedup > self._leader.speedup:
            self._leader, self._best = winner, candidate


def _outcome(future: Future[Any]) -> Outcome:
    """A station reports what befell a candidate, so an exception means that its worker is gone."""
    if future.cancelled():
        return Outcome(Status.CRASHED, cause="the executor cancelled it")
    if error := future.exception():
        return Outcome(Status.CRASHED, cause=f"{type(error).__name__}: {error}".partition("\n")[0])
    outcome: Outcome = future.result()
    return outcome
