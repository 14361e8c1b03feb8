"""What is tuned, and what is asked and answered about it, as data that travels between machines."""

import enum
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vecdsl.autoschedule.steering import Knob, Setting
from vecdsl.jit.arguments import Argument, Array
from vecdsl.jit.records.record import Case
from vecdsl.tuning.placements import PAGE


class Strided(NamedTuple):
    """An array's elements and its strides, which pickling alone would lose."""

    elements: Array
    strides: tuple[int, ...]

    def rebuilt(self, address: int) -> Array:
        """Its first element lies as far into a page as `address` does."""
        source = self.elements
        reaches = np.multiply(self.strides, np.array(source.shape) - 1)
        if not source.size:
            return source.copy()
        before, after = (int(abs(reaches[side].sum())) for side in (reaches < 0, reaches > 0))
        memory = np.empty(before + after + source.itemsize + PAGE, np.uint8)
        start = before + (address - memory.ctypes.data - before) % PAGE
        array: Array = np.ndarray(source.shape, source.dtype, memory, start, self.strides)
        array[...] = source
        return array


@dataclass(frozen=True)
class Job:
    """`kernel` is in the form of a saved kernel."""

    kernel: bytes
    arguments: tuple[Strided | int | float | bool | None, ...]

    @classmethod
    def of(cls, kernel: bytes, arguments: Sequence[Argument]) -> "Job":
        packed = [Strided(x, x.strides) if isinstance(x, np.ndarray) else x for x in arguments]
        return cls(kernel, tuple(packed))

    def copies(self, addresses: Iterable[int]) -> tuple[Any, ...]:
        pairs = zip(self.arguments, addresses, strict=False)
        return tuple(x.rebuilt(at) if isinstance(x, Strided) else x for x, at in pairs)


@dataclass(frozen=True)
class Candidate:
    """The schedule `start`, in JSON, completed with `settings` as `Steering` takes them."""

    start: str
    settings: Mapping[str, Setting] = field(default_factory=dict)
    is_plain: bool = False


@dataclass(frozen=True)
class Timed:
    """A complete schedule, in JSON, and how long a call took."""

    schedule: str
    seconds: float


@dataclass(frozen=True)
class Survey:
    """The kernel as it is, and the knobs of its schedules. `work` has each stage's share."""

    case: Case
    baseline: Timed
    compiling_seconds: float
    knobs: Mapping[str, Knob]
    work: Mapping[str, float]


class Status(enum.StrEnum):
    """How a trial ended."""

    TIMED = "timed"
    REFUSED = "refused"
    WRONG = "wrong"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    # It came to a schedule that had been tried, so it is no trial.
    REPEAT = "repeat"


@dataclass(frozen=True)
class Outcome:
    """`gain` is the speed over the rival. If it won, `speedup` is that over the baseline."""

    status: Status
    schedule: str | None = None
    seconds: float | None = None
    gain: float | None = None
    speedup: float | None = None
    cause: str = ""


def digest(schedule: str) -> str:
    return hashlib.sha256(schedule.encode()).hexdigest()[:16]
