"""`vd.tune` on this machine."""

import re
import sys

import ml_dtypes
import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense, same, take
from tuning.faults import Doomed, Faulty, Stalling
from tuning.isolation import sandboxes
from tuning.subjects import AMPLE, X, by_columns, lanes, only, slow_waves, waves, widths
from vecdsl.tuning import finals
from vecdsl.tuning.job import Job


def tuned(kernel, *arguments, template, **options):
    options |= {"seconds": AMPLE, "workers": 1, "seed": 0}
    return vd.tune(kernel, *arguments, template=template, **options)


def test_a_template_is_searched_once_and_its_best_is_kept(fresh_process, capsys):
    x, before = X.copy(), slow_waves(X)
    result = tuned(slow_waves, x, template=widths(8, 16), progress=True)
    same(x, X)
    assert not sandboxes()
    assert [each.settings for each in result.trials] == [{"lanes": 8}, {"lanes": 16}]
    assert {each.status for each in result.trials} == {"timed"}
    assert all(each.seconds > 0 and each.elapsed > 0 for each in result.trials)
    assert result.schedule in [each.schedule for each in result.trials]
    assert result.speedup > 1
    assert not result.interrupted
    np.testing.assert_allclose(result.kernel(X), before, rtol=1e-6)
    assert f"2 trials, best {result.speedup:.2f}x" in capsys.readouterr().err

    (record,) = vd.tuning.records()
    assert (record.kernel, record.speedup) == ("waves(x=float32[64, 256])", result.speedup)
    assert (record.schedule, record.case.machine) == (result.schedule, result.machine)
    assert slow_waves.lower(X).record == record
    source = "from tuning.subjects import *; print(slow_waves.lower(X).schedule)"
    assert fresh_process(source) == str(result.schedule).strip()

    again = tuned(slow_waves, X, template=widths(8, 16))
    assert (again.trials, again.schedule) == ((), result.schedule)
    assert again.speedup > 1
    assert not capsys.readouterr().err


def test_the_baseline_stays_if_nothing_is_faster_though_its_first_calls_stall(monkeypatch):
    monkeypatch.setattr("vecdsl.tuning.station.Bench", Stalling)
    result = tuned(waves.with_schedule(lanes(16)), X, template=only(by_columns()))
    assert (result.speedup, result.schedule) == (1, lanes(16))
    assert len(result.trials) == 1
    assert "nothing was faster" in str(result)
    assert not vd.tuning.records()


def test_plain_loops_as_the_baseline_leave_no_record():
    result = tuned(waves, X, template=only(lanes(8)), start="plain")
    assert result.speedup > 1
    assert not vd.tuning.records()


def test_each_bad_candidate_costs_one_trial(monkeypatch):
    expected = {
        2: "crashed: .*Segmentation fault",
        3: "timeout: .*took more than",
        5: "wrong: .*differs in 1 of",
        6: "wrong: .*differs in 16384 of",
        None: "refused: .*'absent'",
        8: "timed: $",
        7: "failed: MemoryError: no room",
    }
    schedules = (lanes(width) if width else lanes(8, loop="absent") for width in expected)
    monkeypatch.setattr("vecdsl.tuning.station.Bench", Faulty)
    monkeypatch.setattr("vecdsl.tuning.races._GRACE_SECONDS", 2)
    result = tuned(slow_waves, X, template=lambda choose: next(schedules, lanes(8)))
    found = [f"{each.status}: {each.cause}" for each in result.trials]
    for text, pattern in zip(found, expected.values(), strict=True):
        assert re.match(pattern, text), found
    assert "<string>" not in str(found)
    assert result.schedule == lanes(8)
    assert not sandboxes()


def test_a_process_that_always_dies_is_an_error(monkeypatch):
    monkeypatch.setattr("vecdsl.tuning.station.Bench", Doomed)
    monkeypatch.setattr("vecdsl.tuning.dispatch._MOST_LOSSES", 2)
    with pytest.raises(vd.TargetError, match=r"test_tune.py:\d+: .*could not be timed.*status 3"):
        tuned(waves, X, template=None)


@vd.kernel
def mixed(strided, broadcast, point, empty, half, listed, scale, count, flag, absent, *, seed, by):
    def out(i, j):
        wave = vd.exp(strided[i, j]) * vd.tanh(broadcast[i, j])
        return vd.where(flag, wave * scale * by, 0) + point + half[j] + seed

    assert absent is None
    return vd.func(strided.shape, out), empty + 1, listed[:count] > 1, half.sum()


def test_arguments_of_every_kind(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    memory = np.random.default_rng(1).random((128, 256), np.float32)
    strided, kept = memory[::-2], memory.copy()
    arrays = strided, np.broadcast_to(X[0], X.shape), np.float32(2), np.zeros((0, 3), np.int8)
    arguments = *arrays, data(256, dtype=ml_dtypes.bfloat16), [1, 2, 3], 0.5, 2, True, None
    kernel = mixed.with_schedule(by_columns())
    result = tuned(kernel, *arguments, template=only(lanes(8)), by=3, constants={"seed": 5})
    assert [each.status for each in result.trials] == ["timed"]
    same(memory, kept)
    vd.check(kernel, *arguments, seed=5, by=3)
    assert kernel.lower(*arguments, seed=5, by=3).record.schedule == result.schedule
    assert kernel.lower(*arguments, seed=6, by=3).record is None
    assert kernel.lower(strided.copy(), *arguments[1:], seed=5, by=3).record is None


@pytest.mark.parametrize(
    "array",
    [X.T, X[::-1, ::-3], X[:, :1], X[:0], X[0, 0, ...], np.broadcast_to(X[:, :1], (2, 64, 5))],
    ids=["transposed", "backwards", "column", "empty", "0-d", "broadcast"],
)
def test_trials_get_copies_with_the_same_strides(array):
    (copy,) = Job.of(b"", [array]).copies([48])
    same(copy, array)
    assert not np.shares_memory(copy, array)
    assert (copy.strides, copy.ctypes.data % 4096) == (array.strides, 48) or not array.size


def test_the_gradient_is_tuned_and_both_schedules_print_as_code(monkeypatch):
    # The search then ends after the first candidates, of which the automatic schedule is one.
    monkeypatch.setattr("vecdsl.tuning.spaces._LEAST_SHARE", 2)
    monkeypatch.setattr("vecdsl.tuning.spaces._MOST_INLINED", 0)
    # On a busy machine a schedule with threads may really be the slower.
    monkeypatch.setenv("VECDSL_NUM_THREADS", "1")
    kernel = waves.with_schedule(by_columns(), gradient=by_columns("d_x", ("i1", "i0")))
    result = tuned(kernel, X, template=None, gradient=True)
    assert min(result.speedup, result.gradient.speedup) > 1
    assert vd.vjp(kernel).lower(X, X).record.schedule == result.gradient.schedule
    assert vd.vjp(result.kernel).lower(X, X).schedule == result.gradient.schedule
    vd.check(vd.vjp(result.kernel), X, X)
    names = {"vd": vd}
    exec(str(result), names)
    assert (names["s"], names["gradient"]) == (result.schedule, result.gradient.schedule)


def test_knobs_give_different_schedules_that_are_all_right(monkeypatch):
    # It is ended by a count of trials, which a busy machine cannot change.
    def show(self, trials, speedup, is_last=False):
        if trials >= 6 and not pressed:
            pressed.append(True)
            raise KeyboardInterrupt

    pressed, arguments = [], (data(24, 40), data(40, 24), data(24))
    monkeypatch.setattr("vecdsl.tuning.progress.Progress.show", show)
    result = vd.tune(dense, *arguments, seconds=AMPLE, workers=2, seed=1)
    schedules = {each.schedule.to_json() for each in result.trials if each.schedule}
    assert len(schedules) == len(result.trials) >= 6
    assert {each.status for each in result.trials} <= {"timed", "refused"}
    assert result.interrupted
    assert result.speedup >= 1
    assert dense.lower(*arguments).schedule == result.schedule
    same(result.kernel(*arguments), dense.reference(*arguments))


def test_only_a_second_ctrl_c_calls_off_the_finals(monkeypatch):
    def winner(*arguments):
        if next(presses):
            raise KeyboardInterrupt
        return usual(*arguments)

    presses, usual = iter([True, True, True, False]), finals.winner
    monkeypatch.setattr(finals, "winner", winner)
    with pytest.raises(KeyboardInterrupt):
        tuned(slow_waves, X, template=only(lanes(8)))
    assert not sandboxes()
    result = tuned(slow_waves, X, template=only(lanes(8)), gradient=True)
    assert (result.interrupted, result.gradient) == (True, None)
    assert slow_waves.lower(X).record.schedule == lanes(8)


def test_a_budget_too_short_for_any_trial_gives_the_baseline():
    result = vd.tune(waves, X, seconds=1e-3, workers=1)
    assert (result.trials, result.speedup, result.schedule) == ((), 1, waves.lower(X).schedule)


def test_the_emulator_has_records_of_its_own():
    def tiled(**tile):
        s = vd.Schedule("cuda")
        s["out"].gpu_tile(**tile)
        return s

    # Nearly all of the baseline's threads lie outside the array.
    x, baseline = X[:32, :1].copy(), waves.with_schedule(tiled(i=1, j=1024))
    kernel = baseline.on("cuda-emulator")
    result = tuned(kernel, vd.to_device(x, "cuda-emulator"), template=only(tiled(i=32, j=1)))
    assert result.machine.startswith("emulated sm_")
    assert kernel.lower(x).record.schedule == result.schedule == tiled(i=32, j=1)
    assert baseline.on("cuda").lower(x).record is None
    vd.check(result.kernel, x)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"seconds": 0}, "`seconds` must be a positive number, not 0"),
        ({"seconds": float("nan")}, "`seconds` must be a positive number"),
        ({"seconds": "3"}, "`seconds` must be a positive number"),
        ({"executor": "tcp://scheduler"}, "pass `client.get_executor"),
        ({"workers": 0}, "`workers` must be a positive integer"),
        ({"template": vd.Schedule()}, "`template` must be a function"),
        ({"start": "best"}, "`start` must be 'automatic' or 'plain'"),
        ({"seed": -1}, "`seed` must be an integer"),
        ({"constants": [1]}, "`constants` must map names to values"),
        ({"secs": 3}, "unexpected keyword argument 'secs'"),
        ({"template": lambda choose: None}, "a template returns a vd.Schedule for 'cpu', not None"),
        ({"template": only(vd.Schedule("cuda"))}, "a template returns a vd.Schedule for 'cpu'"),
        ({"template": widths()}, "choice 'lanes' has no options"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(vd.Error, match=rf"^\w+\.py:\d+: .*{message}"):
        vd.tune(waves, X, **options)


@pytest.mark.parametrize(
    "kernel, arguments, options, error, message",
    [
        (np.exp, [X], {}, vd.DefinitionError, "expected a kernel"),
        (waves, [vd.Spec((3, 3), "float32")], {}, vd.DefinitionError, "holds no data"),
        (take, [data(3, dtype=int)] * 2, {"gradient": True}, vd.DefinitionError, "no float output"),
        (take, [data(3), np.array([3])], {}, vd.BoundsError, "^example_kernels.py:.*'taken'"),
        (waves.with_schedule(lanes(8, "absent")), [X], {}, vd.ScheduleError, r"^\w+\.py:.*absent"),
    ],
)
def test_a_kernel_that_cannot_run(kernel, arguments, options, error, message):
    with pytest.raises(error, match=message):
        vd.tune(kernel, *arguments, workers=1, **options)
    assert not sandboxes()
