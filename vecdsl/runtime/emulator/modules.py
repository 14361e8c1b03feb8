"""A compiled CUDA source, and launching its functions within CUDA's limits."""

import ctypes
import re
import weakref
from collections.abc import Iterator, Sequence

from vecdsl.errors import TargetError, located
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.emulator import interface, reports, symbols, toolchain
from vecdsl.runtime.emulator.interface import Launch, SharedArray, Status
from vecdsl.target import Gpu

_MOST_STATIC_BYTES = 48 << 10
_REPORT_BYTES = 2048


class Module:
    """It is unloaded once its last function is dropped."""

    def __init__(self, source: str, functions: Sequence[DeviceFunction]) -> None:
        self.runtime = interface.runtime()
        self.source = source
        self.content = toolchain.kernel_library("\n".join([source, *map(_entry, functions)]))
        self.arrays = symbols.shared_arrays(self.content)
        self._library = interface.open_library(self.content)
        weakref.finalize(self, interface.close_library, self._library).atexit = False

    def address(self, symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._library, symbol))


class Function:
    """A `Launcher`."""

    def __init__(self, module: Module, function: DeviceFunction, gpu: Gpu) -> None:
        self._module, self._function = module, function
        arrays = [array for array in module.arrays if array.function in (function.name, "")]
        static_bytes = sum(array.size for array in arrays if array.function)
        self._block_excesses = list(_block_excesses(function, static_bytes, module.source, gpu))
        described = [SharedArray(a.name.encode(), a.from_anchor, a.size) for a in arrays]
        self._constants = {
            "module": module.address("vecdsl_module"),
            "entry": module.address(f"vecdsl_entry_{function.name}"),
            "arrays": (SharedArray * len(arrays))(*described),
            "array_count": len(arrays),
            "parameter_count": function.parameters,
            "report_size": _REPORT_BYTES,
            "threads": function.threads,
            "dynamic_bytes": function.dynamic_bytes,
        }

    def __call__(self, grid: tuple[int, int, int], parameters: bytes) -> None:
        self._check(grid, parameters)
        module, name = self._module, self._function.name
        report = ctypes.create_string_buffer(_REPORT_BYTES)
        launch = Launch(parameters=parameters, report=ctypes.addressof(report), **self._constants)
        launch.x, launch.y, launch.z = grid
        match module.runtime.vecdsl_launch(launch):
            case Status.FAULT:
                text = reports.explain(report.value.decode(), name, module.source, module.content)
                raise TargetError(located(text))
            case Status.NO_MEMORY:
                raise MemoryError(f"the emulator has no memory left to check '{name}'")

    def _check(self, grid: tuple[int, int, int], parameters: bytes) -> None:
        causes = [*self._block_excesses, *_grid_excesses(grid)]
        if len(parameters) != (wanted := 8 * self._function.parameters):
            causes.append(f"its parameters take {wanted} bytes, not {len(parameters)}")
        if causes:
            text = f"cannot launch CUDA function '{self._function.name}':\n  {causes[0]}."
            raise TargetError(located(text))


def _entry(function: DeviceFunction) -> str:
    return f"VECDSL_ENTRY({function.name}, {', '.join(map(str, range(function.parameters)))})"


def _grid_excesses(grid: tuple[int, int, int]) -> Iterator[str]:
    for axis, count, most in zip("xyz", grid, Gpu.most_blocks, strict=True):
        if not 1 <= count <= most:
            yield f"a grid has 1 to {most:,} blocks along {axis}, not {count:,}"


def _block_excesses(
    function: DeviceFunction, static_bytes: int, source: str, gpu: Gpu
) -> Iterator[str]:
    if not 1 <= function.threads <= gpu.most_threads:
        yield f"a block has 1 to {gpu.most_threads:,} threads, not {function.threads:,}"
    bound = re.search(rf"__launch_bounds__\((\d+)[^)]*\)\s*{function.name}\b", source)
    if bound and function.threads > int(bound[1]):
        yield f"its launch bounds allow {int(bound[1]):,} threads, not {function.threads:,}"
    if static_bytes > _MOST_STATIC_BYTES:
        yield f"static shared arrays may take {_MOST_STATIC_BYTES:,} bytes, not {static_bytes:,}"
    if (total := static_bytes + function.dynamic_bytes) > gpu.shared_bytes:
        yield f"a block may have {gpu.shared_bytes:,} bytes of shared memory, not {total:,}"
