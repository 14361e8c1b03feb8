"""A call's arguments: as the tracer sees them, and as the op's inputs."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from vecdsl import errors
from vecdsl.errors import DefinitionError, Error, located
from vecdsl.jit.arguments import Example, cleaned
from vecdsl.lang.dtypes import BY_NAME
from vecdsl.lang.tracing.signature import Spec
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.tf import hooks
from vecdsl.tf.applying import USES_GPU

Argument: TypeAlias = Any
"""A `tf.Tensor`, a Python number or None."""

_SCALARS = {bool: tf.bool, int: tf.int64, float: tf.float64}


class ShapeError(errors.ShapeError, tf.errors.InvalidArgumentError):  # type: ignore[misc]
    """What the op would raise when it ran, found sooner because the sizes were known."""

    def __init__(self, *parts: Any) -> None:
        """Keras rebuilds an error from its message, or from an `OpError`'s parts."""
        node_def, op, message = (None, None, *parts) if len(parts) == 1 else parts[:3]
        tf.errors.InvalidArgumentError.__init__(self, node_def, op, message)
        hooks.keep_through_autograph(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,)


@contextmanager
def reporting() -> Iterator[None]:
    """Let our errors reach TensorFlow's user with the types that they expect."""
    try:
        yield
    except Error as error:
        hooks.keep_through_autograph(error)
        if type(error) is not errors.ShapeError:
            raise
        raise ShapeError(str(error)).with_traceback(error.__traceback__) from None


def converted(value: Any) -> Argument:
    """A variable is read. A list is converted as TensorFlow does it, so its floats are float32."""
    if isinstance(value, tf.Tensor):
        return value
    if value is None or (isinstance(value, int | float) and not isinstance(value, np.generic)):
        return cleaned([value])[0]
    if isinstance(value, np.ndarray | np.generic | str | type | np.dtype):
        return tf.convert_to_tensor(cleaned([value])[0])
    try:
        return tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        way_out = "To pass a compile-time constant, make its parameter keyword-only."
        if isinstance(value, keras.KerasTensor):
            way_out = "To use a kernel in a functional model, make it a vecdsl.tf.KernelLayer."
        elif isinstance(value, Tensor):
            way_out = "Inside a kernel, call the other kernel itself and not its op."
        elif isinstance(value, tf.RaggedTensor | tf.SparseTensor):
            way_out = "Make it dense, or pass its values and its indices one by one."
        message = f"a {type(value).__name__} is not a dense tensor or a number. {way_out}"
        raise DefinitionError(located(message)) from error


def example_of(argument: Argument) -> Example:
    if argument is None or type(argument) in _SCALARS:
        return argument  # type: ignore[no-any-return]
    dtype = tf.as_dtype(argument.dtype).name
    if dtype not in BY_NAME:
        message = f"a kernel cannot take {dtype}. The element types are {', '.join(BY_NAME)}."
        raise DefinitionError(located(message))
    shape = tf.TensorShape(argument.shape)
    if shape.rank is None:
        message = (
            "a kernel needs the rank of each tensor. Give it in the tf.TensorSpec or with "
            "tf.ensure_shape; the sizes may be None."
        )
        raise DefinitionError(located(message))
    return Spec(shape.as_list(), BY_NAME[dtype])


def key_of(arguments: Iterable[Argument]) -> Hashable:
    """Equal for arguments that one trace serves. It is far quicker than `example_of`."""
    return tuple([_key(argument) for argument in arguments])


def _key(argument: Argument) -> object:
    if isinstance(argument, tf.Tensor):
        return argument.dtype, argument.shape
    return argument if type(argument) is int else type(argument)


def inputs_of(arguments: Sequence[Argument]) -> list[tf.Tensor]:
    return [
        each if isinstance(each, tf.Tensor) else _number(each)
        for each in arguments
        if each is not None
    ]


def _number(value: bool | int | float) -> tf.Tensor:
    if not USES_GPU:
        return tf.constant(value, _SCALARS[type(value)])
    # Code reads it on the host, and a copy from the GPU would wait for all earlier work.
    with tf.device("CPU:0"):
        return tf.constant(value, _SCALARS[type(value)])
