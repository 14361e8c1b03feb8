"""How long a kernel's first call takes once vecdsl is imported: compiling, and from the disk cache.

Each call is the first in a new process. It includes tracing, loading and one run at full size.
"""

import os
import tempfile
import time

import vecdsl as vd
from benchmarks.processes import in_new_process
from benchmarks.report import print_table, quartiles
from benchmarks.workloads import WORKLOADS

CASES = [(workload, ours) for workload in ("blur", "matmul") for ours in ("hand", "automatic")]


def run(rounds: int, small: bool) -> None:
    rows = []
    for workload, contender in CASES[:1] if small else CASES:
        compiling, loading = [], []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as cache:
                compiling.append(in_new_process(_measure, workload, contender, small, cache, False))
                loading.append(in_new_process(_measure, workload, contender, small, cache, True))
        rows.append(
            [f"{workload}, {contender}", quartiles(compiling, 1e3), quartiles(loading, 1e3)]
        )
    print_table("the first call in a process", ["", "empty cache, ms", "disk cache, ms"], rows)


def _measure(name: str, contender: str, small: bool, cache: str, is_cached: bool) -> float:
    os.environ["VECDSL_CACHE_DIR"] = cache
    workload = WORKLOADS[name]
    arguments = workload.arguments("small" if small else "cpu")
    start = time.perf_counter()
    result = workload.ours[contender](*arguments)(*arguments)
    seconds = time.perf_counter() - start
    workload.check(result, arguments)
    counts = vd.cache_info()
    if (counts.compiles, counts.disk_hits) != ((0, 1) if is_cached else (1, 0)):
        raise AssertionError(f"expected one {'disk hit' if is_cached else 'compile'}: {counts}")
    return seconds
