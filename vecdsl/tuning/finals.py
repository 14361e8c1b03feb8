"""Time the finalists again beside the baseline, so that neither noise nor luck picks the winner."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vecdsl.jit import timing
from vecdsl.tuning.dispatch import REACH_SECONDS, Dispatcher
from vecdsl.tuning.job import Timed
from vecdsl.tuning.races import LEAST_GAIN

_FINALISTS = 4
# How many calls of each entrant a final may take, at most, beyond its seconds.
_CALLS = 100
# Each race's share of the time. The rest is for starting a process.
_RACE_SHARE = 0.4
# No process is lucky enough to explain this gain in every placement.
_BEYOND_LUCK = 1.5


class Verdict(NamedTuple):
    """`least` is the speed-up in the worst placement of the arrays.

    `is_sure` if it was faster in three rounds out of four, and by enough in every placement.
    """

    timed: Timed
    speedup: float
    least: float
    is_sure: bool


def winner(
    dispatcher: Dispatcher,
    baseline: Timed,
    contenders: Mapping[Timed, float],
    holder: Timed | None,
    seconds: float,
) -> Verdict:
    """The baseline wins unless another is surely faster, or the record's `holder` still is.

    The times that pick a finalist flatter it, and so may the process that found it. So a second
    race, in a new process, gives its speed-up.
    """
    ranked = sorted(contenders, key=lambda each: -contenders[each])[:_FINALISTS]
    finalists, seconds = [each for each in ranked if contenders[each] > 1], _RACE_SHARE * seconds
    heat = _verdicts(dispatcher, baseline, finalists, seconds, False)
    first = sorted((each for each in heat if each.is_sure), key=lambda each: -each.least)[:1]
    entrants = {each.schedule: each for each in [*[v.timed for v in first], holder] if each}
    is_doubtful = any(each.least < _BEYOND_LUCK for each in first)
    best = Verdict(baseline, 1, 1, True)
    for each in _verdicts(dispatcher, baseline, [*entrants.values()], seconds, is_doubtful)[::-1]:
        holds = holder and each.timed.schedule == holder.schedule
        if (holds and each.least > 1) or (each.is_sure and each.speedup > best.speedup):
            best = each
    return best


def _verdicts(
    dispatcher: Dispatcher, baseline: Timed, entrants: Sequence[Timed], seconds: float, anew: bool
) -> list[Verdict]:
    if not entrants:
        return []
    silence = 2 * REACH_SECONDS + seconds + _CALLS * (1 + len(entrants)) * baseline.seconds
    usual, *times = dispatcher.call(silence, "final", baseline, entrants, seconds, anew)
    found = []
    for entrant, own in zip(entrants, times, strict=True):
        if own:
            ratios = list(map(timing.speedups, own, usual))
            low, speedup, _ = statistics.quantiles(_joined(ratios), method="inclusive")
            least = min(map(statistics.median, ratios))
            timed = Timed(entrant.schedule, statistics.median(_joined(own)))
            found.append(Verdict(timed, speedup, least, low > 1 and least >= LEAST_GAIN))
    return found


def _joined(placements: Sequence[Sequence[float]]) -> list[float]:
    return [each for rounds in placements for each in rounds]
