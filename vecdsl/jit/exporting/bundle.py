"""One object that holds kernels' code and constants, and the code that calls them."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from vecdsl.errors import ScheduleError, TargetError, located
from vecdsl.jit.compiler import translated
from vecdsl.jit.executable import slot_of
from vecdsl.jit.variants import with_large_ints
from vecdsl.lang.dtypes import INT64, limits
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import ENTRY, I8, I32, POINTER, RUN_SYMBOL, SHAPES_SYMBOL, Status
from vecdsl.lower.llvm.codegen import object_code
from vecdsl.lower.variant import Variant
from vecdsl.runtime import native
from vecdsl.runtime.routine import Routine, constant
from vecdsl.schedule import Schedule
from vecdsl.target import MACHINES, Machine, current


class Member(NamedTuple):
    """One variant's two functions, and the message of each status from `FIRST_FAILURE` on."""

    variant: Variant
    shapes: ir.Function
    run: ir.Function
    failures: tuple[str, ...]


def machine_named(name: str | None) -> Machine:
    """Without a name it is the one that calls compile for."""
    if name is None:
        return current()
    if not isinstance(name, str) or name not in MACHINES:
        known = ", ".join(map(repr, MACHINES))
        way_out = f"Leave it out for this machine, or choose from: {known}"
        raise TargetError(located(f"there is no machine {name!r:.60}.\n  {way_out}"))
    return MACHINES[name]


class Bundle:
    """Write the callers into `module`. It declares the functions of each `Member`."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.module = machine, ir.Module("exported")
        self._sources: list[tuple[str, Member]] = []
        self._arrays: dict[bytes, ir.Value] = {}

    def add(self, variant: Variant, schedule: Schedule) -> list[Member]:
        """The code for `variant`, to be tried in order until one does not report a mismatch.

        The second is for ints too large to be sizes, such as seeds, if the algorithm can take any.
        """
        members, algorithm = [self._member(variant, schedule)], variant.algorithm
        large = [limits(INT64)[1] if slot_of(p) is int else None for p in algorithm.parameters]
        widened, _ = with_large_ints(algorithm, large)
        if widened.parameters != algorithm.parameters:
            # Less can be proved of a scalar than of a size, so the schedule may hold only for one.
            with suppress(ScheduleError):
                members.append(self._member(replace(variant, algorithm=widened), schedule))
        return members

    def array(self, array: NDArray[Any]) -> ir.Value:
        """The address of a read-only, C-contiguous copy."""
        data = array.tobytes()
        if data not in self._arrays:
            value = ir.ArrayType(I8, len(data))(bytearray(data))
            variable = constant(self.module, self.module.get_unique_name("array"), value)
            variable.type, variable.align = POINTER, CACHE_LINE
            self._arrays[data] = variable
        return self._arrays[data]

    def text(self, text: str) -> ir.Value:
        """The address of a C string in UTF-8, whatever `text` holds."""
        data = text.replace("\0", "\\0").encode(errors="backslashreplace")
        return self.array(np.frombuffer(data + b"\0", np.uint8))

    def define_messages(self, name: str, messages: Mapping[int, str]) -> ir.Function:
        """char *name(int32 status)"""
        b = Routine(self.module, self.module.get_unique_name(name), POINTER, [I32], exported=True)
        for status, message in messages.items():
            b.return_if(b.test(b.parameters[0], "==", status), self.text(message))
        b.ret(self.text("this is not one of the kernel's statuses."))
        return b.function

    def object_code(self, public: Collection[str]) -> bytes:
        """An ELF object that defines the names in `public`, and otherwise only weak ones."""
        with native.LOCK, llvm.create_context() as context:
            layout = _data_layout(self.machine)
            with _parsed(str(self.module), layout, context) as whole:
                for source, member in self._sources:
                    part = _parsed(source, layout, context)
                    for name, declared in (SHAPES_SYMBOL, member.shapes), (RUN_SYMBOL, member.run):
                        function = part.get_function(name)
                        function.name = declared.name
                        # Inlined arithmetic could move past the caller's change of float mode.
                        function.add_function_attribute("noinline")
                    whole.link_in(part)
                for each in (*whole.functions, *whole.global_variables):
                    is_strong = each.linkage == llvm.Linkage.external and not each.is_declaration
                    if is_strong and each.name not in public:
                        each.linkage = "internal"
                return object_code(str(whole), self.machine)

    def _member(self, variant: Variant, schedule: Schedule) -> Member:
        translation, algorithm = translated(variant, schedule, self.machine)[0], variant.algorithm
        failures = [located(each.message, each.line) for each in algorithm.requirements]
        for each in translation.failures:
            failures.append(located(each.message, algorithm.by_name[each.stage].line))
        shapes, run = (
            ir.Function(self.module, ENTRY, f"kernel.{len(self._sources)}.{name}")
            for name in ("shapes", "run")
        )
        member = Member(variant, shapes, run, tuple(failures))
        self._sources.append((translation.sources.llvm, member))
        return member


def status_messages(failures: Collection[str]) -> dict[int, str]:
    """What each status that kernels' own code gives means."""
    return {
        Status.MISMATCH: "an input's shape or an int is not one that the kernel was exported for.",
        Status.WRONG_OUTPUT: "an output does not have the result's shape.",
        Status.NO_MEMORY: "cannot allocate the kernel's temporaries.",
        **dict(enumerate(failures, Status.FIRST_FAILURE)),
    }


def _data_layout(machine: Machine) -> str:
    llvm.initialize_all_targets()
    target = llvm.Target.from_triple(machine.triple)
    with target.create_target_machine() as made, made.target_data as layout:
        return str(layout)


def _parsed(source: str, layout: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    """The parser fixes each alignment that the text leaves out, so it needs the real layout."""
    line = f'target datalayout = "{layout}"'
    source = re.sub(r'^target datalayout = ""', line, source, count=1, flags=re.MULTILINE)
    return llvm.parse_assembly(source, context)
