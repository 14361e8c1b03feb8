"""What one node of a graph means in the language."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import tensorflow as tf

from vecdsl.tf.fusing.sizes import Shape, Size


class Refusal(Exception):
    """A node stays as it is. The message says why, for the report."""


@dataclass(frozen=True, eq=False)
class Translation:
    """`compute` takes a value for each of `operands`, and gives a tensor or a list of them.

    The node's other inputs are settings, such as axes.
    """

    operands: tuple[tf.Tensor, ...]
    compute: Callable[..., Any]
    shapes: tuple[Shape, ...]
    cost: Literal["none", "copy", "arithmetic"] = "arithmetic"
    """What TensorFlow's own op does with each element."""
    meetings: tuple[tuple[Size, ...], ...] = ()
    """Sets of sizes that broadcast together, of which only the run can tell if one is 1."""
    reduced: tuple[Size, ...] = ()
    """The sizes along which elements are combined."""
    passes_gradient: bool = True
