"""The nodes that TensorFlow does as part of the contraction before them, at no further pass.

Taking one would add a pass. Where it is unclear whether TensorFlow knows a pattern, it is left.
"""

import tensorflow as tf

from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.survey import Survey

_ADDS = ("Add", "AddV2")
_RECTIFIERS = {"Elu", "LeakyRelu", "Relu", "Relu6"}
# By contraction, the ops that mark an activation of several nodes: GELU, or swish and its kin.
_MARKS = {
    "MatMul": {"Erf", "Erfc", "Tanh"},
    "Conv2D": {"Relu6", "Sigmoid", "Softplus"},
    "Conv3D": {"Relu6", "Sigmoid", "Softplus"},
    "DepthwiseConv2dNative": {"Relu6"},
}
_LONGEST_ACTIVATION = 12


def epilogue(node: Node, survey: Survey) -> list[Node]:
    """A bias, perhaps a residual, and perhaps an activation."""
    bias = _only_reader(node.outputs[0], survey) if node.type in _MARKS else None
    if bias is None or bias.type not in ("BiasAdd", *_ADDS):
        return []
    if not any(each.shape.rank == 1 for each in bias.inputs):
        return []
    found, residual = [bias], _only_reader(bias.outputs[0], survey)
    is_added = (
        residual is not None and residual.type in _ADDS and node.type != "DepthwiseConv2dNative"
    )
    if residual and is_added and residual.inputs[0].shape == residual.inputs[1].shape:
        found.append(residual)
        if node.type == "MatMul":
            return found
    activation = _activation(found[-1].outputs[0], survey)
    types = {each.type for each in activation}
    if len(activation) == 1:
        is_known = types <= _RECTIFIERS or (node.type == "MatMul" and types <= {"Sigmoid", "Tanh"})
    else:
        is_known = bool(types & _MARKS[node.type])
    return found + activation if is_known else found


def _only_reader(tensor: tf.Tensor, survey: Survey) -> Node | None:
    readers = survey.readers[tensor.name]
    is_private = len(readers) == 1 and tensor.name not in survey.results
    return readers[0] if is_private and readers[0] in survey.translations else None


def _activation(source: tf.Tensor, survey: Survey) -> list[Node]:
    """The fewest nodes that make one tensor of `source` and constants, with all its readers."""
    nodes: list[Node] = []
    made, waiting = {source.name}, set(survey.readers[source.name])
    while len(nodes) < _LONGEST_ACTIVATION and made.isdisjoint(survey.results):
        ready = [
            each
            for each in waiting & survey.translations.keys()
            if all(t.name in made or survey.facts.is_constant(t) for t in each.inputs)
        ]
        if not ready:
            break
        nodes.append(node := min(ready, key=lambda each: each.name))
        waiting.remove(node)
        if not waiting:
            return nodes
        made.update(each.name for each in node.outputs)
        waiting.update(reader for each in node.outputs for reader in survey.readers[each.name])
    return []
