"""A GPU function once every choice is made: the statements that each of its threads runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from vecdsl.lang.build import cast
from vecdsl.lang.dtypes import FLOAT64, INT64, DType, is_float
from vecdsl.lang.expr import ZERO, Expr
from vecdsl.lower.statements import Allocate, Block, Buffer, For, variable

THREAD = variable(("threadIdx", "x"), INT64)
BLOCKS = tuple(variable(("blockIdx", axis), INT64) for axis in "xyz")

MOST_STATIC_BYTES = 48 << 10


@dataclass(frozen=True)
class Spread(For):
    """A loop of which this thread runs every `step`th iteration, from `start + lane` on.

    With no `step` it runs only the iteration `lane`, and tests the bounds unless `is_exact`.
    """

    lane: Expr = ZERO
    step: int = 0
    is_exact: bool = False


@dataclass(frozen=True)
class Function:
    """Its parameters are `arrays` and then `numbers`. Every load has one offset, in elements.

    `ranges` bounds some of the numbers and of `BLOCKS`. Each of `shared` has one constant extent.
    """

    stage: str
    arrays: Mapping[Buffer, DType]
    numbers: tuple[Expr, ...]
    ranges: Mapping[Expr, tuple[float, float]]
    threads: int
    shared: tuple[Allocate, ...]
    body: Block

    @property
    def dynamic_bytes(self) -> int:
        total = sum(map(bytes_of, self.shared))
        return total if total > MOST_STATIC_BYTES else 0


def count_of(allocate: Allocate) -> int:
    """The elements of a buffer with constant extents. C has no empty arrays."""
    count = 1
    for extent in allocate.extents:
        count *= max(extent.attr, 1)
    return count


def bytes_of(allocate: Allocate) -> int:
    """Up to the next place at which a vector can start."""
    return -(-count_of(allocate) * allocate.dtype.itemsize // 16) * 16


def carried(number: Expr) -> Expr:
    """`number` in the 8 bytes of a parameter, from which a cast brings it back."""
    return cast(number, FLOAT64 if is_float(number.dtype) else INT64)
