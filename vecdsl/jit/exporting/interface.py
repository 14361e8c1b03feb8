"""The C interface of an exported kernel, which its header and its entry points both follow.

    int32 NAME_shapes(each input's shape or value, each output's shape)
    int32 NAME_run(each input's data and shape or value, each output's data and shape, threads)
    char *NAME_message(int32 status)
    threads *NAME_threads_new(int64 count)
    void NAME_threads_free(threads *)

No function has the bare name, which could be a keyword or a function of the C library.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from vecdsl.errors import DefinitionError, located
from vecdsl.lang.dtypes import DType
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import ArrayParameter, ScalarParameter
from vecdsl.lower import arguments
from vecdsl.lower.variant import Variant

# Programs are compiled against the interface. Any change to it or to a status needs a new version.
VERSION = 1
FUNCTIONS = ("shapes", "run", "message", "threads_new", "threads_free")

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class Refusal(IntEnum):
    """Statuses of the entry points' own, beside those of `abi.Status`. Nothing was written."""

    BAD_SHAPE = -1
    BAD_POINTER = -2
    OVERLAP = -3


@dataclass(frozen=True)
class Operand:
    """An input or an output. `name` is a C identifier, and None is a run-time extent."""

    name: str
    role: Literal["number", "input", "output"]
    dtype: DType
    shape: tuple[Any, ...] = ()


class Parameter(NamedTuple):
    """One parameter of a C function."""

    operand: Operand
    part: Literal["value", "data", "shape"]


@dataclass(frozen=True)
class Interface:
    name: str
    operands: tuple[Operand, ...]

    def symbol(self, function: str) -> str:
        return f"{self.name}_{function}"

    def parameters(self, with_data: bool) -> list[Parameter]:
        """Those of `run` but for its threads, or without the data those of `shapes`."""
        found = []
        for operand in self.operands:
            if operand.role == "number":
                found.append(Parameter(operand, "value"))
            elif with_data:
                found.append(Parameter(operand, "data"))
            if operand.shape:
                found.append(Parameter(operand, "shape"))
        return found


def interface_of(variant: Variant, name: str) -> Interface:
    """No text of the user's gets into it, except for plain identifiers."""
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        way_out = "Pass name= with an ASCII letter, followed by letters, digits and underscores."
        raise DefinitionError(located(f"{name!r:.60} cannot name C functions.\n  {way_out}"))
    algorithm, operands = variant.algorithm, dict[str, Operand]()

    def add(wish: str, role: Any, dtype: DType, shape: tuple[Any, ...] = ()) -> None:
        chosen = wish if _IDENTIFIER.fullmatch(wish) else f"input{len(operands)}"
        while chosen in operands:
            chosen += "x"
        extents = tuple(value_of(extent, variant.sizes) for extent in shape)
        operands[chosen] = Operand(chosen, role, dtype, extents)

    for each in algorithm.parameters:
        if isinstance(each, ArrayParameter):
            add(each.name, "input", each.dtype, each.shape)
        elif isinstance(each, ScalarParameter):
            add(each.name, "number", each.value.dtype)
    for at, output in enumerate(arguments.outputs(algorithm, variant)):
        add(f"out{at}" if algorithm.returns_tuple else "out", "output", output.dtype, output.shape)
    return Interface(name, tuple(operands.values()))
