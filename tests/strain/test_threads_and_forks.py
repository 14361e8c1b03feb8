"""Threads that call and compile at once, and forks among them."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vecdsl as vd
from example_kernels import data, same


@pytest.mark.parametrize("rounds", [1, pytest.param(12, marks=pytest.mark.long)])
def test_eight_threads_compile_their_own_kernels_and_share_another(rounds):
    shared, barrier, large = vd.kernel(lambda x: x * x), threading.Barrier(8), data(300_000)

    def work(thread):
        barrier.wait()
        for n in range(thread * rounds, (thread + 1) * rounds):
            own, x = vd.kernel(lambda x, n=n: (x * x * n).sum()), data(n + 1)
            same(vd.grad(own)(x) if n % 2 else own(x), 2 * n * x if n % 2 else (x * x * n).sum())
            for each in [large, x, large[n::2]] * 5:
                same(shared(each), each * each)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
    finally:
        sys.setswitchinterval(usual)


@pytest.mark.long
def test_threads_fork_while_others_compile_call_and_collect(fresh_process):
    source = """
        import gc, os, signal
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, vecdsl as vd

        x = np.arange(1 << 18)
        gc.set_threshold(50, 2, 20)

        def adds(n):
            return (vd.kernel(lambda x: x + n)(x) == x + n).all()

        def work(n):
            assert adds(n)
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not (adds(n) and adds(-n)))
            return os.waitpid(child, 0)[1]

        with ThreadPoolExecutor(8) as threads:
            print(set(threads.map(work, range(1, 41))))
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="3") == "{0}"


def test_a_fork_waits_for_a_thread_that_takes_locks_in_any_order(fresh_process):
    """A finalizer that unloads code takes LLVM's lock inside whichever one is held."""
    source = """
        import itertools, os, signal, threading, time
        from vecdsl import forking

        def nest(outer, inner):
            with outer:
                held.set()
                time.sleep(0.05)
                with inner:
                    pass

        signal.alarm(20)
        locks = [forking.lock(), forking.lock()]
        for order in itertools.permutations(locks):
            held = threading.Event()
            threading.Thread(target=nest, args=order).start()
            held.wait()
            if os.fork() == 0:
                os._exit(not all(each.acquire(blocking=False) for each in locks))
            print(os.wait()[1], flush=True)
    """
    assert fresh_process(source).split() == ["0", "0"]


def test_threads_that_wait_to_fork_do_not_keep_each_other_waiting(fresh_process):
    source = """
        import os, signal, threading, time
        from vecdsl import forking

        def fork():
            if (child := os.fork()) == 0:
                os._exit(0)
            statuses.append(os.waitpid(child, 0)[1])

        signal.alarm(15)
        statuses, threads = [], [threading.Thread(target=fork) for _ in range(8)]
        with forking.lock():
            for each in threads:
                each.start()
                time.sleep(0.07)
            time.sleep(0.3)
        for each in threads:
            each.join()
        print(statuses)
    """
    assert fresh_process(source) == str([0] * 8)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_pinned_child_starts_no_workers_unless_their_number_was_set(fresh_process):
    source = """
        import os
        from native_kernels import visits_each_once
        from vecdsl.runtime.threads import runtime_address

        assert visits_each_once(runtime_address(), 1000)
        if os.fork() == 0:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            print(visits_each_once(runtime_address(), 1000), len(os.listdir("/proc/self/task")))
        else:
            os.wait()
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="") == "True 1"
    assert fresh_process(source, VECDSL_NUM_THREADS="3") == "True 3"


@pytest.mark.long
def test_a_child_exits_though_it_was_forked_while_a_tensorflow_op_compiled(fresh_process):
    source = """
        import atexit, os, signal, threading, time
        import tensorflow as tf, vecdsl as vd, vecdsl.tf as vtf
        from vecdsl.runtime import native
        from vecdsl.tf.registration import register

        function = tf.function(vtf.op(vd.kernel(lambda x: x + 1)))
        traced, x = function.get_concrete_function(tf.TensorSpec([None])), tf.ones(3)
        with native.LOCK:
            threading.Thread(target=traced, args=[x]).start()
            while not register()._gate.inside:
                time.sleep(0.01)
            if os.fork() == 0:
                signal.alarm(10)
                atexit._run_exitfuncs()
                os._exit(0)
        print(os.wait()[1])
    """
    assert fresh_process(source) == "0"
