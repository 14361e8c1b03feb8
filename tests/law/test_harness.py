"""The harness notices each kind of failure, and mistakes nothing else for one."""

import mmap
import random

import numpy as np
import pytest

import vecdsl as vd
from law import arrays
from law.calls import Calls
from law.campaign import shrinking
from law.cases import draw_scheduled
from law.planted import BUGS
from law.tally import Tally
from law.worker import Verdict, Worker


@pytest.fixture(scope="module")
def worker():
    with Worker(seconds=0.5) as worker:
        yield worker


@pytest.mark.parametrize(
    "script, kind",
    [
        ("import vecdsl; raise vecdsl.ScheduleError('no')", "refused"),
        ("assert 1 == 2", "wrong"),
        ("import vecdsl; vecdsl.func(3, 4)", "error"),
        ("import os; os._exit(3)", "crash"),
        ("import time; time.sleep(60)", "hang"),
        ("while True: pass", "hang"),
        ("exec(compile('while True: pass', 'vecdsl/lower/passes.py', 'exec'))", "slow"),
    ],
)
def test_worker_gives_a_verdict_and_goes_on(worker, script, kind):
    assert worker.judge(script).kind == kind
    assert worker.judge("pass").kind == "accepted"


def test_a_busy_child_is_not_taken_for_idleness(worker):
    spin = "import subprocess; subprocess.run('ulimit -t 2; while :; do :; done', shell=True)"
    assert "of CPU time" in worker.judge(spin).summary


def test_a_pause_of_both_processes_is_no_hang(fresh_process):
    source = """
        import os
        from law.worker import Worker

        both = f"$PPID {os.getpid()}"
        pause = f"sleep 0.1; kill -STOP {both}; sleep 1; kill -CONT {both}; sleep 0.1"
        with Worker(seconds=0.8) as worker:
            print(worker.judge(f"import os; os.system({pause!r})").kind)
    """
    assert fresh_process(source) == "accepted"


@pytest.mark.parametrize("layout", ["{}", *arrays.INPUT_LAYOUTS])
@pytest.mark.parametrize("side", ["start", "end"])
def test_a_guarded_array_keeps_its_layout_and_touches_the_page(layout, side):
    array = eval(layout.format("arrays.data(0, (3, 5), np.int32, -9, 9)"))
    copy = arrays.guarded(array, side)
    np.testing.assert_array_equal(copy, array, strict=True)
    assert (copy.strides, copy.flags.aligned) == (array.strides, array.flags.aligned)
    edge = np.lib.array_utils.byte_bounds(copy)[side == "end"]
    gap = (-edge if side == "end" else edge) % mmap.PAGESIZE
    assert gap == 0 or (gap < 4 and not copy.flags.aligned)


def test_a_write_between_the_elements_of_out_is_found():
    def careless(a, out):
        np.lib.stride_tricks.as_strided(out, (2,), (out.itemsize,))[1] = 0
        out[...] = a + 1
        return out

    calls = Calls(vd.kernel(lambda a: a + 1), careless, "cpu")
    with pytest.raises(AssertionError, match="wrote outside out"):
        calls.check([np.arange(4)], in_range=True, out=lambda x: x.repeat(2)[::2])


def test_a_bool_that_is_never_written_is_found():
    program, args = vd.kernel(lambda a: a > 0), [np.arange(1, 4)]
    Calls(program, program, "cpu").check(args, in_range=True)
    with pytest.raises(AssertionError, match="Mismatched elements: 3 / 3"):
        Calls(program, lambda a, out: out, "cpu").check(args, in_range=True, out=np.copy)


def test_a_zero_with_the_wrong_sign_is_found():
    program, args = vd.kernel(lambda a: -a), [np.zeros(3)]
    with pytest.raises(AssertionError, match="the sign of a zero"):
        Calls(program, vd.kernel(lambda a: 0 - a), "cpu").check(args, in_range=True)


@pytest.mark.parametrize("out", [None, np.copy])
def test_a_call_with_no_result_is_no_case(out):
    def failing(a, out=None):
        raise vd.BoundsError("out of range")

    calls = Calls(vd.kernel(lambda a: a + 1), failing, "cpu")
    calls.check([np.arange(4)], in_range=False, out=out)
    assert calls.passed == 0


def test_a_failure_shrinks_to_the_directive_that_causes_it():
    class Judge:
        def verdict_of(self, trial):
            return Verdict("wrong" if ".vectorize(" in trial.script else "accepted")

    drawn = (draw_scheduled(random.Random(seed), "cpu") for seed in range(100))
    trial = next(each for each in drawn if {"vectorize", "split", "inline"} <= each.topics)
    *_, (shrunk, _) = shrinking(Judge(), trial, Verdict("wrong"))
    assert [directive.name for directive in shrunk.directives] == ["vectorize"]
    assert (shrunk.specs, shrunk.out, shrunk.resizings) == ("", "", ())


@pytest.mark.parametrize(
    "kind, streak", [("refused", 5), ("slow", 5), ("excessive", 5), ("crash", 2), ("wrong", 2)]
)
def test_only_a_failure_restarts_the_count(kind, streak):
    tally, trial = Tally(), draw_scheduled(random.Random(0), "cpu")
    for verdict in (Verdict("accepted", cases=3), Verdict(kind), Verdict("accepted", cases=2)):
        tally.count("scheduled", trial, verdict)
    assert tally.streak == streak


@pytest.mark.parametrize("name", BUGS)
def test_each_bug_can_still_be_planted(name):
    assert BUGS[name].wrong in BUGS[name].planted()
