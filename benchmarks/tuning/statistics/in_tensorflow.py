"""The programs in TensorFlow's stock ops."""

from functools import partial
from math import inf, prod

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.tuning.statistics import programs
from benchmarks.tuning.statistics.programs import BINS
from benchmarks.workload import Function


def _correlation(*arrays: Tensor) -> Tensor:
    a, b = (each - tf.reduce_mean(each, 1, keepdims=True) for each in arrays)
    dot = lambda a, b: tf.reduce_sum(a * b, 1)
    return dot(a, b) / tf.sqrt(dot(a, a) * dot(b, b))


def _summary(table: Tensor, is_known: Tensor) -> tuple[Tensor, ...]:
    filled = partial(tf.where, is_known, table)
    mean = tf.reduce_sum(filled(0.0), 0) / tf.reduce_sum(tf.cast(is_known, table.dtype), 0)
    return mean, tf.reduce_min(filled(inf), 0), tf.reduce_max(filled(-inf), 0)


def _mahalanobis(points: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square((points - centre) @ whitening), 1)


def _deposit(points: Tensor, weights: Tensor) -> Tensor:
    numbers = programs.bin_numbers(lambda x: tf.cast(x, tf.int32), points)
    return tf.reshape(tf.math.bincount(numbers, weights, prod(BINS)), BINS)


FORMULAS: dict[str, Function] = {
    "correlation": _correlation,
    "summary": _summary,
    "log-sum-exp": lambda x: tf.reduce_logsumexp(x, 1),
    "gram": lambda x: tf.matmul(x, x, transpose_a=True),
    "similarities": lambda a, b: tf.einsum("ink,jnk->nij", a, b),
    "mahalanobis": _mahalanobis,
    "segment-sum": lambda rows, ids: tf.math.unsorted_segment_sum(rows, ids, programs.SEGMENTS),
    "deposit": _deposit,
}
