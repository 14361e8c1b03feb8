"""One variant's code, loaded, and what each of its statuses means."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from vecdsl.analysis.overwriting import overwritable
from vecdsl.errors import BoundsError, Error, ShapeError, located
from vecdsl.forking import cached_property
from vecdsl.jit.arguments import Example
from vecdsl.jit.compiler import Code, code_for
from vecdsl.jit.outputs import dtypes_of
from vecdsl.jit.variants import Layouts
from vecdsl.lang.dtypes import BOOL, INT64
from vecdsl.lang.stages import Algorithm, ArrayParameter, Parameter, ScalarParameter
from vecdsl.lower.llvm.abi import Status
from vecdsl.lower.variant import Variant
from vecdsl.runtime.cuda.card import Card
from vecdsl.runtime.device_calls import DeviceCode
from vecdsl.runtime.device_entry import DeviceEntry
from vecdsl.runtime.devices import Device
from vecdsl.runtime.entry import Entry, bind
from vecdsl.runtime.native import kernel_library
from vecdsl.runtime.signature import ArraySlot, Signature, Slot
from vecdsl.schedule import Schedule
from vecdsl.target import current

_KEPT_ENTRIES = 32


class Loaded:
    """`entry(layouts)` takes only arrays with exactly those layouts.

    The code itself may take others, but a call with those could have faster code. On a CPU,
    `entry(layouts, most)` also takes no argument with over `most` elements.
    """

    entry: Callable[..., Entry]

    def __init__(self, variant: Variant, code: Code) -> None:
        self.variant, self._failures = variant, code.failures
        self.library = kernel_library(code.elf)
        self._constants = tuple(constant.data for constant in variant.algorithm.constants)

    def error(self, status: int, arguments: Sequence[Example]) -> Exception:
        """What to raise for a call that ended in `status`."""
        algorithm = self.variant.algorithm
        called = f"\n  The call was {described(algorithm, arguments)}"
        if status == Status.NO_MEMORY:
            return MemoryError(located(f"cannot allocate the kernel's temporaries.{called}"))
        number = status - Status.FIRST_FAILURE
        if number < 0:
            return Error(located(f"a bug in vecdsl: the code refused its own arguments.{called}"))
        if number < len(algorithm.requirements):
            requirement = algorithm.requirements[number]
            return ShapeError(located(requirement.message, requirement.line))
        stage, message = self._failures[number - len(algorithm.requirements)]
        return BoundsError(located(message + called, algorithm.by_name[stage].line or None))


class Executable(Loaded):
    def __init__(self, variant: Variant, schedule: Schedule, code: Code | None = None) -> None:
        super().__init__(variant, code or code_for(variant, schedule, current()))
        library, constants = self.library, self._constants
        self.entry = functools.lru_cache(_KEPT_ENTRIES)(
            lambda layouts, most=None: bind(
                library, _signature(variant.algorithm, layouts, most), constants
            )
        )

    @cached_property
    def overwritable(self) -> str | None:
        """The input, if any, in whose very place this code can write its result."""
        return None if self._failures else overwritable(self.variant.specialized())


class DeviceExecutable(Loaded):
    def __init__(self, variant: Variant, schedule: Schedule, device: Device) -> None:
        made = code_for(variant, schedule, current(), device.gpu, not isinstance(device, Card))
        super().__init__(variant, made)
        code = DeviceCode(self.library, device, made.cuda_source, made.functions, self._constants)
        self.code, self.outputs = code, _outputs(variant.algorithm)
        self.entry = functools.lru_cache(_KEPT_ENTRIES)(
            lambda layouts: DeviceEntry(code, _signature(variant.algorithm, layouts))
        )


def slot_of(parameter: Parameter) -> Slot:
    if isinstance(parameter, ArrayParameter):
        return ArraySlot(parameter.dtype, len(parameter.shape))
    if isinstance(parameter, ScalarParameter):
        return {BOOL: bool, INT64: int}.get(parameter.value.dtype, float)
    return None


def described(algorithm: Algorithm, arguments: Sequence[Example]) -> str:
    """A call, as `take(table=float32[5], n=3)`."""
    parts = [
        f"{parameter.name}={value.dtype}{list(value.shape)}"  # type: ignore[union-attr]
        if isinstance(parameter, ArrayParameter)
        else f"{parameter.name}={value}"
        for parameter, value in zip(algorithm.parameters, arguments, strict=True)
    ]
    return f"{algorithm.name}({', '.join(parts)})"


def _outputs(algorithm: Algorithm) -> tuple[ArraySlot, ...]:
    ranks = [len(algorithm.by_name[output.stage].axes) for output in algorithm.outputs]
    return tuple(map(ArraySlot, dtypes_of(algorithm), ranks))


def _signature(algorithm: Algorithm, layouts: Layouts, most: int | None = None) -> Signature:
    parameters = tuple(
        replace(slot, layout=layout, most_elements=most) if isinstance(slot, ArraySlot) else slot
        for slot, layout in zip(map(slot_of, algorithm.parameters), layouts, strict=False)
    )
    outputs = zip(_outputs(algorithm), layouts[len(parameters) :], strict=True)
    placed = tuple(replace(slot, layout=layout) for slot, layout in outputs)
    return Signature(parameters, placed, algorithm.returns_tuple)
