"""The GPU benchmark and gpu-check, as far as they go with no GPU, no PyTorch and no JAX."""

import ast
import dataclasses
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd

ROOT = Path(__file__).parents[1]

from benchmarks import resources  # noqa: E402
from benchmarks.gpu import figures, steps, timing  # noqa: E402
from benchmarks.gpu.card import Card  # noqa: E402
from benchmarks.gpu.cases import CASES, REHEARSAL  # noqa: E402
from benchmarks.gpu.contest import Outcome  # noqa: E402
from benchmarks.processes import Failure, Worker  # noqa: E402
from tools import gpu_check  # noqa: E402


def python(*arguments, **variables):
    command, variables = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def test_a_rehearsal_says_so_and_outlives_its_peers(tmp_path):
    (tmp_path / "torch.py").write_text("import os; os._exit(7)")
    (tmp_path / "jax.py").write_text("raise RuntimeError('no backend')")
    options = "chain", "--rehearse", "--rounds", "2", "--peers", "torch", "jax"
    process = python("-m", "benchmarks.gpu", *options, PYTHONPATH=tmp_path, OUT=tmp_path)
    assert process.returncode == 0, process.stderr
    assert re.search(r"chain, 1031 \[REHEARSAL.*\n.*\n +vecdsl +\d", process.stdout)
    assert "torch FAILED: its process ended with status 7" in process.stdout
    assert "jax FAILED: RuntimeError: no backend" in process.stdout
    assert "Goals" not in process.stdout
    record = json.loads((tmp_path / "workloads.json").read_text())
    assert not record["card"]["is_real"]
    assert list(record["cases"][0]["times"]) == ["vecdsl"]


def test_without_a_gpu_the_check_fails_at_once(tmp_path):
    process = python(
        "tools/gpu_check.py", "--wheels", tmp_path, CUDA_VISIBLE_DEVICES="", OUT=tmp_path
    )
    assert process.returncode == 1
    assert process.stdout.splitlines()[-1].startswith("  first-launch: FAILED")


def test_a_step_that_fails_or_is_late_fails_the_check(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "GRACE_SECONDS", 0.2)
    scripts = {"good": "true", "bad": "exit 3", "late": "trap '' INT; sleep 60"}
    started = [gpu_check.Step(name, ["sh", "-c", each], tmp_path) for name, each in scripts.items()]
    verdicts = gpu_check.finish(started, time.monotonic() + 0.5)
    assert gpu_check.failures(verdicts) == ["bad", "late"]
    assert verdicts["late"].startswith("FAILED, out of time")


def test_a_worker_that_hangs_is_replaced():
    worker = Worker()
    try:
        worker.start(0.1, time.sleep, 60)
        with pytest.raises(Failure, match="more than 0.1 s"):
            worker.result()
        worker.start(30, abs, -2)
        assert worker.result() == 2
    finally:
        worker.stop()


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_one_wrong_element_is_refused(tmp_path, error):
    (path,) = steps.save_reference("chain", REHEARSAL, tmp_path)
    steps.prepare("chain", "vecdsl", REHEARSAL)
    steps.check([path])
    reference = np.load(path)
    wrong = reference.copy()
    wrong[-1] += error
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        CASES["chain"].compare(wrong, [reference])
    np.save(path, wrong)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        steps.check([path])


def test_a_time_includes_the_wait_and_the_host_time_does_not(monkeypatch):
    spent = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(spent))
    assert timing.burst(lambda: spent.append(1), lambda _: spent.append(20), 4) == (6, 1)


def test_goals_are_judged_from_the_times(capsys):
    def outcome(case, **seconds):
        times = {name.replace("_", "."): [timing.Time(s, 2e-5)] * 2 for name, s in seconds.items()}
        return Outcome(case, times)

    outcomes = [
        outcome("chain", vecdsl=1 / 0.9, torch_compile=1),
        outcome("softmax", vecdsl=2),
        outcome("matmul", vecdsl=1, torch=0.85),
        outcome("launch", vecdsl=1),
    ]
    figures.print_summary(outcomes, Card("made up", 0, 2 * 4 * 2**26, is_real=True), "gpu")
    goals = capsys.readouterr().out.partition("Goals")[2].splitlines()[2:]
    assert [" ".join(line.split()) for line in goals] == [
        "chain % of copy 90.00 >= 85 met",
        "chain speed over torch.compile 0.90 >= 0.95 MISSED",
        "softmax % of copy 50.00 >= 85 MISSED",
        "softmax speed over torch.compile - >= 0.95 not measured",
        "matmul % of cuBLAS 85.00 >= 80 met",
        "launch host us 20.00 < 15 MISSED",
    ]


@pytest.mark.parametrize("peer", ["in_torch", "in_jax"])
def test_a_peer_has_a_formula_for_each_case(peer):
    module = ast.parse((ROOT / f"benchmarks/peers/{peer}.py").read_text())
    (formulas,) = (each.value for each in module.body if isinstance(each, ast.AnnAssign))
    assert [key.value for key in formulas.keys if ":" not in key.value] == list(CASES)


def test_local_memory_fails_the_report(monkeypatch, capsys):
    @vd.kernel
    def shuffled(x):
        row = vd.func((x.shape[0], 64), lambda i, k: x[i] * k, name="row")
        total = lambda i: vd.sum(64, lambda k: row[i, x[i].astype(np.int32) * k % 64])
        return vd.func(x.shape, total, name="y")

    s = vd.Schedule("cuda")
    s["y"].gpu_tile(i=32)
    s["row"].compute_at("y", "ii")
    with_array = dataclasses.replace(CASES["chain"], kernel=shuffled.with_schedule(s))
    monkeypatch.setattr(resources, "WORKLOADS", {"chain": CASES["chain"], "array": with_array})
    monkeypatch.setattr(sys, "argv", ["resources"])
    with pytest.raises(SystemExit, match=r"memory:\n  array on sm_80: \w+\n  array on sm_90: \w+$"):
        resources.main()
    assert re.search(r"chain +1 +\d+ +\d+ +0 +0 +0\n", capsys.readouterr().out)
