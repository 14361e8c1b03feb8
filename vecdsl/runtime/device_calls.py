"""Call the host code of a kernel for a GPU, and serve what it asks of the device."""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vecdsl.lower.llvm.abi import DEVICE_RUNTIME, RUN_SYMBOL, SHAPES_SYMBOL, DeviceFunction
from vecdsl.runtime import native
from vecdsl.runtime.device_calls_ir import RUNTIME, define_device_runtime
from vecdsl.runtime.devices import ORDERED_STREAMS, Device, Memory
from vecdsl.runtime.loader import Library
from vecdsl.runtime.signature import ArraySlot
from vecdsl.runtime.views import Geometry, View, at, geometry, ordered_with

Operand: TypeAlias = View | int | float | bool | None
_Entry: TypeAlias = Callable[[int, int], int]

# This kind of prototype keeps the GIL, and raises an exception that the function leaves set.
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_SCALARS: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}


class DeviceCode:
    """The host code in `library`, which launches the `functions` of the CUDA C `source`.

    An int that a method gives is an `abi.Status`. What the device raises passes through.
    """

    def __init__(
        self,
        library: Library,
        device: Device,
        source: str,
        functions: Sequence[DeviceFunction],
        constants: Sequence[NDArray[Any]],
    ) -> None:
        self.device, self._library = device, library
        self._shapes: _Entry = _ENTRY(library.address(SHAPES_SYMBOL))
        self._run: _Entry = _ENTRY(library.address(RUN_SYMBOL))
        self._constants = [View.uploaded(device, each) for each in constants]
        services = _Services(device)
        self._objects = {
            "launchers": tuple(device.load(source, functions) if functions else ()),
            "allocator": services.allocate,
            "releaser": services.release,
            "fetcher": services.fetch,
        }
        self._parameter_bytes = array("q", [8 * each.parameters for each in functions])
        fields = {name: _library().address(f"vecdsl_{name}") for name in DEVICE_RUNTIME.fields}
        fields |= {name: id(each) for name, each in self._objects.items()}
        fields["parameter_bytes"] = self._parameter_bytes.buffer_info()[0]
        self._runtime = array("Q", [fields[name] for name in RUNTIME.fields])
        self._runtime_address = self._runtime.buffer_info()[0]

    def results(
        self, inputs: Sequence[Operand], outputs: Sequence[ArraySlot]
    ) -> list[Geometry] | int:
        """How dense `outputs` for these inputs are laid out."""
        extents = array("q", [0] * sum(each.rank for each in outputs))
        frame, _scalars, _ = _frame([*inputs, *self._constants])
        status = self._shapes(frame.buffer_info()[0], extents.buffer_info()[0])
        rest = iter(extents)
        return status or [geometry(tuple(islice(rest, x.rank)), None, x.dtype) for x in outputs]

    def run(self, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> int:
        """Start the work, after what the arrays' owners have started and before what they will."""
        frame, _scalars, streams = _frame([*inputs, *self._constants, *outputs])
        if not streams:
            return self._run(frame.buffer_info()[0], self._runtime_address)
        with ordered_with(self.device, streams):
            return self._run(frame.buffer_info()[0], self._runtime_address)


class _Services:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._temporaries: dict[int, Memory] = {}

    def allocate(self, size: int) -> int:
        memory = self._device.allocate(size or 1)
        self._temporaries[memory.address] = memory
        return memory.address

    def release(self, address: int) -> None:
        del self._temporaries[address]

    def fetch(self, to: int, address: int, size: int) -> None:
        self._device.download(at(to, geometry((size,), None, np.dtype(np.uint8))), address)


def _frame(operands: Sequence[Operand]) -> tuple["array[int]", list[Any], list[int]]:
    """The `abi.ARRAY`s, the scalars at which they point, and the streams of other libraries."""
    words: list[int] = []
    scalars, streams = [], []
    for value in operands:
        if isinstance(value, View):
            where = value.geometry
            words += value.address, where.shape_address, where.strides_address
            if value.stream not in ORDERED_STREAMS:
                streams.append(value.stream)
        elif value is not None:
            scalars.append(_SCALARS[type(value)](value))
            words += ctypes.addressof(scalars[-1]), 0, 0
    return array("Q", words), scalars, streams


@native.once
def _library() -> Library:
    return native.permanent("device runtime", define_device_runtime, {})
