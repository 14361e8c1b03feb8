"""An algorithm and a schedule, compiled on demand for each case that calls bring."""

from typing import Any

from vecdsl.jit import outputs
from vecdsl.jit.arguments import Argument, Array
from vecdsl.jit.device_program import DeviceProgram
from vecdsl.jit.executable import Executable
from vecdsl.jit.shortcuts import Shortcuts
from vecdsl.jit.variants import Executables, layouts_of
from vecdsl.lang.stages import Algorithm
from vecdsl.lower.llvm.abi import Status
from vecdsl.runtime.devices import Device
from vecdsl.schedule import Schedule


class Program:
    """It runs on the CPU."""

    def __init__(self, algorithm: Algorithm, schedule: Schedule) -> None:
        self.algorithm = algorithm
        self.executable = Executables(algorithm, lambda variant: Executable(variant, schedule))

    def run(self, arguments: tuple[Any, ...], out: Any, shortcuts: Shortcuts) -> Any:
        """The result for clean arguments of the right kinds. Later calls may use `shortcuts`."""
        if out is None:
            return self._attempt(arguments, None, shortcuts)
        arrays = outputs.destinations(out, self.algorithm)
        direct = outputs.are_direct(arrays, arguments)
        if direct and self._attempt(arguments, arrays, shortcuts) is not None:
            return out
        result = self._attempt(arguments, None, shortcuts)
        outputs.fill(arrays, result if self.algorithm.returns_tuple else (result,))
        return out

    def _attempt(
        self, arguments: tuple[Argument, ...], out: tuple[Array, ...] | None, shortcuts: Shortcuts
    ) -> Any:
        """The result, or None if `out` has the wrong shape or is not plainly safe to write."""
        layouts = layouts_of(self.algorithm, arguments, out)
        executable = self.executable(arguments, layouts)
        result = executable.entry(layouts)(arguments, out)
        if type(result) is not int:
            entry = executable.entry(layouts, self.executable.most_elements(arguments))
            self.executable.add_shortcut(shortcuts, entry, arguments, layouts)
            return result
        if out is not None and result in (Status.MISMATCH, Status.WRONG_OUTPUT):
            return None
        raise executable.error(result, arguments)


def program_for(
    algorithm: Algorithm, schedule: Schedule, device: Device | None
) -> Program | DeviceProgram:
    if device is None:
        return Program(algorithm, schedule)
    return DeviceProgram(algorithm, schedule, device)
