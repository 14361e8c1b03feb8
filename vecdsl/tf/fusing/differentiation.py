"""Which of a region's inputs and outputs a gradient passes through in the original graph.

TensorFlow gives an op zeros for a result that has no gradient, and passes on zeros that the op
gives for an input. Beside an infinite slope those become NaN, where the old nodes had no term at
all. So the op must stop the gradient wherever they did.
"""

from collections import defaultdict

import tensorflow as tf

from vecdsl.tf import hooks
from vecdsl.tf.fusing.dependences import Node, reached
from vecdsl.tf.fusing.region import Region
from vecdsl.tf.fusing.survey import Survey


class Paths:
    """Make it before the graph is changed. In doubt, it says that a gradient passes."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._sources = {node: self._differentiated(node) for node in survey.order}
        # What seems unused may be read by a custom gradient, or be returned inside an object.
        roots = [
            node
            for node in survey.order
            if node not in survey.needed or any(t.name in survey.results for t in node.outputs)
        ]
        self._givers: dict[str, set[Node]] = defaultdict(set)
        for node in reached(roots, lambda node: [t.op for t in self._sources.get(node, ())]):
            for each in self._sources.get(node, ()):
                self._givers[each.name].add(node)

    def outputs(self, region: Region) -> set[str]:
        return {
            each.name
            for each in region.outputs
            if each.name in self._survey.results or self._givers[each.name] - region.steps.keys()
        }

    def inputs(self, region: Region) -> set[str]:
        names = self.outputs(region)
        for node in reversed(region.steps):
            if any(each.name in names for each in node.outputs):
                names.update(each.name for each in self._sources[node])
        is_constant = self._survey.facts.is_constant
        return {each.name for each in region.inputs if each.name in names and not is_constant(each)}

    def _differentiated(self, node: Node) -> list[tf.Tensor]:
        step = self._survey.translations.get(node)
        passes = step.passes_gradient if step else not hooks.has_no_gradient(node)
        if not passes or not any(map(_can_have_gradient, node.outputs)):
            return []
        return list(filter(_can_have_gradient, node.inputs))


def _can_have_gradient(tensor: tf.Tensor) -> bool:
    return not (tensor.dtype.is_integer or tensor.dtype in (tf.bool, tf.string))
