"""Where a call runs: on the kernel's target or, if it has none, where its arrays lie."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vecdsl.errors import TargetError, concise, located
from vecdsl.runtime.arrays import as_array
from vecdsl.runtime.cuda.card import Card, card
from vecdsl.runtime.device_array import DeviceArray
from vecdsl.runtime.devices import Device
from vecdsl.runtime.emulator import emulator
from vecdsl.runtime.foreign import view_of
from vecdsl.runtime.views import View
from vecdsl.target import Gpu, named_gpu

# Each target, and the target of the schedules that govern it.
TARGETS = {"cpu": "cpu", "cuda": "cuda", "cuda-emulator": "cuda"}


@concise
def to_device(array: Any, target: str = "cuda") -> DeviceArray:
    """A copy of `array` on a GPU. A kernel given it runs there, and leaves its results there."""
    view = view_of(array)
    device = device_for(checked(target), [view] if view else [])
    if device is None:
        raise TargetError(located("the CPU takes NumPy arrays. Use `numpy.asarray`."))
    host = view.downloaded() if view else as_array(array)
    return DeviceArray(View.uploaded(device, np.asarray(host, order="C")))


def checked(target: str) -> str:
    if not isinstance(target, str) or target not in TARGETS:
        known = ", ".join(map(repr, TARGETS))
        raise TargetError(located(f"there is no target {target!r}. The targets are {known}."))
    return target


def views_among(values: Iterable[Any], out: Any = None) -> list[View]:
    """Those of clean `values`, and of the arrays in `out`, that lie on a device."""
    if out is not None:
        values = (*values, *map(view_of, out if isinstance(out, tuple) else (out,)))
    return [value for value in values if type(value) is View]


def target_for(target: str | None, views: Sequence[View]) -> str:
    if target is not None or not views:
        return target or "cpu"
    if len({view.target for view in views}) > 1:
        way_out = "Choose one with `kernel.on(target)`."
        raise TargetError(located(f"the arrays are on a GPU and on its emulator.\n  {way_out}"))
    return views[0].target


def device_for(target: str, views: Sequence[View]) -> Device | None:
    """The device of `target` that holds `views`, or else its first. The CPU is None."""
    if target == "cpu":
        return None
    there = [view for view in views if view.target == target]
    # An empty array may have no address by which to tell its card.
    own = [view.device for view in [view for view in there if view.address] or there[:1]]
    if len(ordinals := {each.ordinal for each in own if isinstance(each, Card)}) > 1:
        cause = f"the arrays are on the GPUs {sorted(ordinals)}"
        raise TargetError(located(f"{cause}, and a kernel runs on one. Copy them to it."))
    if own:
        return own[0]
    return card() if target == "cuda" else emulator()


def gpu_for(target: str, views: Sequence[View]) -> Gpu | None:
    """What to lower for: the GPU that VECDSL_GPU names, the one that is there, or an H100."""
    if target == "cpu":
        return None
    if not os.environ.get("VECDSL_GPU"):
        with suppress(TargetError):
            if device := device_for(target, views):
                return device.gpu
    return named_gpu()
