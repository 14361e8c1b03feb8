"""Time and temporary memory at ten times the batch size, and at ten times attention's length.

Results go to arrays that exist already, so the memory is what the first call takes beyond its
arguments and results. What the job needs is the time that the machine's limits allow. That grows
faster than the size where the smaller job fits a cache.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

import vecdsl as vd
from benchmarks.cpu import limits
from benchmarks.cpu.memory import extra_bytes
from benchmarks.cpu.options import Options
from benchmarks.cpu.sets import ALL
from benchmarks.cpu.timing import best_time
from benchmarks.processes import in_new_process
from benchmarks.report import Table
from benchmarks.workload import Array, Scale, Workload
from benchmarks.workloads import attention

FACTOR = 10
LONGER = "attention, by length"


class Use(NamedTuple):
    """`given` counts the bytes of the arguments and results, and `extra` the others."""

    seconds: float
    given: int
    extra: int


def run(options: Options) -> Iterator[Table]:
    machine, scale = in_new_process(limits.measure, options.threads, options.small), options.scale
    rows, uses = [], {}
    for name in options.shown + [LONGER] * ("attention" in options.shown):
        factors = 1, FACTOR
        uses[name] = [in_new_process(_measure, name, scale, k, options.rounds) for k in factors]
        least, most = (machine.least_seconds(_grown(name, scale, k), scale)[0] for k in factors)
        usual, large = uses[name]
        times = [f"{1e3 * each.seconds:.2f}" for each in (usual, large)]
        growths = [f"{large.seconds / usual.seconds:.1f}", f"{most / least:.1f}"]
        rows.append([name, *times, *growths, *_megabytes(usual.extra, large.extra, large.given)])
    header = ["", "ms", "ms at 10x", "growth", "of the limit's time"]
    header += ["temporary MB", "at 10x", "arguments and results at 10x"]
    yield Table("At ten times the size", header, rows)

    if LONGER in uses:
        rows = []
        for factor, use in zip((1, FACTOR), uses[LONGER], strict=True):
            workload = _grown(LONGER, scale, factor)
            q, k, _ = workload.shapes[scale]
            scores = 4 * prod(q[:2]) * k[1]
            rows.append([workload.size(scale), *_megabytes(use.extra, scores // q[0], scores)])
        header = ["", "temporary MB", "one head's scores", "all scores"]
        yield Table("Attention's memory", header, rows)


def _megabytes(*sizes: int) -> list[str]:
    return [f"{size / 1e6:.2f}" for size in sizes]


def _grown(name: str, scale: Scale, factor: int) -> Workload:
    if name == LONGER:
        workload = replace(attention.WORKLOAD, formula=_by_heads, batch={0: 1, 1: 1, 2: 1})
    else:
        workload = ALL[name]
    return replace(workload, shapes={scale: workload.with_batch(scale, lambda n: factor * n)})


def _by_heads(*arrays: Array) -> Array:
    """All the scores at once would take gigabytes."""
    heads = zip(*(each[:, None] for each in arrays), strict=True)
    return np.concatenate([attention.formula(*head) for head in heads])


def _measure(name: str, scale: Scale, factor: int, rounds: int) -> Use:
    workload = _grown(name, scale, factor)
    arguments = workload.arguments(scale)
    compiled, wanted = workload.kernel.compile(*arguments), workload.reference(arguments)
    out = tuple(
        np.ones(each.shape, workload.dtype if each.dtype.kind == "f" else each.dtype)
        for each in wanted
    )
    call = lambda: compiled(*arguments, out=out if len(out) > 1 else out[0])
    vd.kernel(lambda x: -x)(np.ones(2**20))  # A process's first call also sets up the runtime.
    extra = extra_bytes(call)
    workload.compare(out, wanted)
    seconds = min(best_time(call, scale == "small") for _ in range(rounds))
    return Use(seconds, sum(each.nbytes for each in (*arguments, *out)), extra)
