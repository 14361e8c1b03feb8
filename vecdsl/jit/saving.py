"""A compiled kernel as a file. It holds data only, and is compiled again where it is opened.

    {"format": "vecdsl kernel", "version": 2, "sha256": "...",
     "kernel": {"algorithm": {...}, "schedule": {...}, "extents": {"x.shape[1]": 3},
                "target": "cuda"}}

`schedule` is the user's, since the automatic choices belong to one machine. Version 1 has no
`target`. A kernel for the CPU needs none, and is written in version 1, which more releases read.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from vecdsl.jit.envelope import Envelope
from vecdsl.jit.targets import TARGETS
from vecdsl.lang import serialize
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Algorithm, ArrayParameter
from vecdsl.schedule import Schedule

_ENVELOPE = Envelope("vecdsl kernel", 2, "a saved kernel", "Save the kernel again.")


class Contents(NamedTuple):
    algorithm: Algorithm
    schedule: Schedule
    extents: Mapping[Expr, int]
    target: str


def dumps(contents: Contents) -> bytes:
    kernel = {
        "algorithm": serialize.encode(contents.algorithm),
        "schedule": json.loads(contents.schedule.to_json()),
        "extents": {size.attr: extent for size, extent in contents.extents.items()},
    }
    if contents.target == "cpu":
        return replace(_ENVELOPE, version=1).seal(kernel) + b"\n"
    return _ENVELOPE.seal(kernel | {"target": contents.target}) + b"\n"


def loads(data: bytes, origin: str) -> Contents:
    """What `dumps` wrote. `origin` names where `data` comes from, for errors."""
    return _ENVELOPE.open(data, origin, _contents)


def _contents(kernel: Any) -> Contents:
    kernel = {"target": "cpu"} | kernel if isinstance(kernel, dict) else kernel
    _ENVELOPE.check_fields(kernel, "a kernel", Contents._fields)
    algorithm, extents = serialize.decode(kernel["algorithm"]), kernel["extents"]
    schedule = Schedule.from_json(json.dumps(kernel["schedule"]))
    arrays = [each for each in algorithm.parameters if isinstance(each, ArrayParameter)]
    sizes = {size.attr: size for each in arrays for size in each.shape if size.op == "size"}
    if not isinstance(extents, dict) or not all(
        name in sizes and type(n) is int and 0 <= n < 2**63 for name, n in extents.items()
    ):
        raise _ENVELOPE.damaged("its fixed extents do not fit its parameters")
    if (target := kernel["target"], schedule.target) not in list(TARGETS.items()):
        raise _ENVELOPE.damaged("its schedule is not for its target")
    return Contents(algorithm, schedule, {sizes[name]: n for name, n in extents.items()}, target)
