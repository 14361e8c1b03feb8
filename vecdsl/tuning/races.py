"""The races that a sandbox holds: as short as will tell the schedules apart, and within limits."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import replace

from vecdsl.jit import timing
from vecdsl.tuning import placements
from vecdsl.tuning.job import Outcome, Status, Timed
from vecdsl.tuning.sandbox import Sandbox

# A candidate is given up if it takes this many times as long as its rival, and this much more.
_PATIENCE, _GRACE_SECONDS = 4, 1.0
# A call this long is not disturbed enough to need timing again.
_LONG_SECONDS, _LONGEST_STALL = 0.25, 2
# One whose first call is this much slower than its rival is not raced.
_HOPELESS, _COLD_SECONDS = 4, 5e-3
# Some calls this short escape whatever else runs, so their best times show who is far behind.
_BRIEF_SECONDS, _FAR_BEHIND = 5e-4, 0.75
# Calls this slow are dear to repeat, and noise does not explain such a gain.
_SLOW_SECONDS, _FAR_AHEAD = 0.02, 1.3
# Ever longer races sift the candidates: the rounds and seconds of each, and the gain that it takes.
_HEATS = ((1, 0.005, 0.9), (3, 0.02, 1.015))
_ROUNDS, _LAST_ROUNDS, _LAST_SECONDS, LEAST_GAIN = 3, 7, 0.1, 1.02


def limit_beside(rival: Timed) -> float:
    """For a candidate's first call."""
    return _GRACE_SECONDS + (_PATIENCE if rival.seconds < _LONG_SECONDS else 1.2) * rival.seconds


def sifted(box: Sandbox, own: Timed, rival: Timed) -> Outcome | None:
    """The outcome of one that has lost so plainly that it needs no quiet machine."""
    seconds, theirs = own.seconds, rival.seconds
    if seconds <= _HOPELESS * theirs + _COLD_SECONDS:
        if theirs > _BRIEF_SECONDS:
            return None
        seconds, theirs = map(min, _race(box, [own, rival], 2, 0))
    gain = theirs / seconds
    return Outcome(Status.TIMED, own.schedule, seconds, gain) if gain < _FAR_BEHIND else None


def raced(box: Sandbox, own: Timed, baseline: Timed, rival: Timed) -> Outcome:
    """A narrow win must be repeated with the arrays elsewhere."""
    for rounds, least_seconds, needed in _HEATS:
        seconds, gains = _gains(box, own, [rival], rounds, least_seconds)
        gain = gains[rival]
        if gain < needed:
            return Outcome(Status.TIMED, own.schedule, seconds, gain)
        if rival.seconds > _SLOW_SECONDS and min(gain, rival.seconds / seconds) > _FAR_AHEAD:
            return Outcome(Status.TIMED, own.schedule, seconds, gain, baseline.seconds / seconds)
    _move(box, own, random.SystemRandom().getrandbits(32))
    seconds, gains = _gains(box, own, [rival, baseline], _LAST_ROUNDS, _LAST_SECONDS)
    speedup = gains[baseline] if gains[rival] >= LEAST_GAIN else None
    return Outcome(Status.TIMED, own.schedule, seconds, gains[rival], speedup)


def final(
    box: Sandbox, baseline: Timed, finalists: Sequence[Timed], seconds: float, first: int
) -> dict[Timed, list[list[float]]]:
    """Each one's times, round by round, in a placement of each kind from the number `first` on."""
    # A baseline that is slow, and far behind, need not run in every round.
    far = max(_LONG_SECONDS, *[_HOPELESS * each.seconds for each in finalists])
    usual = timed_again(box, baseline).seconds if baseline.seconds > far else 0
    entrants = [*finalists] if usual > far else [baseline, *finalists]
    rounds = _ROUNDS if entrants[0].seconds < _LONG_SECONDS else 1
    races = []
    for number in range(first, first + placements.KINDS):
        _move(box, finalists[0], number)
        races.append(_race(box, entrants, rounds, seconds / placements.KINDS))
    times = {each: [race[at] for race in races] for at, each in enumerate(entrants)}
    return {baseline: [[usual] * len(race[0]) for race in races]} | times


def timed_again(box: Sandbox, timed: Timed) -> Timed:
    """One slow call may have met a stall, and would make every candidate seem fast."""
    if timed.seconds > _LONGEST_STALL:
        return timed
    (times,) = box.call(None, "race", [timed.schedule], 1, 0)
    if times[0] >= _LONG_SECONDS:
        return replace(timed, seconds=min(timed.seconds, times[0]))
    (times,) = box.call(None, "race", [timed.schedule], _ROUNDS, 0)
    return replace(timed, seconds=statistics.median(times))


def _move(box: Sandbox, checked: Timed, placement: int) -> None:
    box.call(None, "move", checked.schedule, placement)


def _gains(
    box: Sandbox, own: Timed, others: Sequence[Timed], rounds: int, seconds: float
) -> tuple[float, dict[Timed, float]]:
    """The seconds of `own`, and its speed over each of `others`. The slowest do not run again."""
    far = min(_LONG_SECONDS, max(_SLOW_SECONDS, _HOPELESS * own.seconds))
    racing = {each.schedule: each for each in others if each.seconds < far}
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
