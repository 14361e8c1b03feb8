"""Get a variant's machine code, from the disk cache if it is there."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from vecdsl.jit.pipeline import Translation, translate
from vecdsl.jit.records.record import Record
from vecdsl.jit.records.using import with_record
from vecdsl.lang.serialize import fingerprint
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.lower.llvm.codegen import object_code
from vecdsl.lower.variant import DENSE, Variant
from vecdsl.runtime import cache, native
from vecdsl.schedule import Schedule
from vecdsl.target import Gpu, Machine, Target

_counts: Counter[str] = Counter()


class CacheInfo(NamedTuple):
    """How many times this process has compiled a kernel, and found one in the disk cache."""

    compiles: int
    disk_hits: int


class Code(NamedTuple):
    """An ELF object, and the stage and the message of each of its `Translation.failures`.

    For a GPU, the object launches the `functions` of `cuda_source`.
    """

    elf: bytes
    failures: Sequence[Sequence[str]]
    cuda_source: str
    functions: Sequence[DeviceFunction]


def cache_info() -> CacheInfo:
    """Counts of the kernels that this process has compiled, and has found in the disk cache."""
    return CacheInfo(_counts["compiles"], _counts["disk_hits"])


def translated(
    variant: Variant, schedule: Schedule, target: Target, is_emulated: bool = False
) -> tuple[Translation, Record | None]:
    """With the tuning record, if any, whose schedule took the place of `schedule`."""
    make = functools.partial(translate, variant, target=target)
    with native.LOCK:
        return with_record(make, variant, schedule, target, is_emulated)


def code_for(
    variant: Variant,
    schedule: Schedule,
    machine: Machine,
    gpu: Gpu | None = None,
    is_emulated: bool = False,
) -> Code:
    """A tuning record's schedule takes the place of `schedule`."""
    make = functools.partial(_code, variant, machine, gpu)
    return with_record(make, variant, schedule, gpu or machine, is_emulated)[0]


def _code(variant: Variant, machine: Machine, gpu: Gpu | None, schedule: Schedule) -> Code:
    key = _key(variant, schedule, (machine, gpu))
    with native.LOCK:
        if (entry := cache.get(key)) is not None:
            header, _, elf = entry.partition(b"\n")
            failures, cuda_source, functions = json.loads(header)
            _counts["disk_hits"] += 1
            return Code(elf, failures, cuda_source, [DeviceFunction(*each) for each in functions])
        code = code_of(translate(variant, schedule, gpu or machine), machine)
        _counts["compiles"] += 1
        cache.put(key, json.dumps(code[1:]).encode() + b"\n" + code.elf)
        return code


def code_of(translation: Translation, machine: Machine) -> Code:
    failures = [(each.stage, each.message) for each in translation.failures]
    llvm, cuda, functions = translation.sources
    return Code(object_code(llvm, machine), failures, cuda, functions)


def _key(variant: Variant, schedule: Schedule, targets: tuple[Machine, Gpu | None]) -> str:
    sizes = [
        sorted((size.attr, value) for size, value in each.items())
        for each in (variant.sizes, variant.estimates)
    ]
    layouts = [
        sorted((array, layout) for array, layout in each.items() if layout != DENSE)
        for each in (variant.inputs, variant.outputs)
    ]
    case = repr((sizes, layouts, targets))
    return cache.key("kernel", fingerprint(variant.algorithm), case, schedule.to_json())
