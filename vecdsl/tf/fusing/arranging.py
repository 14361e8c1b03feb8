"""Translations of the nodes that only move elements. In a kernel they are index arithmetic."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

import vecdsl as vd
from vecdsl.tf.fusing.arithmetic import Rule
from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.facts import Facts
from vecdsl.tf.fusing.sizes import Shape, Size, inherited, static
from vecdsl.tf.fusing.translation import Refusal, Translation

_WHOLE = slice(None)
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _known(size: Size) -> int:
    if not isinstance(size, int):
        raise Refusal("it cuts or joins along an axis of unknown size")
    return size


def _indexed(shape: Shape, key: Sequence[int | slice | None]) -> Shape:
    """The shape of `x[key]`, where `key` has an item for each axis of `x`."""
    sizes, result = iter(shape), list[Size]()
    for item in key:
        size = 1 if item is None else next(sizes)
        if item is None or item == _WHOLE:
            result.append(size)
        elif isinstance(item, slice):
            result.append(len(range(_known(size))[item]))
        elif not -_known(size) <= item < _known(size):
            raise Refusal("its index is out of range")
    return tuple(result)


def _pieces(source: tf.Tensor, shape: Shape, keys: Sequence[Sequence[Any]]) -> Translation:
    shapes = tuple(_indexed(shape, key) for key in keys)
    return Translation((source,), lambda x: [x[tuple(key)] for key in keys], shapes, "copy")


def _along(axis: int, shape: Shape, items: Sequence[int | slice]) -> list[list[int | slice]]:
    return [
        [item if n == axis % len(shape) else _WHOLE for n in range(len(shape))] for item in items
    ]


def _identity(node: Node, facts: Facts) -> Translation:
    return Translation((node.inputs[0],), lambda x: x, (facts.shape(node.inputs[0]),), "none")


def _stop_gradient(node: Node, facts: Facts) -> Translation:
    shapes = (facts.shape(node.inputs[0]),)
    return Translation((node.inputs[0],), vd.stop_gradient, shapes, "none", passes_gradient=False)


def _regrouping(node: Node, facts: Facts) -> Translation:
    """Axes of size 1 come and go."""
    old, new = facts.shape(node.inputs[0]), static(facts.shape(node.outputs[0]))
    kept = tuple(size for size in old if size != 1)
    is_certain = node.type != "Reshape" or None not in new or inherited(node, 0, [old])
    if static(kept) != [size for size in new if size != 1] or not is_certain:
        raise Refusal("it splits or merges axes, which is free in TensorFlow but not in a kernel")
    drop = tuple(0 if size == 1 else _WHOLE for size in old)
    add = tuple(None if size == 1 else _WHOLE for size in new)
    return Translation((node.inputs[0],), lambda x: x[drop][add], (_indexed(kept, add),), "none")


def _split(node: Node, facts: Facts) -> Translation:
    axis, shape = facts.setting(node.inputs[0], "axis"), facts.shape(node.inputs[1])
    count = len(node.outputs)
    return _cut(node.inputs[1], shape, axis, [_known(shape[axis]) // count] * count)


def _split_unevenly(node: Node, facts: Facts) -> Translation:
    shape, axis = facts.shape(node.inputs[0]), facts.setting(node.inputs[2], "axis")
    given = facts.setting(node.inputs[1], "list of sizes")
    rest = _known(shape[axis]) - sum(size for size in given if size != -1)
    return _cut(node.inputs[0], shape, axis, [rest if size == -1 else size for size in given])


def _cut(source: tf.Tensor, shape: Shape, axis: int, lengths: Sequence[int]) -> Translation:
    if sum(lengths) != shape[axis] or min(lengths) < 0:
        raise Refusal("its pieces do not add up to the axis")
    ends = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return _pieces(source, shape, _along(axis, shape, [slice(*each) for each in ends]))


def _unpack(node: Node, facts: Facts) -> Translation:
    shape = facts.shape(node.inputs[0])
    return _pieces(
        node.inputs[0], shape, _along(node.get_attr("axis"), shape, range(len(node.outputs)))
    )


def _strided_slice(node: Node, facts: Facts) -> Translation:
    shape = facts.shape(node.inputs[0])
    starts, stops, steps = (facts.setting(each, "range") for each in node.inputs[1:])
    if set(steps) - {1}:
        raise Refusal("it has a step other than 1, so that vectors would be gathered")

    def item(n: int) -> Any:
        masks = {name for name in _MASKS if node.get_attr(f"{name}_mask") >> n & 1}
        if masks & {"ellipsis", "new_axis"}:
            return ... if "ellipsis" in masks else None
        if "shrink_axis" in masks:
            if "begin" in masks:
                raise Refusal("it both masks and picks an index")
            return starts[n]
        return slice(None if "begin" in masks else starts[n], None if "end" in masks else stops[n])

    key = [item(n) for n in range(len(starts))]
    at = key.index(...) if ... in key else len(key)
    rest = len(shape) - sum(each is not None and each is not ... for each in key)
    return _pieces(node.inputs[0], shape, [[*key[:at], *[_WHOLE] * rest, *key[at + 1 :]]])


def _concatenation(node: Node, facts: Facts) -> Translation:
    shapes = [facts.shape(each) for each in node.inputs[:-1]]
    axis = facts.setting(node.inputs[-1], "axis") % max(len(shapes[0]), 1)
    if not shapes[0] or len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise Refusal("its inputs are not known to agree on their other axes")
    length = sum(_known(shape[axis]) for shape in shapes)
    result = (*shapes[0][:axis], length, *shapes[0][axis + 1 :])
    join = lambda *pieces: vd.concatenate(pieces, axis)
    return Translation(tuple(node.inputs[:-1]), join, (result,), "copy")


def _transpose(node: Node, facts: Facts) -> Translation:
    shape, order = facts.shape(node.inputs[0]), facts.setting(node.inputs[1], "order of axes")
    if sorted(order) != list(range(len(shape))):
        raise Refusal("its order of axes is not a permutation")
    if order[-1:] != sorted(order)[-1:]:
        raise Refusal("it moves the last axis, which TensorFlow does faster")
    result = tuple(shape[axis] for axis in order)
    return Translation((node.inputs[0],), lambda x: x.transpose(order), (result,), "copy")


RULES: dict[str, Rule] = {
    "ConcatV2": _concatenation,
    "ExpandDims": _regrouping,
    "Identity": _identity,
    "Reshape": _regrouping,
    "Split": _split,
    "SplitV": _split_unevenly,
    "Squeeze": _regrouping,
    "StopGradient": _stop_gradient,
    "StridedSlice": _strided_slice,
    "Transpose": _transpose,
    "Unpack": _unpack,
}
