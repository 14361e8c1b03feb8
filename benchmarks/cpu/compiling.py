"""The time to trace, schedule and compile: each workload, and pipelines of growing length.

Each time is taken in a new process, which has compiled only one other small kernel.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.cpu.options import Options
from benchmarks.cpu.pipelines import PIPELINES
from benchmarks.cpu.sets import ALL
from benchmarks.processes import Failure, in_new_process
from benchmarks.report import Table
from benchmarks.workload import Scale

LENGTHS, SMALL_LENGTHS = (10, 100, 1000), (2, 4)
MOST_TRIES = 3
MOST_SECONDS = 120


def of_workloads(options: Options) -> Iterator[Table]:
    rows, tries = [], 1 if options.small else min(options.rounds, MOST_TRIES)
    for name in options.shown:
        with tempfile.TemporaryDirectory() as folder:
            job = _workload, name, options.scale
            fresh = min(in_new_process(*job, f"{folder}/{k}", False) for k in range(tries))
            cached = in_new_process(*job, f"{folder}/0", True)
        rows.append([name, f"{fresh:.2f}", f"{cached:.3f}"])
    header = ["", "empty cache, s", "from the disk cache, s"]
    yield Table(f"Tracing, scheduling and compiling, best of {tries}", header, rows)


def of_pipelines(options: Options) -> Iterator[Table]:
    rows, failures = [], []
    for name in PIPELINES:
        for stages in SMALL_LENGTHS if options.small else LENGTHS:
            try:
                with tempfile.TemporaryDirectory() as cache:
                    seconds = in_new_process(_pipeline, name, stages, cache, seconds=MOST_SECONDS)
            except Failure as failure:
                failures.append(f"{stages} stages of {name}")
                print(f"{failures[-1]} FAILED: {str(failure).splitlines()[0]}", file=sys.stderr)
                rows.append([name, str(stages), "FAILED", "-"])
                break
            rows.append([name, str(stages), f"{seconds:.2f}", f"{1e3 * seconds / stages:.1f}"])
    header = ["", "stages", "empty cache, s", "ms a stage"]
    yield Table("Tracing, scheduling and compiling a long pipeline", header, rows)
    if failures:
        raise Failure(f"{', '.join(failures)} failed")


def _workload(name: str, scale: Scale, cache: str, is_cached: bool) -> float:
    workload = ALL[name]
    arguments = workload.arguments(scale)
    return _timed(lambda: workload.kernel.compile(*arguments), cache, is_cached)[0]


def _pipeline(name: str, stages: int, cache: str) -> float:
    kernel, formula, shape = PIPELINES[name]
    x = np.random.default_rng(0).random(shape(stages), np.float32)
    seconds, compiled = _timed(lambda: kernel.compile(x, stages=stages), cache, False)
    np.testing.assert_allclose(compiled(x), formula(x.astype(np.float64), stages=stages), rtol=1e-4)
    return seconds


def _timed(compile: Callable[[], Any], cache: str, is_cached: bool) -> tuple[float, Any]:
    os.environ["VECDSL_CACHE_DIR"] = cache
    # A process's first kernel also pays for imports, and for setting up LLVM and the runtime.
    vd.kernel(lambda x: (x[1:] - x[:-1]).sum(1))(np.ones((64, 64), np.int32))
    before, start = vd.cache_info(), time.perf_counter()
    compiled = compile()
    seconds, after = time.perf_counter() - start, vd.cache_info()
    counts = after.compiles - before.compiles, after.disk_hits - before.disk_hits
    if counts != ((0, 1) if is_cached else (1, 0)):
        raise AssertionError(f"expected one {'disk hit' if is_cached else 'compile'}: {counts}")
    return seconds, compiled
