"""Who wins the finals, given the times, and where the arrays lie meanwhile."""

import numpy as np
import pytest

from tuning.subjects import X, lanes, waves
from vecdsl.jit import saving
from vecdsl.tuning import finals, placements
from vecdsl.tuning.bench import Bench
from vecdsl.tuning.job import Job, Timed

BASELINE, RIVAL, HOLDER = (Timed(name, 1) for name in ("baseline", "rival", "holder"))


class Scripted:
    """Each of `races` has the speed-ups of each entrant, in each placement and round."""

    def __init__(self, *races):
        self._races, self.anew = iter(races), []

    def call(self, silence, method, baseline, entrants, seconds, anew):
        race = next(self._races)
        self.anew.append(anew)
        speedups = [steady(1, 1, 1), *[race[each.schedule] for each in entrants]]
        return [(1 / np.array(each)).tolist() for each in speedups]


def steady(*speedups):
    return [[each] * 5 for each in speedups]


CLEAR = steady(1.1, 1.2, 1.3)


@pytest.mark.parametrize(
    "doubtful",
    [steady(0.8, 1.2, 1.2), steady(1.01, 1.2, 1.2), [[0.9, 0.9, 1.2, 1.2, 1.2]] * 3],
    ids=["slower in one placement", "hardly faster in one", "slower in many rounds"],
)
def test_the_baseline_stays_unless_both_races_are_clear(doubtful):
    for races in [doubtful], [CLEAR, doubtful]:
        dispatcher = Scripted(*[{"rival": each} for each in races])
        assert finals.winner(dispatcher, BASELINE, {RIVAL: 1.3}, None, 1).timed == BASELINE


@pytest.mark.parametrize("first, is_anew", [(CLEAR, True), (steady(3, 3, 3), False)])
def test_a_narrow_win_is_confirmed_in_a_new_process(first, is_anew):
    dispatcher = Scripted({"rival": first}, {"rival": steady(1.05, 1.1, 1.15)})
    best = finals.winner(dispatcher, BASELINE, {RIVAL: 2}, None, 1)
    assert (best.timed.schedule, best.speedup) == ("rival", pytest.approx(1.1))
    assert dispatcher.anew == [False, is_anew]


@pytest.mark.parametrize(
    "held, name",
    [(steady(1.01, 1.01, 1.01), "holder"), (steady(0.8, 1.2, 1.2), "baseline")],
)
def test_a_record_stays_while_it_is_nowhere_slower(held, name):
    assert finals.winner(Scripted({"holder": held}), BASELINE, {}, HOLDER, 1).timed.schedule == name


def test_each_placement_moves_the_arguments():
    algorithm, _, schedule, target = waves._traced((X,), {})
    bench = Bench(Job.of(saving.dumps(saving.Contents(algorithm, schedule, {}, target)), [X]))
    offsets = set()
    for number in range(2 * placements.KINDS):
        bench.move(lanes(8).to_json(), number)
        (x,) = bench._arguments
        np.testing.assert_array_equal(x, X)
        offsets.add(x.ctypes.data % placements.PAGE)
    assert len(offsets) > placements.KINDS
    assert {each % 64 == 0 for each in offsets} == {False, True}
