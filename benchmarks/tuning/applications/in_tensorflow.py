"""The programs in TensorFlow's stock ops."""

from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.applications import programs
from benchmarks.tuning.applications.programs import POOL
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(abs=tf.abs, exp=tf.exp, log=tf.math.log, sqrt=tf.sqrt, where=tf.where)


def _sinkhorn(x: Tensor) -> Tensor:
    rows = x / tf.reduce_sum(x, 1, keepdims=True)
    return rows / tf.reduce_sum(rows, 0)


def _weighted_pool(scores: Tensor, values: Tensor) -> Tensor:
    return tf.einsum("bt,btc->bc", tf.nn.softmax(scores), values)


def _sparse_product(rows: Tensor, columns: Tensor, entries: Tensor, x: Tensor) -> Tensor:
    return tf.math.unsorted_segment_sum(entries * tf.gather(x, columns), rows, x.shape[0])


def _projection(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w, transpose_b=True), bias))


def _lenet(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """Not every CPU build takes channels first."""
    totals = tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), tf.transpose(w, [2, 3, 1, 0]), 1, "VALID")
    y = tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(totals, bias)), POOL, POOL, "VALID")
    return tf.transpose(y, [0, 3, 1, 2])


FORMULAS: dict[str, Function] = {
    "black-scholes": lambda *arrays: programs.black_scholes_in(_LIBRARY, *arrays),
    "sinkhorn": _sinkhorn,
    "weighted-pool-vjp": vjp(_weighted_pool, 2),
    "guided": programs.guided,
    "sparse-product": _sparse_product,
    "summed-area": lambda images: tf.cumsum(tf.cumsum(images, 2), 1),
    "projection": _projection,
    "lenet": _lenet,
    "cholesky": lambda a: tf.linalg.cholesky(a),
}
