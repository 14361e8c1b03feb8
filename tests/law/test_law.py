import random
from itertools import islice

import pytest
from hypothesis import given

from law.cases import draw_case
from law.strategies import cases, seeded
from law.tally import Tally
from law.worker import Worker, verdict_of


def deferring(target, count):
    """Few programs have a recurrence that can defer, so a small sample may need more of them."""
    drawn = (draw_case(random.Random(seed), target) for seed in range(2000))
    return islice((case for case in drawn if ".defer()" in case.script), max(count, 0))


@pytest.mark.parametrize("target, examples, least", [("cpu", 400, 5), ("cuda-emulator", 150, 2)])
def test_no_schedule_changes_a_result(target, examples, least):
    tally = Tally(target)

    @seeded(examples)
    @given(cases(target))
    def holds(case):
        verdict = verdict_of(worker, case)
        tally.count(case, verdict)
        assert verdict.lawful, f"{verdict.summary}\n{verdict.details}\n{case.script}"

    with Worker() as worker:
        holds()
        for case in deferring(target, least - tally.accepted["defer"]):
            holds.hypothesis.inner_test(case)

    print(tally)
    assert tally.rate("any") >= 0.75, tally
    for row in tally.rows:
        assert tally.accepted[row] >= least, f"{row} is hardly tested\n{tally}"
        assert tally.rate(row) >= 0.5, f"{row} is mostly refused\n{tally}"
