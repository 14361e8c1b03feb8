"""Compile, check and time one job's schedules. All this runs in a process that may be killed."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecdsl.autoschedule.steering import Knob, Steering
from vecdsl.jit import saving, timing
from vecdsl.jit.arguments import Array, examples
from vecdsl.jit.checking import check
from vecdsl.jit.compiled import Compiled
from vecdsl.jit.pipeline import steered
from vecdsl.jit.records.record import case_of, kind_of_machine
from vecdsl.jit.targets import device_for, to_device
from vecdsl.jit.variants import exact_variant
from vecdsl.runtime.devices import Device
from vecdsl.runtime.threads import runtime_address
from vecdsl.schedule import Schedule
from vecdsl.target import current
from vecdsl.tuning import placements
from vecdsl.tuning.job import Candidate, Job, Survey, Timed

_KEPT = 16
# What an output holds before a check, in each byte: a huge number in most types.
_POISON = 0x7E
_ROUNDINGS, _SAMPLE = 128, 1009


def machine_for(target: str) -> str:
    device = device_for(target, [])
    return kind_of_machine(device.gpu if device else current(), target == "cuda-emulator")


class Bench:
    """A schedule is named by its JSON."""

    def __init__(self, job: Job) -> None:
        self._contents = saving.loads(job.kernel, "the kernel to tune")
        self._device: Device | None = device_for(self._contents.target, [])
        self._target = self._device.gpu if self._device else current()
        self._arguments = tuple(map(self._placed, job.copies(placements.scattered(0))))
        self._variant = exact_variant(self._contents.algorithm, examples(self._arguments))
        self._compiled = functools.lru_cache(_KEPT)(self._compile)
        self._expected: tuple[Array, ...] = ()
        # A process's first call would load the runtime, and might compile it.
        runtime_address()

    def survey(self, is_plain: bool) -> Survey:
        given, knobs, work = self._contents.schedule, dict[str, Knob](), dict[str, float]()
        for plain in (False, True)[: 1 + is_plain]:
            steering = Steering(is_plain=plain)
            steered(self._variant, Schedule(given.target), self._target, steering)
            knobs |= steering.knobs
            total = sum(steering.work.values())
            work |= {name: each / total for name, each in steering.work.items()}
        start = time.perf_counter()
        baseline = self.schedule(Candidate(given.to_json(), is_plain=is_plain))
        self.compile([baseline])
        compiling = time.perf_counter() - start
        case = case_of(self._variant, given, machine_for(self._contents.target))
        return Survey(case, Timed(baseline, 0), compiling, knobs, work)

    def schedule(self, candidate: Candidate) -> str:
        start = Schedule.from_json(candidate.start)
        steering = Steering(candidate.settings, candidate.is_plain)
        return steered(self._variant, start, self._target, steering).to_json()

    def compile(self, schedules: Sequence[str]) -> None:
        for each in schedules:
            self._compiled(each)

    def results(self, schedule: str) -> tuple[tuple[Array, ...], float]:
        """And the seconds that they took."""
        compiled, start = self._compiled(schedule), time.perf_counter()
        result = compiled(*self._arguments)
        found = tuple(map(np.asarray, result if isinstance(result, tuple) else (result,)))
        return found, time.perf_counter() - start

    def expect(self, results: tuple[Array, ...]) -> None:
        self._expected = results

    def check(self, schedule: str) -> float:
        """Gives the seconds of the call, or raises `AssertionError`.

        Fresh memory may still hold the last candidate's results, so the outputs are given.
        """
        out = tuple(self._placed(_poisoned(each)) for each in self._expected)
        compiled, start = self._compiled(schedule), time.perf_counter()
        compiled(*self._arguments, out=out if self._contents.algorithm.returns_tuple else out[0])
        seconds, got = time.perf_counter() - start, tuple(map(np.asarray, out))
        if not all(map(_is_plainly_close, got, self._expected)):
            check(lambda *_: got, *self._arguments, against=lambda *_: self._expected)
        return seconds

    def move(self, schedule: str, placement: int) -> None:
        """Put the arguments elsewhere, unless they are on a device, which aligns all arrays alike.

        A call shows where results lie, since the next one gets the memory that this one drops.
        """
        if self._device is None:
            result = self.results(schedule)[0][0]
            addresses = placements.addresses(placement, result.ctypes.data)
            self._arguments = Job.of(b"", self._arguments).copies(addresses)

    def race(self, schedules: Sequence[str], rounds: int, seconds: float) -> list[list[float]]:
        calls = [functools.partial(self._compiled(each), *self._arguments) for each in schedules]
        return timing.race([timing.Stopwatch(c, self._device) for c in calls], rounds, seconds)

    def _compile(self, schedule: str) -> Compiled:
        contents = self._contents._replace(schedule=Schedule.from_json(schedule))
        return Compiled(contents, examples(self._arguments))

    def _placed(self, value: Any) -> Any:
        is_moved = self._device and isinstance(value, np.ndarray)
        return to_device(value, self._contents.target) if is_moved else value


def _poisoned(like: Array) -> Array:
    if like.dtype == bool:
        return np.asarray(~like)
    return np.full(like.nbytes, _POISON, np.uint8).view(like.dtype).reshape(like.shape)


def _is_plainly_close(got: Array, want: Array) -> bool:
    """Much stricter than `check`, and much quicker."""
    if np.array_equal(got, want):
        return True
    if want.dtype not in (np.float32, np.float64):
        return False
    sizes = np.abs(want)
    usual = np.median(sizes.reshape(-1)[:: want.size // _SAMPLE + 1])
    with np.errstate(all="ignore"):
        bounds = _ROUNDINGS * np.finfo(want.dtype).eps * (sizes + usual)
        return bool(np.isfinite(bounds).all() and (np.abs(got - want) <= bounds).all())
