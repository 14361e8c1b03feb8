"""Time one workload's contenders, each in a process of its own, turn by turn.

Separate processes keep one library's threads and heap from slowing another's. A round gives each
contender a turn, of which the best call counts. Every call allocates its result.
"""

import functools
import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks.processes import new_process
from benchmarks.report import print_table, quartiles, ratios
from benchmarks.workload import Scale
from benchmarks.workloads import WORKLOADS

TURN_SECONDS = 0.15
LEAST_CALLS = 3
# Thread pools spin for a while after their last task: OpenBLAS's for about a tenth of a second.
SETTLE_SECONDS = 0.15


@dataclass(frozen=True)
class Entry:
    workload: str
    contender: str
    scale: Scale


def run(name: str, rounds: int, small: bool, only: Collection[str]) -> None:
    """Print the times of the contenders in `only`, or of all if that is empty."""
    workload = WORKLOADS[name]
    scale: Scale = "small" if small else "cpu"
    chosen = [each for each in (*workload.ours, *workload.peers) if not only or each in only]
    with ExitStack() as stack:
        processes: dict[Entry, Executor] = {}
        for contender in chosen:
            entry, process = Entry(name, contender, scale), stack.enter_context(new_process())
            if missing := process.submit(_check, entry).result():
                print(f"\n{name}: {contender} is left out, because {missing} is not installed.")
            else:
                processes[entry] = process
        times = _rounds(processes, rounds, brief=small)

    peers = [peer for peer in workload.peers if peer in times]
    rows = []
    for contender, own in times.items():
        is_ours = contender in workload.ours
        speeds = [quartiles(ratios(times[peer], own)) if is_ours else "" for peer in peers]
        rows.append([f"vecdsl {contender}" if is_ours else contender, quartiles(own, 1e3), *speeds])
    title = f"{name}, {workload.size(scale)}"
    if peers:
        title += f" (fastest peer: {min(peers, key=lambda peer: statistics.median(times[peer]))})"
    print_table(title, ["", "ms", *[f"speed over {peer}" for peer in peers]], rows)


def _rounds(processes: Mapping[Entry, Executor], count: int, brief: bool) -> dict[str, list[float]]:
    entries: Sequence[Entry] = list(processes)
    times: dict[str, list[float]] = {entry.contender: [] for entry in entries}
    for _ in range(count):
        for entry in entries:
            time.sleep(0 if brief else SETTLE_SECONDS)
            turn = processes[entry].submit(_best_time, entry, 0 if brief else TURN_SECONDS)
            times[entry.contender].append(turn.result())
        # No contender always runs in the wake of the same other one.
        entries = entries[::-1]
    return times


@functools.cache
def _prepared(entry: Entry) -> Callable[[], object]:
    workload = WORKLOADS[entry.workload]
    arguments = workload.arguments(entry.scale)
    contender = {**workload.ours, **workload.peers}[entry.contender]
    return functools.partial(contender(*arguments), *arguments)


def _check(entry: Entry) -> str | None:
    """Compare the result with NumPy's in float64, or name the peer's module if it is missing."""
    workload = WORKLOADS[entry.workload]
    try:
        call = _prepared(entry)
    except ModuleNotFoundError as error:
        if entry.contender in workload.ours:
            raise
        return error.name
    try:
        workload.check(call(), workload.arguments(entry.scale))
    except AssertionError as error:
        raise AssertionError(f"{entry.workload}: {entry.contender} is wrong.{error}") from None
    return None


def _best_time(entry: Entry, seconds: float) -> float:
    call, end = _prepared(entry), time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < LEAST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
