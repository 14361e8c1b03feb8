"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.images import programs
from benchmarks.tuning.images.programs import EPSILON
from benchmarks.workload import Function

_FLAT = SimpleNamespace(floor=tf.floor, take=lambda x, ids: tf.gather(tf.reshape(x, [-1]), ids))


def _variation(images: Tensor) -> Tensor:
    down, across = programs.differences(images)
    return tf.reduce_sum(tf.sqrt(down * down + across * across + EPSILON), (1, 2))


FORMULAS: dict[str, Function] = {
    "unsharp": programs.unsharp,
    "opening": lambda image: programs.opening_in(tf, image),
    "life": lambda cells: tf.cast(programs.life_in(tf.concat, cells), tf.uint8),
    "warp": partial(programs.warp_in, _FLAT, lambda x: tf.cast(x, tf.int32)),
    "variation-vjp": vjp(_variation, 1),
}
