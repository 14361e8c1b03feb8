"""Trials on an executor: processes, a Dask cluster on loopback, and ones that fail."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster

import vecdsl as vd
from tuning.isolation import eventually, has_ended, sandboxes
from tuning.subjects import AMPLE, X, keep, lanes, only, record_for, slow_waves, widths
from vecdsl.tuning import dispatch
from vecdsl.tuning.bench import machine_for
from vecdsl.tuning.history import History
from vecdsl.tuning.job import Job, Outcome, Status, Survey, Timed
from vecdsl.tuning.search import Search
from vecdsl.tuning.spaces import Templated

LOOPBACK = "127.0.0.1"


def cluster_of(*threads):
    """A worker for each number of threads that a kernel is to have."""
    listening = {"host": LOOPBACK, "port": 0, "dashboard_address": f"{LOOPBACK}:0"}
    workers = {
        name: {
            "cls": Nanny,
            "options": {"host": LOOPBACK, "nthreads": 1, "env": {"VECDSL_NUM_THREADS": str(n)}},
        }
        for name, n in enumerate(threads)
    }
    return SpecCluster(workers, {"cls": Scheduler, "options": listening | {"dashboard": False}})


def after_trials(count, action, monkeypatch):
    """Do `action` once, in the search, as soon as `count` trials have ended."""
    actions = [action]

    def show(self, trials, speedup, is_last=False):
        if trials >= count and actions:
            actions.pop()()

    monkeypatch.setattr("vecdsl.tuning.progress.Progress.show", show)


def test_dask_with_two_kinds_of_worker_and_one_killed(monkeypatch):
    def kill_one():
        serving = sandboxes()
        kinds.update(each.environ()["VECDSL_NUM_THREADS"] for each in serving)
        orphans.append(serving[0])
        serving[0].parent().kill()

    kinds, orphans = set(), []
    monkeypatch.setenv("VECDSL_NUM_THREADS", "1")
    monkeypatch.setattr(dispatch, "_STRAGGLER_SECONDS", 60)
    monkeypatch.setattr(dispatch, "_MOST_DECLINES", 200)
    after_trials(1, kill_one, monkeypatch)
    with cluster_of(3, 1) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        options = {"executor": client.get_executor(), "template": widths(8, 16, 32), "workers": 3}
        # Each worker imports vecdsl first, so that neither is late for the roll call.
        assert len(set(client.run(machine_for, "cpu").values())) == 2
        result = vd.tune(slow_waves, X, seconds=AMPLE, seed=0, **options)
        assert eventually(lambda: has_ended(orphans[0]))
    assert eventually(lambda: not sandboxes())
    assert kinds == {"1"}
    assert result.machine == machine_for("cpu")
    assert [each.status for each in result.trials] == ["timed"] * 3
    assert slow_waves.lower(X).record.schedule == result.schedule
    with pytest.raises(vd.TargetError, match="the executor takes no work"):
        vd.tune(slow_waves, X, **options)


def test_an_executor_that_queues_is_handed_only_what_it_can_finish_in_time():
    class Queue:
        """One worker, for whom a trial takes a second. It also keeps the time."""

        width, elapsed = 8, 0

        def __init__(self):
            self.running = []

        def start(self, *arguments):
            self.running.append(object())
            return self.running[-1]

        def finished(self, seconds):
            self.elapsed, future = self.elapsed + 1, Future()
            future.set_result(Outcome(Status.REFUSED))
            yield self.running.pop(0), future

        drop_waiting = abandon = show = lambda self, *arguments: None

    queue, survey = Queue(), Survey(None, Timed("", 1), 1, {}, {})
    space = Templated(widths(*range(1, 500)), "cpu")
    search = Search(queue, survey, space, History(), None, queue, 0)
    search.run(12)
    assert len(search.trials) == queue.elapsed == 12


def test_a_pool_that_breaks_leaves_the_finals_to_this_machine(monkeypatch):
    def kill():
        (box,) = sandboxes()
        os.kill(box.ppid(), signal.SIGKILL)

    after_trials(1, kill, monkeypatch)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        options = {"executor": pool, "workers": 1, "template": widths(8, 16, 32)}
        with pytest.warns(RuntimeWarning, match="finals are held here"):
            result = vd.tune(slow_waves, X, seconds=AMPLE, **options)
    assert result.trials[0].status == "timed"
    assert slow_waves.lower(X).record.schedule == result.schedule == lanes(8)


class Scripted(Executor):
    """Its workers give `answers` in turn, and raise those that are errors. None is silence."""

    def __init__(self, *answers):
        self._answers = iter(answers)

    def submit(self, function, *arguments):
        future, answer = Future(), next(self._answers, None)
        if isinstance(answer, Exception):
            future.set_exception(answer)
        elif answer is not None:
            future.set_result(answer)
        return future


def test_the_kind_of_machine_is_this_one_or_else_the_most_common():
    def chosen(*kinds):
        return dispatch.Dispatcher(Scripted(*kinds), len(kinds), Job(b"", ()), "cpu").machine

    assert chosen("large", "large", machine_for("cpu")) == machine_for("cpu")
    assert chosen("small", "large", ImportError(), "large") == "large"


def test_no_task_is_cancelled_or_left_behind_on_workers_that_answer():
    """Dask would print a traceback for each."""

    class Slow(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            given.append(super().submit(lambda: time.sleep(0.02) or function(*arguments)))
            return given[-1]

    given = []
    with Slow(1) as executor:
        dispatch.Dispatcher(executor, 3, Job(b"", ()), "cpu").close()
        assert [each.done() and not each.cancelled() for each in given] == [True] * 6


@pytest.mark.parametrize(
    "answers, message",
    [
        ([], "no worker of the executor answered within 0 s"),
        (
            [ImportError("No module named 'vecdsl'")],
            "no worker can run kernels on 'cpu': No module",
        ),
        (["large", *[dispatch.Reply.OTHER_MACHINE] * 99], "workers of the kind 'large' have gone"),
    ],
)
def test_an_executor_that_is_no_use(answers, message, monkeypatch):
    monkeypatch.setattr(dispatch, "REACH_SECONDS", 0.2)
    record = keep(record_for(slow_waves, X, schedule=lanes(8)))
    with pytest.raises(vd.TargetError, match=message) as caught:
        vd.tune(slow_waves, X, executor=Scripted(*answers), workers=1)
    assert "\n" not in str(caught.value)
    assert vd.tuning.records() == [record]


def test_a_run_that_loses_workers_of_another_kind_is_resumed(monkeypatch):
    monkeypatch.setattr("vecdsl.tuning.run.own_machine", lambda target: "another kind")
    options = {"seconds": AMPLE, "workers": 1, "template": only(lanes(8))}
    threads = ThreadPoolExecutor(1)
    after_trials(1, threads.shutdown, monkeypatch)
    with pytest.raises(vd.TargetError, match="takes no work"):
        vd.tune(slow_waves, X, executor=threads, **options)
    assert not vd.tuning.records()
    assert not sandboxes()
    assert vd.tune(slow_waves, X, **options).schedule == lanes(8)
