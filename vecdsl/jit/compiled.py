"""A kernel compiled for given types and shapes, which needs no Python source."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vecdsl.errors import (
    DefinitionError,
    ShapeError,
    TargetError,
    concise,
    concise_methods,
    drop_frames,
    located,
)
from vecdsl.jit import saving
from vecdsl.jit.arguments import Example, Resident, cleaned, resident
from vecdsl.jit.executable import slot_of
from vecdsl.jit.exporting.files import export
from vecdsl.jit.lowered import Lowered
from vecdsl.jit.program import program_for
from vecdsl.jit.records.record import Record
from vecdsl.jit.shortcuts import Shortcuts
from vecdsl.jit.targets import device_for, gpu_for, views_among
from vecdsl.jit.variants import exact_variant, layouts_of
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import ArrayParameter, Parameter
from vecdsl.lang.tracing.signature import Spec
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.runtime.cuda.nvrtc import Resources
from vecdsl.runtime.views import View
from vecdsl.schedule import Schedule
from vecdsl.showing import Shown


@concise_methods
class Compiled(Shown):
    """What `Kernel.compile` and `vd.load` give. Call it with every positional argument.

    The target, types, ranks, constants and the extents that were given are fixed. Strides are not.
    """

    def __init__(
        self, contents: saving.Contents, examples: Sequence[Example] | None = None
    ) -> None:
        algorithm, schedule, _, target = self._contents = contents
        if examples is None:
            examples = [
                Spec(self._shape(each), each.dtype) if isinstance(each, ArrayParameter) else None
                for each in algorithm.parameters
            ]
        self._program_on = functools.cache(lambda device: program_for(algorithm, schedule, device))
        self._shortcuts = Shortcuts()
        variant, views = exact_variant(algorithm, examples), views_among(examples)
        self._variant, gpu = variant, gpu_for(target, views)
        self._lowered = functools.cache(lambda: Lowered(variant, schedule, gpu, target))
        try:
            device = device_for(target, views)
        except TargetError:
            # With no GPU it can still be checked, shown and saved. A call says what is missing.
            self._lowered()
        else:
            self._program_on(device).executable(examples, layouts_of(algorithm, examples))

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if not keywords:
            for entry in self._shortcuts.entries:
                result = entry(arguments, out)
                if type(result) is not int:
                    return result
        try:
            return self._dispatch(self._conforming(arguments, keywords), out)
        except Exception as error:
            drop_frames(error)
            raise

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `vd.load` opens on any machine. It holds no code."""
        Path(path).write_bytes(saving.dumps(self._contents))

    def export(
        self, path: str | os.PathLike[str], *, name: str | None = None, machine: str | None = None
    ) -> None:
        """Write an object file (.o) or a shared library (.so), and a C header (.h) beside it.

        `name` starts the name of each C function, and is the kernel's by default. `machine` is
        "avx512", "avx2" or "neon", and by default the code is for this very CPU.
        """
        if (target := self._contents.target) != "cpu":
            cause = f"only code for a CPU can be exported, and this kernel is for {target!r}"
            raise TargetError(located(f'{cause}.\n  Compile `kernel.on("cpu")`.'))
        export(self._variant, self._contents.schedule, path, name, machine)

    @property
    def schedule(self) -> Schedule:
        """The complete schedule, with the automatic choices."""
        return self._lowered().schedule

    @property
    def record(self) -> Record | None:
        """The tuning record that the schedule comes from, if it comes from one."""
        return self._lowered().record

    @property
    def explanation(self) -> str:
        """A line for each choice of the automatic schedule, or the tuning record that made them."""
        return self._lowered().explanation

    @property
    def loops(self) -> str:
        """The loop nest, for people."""
        return self._lowered().loops

    @property
    def source(self) -> str:
        """LLVM IR, or CUDA C for a GPU."""
        return self._lowered().source

    @property
    def assembly(self) -> str:
        """The machine code as text, or PTX for a GPU."""
        return self._lowered().assembly

    @property
    def resources(self) -> tuple[Resources, ...]:
        """The registers and memory of each CUDA function, by NVRTC's report. A CPU has none."""
        return self._lowered().resources

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickled, (saving.dumps(self._contents),)

    def __repr__(self) -> str:
        return f"<compiled kernel {self._usage()}>"

    def _dispatch(self, arguments: tuple[Resident, ...], out: Any) -> Any:
        result = self._shortcuts.attempt(arguments, out)
        if result is not None:
            return result
        device = device_for(self._contents.target, views_among(arguments, out))
        return self._program_on(device).run(arguments, out, self._shortcuts)

    def _conforming(
        self, values: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> tuple[Resident, ...]:
        parameters = self._contents.algorithm.parameters
        if keywords:
            cause = "its arguments are positional, and its constants were fixed by `compile`"
            raise DefinitionError(self._refusal(cause))
        if len(values) != len(parameters):
            cause = f"it takes {len(parameters)} arguments, not {len(values)}"
            raise DefinitionError(self._refusal(cause))
        if any(isinstance(value, Tensor) for value in values):
            cause = "only a kernel that has its source can become part of another"
            raise DefinitionError(self._refusal(cause))
        clean = cleaned(values) if self._contents.target == "cpu" else resident(values)
        return tuple(map(self._conformed, parameters, clean))

    def _conformed(self, parameter: Parameter, value: Resident) -> Resident:
        if not isinstance(value, np.ndarray | View):
            slot, found = slot_of(parameter), _python_type(type(value))
            if slot is float and isinstance(value, int):
                return float(value)
            if type(value) is (slot or type(None)):
                return value
        elif not isinstance(parameter, ArrayParameter) or value.dtype != parameter.dtype:
            found = f"an array of {value.dtype}"
        else:
            shape = self._shape(parameter)
            pairs = zip(shape, value.shape, strict=False)
            if len(shape) == value.ndim and all(fixed in (None, n) for fixed, n in pairs):
                return value
            way_out = "Compile it with None in a vd.Spec for each size that varies."
            cause = f"{parameter.name!r} has shape {value.shape}"
            raise ShapeError(f"{self._refusal(cause)}\n  {way_out}")
        raise DefinitionError(self._refusal(f"{parameter.name!r} is {found}"))

    def _shape(self, parameter: ArrayParameter) -> list[Any]:
        return [value_of(extent, self._contents.extents) for extent in parameter.shape]

    def _usage(self) -> str:
        parts = [
            f"{each.name}: {each.dtype}{self._shape(each)}"
            if isinstance(each, ArrayParameter)
            else f"{each.name}: {getattr(slot_of(each), '__name__', None)}"
            for each in self._contents.algorithm.parameters
        ]
        return f"{self._contents.algorithm.name}({', '.join(parts)})"

    def _refusal(self, cause: str) -> str:
        return located(f"cannot call the compiled kernel {self._usage()}: {cause}.")


@concise
def load(path: str | os.PathLike[str]) -> Compiled:
    """The kernel that `save` wrote. A damaged or newer file raises `FormatError`."""
    return Compiled(saving.loads(Path(path).read_bytes(), repr(os.fspath(path))))


def unpickled(data: bytes) -> Compiled:
    """Pickles refer to this function by its name."""
    return Compiled(saving.loads(data, "the pickled kernel"))


def _python_type(kind: type) -> str:
    return "None" if kind is type(None) else f"a Python {kind.__name__}"
