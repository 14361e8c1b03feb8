"""What a compiled kernel takes and gives, and the table that tells the native entry so.

The table is a TABLE followed by one SLOT for each parameter, constant and output. It also lays
out a call's frame, in 8-byte words:

    the `abi.ARRAY`s | each slot's STORAGE, then its extents and strides | the outputs' extents
"""

import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vecdsl.lang.dtypes import DType
from vecdsl.lower.llvm.abi import ARRAY, I64, POINTER, Struct
from vecdsl.lower.variant import Layout


@dataclass(frozen=True)
class ArraySlot:
    """With a `layout`, it takes only arrays for which that is what `arrays.layout_of` gives."""

    dtype: DType
    rank: int
    layout: Layout | None = None
    most_elements: int | None = None


Slot: TypeAlias = ArraySlot | type[int] | type[float] | type[bool] | None


@dataclass(frozen=True)
class Signature:
    """Without `returns_tuple` there is exactly one output."""

    parameters: tuple[Slot, ...]
    outputs: tuple[ArraySlot, ...]
    returns_tuple: bool


TABLE = Struct(
    {
        "shapes": POINTER,
        "run": POINTER,
        "runtime": POINTER,
        "parameters": I64,
        "inputs": I64,  # parameters and constants
        "outputs": I64,
        "returns_tuple": I64,
        "extents_word": I64,
        "frame_words": I64,
    }
)
SLOT = Struct(
    {
        "type": POINTER,  # the argument's exact Python type
        "dtype": POINTER,  # null unless it is an array
        "itemsize": I64,
        "rank": I64,
        "layout": I64,
        "most_elements": I64,
        "constant": POINTER,
        "argument": I64,  # which `abi.ARRAY` describes it
        "storage_word": I64,
    }
)
# A slot's layout is one of these, or UNIT_AXIS plus the number of that axis.
ANY_LAYOUT, DENSE_LAYOUT, NO_UNIT_AXIS, UNIT_AXIS = range(4)

# `low` up to `high` holds every byte of an array; they are both 0 if there is none.
STORAGE = Struct({"low": I64, "high": I64, "scalar": I64})


def table(
    signature: Signature, constants: tuple[NDArray[Any], ...], shapes: int, run: int, runtime: int
) -> NDArray[np.uint64]:
    """The table for these addresses. It borrows the constants and the signature's dtypes."""
    slots: list[tuple[Slot, int]] = [(slot, 0) for slot in signature.parameters]
    slots += [(ArraySlot(array.dtype, array.ndim), id(array)) for array in constants]
    slots += [(slot, 0) for slot in signature.outputs]
    words: list[int] = []
    argument, frame_words = 0, len(slots) * len(ARRAY.fields)
    for slot, constant in slots:
        fields = _description(slot)
        words += _pack(
            SLOT, **fields, constant=constant, argument=argument, storage_word=frame_words
        )
        argument += slot is not None
        frame_words += len(STORAGE.fields) + 2 * fields["rank"]
    header = _pack(
        TABLE,
        shapes=shapes,
        run=run,
        runtime=runtime,
        parameters=len(signature.parameters),
        inputs=len(signature.parameters) + len(constants),
        outputs=len(signature.outputs),
        returns_tuple=signature.returns_tuple,
        extents_word=frame_words,
        frame_words=frame_words + sum(slot.rank for slot in signature.outputs),
    )
    return np.array(header + words, np.uint64)


def _description(slot: Slot) -> dict[str, int]:
    if isinstance(slot, ArraySlot):
        return {
            "type": id(np.ndarray),
            "dtype": id(slot.dtype),
            "itemsize": slot.dtype.itemsize,
            "rank": slot.rank,
            "layout": _layout_number(slot.layout),
            "most_elements": sys.maxsize if slot.most_elements is None else slot.most_elements,
        }
    unused = dict.fromkeys(("dtype", "itemsize", "rank", "layout", "most_elements"), 0)
    return {"type": id(slot or type(None)), **unused}


def _layout_number(layout: Layout | None) -> int:
    if layout is None:
        return ANY_LAYOUT
    if layout.dense:
        return DENSE_LAYOUT
    return NO_UNIT_AXIS if layout.unit_axis is None else UNIT_AXIS + layout.unit_axis


def _pack(struct: Struct, **values: int) -> list[int]:
    return [values[name] for name in struct.fields]
