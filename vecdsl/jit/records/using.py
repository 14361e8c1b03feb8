"""Put a recorded schedule in the place of a kernel's own, where there is one for the case."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from vecdsl.errors import ScheduleError, TargetError, located
from vecdsl.jit.records import store
from vecdsl.jit.records.record import Case, Record, Shapes, case_of, kind_of_machine, name_of
from vecdsl.lang.stages import Algorithm
from vecdsl.lower.variant import Variant
from vecdsl.schedule import Schedule
from vecdsl.target import Target

T = TypeVar("T")

SETTING = "VECDSL_USE_RECORDS"

_is_ignoring = ContextVar("is_ignoring", default=False)


def with_record(
    make: Callable[[Schedule], T],
    variant: Variant,
    given: Schedule,
    target: Target,
    is_emulated: bool = False,
) -> tuple[T, Record | None]:
    """What `make` gives for the recorded schedule, and its record, or else for `given`."""
    if known := _known(variant.algorithm):
        record = known.get(case_of(variant, given, kind_of_machine(target, is_emulated)))
        try:
            if record:
                return make(record.schedule), record
        except ScheduleError:
            message = f"the tuning record of {record} no longer fits it. Tune the kernel again."
            warnings.warn(located(message), RuntimeWarning, stacklevel=2)
    return make(given), None


def tuned_shapes(algorithm: Algorithm) -> frozenset[Shapes]:
    """The arguments' shapes for which there may be a record."""
    return frozenset(case.shapes for case in _known(algorithm))


@contextmanager
def ignored() -> Iterator[None]:
    """What this thread lowers meanwhile takes no record."""
    token = _is_ignoring.set(True)
    try:
        yield
    finally:
        _is_ignoring.reset(token)


def _known(algorithm: Algorithm) -> Mapping[Case, Record]:
    is_possible = _are_used() and (store.unwritten() or os.path.isdir(store.directory()))
    return store.of_algorithm(name_of(algorithm)) if is_possible else {}


def _are_used() -> bool:
    setting = os.environ.get(SETTING, "").strip() or "1"
    if setting not in ("0", "1"):
        way_out = "Set it to 0 to ignore tuning records, or unset it."
        raise TargetError(located(f"{SETTING} is {setting!r}.\n  {way_out}"))
    return setting == "1" and not _is_ignoring.get()
