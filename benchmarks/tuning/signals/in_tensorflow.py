"""The programs in TensorFlow's stock ops."""

from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.signals import programs
from benchmarks.tuning.signals.programs import RADIUS
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    clip=tf.clip_by_value,
    concatenate=tf.concat,
    log=tf.math.log,
    min=tf.reduce_min,
    sqrt=tf.sqrt,
    stack=tf.stack,
    sum=tf.reduce_sum,
    swapaxes=lambda matrix, *_: tf.transpose(matrix),
    take=tf.gather,
    vecdot=lambda a, b: tf.reduce_sum(a * b, 1),
    where=tf.where,
)


def _elman(inputs: Tensor, w: Tensor) -> Tensor:
    return tf.scan(lambda h, x: tf.tanh(x + h @ w), inputs, tf.zeros_like(inputs[0]))


def _bilateral(image: Tensor) -> Tensor:
    """A mirror one pixel deep repeats the edge."""
    for _ in range(RADIUS):
        image = tf.pad(image, [[1, 1], [1, 1]], "SYMMETRIC")
    return programs.bilateral_in(tf, image)


def _stereo(left: Tensor, right: Tensor) -> Tensor:
    images = (tf.cast(each, tf.int16) for each in (left, right))
    return programs.stereo_by_keys(tf, *images, lambda costs: tf.cast(costs, tf.int32))


FORMULAS: dict[str, Function] = {
    "rotary": lambda *tensors: programs.rotary_in(_LIBRARY, *tensors),
    "dense-vjp": vjp(lambda x, w, b: tf.tanh(tf.nn.bias_add(x @ w, b)), 3),
    "elman": _elman,
    "bilateral": _bilateral,
    "stereo": _stereo,
    "lennard-jones": lambda *tensors: programs.forces_by_axes_in(_LIBRARY, *tensors),
    "mixture": lambda *tensors: tf.nn.softmax(programs.scores_by_products_in(_LIBRARY, *tensors)),
    "autocorrelation": lambda *tensors: programs.autocorrelation_in(_LIBRARY, *tensors),
    "signed-distance": lambda *tensors: programs.signed_distance_in(_LIBRARY, *tensors),
}
