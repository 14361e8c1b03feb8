"""The emulator as a `Device`."""

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from vecdsl.errors import TargetError, located
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.devices import Device, Launcher, Memory
from vecdsl.runtime.emulator import interface
from vecdsl.runtime.emulator.modules import Function, Module
from vecdsl.target import Gpu, named_gpu


def emulator() -> Device:
    """Nothing is compiled until it is first used. All emulators share one memory."""
    return Emulator(named_gpu())


@dataclass(frozen=True)
class Emulator:
    gpu: Gpu

    def load(self, source: str, functions: Sequence[DeviceFunction]) -> Sequence[Launcher]:
        module = Module(source, functions)
        return [Function(module, function, self.gpu) for function in functions]

    def allocate(self, size: int) -> Memory:
        return Allocation(size)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        _copy(address, array.ctypes.data, array.nbytes, address)

    def download(self, array: NDArray[Any], address: int) -> None:
        _copy(array.ctypes.data, address, array.nbytes, address)


class Allocation:
    def __init__(self, size: int) -> None:
        runtime = interface.runtime()
        self.address: int = runtime.vecdsl_allocate(size) if 0 <= size <= sys.maxsize else 0
        if not self.address:
            raise MemoryError(f"the CUDA emulator cannot allocate {size:,} bytes")
        weakref.finalize(self, runtime.vecdsl_release, self.address).atexit = False


def _copy(to: int, source: int, size: int, on_device: int) -> None:
    if size and interface.runtime().vecdsl_copy(to, source, size, on_device):
        cause = f"the {size:,} bytes at {on_device:#x} are not all in one live allocation"
        raise TargetError(located(f"the CUDA emulator cannot copy: {cause}."))
