"""The benchmarks still run, and still refuse a wrong result. No time is judged here."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.cpu import contenders, figures
from benchmarks.cpu.contenders import BY_HAND, OURS
from benchmarks.cpu.contest import Outcome
from benchmarks.cpu.limits import Limits
from benchmarks.cpu.sets import ALL

ROOT = Path(__file__).parents[1]


def run(folder, *options):
    command = [sys.executable, "-m", "benchmarks", *options, "--small", "--rounds", "2"]
    return subprocess.run([*command, "--write", folder], cwd=ROOT, text=True, capture_output=True)


@pytest.mark.parametrize("name", ["blur", "harris", "matmul"])
@pytest.mark.parametrize("contender", [OURS, BY_HAND])
def test_our_result_passes_and_a_wrong_one_does_not(name, contender):
    workload = ALL[name]
    arguments = workload.arguments("small")
    make, *_ = contenders.forms(name, contender, "small", arguments).values()
    result = make().function(*arguments)
    workload.check(result, arguments)
    result[-1, -1] += abs(result).max() / 1000
    with pytest.raises(AssertionError, match="Mismatched elements: 1 /"):
        workload.check(result, arguments)


def test_speed_is_over_the_fastest_peer_by_medians():
    first = Outcome("blur", {OURS: [1, 1, 9], BY_HAND: [0.1], "jax": [1, 9, 9], "numba": [8] * 3})
    second = Outcome("matmul", {OURS: [2], "torch": [1]})
    failed = Outcome("softmax", {"torch": [1]}, failures={OURS: "wrong"})
    assert (first.fastest_peer, first.speed) == ("numba", 8)
    summary = figures.summary({"standard": [first, second, failed]})
    assert summary.rows == [["standard", "2 of 3", "2.00", "0.50"]]
    assert figures.times("standard", [failed]).rows == [["softmax", "FAILED", "1000.00"]]


def test_the_tighter_limit_counts():
    limits, work = Limits({2**20: 1e10}, 1e11), ALL["blur"].work("cpu")
    assert limits.least_seconds(ALL["blur"], "cpu") == (work.bytes / 1e10, "copy")
    assert limits.least_seconds(ALL["matmul"], "cpu") == (2 * 1024**3 / 1e11, "FMA")


def test_command_prints_and_writes_a_table_for_each_case(tmp_path):
    done = run(tmp_path, "peers", "batch", "call", "blur", "--hand", "--peers")
    assert done.returncode == 0, done.stderr
    assert re.search(r"vecdsl +vecdsl by hand\n +blur +\d", done.stdout)
    assert re.search(r"share of the limit.*\n +blur +71x133 +[\d.]+ +\d+% of", done.stdout)
    assert re.search(r"time over exact\n +blur +\d", done.stdout)
    assert re.search(r"time over np.add\n +vecdsl +\d", done.stdout)
    assert "\n| blur | 71x133 | " in (tmp_path / "results.md").read_text()


def test_an_unknown_name_is_answered_with_the_known_ones(tmp_path):
    done = run(tmp_path, "blurr")
    assert done.returncode == 2
    assert re.search(r"'blurr' is not known.*Workloads: chain, ", done.stderr)
