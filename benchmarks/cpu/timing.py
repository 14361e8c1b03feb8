"""One contender's turn."""

import time
from collections.abc import Callable, Sequence

TURN_SECONDS = 0.15
LEAST_CALLS = 2
# Longer than a scheduler's tick, at which another thread's time is counted.
_QUIET_SECONDS = 0.015
_MOST_WAITS = 60


def best_time(call: Callable[[], object], brief: bool = False) -> float:
    times: list[float] = []
    end = time.perf_counter() + (0 if brief else TURN_SECONDS)
    while len(times) < LEAST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def best_times(calls: Sequence[Callable[[], object]], brief: bool = False) -> list[float]:
    """A turn for each of `calls`, in slices of a few calls that alternate."""
    end = time.perf_counter() + (0 if brief else TURN_SECONDS * len(calls))
    slices = [[best_time(call, brief=True) for call in calls]]
    while time.perf_counter() < end:
        slices.append([best_time(call, brief=True) for call in calls])
    return list(map(min, zip(*slices, strict=True)))


def await_idle() -> None:
    """Return once this process's threads sleep. A pool spins for up to 0.2 s after a task."""
    for _ in range(_MOST_WAITS):
        before = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - before < _QUIET_SECONDS / 10:
            return
