"""What is better left to TensorFlow. A kernel gains by the passes over memory that it saves."""

import math
from collections.abc import Iterable

import tensorflow as tf

from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.region import Region
from vecdsl.tf.fusing.survey import Survey

_UNKNOWN_SIZE = 64
# A node's own cost, in elements moved.
_NODE = 1000
# The gradient computes the region again, so a small saving would not pay for training.
_MOST_TRAFFIC_KEPT = 0.7
# Finding and applying a run-time broadcast takes about this many small nodes.
_NODES_TO_STRETCH = 4


def loose_ends(region: Region, survey: Survey) -> list[Node]:
    """The nodes that rearrange a finished result, or an input at no cost of their own."""
    inside, found = set(region.steps), []
    for node, step in reversed(region.steps.items()):
        readers = [each for result in node.outputs for each in survey.readers[result.name]]
        joins = node.type == "ConcatV2" and any(each.op in inside for each in node.inputs)
        if step.cost != "arithmetic" and inside.isdisjoint(readers) and not joins:
            inside.remove(node)
            found.append(node)
    return found


def objection(region: Region, is_stretched: bool) -> str | None:
    """Why one op would not be faster than the region's nodes."""
    working = {node: step for node, step in region.steps.items() if step.cost != "none"}
    if len(working) < 2:
        return "a lone op gains nothing"
    before = sum(_traffic([*step.operands, *node.outputs]) for node, step in working.items())
    after = _traffic([*region.inputs, *region.outputs]) + is_stretched * _NODES_TO_STRETCH * _NODE
    if after > _MOST_TRAFFIC_KEPT * before:
        return "its region would save too few passes over memory"
    return None


def _traffic(tensors: Iterable[tf.Tensor]) -> int:
    shapes = {each.name: each.shape.as_list() for each in tensors}.values()
    return _NODE + sum(math.prod(n or _UNKNOWN_SIZE for n in shape) for shape in shapes)
