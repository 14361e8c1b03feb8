"""Code for a batch size known only at run time, beside code for the exact size.

Both share a process and its arrays, since where an array lies can matter more than the difference.
They take short turns, since the machine's speed can change from one moment to the next.
"""

from collections.abc import Iterator
from functools import partial

import vecdsl as vd
from benchmarks.cpu.options import Options
from benchmarks.cpu.sets import ALL
from benchmarks.cpu.timing import best_times
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios
from benchmarks.workload import Scale


def run(options: Options) -> Iterator[Table]:
    rows = []
    for name in options.shown:
        exact, general = in_new_process(_measure, name, options.scale, options.rounds)
        times = [quartiles(each, 1e3) for each in (exact, general)]
        rows.append([name, *times, quartiles(ratios(general, exact))])
    header = ["", "exact, ms", "any batch, ms", "time over exact"]
    yield Table("The batch size known only at run time", header, rows)


def _measure(name: str, scale: Scale, rounds: int) -> list[tuple[float, ...]]:
    workload = ALL[name]
    arguments, shapes = workload.arguments(scale), workload.with_batch(scale, lambda _: None)
    specs = [vd.Spec(shape, each.dtype) for shape, each in zip(shapes, arguments, strict=True)]
    calls = [partial(workload.kernel.compile(*each), *arguments) for each in (arguments, specs)]
    wanted = workload.reference(arguments)
    for result in [call() for call in calls]:
        workload.compare(result, wanted)
    times = [best_times(calls, scale == "small") for _ in range(rounds)]
    return list(zip(*times, strict=True))
