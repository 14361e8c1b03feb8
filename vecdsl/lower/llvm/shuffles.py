"""Transpose a block in registers, by shuffles that each take two vectors.

Seen as one list, a block of 2**n rows is transposed by interleaving its two halves n times, however
long the rows are. If there are 2**m columns, putting the even elements first m times does it too.
Three columns are dealt out in one such step, with two shuffles for each vector.

AVX2's quick shuffles stay within each half of a register. So there the halves hold different rows,
which are put together as they are loaded, and each is transposed by itself.
"""

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from vecdsl.lower.llvm.instructions import joined, lanes_of, shuffled
from vecdsl.target import Machine

_HALF_BYTES = 16
_BY_THREES = {3: [3], 6: [3, 2]}

# Gives so many elements of a row, from a column on: (row, column, count).
Reader = Callable[[int, int, int], ir.Value]


def section_of(machine: Machine, size: int, lanes: int) -> int:
    """How many of `lanes`, of `size` bytes each, are best shuffled among themselves."""
    return min(lanes, _HALF_BYTES // size) if machine.is_narrow_x86 else lanes


def columns_of(
    builder: ir.IRBuilder, read: Reader, rows: int, columns: int, section: int
) -> list[ir.Value]:
    """There is a power of two of `rows`, and of those in a `section`."""
    found: list[ir.Value] = []
    for left in range(0, columns, section):
        count = min(section, columns - left)
        pitch = 1 << (count - 1).bit_length()
        picks = [min(at, count - 1) for at in range(pitch)]
        padded = [shuffled(builder, read(row, left, count), picks) for row in range(rows)]
        vectors = side_by_side(builder, regrouped(builder, padded, section), pitch)
        found += transposed(builder, vectors, section, pitch, section)[:count]
    return found


def side_by_side(builder: ir.IRBuilder, sections: Sequence[ir.Value], count: int) -> list[ir.Value]:
    """`count` vectors. The first of `sections` begin them, the next follow those, and so on."""
    return [joined(builder, sections[at::count]) for at in range(count)]


def one_by_one(builder: ir.IRBuilder, vectors: Sequence[ir.Value], section: int) -> list[ir.Value]:
    """The sections that are `side_by_side` in `vectors`."""
    starts = range(0, lanes_of(vectors[0]), section)
    return [shuffled(builder, v, range(at, at + section)) for at in starts for v in vectors]


def regrouped(builder: ir.IRBuilder, vectors: Sequence[ir.Value], lanes: int) -> list[ir.Value]:
    """The same elements in vectors of another power of two."""
    own = lanes_of(vectors[0])
    if own > lanes:
        starts = range(0, own, lanes)
        return [shuffled(builder, v, range(at, at + lanes)) for v in vectors for at in starts]
    count = lanes // own
    return [joined(builder, vectors[at : at + count]) for at in range(0, len(vectors), count)]


def transposed(
    builder: ir.IRBuilder, vectors: list[ir.Value], rows: int, columns: int, section: int
) -> list[ir.Value]:
    """The vectors' first sections make up one block, their second ones another, and so on."""
    count = min(n for n in (rows, columns) if n.bit_count() == 1)
    radices, other = [2] * (count.bit_length() - 1), rows * columns // count
    if other in _BY_THREES and sum(_BY_THREES[other]) - len(_BY_THREES[other]) < len(radices):
        count, radices = other, _BY_THREES[other]

    def source(radix: int, at: int) -> int:
        part = rows * columns // radix
        return at // radix + at % radix * part if count == rows else at % part * radix + at // part

    for radix in radices:
        vectors = _permuted(builder, vectors, partial(source, radix), section)
    return vectors


def _permuted(
    builder: ir.IRBuilder, vectors: list[ir.Value], source: Callable[[int], int], section: int
) -> list[ir.Value]:
    lanes, result = lanes_of(vectors[0]), []
    for first in range(0, section * len(vectors), section):
        places = [divmod(source(at), section) for at in range(first, first + section)]
        own, *others = sorted({vector for vector, _ in places})
        value, held = vectors[own], [lane for _, lane in places]
        for other in others or [own]:
            picks = [
                lanes + n if v == other else at for (v, n), at in zip(places, held, strict=True)
            ]
            picks = [start + each for start in range(0, lanes, section) for each in picks]
            value, held = shuffled(builder, value, picks, vectors[other]), [*range(section)]
        result.append(value)
    return result
