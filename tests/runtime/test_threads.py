import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from llvmlite import ir

import vecdsl as vd
from native_kernels import TASK, parallel_for, visits_each_once
from vecdsl import target
from vecdsl.errors import TargetError
from vecdsl.lower.llvm.codegen import assembly
from vecdsl.runtime import threads
from vecdsl.runtime.entry_ir import define_entry
from vecdsl.runtime.threads_ir import define_pool
from vecdsl.target import MACHINES


@pytest.fixture(scope="module", params=[1, 2, 5])
def pool(request):
    return threads.create_pool(request.param)


@pytest.fixture(scope="module")
def pair():
    return threads.create_pool(2)


def run(pool, count, task):
    """The loop's status and its chunks, where `task(begin, end)` may give a status."""
    chunks = []

    def recording(closure, begin, end):
        chunks.append((begin, end))
        return task(begin, end) or 0

    return parallel_for(pool, TASK(recording), None, count), chunks


@pytest.mark.parametrize("count", [0, 1, 2, 3, 5, 127, 128, 129, 321, 100_003])
def test_each_iteration_runs_once(pool, count):
    assert visits_each_once(pool, count)


@pytest.mark.parametrize("count", [2**32 + 1, 2**63 - 1])
def test_a_huge_loop_is_covered_by_few_chunks(pool, count):
    status, chunks = run(pool, count, lambda begin, end: 0)
    chunks.sort()
    assert (status, chunks[0][0], chunks[-1][1]) == (0, 0, count)
    assert all(left[1] == right[0] for left, right in pairwise(chunks))
    assert len(chunks) <= 100


def test_many_callers_at_once(pool):
    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(visits_each_once, [pool] * 1500, range(1500)))


def test_a_task_may_run_a_loop_itself(pool):
    status, _ = run(pool, 8, lambda begin, end: not visits_each_once(pool, 50))
    assert status == 0


def test_a_sleeping_worker_joins_and_the_caller_waits_for_it(pair):
    caller, both, finished = threading.get_ident(), threading.Barrier(2, timeout=30), []

    def task(begin, end):
        both.wait()
        if threading.get_ident() != caller:
            time.sleep(0.02)
        finished.append(begin)

    for _ in range(3):
        run(pair, 2, task)
        assert sorted(finished) == [0, 1]
        finished.clear()
        time.sleep(0.02)


def test_a_stalled_threads_share_is_taken(pair):
    done = threading.Semaphore(0)
    waited = []

    def task(begin, end):
        if begin == 0:
            waited.extend(done.acquire(timeout=5) for _ in range(end, 8))
        else:
            done.release(end - begin)

    run(pair, 8, task)
    assert waited == [True] * 7


def test_a_failure_is_returned_and_ends_the_loop(pool):
    status, chunks = run(pool, 10_000, lambda begin, end: 9)
    assert status == 9
    assert len(chunks) <= 5
    assert run(pool, 10_000, lambda begin, end: 7 * (end == 10_000))[0] == 7
    assert visits_each_once(pool, 1000)


def test_workers_start_with_the_first_loop_and_then_sleep(fresh_process):
    source = """
        import os, time
        from native_kernels import visits_each_once
        from vecdsl.runtime.threads import runtime_address

        def state(thread):
            with open(f"/proc/self/task/{thread}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0]

        before = set(os.listdir("/proc/self/task"))
        pool = runtime_address()
        print(len(set(os.listdir("/proc/self/task")) - before), visits_each_once(pool, 100))
        workers = set(os.listdir("/proc/self/task")) - before
        while any(state(worker) != "S" for worker in workers):
            time.sleep(0.01)
        print(len(workers))
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="4").split() == ["0", "True", "3"]


def test_workers_have_large_stacks_and_the_default_rounding(fresh_process):
    source = """
        import ctypes, os, threading
        from native_kernels import TASK, parallel_for
        from vecdsl.runtime.threads import create_pool

        libc, both, caller = ctypes.CDLL(None), threading.Barrier(2), threading.get_ident()

        def task(closure, begin, end):
            both.wait()
            if threading.get_ident() != caller:
                attributes, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t()
                libc.pthread_getattr_np(ctypes.c_size_t(threading.get_ident()), attributes)
                libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
                print(size.value >= 8 << 20, libc.fegetround())
            return 0

        pool = create_pool(2)
        assert libc.fesetround(0x400 if os.uname().machine == "x86_64" else 0x400000) == 0
        parallel_for(pool, TASK(task), None, 2)
    """
    assert fresh_process(source) == "True 0"


def test_a_child_forked_from_any_thread_during_loops_gets_its_own_workers(fresh_process):
    source = """
        import os, signal, threading
        from native_kernels import visits_each_once
        from vecdsl.runtime.threads import runtime_address

        def keep_looping():
            while len(statuses) < 10:
                visits_each_once(runtime_address(), 200_000)

        def fork_five():
            for _ in range(5):
                if os.fork() == 0:
                    signal.alarm(20)
                    right = visits_each_once(runtime_address(), 1000)
                    os._exit(not (right and len(os.listdir("/proc/self/task")) == 3))
                statuses.append(os.wait()[1])

        statuses = []
        visits_each_once(runtime_address(), 10)
        threading.Thread(target=keep_looping).start()
        fork_five()
        other = threading.Thread(target=fork_five)
        other.start()
        other.join()
        print(set(statuses))
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="3") == "{0}"


def test_the_interpreter_exits_while_daemon_threads_are_in_kernels(fresh_process):
    source = """
        import threading, numpy as np
        from native_kernels import increment

        def keep_calling(entry, x):
            while True:
                entry((x,), None)
                running.release()

        running = threading.Semaphore(0)
        for size in (10, 100_000, 1_000_000):
            arguments = increment(), np.arange(size)
            threading.Thread(target=keep_calling, args=arguments, daemon=True).start()
        print(all(running.acquire() for _ in range(100)))
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="3") == "True"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="sets x86's control register")
@pytest.mark.parametrize("bits", [0x8040, 0x4000], ids=["flushing", "rounding up"])
def test_a_caller_computes_as_the_workers_do_and_keeps_its_own_mode(bits):
    third, x = vd.kernel(lambda x: x / 3), np.float32([1e-40, 5, 7, 25])
    want, libm = third(x), ctypes.CDLL("libm.so.6")
    usual, after = (ctypes.c_uint32 * 2)(), (ctypes.c_uint32 * 2)()
    libm.fegetmode(usual)
    libm.fesetmode((ctypes.c_uint32 * 2)(usual[0], usual[1] | bits))
    try:
        got, numpys = third(x), x / 3
        libm.fegetmode(after)
    finally:
        libm.fesetmode(usual)
    assert got.tobytes() == want.tobytes() != numpys.tobytes()
    assert after[1] & bits == bits


def test_the_pool_and_the_entry_compile_for_arm():
    module = ir.Module()
    define_pool(module, "aarch64")
    define_entry(module, "aarch64")
    text = assembly(str(module), MACHINES["neon"])
    assert "FPCR" in text
    assert "isb" in text
    assert "__aarch64_" not in text


def test_the_thread_count_comes_from_the_environment_or_the_limits(monkeypatch):
    monkeypatch.setenv("VECDSL_NUM_THREADS", " 12 ")
    assert threads.thread_count() == 12
    monkeypatch.setenv("VECDSL_NUM_THREADS", "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    for quotas, count in ([], 6), ([8], 6), ([8, 3], 3):
        monkeypatch.setattr(target, "_cpu_quotas", lambda root, quotas=quotas: quotas)
        assert threads.thread_count() == count


@pytest.mark.parametrize("setting", ["0", "-2", "1.5", "many", "100000"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("VECDSL_NUM_THREADS", setting)
    with pytest.raises(TargetError, match=rf"(?s)VECDSL_NUM_THREADS is '{setting}'.*from 1 to"):
        threads.thread_count()


@pytest.mark.parametrize(
    "membership, files, quotas",
    [
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b", {"a/b/cpu.max": "250000 100000\n", "a/cpu.max": "50000 100000\n"}, [3, 1]),
        ("0::/outside/the/container", {"cpu.max": "200000 100000\n"}, [2]),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "400\n", "cpu/cpu.cfs_period_us": "100"}, [4]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, []),
        ("2:cpuset:/", {"cpu.max": "100 100\n"}, []),
    ],
)
def test_control_group_quotas(tmp_path, membership, files, quotas):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": membership + "\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(target._cpu_quotas(tmp_path)) == quotas
