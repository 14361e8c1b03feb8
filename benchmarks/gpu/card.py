"""The card's name, and the copy bandwidth against which workloads are measured."""

import statistics
from typing import NamedTuple

import numpy as np

from benchmarks.gpu import timing
from benchmarks.gpu.cases import REHEARSAL, Setting, ours
from vecdsl.runtime.cuda.driver import driver
from vecdsl.runtime.foreign import view_of

COPIED_BYTES = {"small": 2**16, "gpu": 2**30}


class Card(NamedTuple):
    """`bandwidth` is in bytes a second, counting those read and those written."""

    name: str
    memory: int
    bandwidth: float
    is_real: bool


def measure(setting: Setting, rounds: int) -> Card:
    """The copy is the driver's own, so no kernel of ours sets the standard."""
    runner, size = ours("launch", setting), COPIED_BYTES[setting.scale]
    source = view_of(runner.upload(np.random.default_rng(0).random(size // 8)))
    assert source is not None
    seconds = [timing.turn(source.copied, runner.wait).total for _ in range(rounds)]
    bandwidth = 2 * size / statistics.median(seconds)
    if setting == REHEARSAL:
        return Card("REHEARSAL on the CPU, not a GPU's figures", 0, bandwidth, is_real=False)
    device = driver().pycuda.Device(0)
    return Card(device.name(), device.total_memory(), bandwidth, is_real=True)
