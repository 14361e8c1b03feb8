"""Time the finalists again beside the baseline, so that noise does not pick the winner."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vecdsl.jit import timing
from vecdsl.tuning.dispatch import REACH_SECONDS, Dispatcher
from vecdsl.tuning.job import Timed
from vecdsl.tuning.station import LEAST_GAIN

_FINALISTS = 4
# How many calls of each entrant a final may take, at most, beyond its seconds.
_CALLS = 100


class Verdict(NamedTuple):
    """`is_sure` if it was faster than the baseline by enough, and in three rounds out of four."""

    timed: Timed
    speedup: float
    is_sure: bool


def winner(
    dispatcher: Dispatcher,
    baseline: Timed,
    contenders: Mapping[Timed, float],
    holder: Timed | None,
    seconds: float,
) -> Verdict:
    """The baseline wins unless another is surely faster, or the record's `holder` still is.

    The times that pick a finalist flatter it, so a second race gives its speed-up.
    """
    ranked = sorted(contenders, key=lambda each: -contenders[each])[:_FINALISTS]
    finalists = [each for each in ranked if contenders[each] > 1]
    if len(finalists) > 1:
        heat = _verdicts(dispatcher, baseline, finalists, seconds / 2)
        finalists = [each.timed for each in sorted(heat, key=lambda each: -each.speedup)[:1]]
    entrants = {each.schedule: each for each in (*finalists, *filter(None, [holder]))}
    best = Verdict(baseline, 1, True)
    for each in reversed(_verdicts(dispatcher, baseline, list(entrants.values()), seconds / 2)):
        holds = holder and each.timed.schedule == holder.schedule
        if (holds and each.speedup > 1) or (each.is_sure and each.speedup > best.speedup):
            best = each
    return best


def _verdicts(
    dispatcher: Dispatcher, baseline: Timed, entrants: Sequence[Timed], seconds: float
) -> list[Verdict]:
    if not entrants:
        return []
    silence = 2 * REACH_SECONDS + seconds + _CALLS * (1 + len(entrants)) * baseline.seconds
    usual, *times = dispatcher.call(silence, "final", baseline, entrants, seconds)
    found = []
    for entrant, own in zip(entrants, times, strict=True):
        if own:
            low, speedup, _ = statistics.quantiles(timing.speedups(own, usual), method="inclusive")
            timed = Timed(entrant.schedule, statistics.median(own))
            found.append(Verdict(timed, speedup, low > 1 and speedup >= LEAST_GAIN))
    return found
