"""Make a region's kernel, and put its op in the region's place.

The graph is changed where it stands, so all else keeps its state, its order and its gradient. The
old nodes cannot be deleted, and must not be: a `tf.custom_gradient` may close over their results.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

import vecdsl as vd
from vecdsl.tf import hooks
from vecdsl.tf.applying import apply
from vecdsl.tf.function import Tracer
from vecdsl.tf.fusing.dependences import Node, producers, reached
from vecdsl.tf.fusing.differentiation import Paths
from vecdsl.tf.fusing.facts import Facts
from vecdsl.tf.fusing.profit import is_small
from vecdsl.tf.fusing.region import Region
from vecdsl.tf.fusing.sizes import Size, static
from vecdsl.tf.fusing.stretching import stretched
from vecdsl.tf.fusing.survey import Survey


class Rewriter:
    """`replacements` has the tensor that took the place of each old one, by the old one's name."""

    def __init__(self, survey: Survey) -> None:
        self.replacements: dict[str, tf.Tensor] = {}
        self._facts, self._paths = survey.facts, Paths(survey)

    def replace(self, region: Region, targets: Mapping[Size, Size]) -> Node:
        """Add the region's op, and have all that read the region read the op. It gives the op."""
        facts, trained = self._facts, self._paths.inputs(region)
        shapes = [tuple(targets.get(n, n) for n in facts.shape(each)) for each in region.inputs]
        specs = [
            vd.Spec(static(shape), each.dtype.as_numpy_dtype)
            for shape, each in zip(shapes, region.inputs, strict=True)
        ]
        kernel = _kernel(region, trained | self._paths.outputs(region), facts)
        program = Tracer(kernel).trace(specs, ())
        with tf.device(next(iter(region.steps)).device or None):
            inputs = [self._input(each, each.name in trained) for each in region.inputs]
            results = apply(program, stretched(inputs, region, targets, facts))
            shaped = list(map(_shaped_like, region.outputs, results))
        for old, new in zip(region.outputs, shaped, strict=True):
            self.replacements[old.name] = new
            for reader in set(old.consumers()) - region.steps.keys():
                for position in [at for at, t in enumerate(reader.inputs) if t.name == old.name]:
                    hooks.update_input(reader, position, new)
        return results[0].op

    def _input(self, old: tf.Tensor, is_trained: bool) -> tf.Tensor:
        new = self.replacements.get(old.name, old)
        return tf.stop_gradient(new) if old.dtype.is_floating and not is_trained else new


def _shaped_like(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """Grappler cannot infer the op's shapes, and needs them for its own fusions further on."""
    new.set_shape(old.shape)
    return new if is_small(old) else tf.ensure_shape(new, old.shape)


def _kernel(region: Region, differentiated: Collection[str], facts: Facts) -> vd.Kernel:
    """Of its inputs and outputs, only those named in `differentiated` pass a gradient."""

    def held(tensor: tf.Tensor, value: vd.Tensor) -> vd.Tensor:
        return value if tensor.name in differentiated else vd.stop_gradient(value)

    def fused(*inputs: vd.Tensor) -> tuple[vd.Tensor, ...]:
        values = {t.name: held(t, x) for t, x in zip(region.inputs, inputs, strict=True)}
        for node, step in region.steps.items():
            operands = [
                values[each.name] if each.name in values else vd.asarray(facts.scalar(each))
                for each in step.operands
            ]
            made: Any = step.compute(*operands)
            names = [each.name for each in node.outputs]
            values.update(zip(names, made if isinstance(made, list) else [made], strict=True))
        return tuple(held(each, values[each.name]) for each in region.outputs)

    return vd.kernel(fused)


def retire(graph: tf.Graph, unused: Iterable[Node]) -> None:
    """Keep these nodes out of the graph's function, for as long as nothing else reads them."""
    # A saved custom gradient finds by name what it closes over. Unused nodes still never run.
    if any(n.type == "IdentityN" and hooks.has_own_gradient(n) for n in graph.get_operations()):
        return
    captures = {each.op for each in graph.internal_captures}
    nodes = {node for node in unused if node.type != "Placeholder"} - captures

    def in_use(present: Sequence[Node]) -> set[Node]:
        others = [node for node in present if node not in nodes]
        return reached([*others, *[each.op for each in graph.outputs]], producers)

    hooks.show_only(graph, in_use)
