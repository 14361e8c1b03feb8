"""One node of a graph: its program as native code reads it, and the code compiled for it so far.

A node compiles for the sizes of its first call, exactly. A size that is seen to vary becomes a
run-time value in the next code. So static sizes are always constants, with no need to name them.
"""

import ctypes
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from vecdsl.errors import Error, ShapeError, located
from vecdsl.jit.arguments import Example
from vecdsl.jit.executable import Executable, Loaded
from vecdsl.jit.variants import extents_of, layouts_of, variant_of, with_large_ints
from vecdsl.lang.dtypes import DType
from vecdsl.lang.expr import Expr
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import Algorithm, ArrayParameter, ScalarParameter
from vecdsl.lang.tracing.signature import Spec, known_sizes
from vecdsl.lower.llvm.abi import ARRAY, RUN_SYMBOL, SHAPES_SYMBOL
from vecdsl.runtime import native
from vecdsl.tf.native import ffi
from vecdsl.tf.native.records import CODE, NODE, SLOT, Refusal, mirror
from vecdsl.tf.program import KEPT, Program

_Array, _Code, _Node, _Slot = map(mirror, (ARRAY, CODE, NODE, SLOT))

Sizes: TypeAlias = frozenset[tuple[Expr, int]]
_E = TypeVar("_E", bound=Loaded)


class Outline:
    """A program's `NODE` with no code, its `SLOT`s, and each constant's data and shape."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.constants = [
            (each.data, np.array(each.data.shape, np.int64)) for each in program.algorithm.constants
        ]
        slots = self._describe_slots()
        word = len(slots) * len(ARRAY.fields)
        for slot in slots:
            slot.word, word = word, word + 2 * slot.rank
        self.slots = (_Slot * len(slots))(*slots)
        self.record = _Node(
            inputs=len(program.inputs),
            first_output=len(slots) - len(program.results),
            slot_count=len(slots),
            batch_rank=program.batch_rank,
            frame_words=word + sum(len(result.shape) for result in program.results),
            slots=ctypes.addressof(self.slots),
        )

    def refusals(self) -> dict[int, str]:
        """The message of each `Refusal` that no code could have avoided."""
        name = self._program.algorithm.name
        return {
            Refusal.SIGNATURE: f"these are not the tensors of the kernel {self._usage()}.",
            Refusal.BATCH: f"the vectorized axes of the inputs of {name!r} do not match.",
            Refusal.NO_ROOM: f"cannot allocate the results of {name!r}.",
        }

    def _describe_slots(self) -> list[ctypes.Structure]:
        batch_rank = self._program.batch_rank
        inputs = [
            _slot(each.dtype, len(each.shape), batch_rank)
            if isinstance(each, ArrayParameter)
            else _slot(each.value.dtype, 0, is_number=True)
            for each in self._program.inputs
        ]
        constants = [
            _slot(array.dtype, array.ndim, data=array.ctypes.data, shape=shape.ctypes.data)
            for array, shape in self.constants
        ]
        outputs = [_slot(dtype, len(shape), batch_rank) for dtype, shape in self._program.results]
        return inputs + constants + outputs

    def _usage(self) -> str:
        """As `dense(float32 of rank 2, float32 of rank 1) -> float32 of rank 2`."""
        parts = [f"{tf.as_dtype(slot.tf_type).name} of rank {slot.rank}" for slot in self.slots]
        inputs, outputs = parts[: self.record.inputs], parts[self.record.first_output :]
        return f"{self._program.algorithm.name}({', '.join(inputs)}) -> {', '.join(outputs)}"


class Node(Outline, ABC, Generic[_E]):
    """`publish(address, word)` stores a word for threads that read it with no lock."""

    def __init__(self, program: Program, publish: Callable[[int, int], None]) -> None:
        super().__init__(program)
        self._publish = publish
        self._exact: Mapping[Expr, int] | None = None
        self._code: dict[_E, ctypes.Structure] = {}

    def consult(self, arrays: int, code: int | None, status: int) -> None:
        """Add the code that a call misses, or raise the error that its status stands for."""
        name = self._program.algorithm.name
        if status == Refusal.MISSING:
            return self._compile(arrays)
        if message := self.refusals().get(status):
            raise (MemoryError if status == Refusal.NO_ROOM else ShapeError)(message)
        for executable, record in tuple(self._code.items()):
            if ctypes.addressof(record) == code:
                raise executable.error(status, self._examples(arrays))
        raise Error(f"a bug in vecdsl: the code of {name!r} refused its own arguments.")

    @abstractmethod
    def _executable(self, algorithm: Algorithm, sizes: Sizes, data: Sequence[int]) -> _E:
        """Code for these sizes, and for input arrays at the addresses `data`."""

    @abstractmethod
    def _record(self, executable: _E, shapes: int, run: int) -> ctypes.Structure:
        """A struct that starts as a `CODE` does."""

    def _compile(self, arrays: int) -> None:
        algorithm, examples = self._program.algorithm, self._examples(arrays)
        given = zip(self._program.inputs, self._arrays(arrays), strict=True)
        data = [array.data for each, array in given if isinstance(each, ArrayParameter)]
        # Code for exact sizes is only ever made for sizes that meet the requirements.
        sizes = known_sizes(algorithm.parameters, examples)
        for requirement in algorithm.requirements:
            if value_of(requirement.condition, sizes) is False:
                raise ShapeError(located(requirement.message, requirement.line))
        with native.LOCK:
            exact = extents_of(algorithm, examples)
            if self._exact is not None:
                exact = dict(exact.items() & self._exact.items())
            algorithm, fixed = with_large_ints(algorithm, examples)
            executable = self._executable(algorithm, frozenset((exact | fixed).items()), data)
            self._exact = exact
            if executable not in self._code:
                self._append(executable)

    def _append(self, executable: _E) -> None:
        entries = map(executable.library.address, (SHAPES_SYMBOL, RUN_SYMBOL))
        record = self._record(executable, *entries)
        last = next(reversed(self._code.values()), None)
        self._code[executable] = record
        owner, link = (self.record, _Node.code) if last is None else (last, _Code.next)
        self._publish(ctypes.addressof(owner) + link.offset, ctypes.addressof(record))

    def _arrays(self, address: int) -> list[ctypes.Structure]:
        return list((_Array * len(self._program.inputs)).from_address(address))

    def _examples(self, address: int) -> list[Example]:
        """The call's arguments, with a `Spec` for each array."""
        arrays = iter(self._arrays(address))
        found: list[Example] = []
        for parameter in self._program.algorithm.parameters:
            if isinstance(parameter, ArrayParameter):
                shape = (ctypes.c_int64 * len(parameter.shape)).from_address(next(arrays).shape)
                found.append(Spec(tuple(shape), parameter.dtype))
            elif isinstance(parameter, ScalarParameter):
                scalar = np.ctypeslib.as_ctypes_type(parameter.value.dtype)
                found.append(scalar.from_address(next(arrays).data).value)
            else:
                found.append(None)
        return found


class CpuNode(Node[Executable]):
    def _executable(self, algorithm: Algorithm, sizes: Sizes, data: Sequence[int]) -> Executable:
        return _executable(self._program, algorithm, sizes)

    def _record(self, executable: Executable, shapes: int, run: int) -> ctypes.Structure:
        positions = {each.name: at for at, each in enumerate(self._program.inputs)}
        donor = positions[executable.overwritable] if executable.overwritable else -1
        return _Code(shapes, run, donor)


def _slot(dtype: DType, rank: int, batch_rank: int = 0, **others: int) -> ctypes.Structure:
    return _Slot(
        tf_type=tf.as_dtype(dtype).as_datatype_enum,
        xla_type=ffi.ELEMENT_TYPES[dtype.name],
        itemsize=dtype.itemsize,
        rank=batch_rank + rank,
        batch_rank=batch_rank,
        **others,
    )


@functools.lru_cache(KEPT)
def _executable(program: Program, algorithm: Algorithm, sizes: Sizes) -> Executable:
    """Nodes with the same program and sizes share their code."""
    dense = layouts_of(algorithm, [None] * len(algorithm.parameters))
    return Executable(variant_of(algorithm, dict(sizes), dense), program.schedules["cpu"].forward)
