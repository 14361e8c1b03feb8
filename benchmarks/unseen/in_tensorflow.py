"""The programs in TensorFlow's stock ops."""

from functools import partial
from math import inf
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.unseen import programs
from benchmarks.unseen.programs import EPSILON
from benchmarks.workload import Function

_FLAT = SimpleNamespace(floor=tf.floor, take=lambda x, ids: tf.gather(tf.reshape(x, [-1]), ids))


def _correlation(*arrays: Tensor) -> Tensor:
    a, b = (each - tf.reduce_mean(each, 1, keepdims=True) for each in arrays)
    dot = lambda a, b: tf.reduce_sum(a * b, 1)
    return dot(a, b) / tf.sqrt(dot(a, a) * dot(b, b))


def _summary(table: Tensor, is_known: Tensor) -> tuple[Tensor, ...]:
    filled = partial(tf.where, is_known, table)
    mean = tf.reduce_sum(filled(0.0), 0) / tf.reduce_sum(tf.cast(is_known, table.dtype), 0)
    return mean, tf.reduce_min(filled(inf), 0), tf.reduce_max(filled(-inf), 0)


def _variation(images: Tensor) -> Tensor:
    down, across = programs.differences(images)
    return tf.reduce_sum(tf.sqrt(down * down + across * across + EPSILON), (1, 2))


def _fir(signals: Tensor, taps: Tensor) -> Tensor:
    return tf.squeeze(tf.nn.conv1d(signals[..., None], taps[:, None, None], 1, "VALID"), 2)


def _mahalanobis(points: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square((points - centre) @ whitening), 1)


def _viterbi(emitted: Tensor, moves: Tensor) -> Tensor:
    return tf.foldl(partial(programs.advanced, tf.reduce_max, moves=moves), emitted)


FORMULAS: dict[str, Function] = {
    "adam": partial(programs.adam_in, tf),
    "correlation": _correlation,
    "summary": _summary,
    "variation-vjp": vjp(_variation, 1),
    "fir": _fir,
    "fir: slices": programs.fir_by_slices,
    "life": lambda cells: tf.cast(programs.life_in(tf.concat, cells), tf.uint8),
    "mahalanobis": _mahalanobis,
    "viterbi": _viterbi,
    "warp": partial(programs.warp_in, _FLAT, lambda x: tf.cast(x, tf.int32)),
}
