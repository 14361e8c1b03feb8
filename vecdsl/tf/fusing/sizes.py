"""Sizes that a graph does not know, named so that equal ones can be recognised.

An unknown size is a set of names, and stands for what those sizes broadcast to. Broadcasting is
associative, commutative and idempotent, as a union is, so equal sets are equal sizes.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from vecdsl.tf.fusing.dependences import Node

Size: TypeAlias = int | frozenset[str]
Shape: TypeAlias = tuple[Size, ...]

_KEEP_THE_BATCH = {
    "AvgPool",
    "AvgPool3D",
    "Conv2D",
    "Conv3D",
    "DepthwiseConv2dNative",
    "MaxPool",
    "MaxPool3D",
}
_KEEP_THE_SHAPE = {
    "BiasAdd",
    "Cast",
    "CheckNumerics",
    "Cumsum",
    "EnsureShape",
    "FusedBatchNormV3",
    "Identity",
    "LRN",
    "OnesLike",
    "ZerosLike",
}


def joined(sizes: Iterable[Size]) -> Size:
    """What the sizes broadcast to, if they do."""
    others = [size for size in sizes if size != 1]
    known = [size for size in others if isinstance(size, int)]
    if known or not others:
        return max(known, default=1)
    return frozenset().union(*[size for size in others if isinstance(size, frozenset)])


def aligned(shapes: Sequence[Shape]) -> list[tuple[Size, ...]]:
    """For each axis of a broadcast, the sizes that meet there."""
    rank = max(map(len, shapes))
    return list(zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True))


def static(shape: Shape) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def inherited(node: Node, position: int, inputs: Sequence[Shape | None]) -> dict[int, Size]:
    """By axis, the sizes that a result takes from the inputs of a node that has no translation."""
    if node.type == "IdentityN":
        return dict(enumerate(inputs[position] or ()))
    if position or not inputs or not (first := inputs[0]):
        return {}
    if node.type in _KEEP_THE_SHAPE:
        return dict(enumerate(first))
    if node.type in _KEEP_THE_BATCH:
        return {0: first[0]}
    if node.type == "MatMul":
        return {0: first[int(node.get_attr("transpose_a"))]}
    if node.type == "BatchMatMulV2" and (second := inputs[1]):
        batch = map(joined, aligned([first[:-2], second[:-2]]))
        rows, columns = first[-2 + node.get_attr("adj_x")], second[-1 - node.get_attr("adj_y")]
        return dict(enumerate([*batch, rows, columns]))
    if node.type == "Reshape":
        return _reshaped(first, node.outputs[0].shape.as_list())
    return {}


def _reshaped(old: Shape, new: Sequence[int | None]) -> dict[int, Size]:
    """A lone unknown size stays the same if the known ones hold as many elements as before."""
    unknown = [size for size in old if not isinstance(size, int)]
    before, after = (math.prod(n for n in sizes if isinstance(n, int)) for sizes in (old, new))
    if len(unknown) == new.count(None) == 1 and before == after != 0:
        return {new.index(None): unknown[0]}
    return {}
