"""A kernel's array arguments as compiled code sees them: their order, shapes and strides."""

from collections.abc import Sequence
from dataclasses import dataclass

from vecdsl.lang.build import less, product
from vecdsl.lang.dtypes import INT64, DType
from vecdsl.lang.expr import ONE, Expr, const, node
from vecdsl.lang.stages import Algorithm, ArrayParameter, NoneParameter
from vecdsl.lower.flatten import dense_strides
from vecdsl.lower.statements import Buffer
from vecdsl.lower.variant import DENSE, Layout, Variant


@dataclass(frozen=True)
class Array:
    """The argument at `position`, counted as in `vecdsl.lower.llvm.abi`."""

    position: int
    buffer: Buffer
    dtype: DType
    shape: tuple[Expr, ...]
    layout: Layout

    @property
    def strides(self) -> Sequence[Expr]:
        """In elements. One that the layout leaves open is a `size` node of its own."""
        if self.layout.dense:
            return dense_strides(self.shape)
        axes = range(len(self.shape))
        return [ONE if axis == self.layout.unit_axis else self.open_stride(axis) for axis in axes]

    @property
    def is_aligned(self) -> bool:
        """Whether a GPU may take it to start where a vector can."""
        return self.layout.dense and bool(self.shape)

    def open_stride(self, axis: int) -> Expr:
        return node("size", (), INT64, ("stride", self.position, axis))


def exceeds(shape: Sequence[Expr], dtype: DType, size: int) -> Expr:
    """Whether such an array has more than `size` bytes."""
    return less(const(size // dtype.itemsize), product(shape))


def inputs(algorithm: Algorithm, variant: Variant) -> list[Array]:
    """The array parameters, then the constants."""
    given = [each for each in algorithm.parameters if not isinstance(each, NoneParameter)]
    found = [
        Array(at, (each.name, 0), each.dtype, each.shape, variant.inputs.get(each.name, DENSE))
        for at, each in enumerate(given)
        if isinstance(each, ArrayParameter)
    ]
    for at, each in enumerate(algorithm.constants, len(given)):
        shape = tuple(map(const, each.data.shape))
        found.append(Array(at, (each.name, 0), each.data.dtype, shape, DENSE))
    return found


def outputs(algorithm: Algorithm, variant: Variant) -> list[Array]:
    first = sum(not isinstance(each, NoneParameter) for each in algorithm.parameters)
    found = []
    for at, output in enumerate(algorithm.outputs):
        stage, position = algorithm.by_name[output.stage], first + len(algorithm.constants) + at
        shape = tuple(axis.extent for axis in stage.axes if axis.extent is not None)
        dtype, layout = stage.dtypes[output.component], variant.outputs.get(at, DENSE)
        found.append(Array(position, (output.stage, output.component), dtype, shape, layout))
    return found
