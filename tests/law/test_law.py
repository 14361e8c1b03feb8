import pytest
from hypothesis import given

from law.strategies import cases, seeded
from law.tally import Tally
from law.worker import Worker, verdict_of


@pytest.mark.parametrize("target, examples, least", [("cpu", 400, 5), ("cuda-emulator", 200, 2)])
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

    print(tally)
    assert tally.rate("any") >= 0.75, tally
    for row in tally.rows:
        assert tally.accepted[row] >= least, f"{row} is hardly tested\n{tally}"
        assert tally.rate(row) >= 0.5, f"{row} is mostly refused\n{tally}"
