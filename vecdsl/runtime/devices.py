"""What a GPU, real or emulated, does for a kernel. Its operations take effect in order."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.target import Gpu

# All our work goes to CUDA's legacy default stream, which both array protocols call 1. It is in
# order with the default stream 0 and with each thread's own, 2.
OUR_STREAM, ORDERED_STREAMS = 1, (0, 1, 2)
UNKNOWN_STREAM = -1

# Takes the grid, and the function's parameters one after another.
Launcher: TypeAlias = Callable[[tuple[int, int, int], bytes], None]


class Memory(Protocol):
    """Device memory, aligned to 16 bytes, which is given back when this object is dropped."""

    @property
    def address(self) -> int: ...


class Device(Protocol):
    """A failure is a `TargetError`, or a `MemoryError`."""

    @property
    def gpu(self) -> Gpu: ...

    def __hash__(self) -> int: ...

    def load(self, source: str, functions: Sequence[DeviceFunction]) -> Sequence[Launcher]:
        """Compile CUDA C, or find it in the disk cache."""

    def allocate(self, size: int) -> Memory: ...

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """Copy a C-contiguous array to the device."""

    def download(self, array: NDArray[Any], address: int) -> None:
        """Fill a C-contiguous array, once all earlier work is done."""
