"""The programs in TensorFlow's stock ops."""

from functools import partial

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.networks import programs
from benchmarks.tuning.networks.programs import EPSILON, GROUPS, STRIDE
from benchmarks.workload import Function


def _batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y, *_ = tf.compat.v1.nn.fused_batch_norm(x, gain, bias, epsilon=programs.EPSILON)
    return tf.nn.relu(y)


def _group_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    groups = tf.reshape(x, [x.shape[0], GROUPS, x.shape[1] // GROUPS, -1])
    moments = tf.nn.moments(groups, [2, 3], keepdims=True)
    affine = (tf.reshape(each, [GROUPS, -1, 1]) for each in (bias, gain))
    z = tf.nn.batch_normalization(groups, *moments, *affine, EPSILON)
    return tf.reshape(tf.nn.silu(z), x.shape)


def _rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + EPSILON) * gain


def _cross_entropy_vjp(logits: Tensor, labels: Tensor, d_loss: Tensor) -> tuple[Tensor]:
    loss = lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x)
    return vjp(loss, 1)(logits, d_loss)


def _stem(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, STRIDE, "VALID"), bias))


FORMULAS: dict[str, Function] = {
    "batch-norm": _batch_norm,
    "group-norm": _group_norm,
    "rms-norm-vjp": vjp(_rms_norm, 2),
    "cross-entropy-vjp": _cross_entropy_vjp,
    "depthwise": lambda x, w: tf.nn.depthwise_conv2d(x, w[..., None], [1] * 4, "SAME"),
    "stem": _stem,
    "adam": partial(programs.adam_in, tf),
}
