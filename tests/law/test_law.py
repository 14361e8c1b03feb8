"""A seeded sample of the campaign. Long kernels are slow to compile, so it leaves those out."""

from collections import Counter
from itertools import count, islice

import pytest

from law.kinds import draw_trial
from law.schedules import DIRECTIVES
from law.tally import Tally
from law.worker import Worker

_LONGEST = 750


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


def _short_trials(kind):
    drawn = (draw_trial(0, number, [kind])[1] for number in count())
    return (trial for trial in drawn if len(trial.program.source) <= _LONGEST)


def _check(worker, tally, kind, trial):
    verdict = worker.verdict_of(trial)
    tally.count(kind, trial, verdict)
    report = f"{verdict.summary}\n{verdict.details}\n{trial.script}"
    assert verdict.kind in ("accepted", "refused"), report


@pytest.mark.parametrize(
    "kind, target, trials, least", [("scheduled", "cpu", 90, 5), ("gpu-scheduled", "cuda", 25, 2)]
)
def test_no_schedule_changes_a_result(worker, kind, target, trials, least):
    tally, wanted = Tally(), Counter(dict.fromkeys(DIRECTIVES[target], least))
    for number, trial in enumerate(islice(_short_trials(kind), 1500)):
        # After the first few, only trials with a rare directive are run.
        lacking = (wanted - tally.accepted).keys()
        if number < trials or lacking & trial.topics:
            _check(worker, tally, kind, trial)
        elif not lacking:
            break
    print(tally)
    assert tally.rate("all") >= 0.75, tally
    for directive in wanted:
        assert tally.accepted[directive] >= least, f"{directive} is hardly tested\n{tally}"
        assert tally.rate(directive) >= 0.5, f"{directive} is mostly refused\n{tally}"


@pytest.mark.parametrize(
    "kind, trials", [("large", 8), ("steered", 6), ("gpu-automatic", 3), ("gpu-steered", 2)]
)
def test_no_choice_of_the_scheduler_changes_a_result(worker, kind, trials):
    tally = Tally()
    for trial in islice(_short_trials(kind), trials):
        _check(worker, tally, kind, trial)
    assert tally.rate("all") >= 0.5, tally
