"""The benchmarks still run, and still refuse a wrong result. No time is judged here."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd
from benchmarks.cpu import contenders, figures, races, ranking
from benchmarks.cpu.contenders import BY_HAND, OURS
from benchmarks.cpu.contest import Outcome
from benchmarks.cpu.limits import Limits
from benchmarks.cpu.memory import extra_bytes
from benchmarks.cpu.options import parse
from benchmarks.cpu.pipelines import PIPELINES
from benchmarks.cpu.sets import ALL, SETS, UNSEEN

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["blur", "harris", "matmul"])
@pytest.mark.parametrize("contender", [OURS, BY_HAND])
def test_our_result_passes_and_a_wrong_one_does_not(name, contender):
    workload = ALL[name]
    arguments = workload.arguments("small")
    make, *_ = contenders.forms(name, contender, arguments).values()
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
    assert summary.rows == [["standard", "2 of 3", "2.00", "0.50", OURS]]
    assert figures.times("standard", [failed]).rows == [["softmax", "FAILED", "1000.00"]]


def test_the_summary_and_the_chart_say_which_peers_failed_or_were_left_out(monkeypatch):
    outcome = Outcome("blur", {OURS: [1], "numpy": [9]}, failures={"halide": "it crashed"})
    assert figures.summary({UNSEEN: [outcome]}).rows[0][-1] == "halide"
    monkeypatch.setattr(sys, "argv", ["benchmarks", "blur"])
    monkeypatch.setattr(races, "is_installed", lambda peer: peer != "jax")
    described = races.description(parse("", ["peers"]), [outcome])
    assert described.endswith("(left out: jax) (FAILED: halide)")


def test_a_peer_that_failed_before_races_beside_the_best(monkeypatch, tmp_path):
    monkeypatch.setattr(ranking, "PATH", tmp_path / "ranking.json")
    times, forms = {"numpy": [2], "numba": [1]}, {"numpy": "plain", "numba": "rows"}
    ranking.record(Outcome("blur", times, forms, {"halide": "it crashed"}))
    entrants = ranking.best("blur", ["numpy", "numba", "halide"], 1)
    assert entrants == {"numba": "rows", "halide": None}


def test_the_tighter_limit_counts():
    limits, work = Limits({2**20: 1e10}, 1e11), ALL["blur"].work("cpu")
    assert limits.least_seconds(ALL["blur"], "cpu") == (work.bytes / 1e10, "copy")
    assert limits.least_seconds(ALL["matmul"], "cpu") == (2 * 1024**3 / 1e11, "FMA")


def test_command_writes_a_table_for_each_case_and_names_no_unseen_workload(tmp_path):
    hidden = next(iter(SETS[UNSEEN].workloads))
    names = ["peers", "batch", "compile", "scale", "call", "blur", hidden]
    options = ["--peers", "--small", "--rounds", "2", "--write", tmp_path]
    command = [sys.executable, "-m", "benchmarks", *names, *options]
    process = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    # A failure shows what was printed but not the command, which has the hidden name.
    status, printed = process.returncode, process.stdout + process.stderr
    assert status == 0, printed
    written = (tmp_path / "results.md").read_text()
    assert re.search(r"share of the limit.*\n +blur +71x133 +[\d.]+ +\d+% of", printed)
    for heading in "time over exact", "from the disk cache, s", "results at 10x":
        assert re.search(rf"{heading}\n +blur +\d", printed)
    assert re.search(r"time over np.add\n +vecdsl +\d", printed)
    assert "\n| blur | 71x133 | " in written
    assert "\n| unseen | 0 of 1 | " in written
    is_named = hidden in printed + written
    assert not is_named


@pytest.mark.parametrize("title", SETS)
@pytest.mark.parametrize("library", ["jax", "tensorflow", "torch"])
def test_an_array_library_has_a_formula_for_each_workload(title, library):
    for package, workloads in SETS[title].packages.items():
        module = ast.parse((ROOT / package.replace(".", "/") / f"in_{library}.py").read_text())
        (formulas,) = (each.value for each in module.body if isinstance(each, ast.AnnAssign))
        missing = len(workloads.keys() - {key.value for key in formulas.keys})
        assert missing == 0


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_has_the_stages_asked_for(name):
    kernel, formula, shape = PIPELINES[name]
    x = np.random.default_rng(0).random(shape(4), np.float32)
    assert len(kernel.stages(x, stages=4)) == 4
    np.testing.assert_allclose(kernel(x, stages=4), formula(x, stages=4), rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_measure_of_memory_sees_a_stored_stage():
    image, out = np.ones((2050, 2050), np.float32), np.ones((2048, 2048), np.float32)
    stored = vd.Schedule()
    stored["rows"].compute_root()
    blur = ALL["blur"].kernel.with_schedule(stored).compile(image)
    assert 0.8 < extra_bytes(lambda: blur(image, out=out)) / out.nbytes < 1.5


def test_an_unknown_name_is_answered_with_the_known_ones(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", "blurr"])
    with pytest.raises(SystemExit):
        parse("", ["peers"])
    assert re.search(r"'blurr' is not known.*Workloads: chain, ", capsys.readouterr().err)
