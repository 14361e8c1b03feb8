"""A call on a GPU: bring its arrays there, run the code that suits them, and give the results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecdsl.jit import outputs
from vecdsl.jit.arguments import Array, Resident
from vecdsl.jit.executable import DeviceExecutable
from vecdsl.jit.shortcuts import Shortcuts
from vecdsl.jit.variants import Executables, layouts_of
from vecdsl.lang.stages import Algorithm
from vecdsl.runtime.device_array import DeviceArray
from vecdsl.runtime.device_calls import Operand
from vecdsl.runtime.devices import Device
from vecdsl.runtime.views import View
from vecdsl.schedule import Schedule


class DeviceProgram:
    """As `Program`. Results stay on the device if an argument was there already."""

    def __init__(self, algorithm: Algorithm, schedule: Schedule, device: Device) -> None:
        self.algorithm, self._device = algorithm, device
        self.executable = Executables(
            algorithm, lambda variant: DeviceExecutable(variant, schedule, device)
        )

    def run(self, arguments: tuple[Resident, ...], out: Any, shortcuts: Shortcuts) -> Any:
        given = (
            () if out is None else outputs.device_destinations(out, self.algorithm, self._device)
        )
        written = [each for each in given if isinstance(each, View)]
        inputs = [self._operand(each, written) for each in arguments]
        layouts = layouts_of(
            self.algorithm, inputs, [each if isinstance(each, View) else None for each in given]
        )
        executable = self.executable(inputs, layouts)
        views = self._results(executable, inputs, given)
        stays = any(isinstance(each, View) and self._holds(each) for each in arguments)
        if stays:
            self.executable.add_shortcut(shortcuts, executable.entry(layouts), inputs, layouts)
        if out is None:
            results = tuple(map(DeviceArray if stays else View.downloaded, views))
            return results if self.algorithm.returns_tuple else results[0]
        for destination, view in zip(given, views, strict=True):
            if isinstance(destination, np.ndarray):
                np.copyto(destination, view.downloaded())
        return out

    def _holds(self, view: View) -> bool:
        return view.device == self._device

    def _operand(self, value: Resident, written: Sequence[View]) -> Operand:
        """`value`, as code may read it while it writes to `written`."""
        if isinstance(value, View):
            if self._holds(value) and value.is_aligned:
                return value.copied() if any(map(value.may_overlap, written)) else value
            value = value.downloaded()
        return View.uploaded(self._device, value) if isinstance(value, np.ndarray) else value

    def _results(
        self, executable: DeviceExecutable, inputs: Sequence[Operand], given: Sequence[Array | View]
    ) -> list[View]:
        """The results, in those of `given` that are on the device, and else in new memory."""
        geometries = executable.code.results(inputs, executable.outputs)
        if isinstance(geometries, int):
            raise executable.error(geometries, inputs)
        if given:
            outputs.check_shapes(given, [each.shape for each in geometries])
        views = [
            each if isinstance(each, View) else View.empty(self._device, where)
            for each, where in zip(given or geometries, geometries, strict=True)
        ]
        if status := executable.code.run(inputs, views):
            raise executable.error(status, inputs)
        return views
