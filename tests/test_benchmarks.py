"""The benchmarks still run, and still refuse a wrong result. No time is judged here."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def workloads(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.workloads").WORKLOADS


@pytest.mark.parametrize("name", ["blur", "harris", "matmul"])
@pytest.mark.parametrize("contender", ["hand", "automatic"])
def test_our_result_passes_and_a_wrong_one_does_not(workloads, name, contender):
    workload = workloads[name]
    arguments = workload.arguments("small")
    result = workload.ours[contender](*arguments)(*arguments)
    workload.check(result, arguments)
    result[-1, -1] += abs(result).max() / 1000
    with pytest.raises(AssertionError, match="Mismatched elements: 1 /"):
        workload.check(result, arguments)


def test_command_prints_a_table_for_each_case():
    options = ["blur", "call", "--small", "--rounds", "2", "--only", "hand", "numpy"]
    command = [sys.executable, "-m", "benchmarks", *options]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert re.search(r"speed over numpy\n +vecdsl hand +\d", printed)
    assert re.search(r"time over np.add\n +vecdsl +\d", printed)
