"""What is known of a graph's tensors before it runs: their sizes, and which are constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from vecdsl.tf.fusing.dependences import Node, has_state
from vecdsl.tf.fusing.sizes import Shape, inherited
from vecdsl.tf.fusing.translation import Refusal


class Facts:
    """It learns of one node at a time, producers first."""

    def __init__(self, captures: Sequence[tf.Tensor]) -> None:
        # A small tensor that the function closes over is a `Const`, but a tape may watch it.
        self._watchable = {each.op for each in captures if each.dtype.is_floating}
        self._shapes: dict[str, Shape] = {}
        self._constants: set[Node] = set()

    def learn(self, node: Node, shapes: Sequence[Shape] | None) -> None:
        """`shapes` are those of the node's results, if it has a translation."""
        sources = [each.op for each in node.inputs]
        is_derived = sources and self._constants.issuperset(sources) and not has_state(node)
        # What reads a constant with a control input relies on it for its own turn.
        is_literal = node.type == "Const" and node not in self._watchable
        if (is_literal or is_derived) and not node.control_inputs:
            self._constants.add(node)
        inputs = [None if each.shape.rank is None else self.shape(each) for each in node.inputs]
        for position, result in enumerate(node.outputs):
            if shapes is not None:
                self._shapes[result.name] = shapes[position]
            elif result.shape.rank is not None:
                found, own = inherited(node, position, inputs), self.shape(result)
                self._shapes[result.name] = tuple(
                    other if isinstance(size, frozenset) and isinstance(other, frozenset) else size
                    for size, other in zip(own, map(found.get, range(len(own))), strict=True)
                )

    def shape(self, tensor: tf.Tensor) -> Shape:
        if tensor.name in self._shapes:
            return self._shapes[tensor.name]
        if tensor.shape.rank is None:
            raise Refusal("the rank of a tensor is unknown")
        return tuple(
            frozenset([f"{tensor.name}[{axis}]"]) if size is None else size
            for axis, size in enumerate(tensor.shape.as_list())
        )

    def is_constant(self, tensor: tf.Tensor) -> bool:
        return tensor.op in self._constants

    def scalar(self, tensor: tf.Tensor) -> np.generic | None:
        """The value of a constant of rank 0, in its own type."""
        value = self._value(tensor) if tensor.shape.rank == 0 else None
        return None if value is None else tensor.dtype.as_numpy_dtype(value)

    def setting(self, tensor: tf.Tensor, what: str) -> Any:
        """The value of an input that must be a constant, as Python's numbers and lists."""
        value = self._value(tensor)
        if value is None:
            raise Refusal(f"its {what} is not a constant")
        return np.asarray(value).tolist()

    def _value(self, tensor: tf.Tensor) -> Any:
        return tf.get_static_value(tensor) if self.is_constant(tensor) else None
