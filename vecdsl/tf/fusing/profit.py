"""What is better left to TensorFlow. A kernel gains by the passes over memory that it saves.

Costs are in elements read or written. A trace cannot tell whether it will be differentiated, so a
region must gain both with its gradient and without.
"""

import math
from collections.abc import Iterable

import tensorflow as tf

from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.facts import Facts
from vecdsl.tf.fusing.region import Region
from vecdsl.tf.fusing.survey import Survey
from vecdsl.tf.fusing.translation import Translation

_SUMS = ("Add", "AddN", "AddV2", "BiasAdd")
_MISH = ["Softplus", "Tanh", "Mul"]
_LIKELY_SIZE = 64
# What it costs to run a node and allocate its result.
_NODE = 1000
# Finding and applying a run-time broadcast takes about this many small nodes.
_NODES_TO_STRETCH = 8
# TensorFlow's ops often write over their inputs, in cache, so a small saving is none.
_MOST_KEPT = 0.75


def loose_ends(region: Region, survey: Survey) -> list[Node]:
    """The nodes that only rearrange a finished result."""
    inside, found = set(region.steps), []
    for node, step in reversed(region.steps.items()):
        readers = [each for result in node.outputs for each in survey.readers[result.name]]
        # Pieces that are computed where they belong need no copy.
        joins = node.type == "ConcatV2" and any(each.op in inside for each in node.inputs)
        if step.cost != "arithmetic" and inside.isdisjoint(readers) and not joins:
            inside.remove(node)
            found.append(node)
    return found


def objection(region: Region, facts: Facts, is_stretched: bool = False) -> str | None:
    """Why one op would not be faster than the region's nodes."""
    working = {node: step for node, step in region.steps.items() if step.cost != "none"}
    if len(working) < 2:
        return "a lone op gains nothing"
    if [node.type for node in working] == _MISH and len(region.inputs) == 1:
        return "TensorFlow makes its region one op of its own"
    border, nodes = [*region.inputs, *region.outputs], 1 + is_stretched * _NODES_TO_STRETCH
    trained = [each for each in region.inputs if _is_trained(each, facts)]
    ours, theirs = nodes * _NODE + _elements(border), _forward(working, _LIKELY_SIZE)
    # The gradient computes the region again, so it reads all of the inputs.
    our_gradient = len(trained) * _NODE + _elements(border) + _elements(trained)
    their_gradient = sum(_backward(node, step, facts) for node, step in working.items())
    if (
        ours > _MOST_KEPT * theirs
        or ours + our_gradient > _MOST_KEPT * (theirs + their_gradient)
        or nodes * _NODE + _elements(border, 1) > _forward(working, 1)
    ):
        return "its region would save too few passes over memory"
    return None


def is_small(tensor: tf.Tensor) -> bool:
    """Whether one more node would show beside a pass over it."""
    return _elements([tensor]) < 16 * _NODE


def _forward(working: dict[Node, Translation], unknown: int) -> int:
    total = 0
    for node, step in working.items():
        total += _NODE + _elements([*step.operands, *node.outputs], unknown)
        # Grappler makes a sum of sums one node.
        inner = [t for t in step.operands if t.op in working and _adds_alike(t.op)]
        total -= _adds_alike(node) * (len(inner) * _NODE + 2 * _elements(inner, unknown))
    return total


def _backward(node: Node, step: Translation, facts: Facts) -> int:
    """A sum passes its cotangent on as it is. A function of one operand reads that again."""
    trained = [each for each in step.operands if _is_trained(each, facts)]
    if not step.passes_gradient or not node.outputs[0].dtype.is_floating:
        return 0
    if node.type in _SUMS:
        return sum(_NODE + _elements(node.outputs) for t in trained if not _is_whole(t, node))
    reads_again = len(step.operands) == 1 and not step.reduced
    each = _NODE + _elements([*step.operands, *node.outputs]) + reads_again * _elements(trained)
    return len(trained) * each


def _is_trained(tensor: tf.Tensor, facts: Facts) -> bool:
    return tensor.dtype.is_floating and not facts.is_constant(tensor)


def _is_whole(operand: tf.Tensor, node: Node) -> bool:
    return bool(operand.shape.as_list() == node.outputs[0].shape.as_list())


def _adds_alike(node: Node) -> bool:
    return node.type in _SUMS and all(_is_whole(each, node) for each in node.inputs)


def _elements(tensors: Iterable[tf.Tensor], unknown: int = _LIKELY_SIZE) -> int:
    shapes = {each.name: each.shape.as_list() for each in tensors}.values()
    return sum(math.prod(n or unknown for n in shape) for shape in shapes)
