"""A tuning record, and the file that holds any number of them. It holds data only.

    {"format": "vecdsl tuning records", "version": 1, "sha256": "...",
     "records": [{"kernel": "blur(image=float32[8, 8])", "algorithm": "9f2c...",
                  "shapes": [[8, 8]], "layouts": ["dense", "dense"], "given": {...},
                  "machine": "...", "schedule": {...}, "speedup": 1.2, "seconds": 0.001}]}

`algorithm` is a fingerprint, which covers the dtypes and the constants. `given` is the schedule
that the kernel had, and `schedule` the one that takes its place.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

from vecdsl.jit.envelope import Envelope
from vecdsl.lang.build import substitute
from vecdsl.lang.expr import size
from vecdsl.lang.runnable import without_rules
from vecdsl.lang.serialize import fingerprint
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import Algorithm, ArrayParameter, transformed
from vecdsl.lower.variant import DENSE, Layout, Variant
from vecdsl.runtime.threads import thread_count
from vecdsl.schedule import Schedule
from vecdsl.target import Gpu, Target, hardware, host

Shapes: TypeAlias = tuple[tuple[Any, ...] | None, ...]
"""One for each parameter, which is None unless that is an array."""

_ENVELOPE = Envelope(
    "vecdsl tuning records", 1, "a file of tuning records", "Tune the kernel again.", "records"
)


@dataclass(frozen=True)
class Case:
    """What a record is for. `given` is a schedule's JSON."""

    algorithm: str
    shapes: Shapes
    layouts: tuple[str, ...]
    given: str
    machine: str

    @property
    def key(self) -> str:
        parts = [self.algorithm, self.shapes, self.layouts, self.given, self.machine]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Record:
    """`schedule` took `seconds`, which was `speedup` times as fast as the kernel was without it."""

    kernel: str
    case: Case
    schedule: Schedule
    speedup: float
    seconds: float

    def __str__(self) -> str:
        return f"{self.kernel}: {self.speedup:.2f}x on {self.case.machine}"


def case_of(variant: Variant, given: Schedule, machine: str) -> Case:
    algorithm = variant.algorithm
    layouts = [variant.inputs.get(each.name, DENSE) for each in algorithm.parameters]
    layouts += [variant.outputs.get(at, DENSE) for at in range(len(algorithm.outputs))]
    names = tuple(map(_layout_name, layouts))
    return Case(name_of(algorithm), shapes_of(variant), names, given.to_json(), machine)


def name_of(algorithm: Algorithm) -> str:
    """A fingerprint of what it computes, so that the TensorFlow op's traces have the same one."""
    plain = replace(without_rules(algorithm), requirements=(), gradients=(), returns_tuple=True)
    renamed = {
        extent: size(f"{each.name}.shape[{axis}]")
        for each in plain.parameters
        if isinstance(each, ArrayParameter)
        for axis, extent in enumerate(each.shape)
        if extent.op == "size"
    }
    return fingerprint(transformed(plain, lambda roots: substitute(roots, renamed)))


def shapes_of(variant: Variant) -> Shapes:
    """An extent that is known only at run time is None."""
    return tuple(
        tuple(value_of(extent, variant.sizes) for extent in each.shape)
        if isinstance(each, ArrayParameter)
        else None
        for each in variant.algorithm.parameters
    )


def kind_of_machine(target: Target, is_emulated: bool = False) -> str:
    """Times count only among machines for which this is the same."""
    if isinstance(target, Gpu):
        return f"{'emulated ' * is_emulated}{target.architecture}, {target.cores} multiprocessors"
    # A container's limit shows in the number of threads, and stored records name it only there.
    target = hardware() if target is host() else target
    caches = (target.l1_bytes, target.l2_bytes, target.last_cache_bytes)
    return (
        f"{target.cpu}, {8 * target.vector_bytes}-bit vectors, "
        f"caches of {'/'.join(str(size >> 10) for size in caches)} KB, "
        f"threads: {thread_count()} of {target.cores}"
    )


def dumps(records: Iterable[Record]) -> bytes:
    data = [
        {
            "kernel": each.kernel,
            **vars(each.case),
            "given": json.loads(each.case.given),
            "schedule": json.loads(each.schedule.to_json()),
            "speedup": each.speedup,
            "seconds": each.seconds,
        }
        for each in records
    ]
    return _ENVELOPE.seal(data) + b"\n"


def loads(data: bytes, origin: str) -> list[Record]:
    """What `dumps` wrote. `origin` names where `data` comes from, for errors."""
    return _ENVELOPE.open(data, origin, _records)


def _layout_name(layout: Layout) -> str:
    if layout.dense:
        return "dense"
    return "strided" if layout.unit_axis is None else f"contiguous along {layout.unit_axis}"


def _records(data: Any) -> list[Record]:
    if not isinstance(data, list):
        raise _ENVELOPE.damaged("its records are not a list")
    return list(map(_record, data))


def _record(data: Any) -> Record:
    names = ("kernel", *[each.name for each in fields(Case)], "schedule", "speedup", "seconds")
    _ENVELOPE.check_fields(data, "a record", names)
    kernel, algorithm, shapes, layouts, given, machine, schedule, *times = map(data.get, names)
    is_sound = (
        _is_list_of(str, [kernel, algorithm, machine])
        and re.fullmatch("[0-9a-f]{64}", algorithm)
        and _is_list_of(str, layouts)
        and isinstance(shapes, list)
        and all(each is None or _is_list_of(int, each) for each in shapes)
        and all(type(each) in (int, float) and 0 < each <= sys.float_info.max for each in times)
    )
    if not is_sound:
        raise _ENVELOPE.damaged("a record has a field of the wrong kind")
    given, schedule = (Schedule.from_json(json.dumps(each)) for each in (given, schedule))
    if given.target != schedule.target:
        raise _ENVELOPE.damaged("a record's schedule is for another target")
    shapes = tuple(None if each is None else tuple(each) for each in shapes)
    case = Case(algorithm, shapes, tuple(layouts), given.to_json(), machine)
    return Record(kernel, case, schedule, *times)


def _is_list_of(kind: type, data: object) -> bool:
    return isinstance(data, list) and all(type(each) is kind for each in data)
