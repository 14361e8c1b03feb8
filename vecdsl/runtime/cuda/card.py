"""A real GPU as a `Device`, on the primary context, which PyTorch, CuPy and JAX use too."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecdsl.errors import TargetError
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime import native
from vecdsl.runtime.cuda.driver import driver
from vecdsl.runtime.cuda.nvrtc import binary_of
from vecdsl.runtime.cuda.pool import Pool
from vecdsl.runtime.devices import OUR_STREAM, UNKNOWN_STREAM, Launcher, Memory
from vecdsl.target import Gpu

_cards: dict[int, "Card"] = {}


def card(ordinal: int = 0) -> "Card":
    if ordinal not in _cards:
        with native.LOCK:
            if ordinal not in _cards:
                _cards[ordinal] = Card(ordinal)
                _keep(_cards[ordinal])
    return _cards[ordinal]


def release_device_memory() -> None:
    """Give the GPU memory that vecdsl keeps for reuse back to the driver, for other libraries."""
    for each in list(_cards.values()):
        each.pool.trim()


class Card:
    """Its context is current only during each operation, so the caller's is left as it was."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._driver = ordinal, driver()
        pycuda = self._pycuda = self._driver.pycuda
        try:
            device, names = pycuda.Device(ordinal), pycuda.device_attribute
            self.gpu = Gpu(
                "sm_{}{}".format(*device.compute_capability()),
                device.get_attribute(names.MULTIPROCESSOR_COUNT),
                device.get_attribute(names.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            )
            context = device.retain_primary_context()
        except pycuda.Error as error:
            raise self._driver.failure(error) from error
        self.context: int = context.handle
        self._push, self._pop = context.push, context.pop
        self.pool = Pool(
            functools.partial(self.within, pycuda.mem_alloc),
            functools.partial(self.within, pycuda.DeviceAllocation.free),
        )
        self._events: list[ctypes.c_void_p] = []
        self._loans_ended = self._loans_awaited = 0

    def load(self, source: str, functions: Sequence[DeviceFunction]) -> Sequence[Launcher]:
        cubin = binary_of(source, self.gpu.architecture).cubin
        return [*self.pool.with_room(self.within, self._load, cubin, functions)]

    def allocate(self, size: int) -> Memory:
        block = self.pool.allocate(size)
        # A loan of this very block may have ended just now, so the question comes second.
        if (ended := self._loans_ended) != self._loans_awaited:
            self.order(UNKNOWN_STREAM, OUR_STREAM)
            self._loans_awaited = ended
        return block

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self.within(self._pycuda.memcpy_htod, address, _bytes_of(array))

    def download(self, array: NDArray[Any], address: int) -> None:
        self.within(self._pycuda.memcpy_dtoh, _bytes_of(array), address)

    def copy(self, to: int, address: int, size: int) -> None:
        self.within(self._pycuda.memcpy_dtod, to, address, size)

    def order(self, first: int, then: int) -> None:
        """Make what the stream `then` is given from now on follow what `first` has been given."""
        if UNKNOWN_STREAM in (first, then):
            self.within(self._pycuda.Context.synchronize)
            return
        try:
            event = self._events.pop()
        except IndexError:
            event = self.within(self._driver.new_event)
        self.within(self._driver.order, first, then, event)
        self._events.append(event)

    def expect_foreign_work(self) -> None:
        """Another library has let go of our memory, on which its stream may still be working."""
        self._loans_ended += 1

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` while the context is current."""
        try:
            # Even an interrupt must not leave the context pushed, or pycuda aborts at exit.
            try:
                self._push()
                return function(*arguments)
            finally:
                self._pop()
        except self._pycuda.Error as error:
            raise self._driver.failure(error) from error

    def _load(self, cubin: bytes, functions: Sequence[DeviceFunction]) -> list[Launcher]:
        module = self._pycuda.module_from_buffer(cubin)
        return [_Function(self, module, each).launch for each in functions]


class _Function:
    """It is made and dropped in the card's context. Its module is unloaded with the last one."""

    def __init__(self, card: Card, module: Any, function: DeviceFunction) -> None:
        # pycuda ties the module to its functions by weak references, which a collection clears.
        self._within, self._module, self._block = card.within, module, (function.threads, 1, 1)
        loaded = module.get_function(function.name)
        self._start = loaded.prepare([f"{8 * function.parameters}s"]).prepared_call
        if size := function.dynamic_bytes:
            # A block gets more than 48 KB, its static arrays included, only if it asks.
            names = driver().pycuda.function_attribute
            loaded.set_attribute(names.MAX_DYNAMIC_SHARED_SIZE_BYTES, size)
            self._start = functools.partial(self._start, shared_size=size)

    def launch(self, grid: tuple[int, int, int], parameters: bytes) -> None:
        self._within(self._start, grid, self._block, parameters)

    def __del__(self) -> None:
        try:
            self._within(vars(self).clear)
        except TargetError:
            _keep(vars(self))


def _keep(thing: object) -> None:
    """pycuda warns of what it destroys on another thread, and aborts if the driver is gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The buffer protocol refuses bfloat16."""
    return array.reshape(-1).view(np.uint8)
