"""The programs in TensorFlow's stock ops."""

from math import prod

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning_more import programs
from benchmarks.tuning_more.programs import BINS, EPSILON, GROUPS, STRIDE
from benchmarks.workload import Function


def _group_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    groups = tf.reshape(x, [x.shape[0], GROUPS, x.shape[1] // GROUPS, -1])
    moments = tf.nn.moments(groups, [2, 3], keepdims=True)
    affine = (tf.reshape(each, [GROUPS, -1, 1]) for each in (bias, gain))
    z = tf.nn.batch_normalization(groups, *moments, *affine, EPSILON)
    return tf.reshape(tf.nn.silu(z), x.shape)


def _rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + EPSILON) * gain


def _stem(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, STRIDE, "VALID"), bias))


def _deposit(points: Tensor, weights: Tensor) -> Tensor:
    numbers = programs.bin_numbers(lambda x: tf.cast(x, tf.int32), points)
    return tf.reshape(tf.math.bincount(numbers, weights, prod(BINS)), BINS)


def _tridiagonal(lower: Tensor, diagonal: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    *bands, sides = map(tf.transpose, (upper, diagonal, lower, right))
    x = tf.linalg.tridiagonal_solve(bands, sides, "sequence", partial_pivoting=False)
    return tf.transpose(x)


FORMULAS: dict[str, Function] = {
    "group-norm": _group_norm,
    "rms-norm-vjp": vjp(_rms_norm, 2),
    "stem": _stem,
    "opening": lambda image: programs.opening_in(tf, image),
    "jacobi": programs.jacobi,
    "similarities": lambda a, b: tf.einsum("ink,jnk->nij", a, b),
    "log-sum-exp": lambda x: tf.reduce_logsumexp(x, 1),
    "deposit": _deposit,
    "tridiagonal": _tridiagonal,
}
