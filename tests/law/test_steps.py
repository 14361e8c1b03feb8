"""A schedule that asks for too many steps is seen before it runs, and is never a pass."""

import random
from dataclasses import replace

import numpy as np
import pytest

import vecdsl as vd
from law import steps
from law.cases import draw_scheduled
from law.tally import Tally
from law.worker import Verdict, judge

_WIDE = """
import numpy as np
import vecdsl as vd
from law import steps

@vd.kernel
def program(rows, columns):
    table = vd.func(({0}, {0}), lambda i, j: i * j, name="table")
    return vd.func(rows.shape, lambda i: table[rows[i], columns[i]])

args = np.int32([1, 2]), np.int32([3, 4])
s = vd.Schedule("{1}")
s["table"].compute_root()
with steps.limited(args):
    program.with_schedule(s).on("{2}")(*args)
"""


@pytest.mark.parametrize("targets", [("cpu", "cpu"), ("cuda", "cuda-emulator")])
def test_a_huge_table_that_is_stored_is_excessive(targets):
    verdict = judge(_WIDE.format(1 << 16, *targets))
    assert (verdict.kind, verdict.cases) == ("excessive", 0), verdict.details
    assert "about 4.3e+09 steps" in verdict.summary


def test_a_small_one_is_run():
    assert judge(_WIDE.format(1 << 8, "cpu", "cpu")).kind == "accepted"


def test_sizes_that_are_left_open_are_those_of_the_arguments():
    outer = vd.kernel(lambda a: a[:, None] * a[None, :])
    spec = vd.Spec((None,), np.float32)
    with steps.limited([np.zeros(10**5, np.float32)]), pytest.raises(steps.ExcessiveError):
        outer.compile(spec)
    with steps.limited([np.zeros(10, np.float32)]):
        outer.compile(spec)


def test_a_loop_whose_length_is_data_is_run():
    total = vd.kernel(lambda a: vd.sum(vd.range(0, a[0]), lambda r: r))
    with steps.limited(args := [np.int64([4])]):
        assert total(*args) == 6


def test_only_drawn_directives_are_excused():
    trial = draw_scheduled(random.Random(0), "cpu")
    assert "steps.limited" in trial.script
    assert "steps.limited" not in replace(trial, directives=()).script


def test_the_table_counts_it_apart():
    tally = Tally()
    tally.count("scheduled", draw_scheduled(random.Random(0), "cpu"), Verdict("excessive"))
    heading, *rows = (line.split() for line in str(tally).splitlines() if line)
    (row,) = (each for each in rows if each[0] == "all")
    assert (heading[2], row[2], heading[-1], row[-1]) == ("accepted", "0", "excessive", "1")
    assert (tally.streak, tally.failures) == (0, 0)
