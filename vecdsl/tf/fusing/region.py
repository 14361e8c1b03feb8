"""A set of nodes that is to become one op, and the tensors that cross its border."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.survey import Survey
from vecdsl.tf.fusing.translation import Translation


@dataclass(frozen=True, eq=False)
class Region:
    """`steps` is in order. Constants of rank 0 are part of the kernel, and so are not `inputs`."""

    steps: dict[Node, Translation]
    inputs: list[tf.Tensor]
    outputs: list[tf.Tensor]


def region_of(nodes: Sequence[Node], survey: Survey) -> Region:
    steps = {node: survey.translations[node] for node in nodes}
    inputs = {
        each.name: each
        for step in steps.values()
        for each in step.operands
        if each.op not in steps and survey.facts.scalar(each) is None
    }
    outputs = [
        each
        for node in nodes
        for each in node.outputs
        if each.name in survey.results or any(n not in steps for n in survey.readers[each.name])
    ]
    return Region(steps, list(inputs.values()), outputs)
