"""A kernel made ready to be timed: compiled, with its arguments where it runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecdsl.errors import DefinitionError, located
from vecdsl.jit.arguments import cleaned
from vecdsl.jit.compiled import Compiled
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.records.using import tuned_shapes
from vecdsl.jit.targets import device_for, views_among
from vecdsl.jit.timing import Stopwatch
from vecdsl.lang.tracing.signature import known_sizes
from vecdsl.profiling.result import Profile
from vecdsl.profiling.roofline import roofline_for
from vecdsl.profiling.work import work_of
from vecdsl.runtime.device_array import DeviceArray
from vecdsl.runtime.views import View

ROUNDS, SECONDS = 3, 0.2


class Subject:
    """`run` is the call that `watch` times."""

    def __init__(
        self, kernel: Kernel | Compiled, arguments: tuple[Any, ...], constants: Mapping[str, Any]
    ) -> None:
        if isinstance(kernel, Kernel):
            arguments, constants = kernel._definition.bind(arguments, dict(constants))
            kernel, constants = kernel.compile(*arguments, **constants), {}
        elif not isinstance(kernel, Compiled):
            message = f"expected a kernel, not {kernel!r:.60}. Decorate it with @vd.kernel."
            raise DefinitionError(located(message))
        self.compiled, self.arguments = kernel, kernel._conforming(arguments, constants)
        algorithm, _, _, self.target = kernel._contents
        device = device_for(self.target, views_among(self.arguments))

        def placed(value: Any) -> Any:
            if device is None or not isinstance(value, np.ndarray | View):
                return value
            if isinstance(value, np.ndarray) or value.device is not device:
                value = View.uploaded(device, np.asarray(cleaned([value])[0], order="C"))
            return DeviceArray(value)

        self._name, self._placed = algorithm.name, tuple(map(placed, self.arguments))
        self.run()
        self._work = work_of(algorithm, known_sizes(algorithm.parameters, self.arguments))
        self.watch = Stopwatch(self.run, device)

    @property
    def is_tuned(self) -> bool:
        # Asking for the record lowers the kernel again, and most kernels have none.
        return bool(tuned_shapes(self.compiled._contents.algorithm) and self.compiled.record)

    def run(self) -> Any:
        return self.compiled(*self._placed)

    def profile(self, seconds: float, shares: Mapping[str, float]) -> Profile:
        stages = {name: share * seconds for name, share in shares.items()}
        moved, flops, _ = self._work
        roofline = roofline_for(self._work, seconds) if self.target == "cpu" else None
        return Profile(self._name, self.target, seconds, stages, moved, flops, roofline)
