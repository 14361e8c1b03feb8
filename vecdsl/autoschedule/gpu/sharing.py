"""How many threads and blocks share the terms of one element of a reduction or a scatter."""

from dataclasses import dataclass

from vecdsl.autoschedule.boxes import length
from vecdsl.autoschedule.gpu.traffic import Traffic, power_of_two
from vecdsl.lang.stages import Scatter, is_open_ended
from vecdsl.schedule.widths import USUAL_THREADS
from vecdsl.target import Gpu

# Enough to hide the latency of memory.
THREADS_PER_CORE, _BLOCKS_PER_CORE = 1024, 4
FEW_TERMS = 32
_LEAST_PER_THREAD, _LEAST_PER_PART = 8, 64
_TEAMS = (1, 4, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Sharing:
    """Each of `blocks` has a `team` of adjacent threads, each of which reads `lanes` at once."""

    team: int = 1
    lanes: int = 1
    blocks: int = 1


def sharing_for(traffic: Traffic, most_threads: int = USUAL_THREADS) -> Sharing:
    if not traffic.is_orderless or traffic.terms <= FEW_TERMS // 2:
        return Sharing()
    stage, gpu = traffic.stage, traffic.model.target
    team = lanes = 1
    if _lies_along_terms(traffic):
        if is_open_ended(stage) and traffic.axes:
            return Sharing(min(Gpu.warp, most_threads))
        lanes = traffic.lanes(traffic.nearest_last(traffic.ranges)[-1])
        team = power_of_two(traffic.terms / max(_LEAST_PER_THREAD, lanes))
        team = min(USUAL_THREADS if is_open_ended(stage) else team, most_threads)
    teams = [n for n in _TEAMS if n <= most_threads]
    if not is_open_ended(stage) and (picked := traffic.model.pick(stage, "team", teams)):
        team, lanes = picked, lanes if picked > 1 else 1
    wanted = gpu.cores * THREADS_PER_CORE // (traffic.elements * team)
    parts = traffic.terms // (team * _LEAST_PER_PART)
    if isinstance(stage, Scatter) and not traffic.axes:
        # Its blocks leave nothing to be gathered, so any number will do.
        parts = max(wanted if is_open_ended(stage) else 0, traffic.terms // (team * lanes))
    blocks = min(wanted, parts, _BLOCKS_PER_CORE * gpu.cores)
    is_even = not any(r.start.variables or r.stop.variables for r in stage.ranges)
    return Sharing(team, lanes, blocks if blocks > 1 and is_even and not traffic.is_stepped else 1)


def _lies_along_terms(traffic: Traffic) -> bool:
    if traffic.elements < Gpu.warp:
        return True
    term, axis = (traffic.nearest_last(each)[-1] for each in (traffic.ranges, traffic.axes))
    is_long = length(traffic.box[term]) >= FEW_TERMS // 2
    return is_long and traffic.waste(term) < traffic.waste(axis)
