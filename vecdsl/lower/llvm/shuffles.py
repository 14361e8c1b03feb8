"""Transpose a block in registers, by shuffles that each take two vectors.

Seen as one list, a block of 2**n rows is transposed by interleaving its two halves n times, however
long the rows are. If there are 2**m columns, putting the even elements first m times does it too.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

from vecdsl.lower.llvm.instructions import joined, lanes_of, shuffled


def columns_of(builder: ir.IRBuilder, rows: Sequence[ir.Value]) -> list[ir.Value]:
    """There is a power of two of `rows`, and none is longer than that."""
    count = lanes_of(rows[0])
    pitch = 1 << (count - 1).bit_length()
    padded = [shuffled(builder, row, [min(at, count - 1) for at in range(pitch)]) for row in rows]
    return transposed(builder, regrouped(builder, padded, len(rows)), len(rows), pitch)[:count]


def regrouped(builder: ir.IRBuilder, vectors: Sequence[ir.Value], lanes: int) -> list[ir.Value]:
    """The same elements in vectors of another power of two."""
    own = lanes_of(vectors[0])
    if own > lanes:
        starts = range(0, own, lanes)
        return [shuffled(builder, v, range(at, at + lanes)) for v in vectors for at in starts]
    count = lanes // own
    return [joined(builder, vectors[at : at + count]) for at in range(0, len(vectors), count)]


def transposed(
    builder: ir.IRBuilder, vectors: list[ir.Value], rows: int, columns: int
) -> list[ir.Value]:
    half, count = rows * columns // 2, min(n for n in (rows, columns) if n.bit_count() == 1)
    for _ in range(count.bit_length() - 1):
        if count == rows:
            vectors = _permuted(builder, vectors, lambda at: at // 2 + at % 2 * half)
        else:
            vectors = _permuted(builder, vectors, lambda at: at % half * 2 + at // half)
    return vectors


def _permuted(
    builder: ir.IRBuilder, vectors: list[ir.Value], source: Callable[[int], int]
) -> list[ir.Value]:
    lanes, result = lanes_of(vectors[0]), []
    for first in range(0, lanes * len(vectors), lanes):
        places = [divmod(source(at), lanes) for at in range(first, first + lanes)]
        used = sorted({vector for vector, _ in places})
        assert len(used) <= 2
        picks = [used.index(vector) * lanes + lane for vector, lane in places]
        result.append(shuffled(builder, vectors[used[0]], picks, vectors[used[-1]]))
    return result
