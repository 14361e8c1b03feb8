"""The programs in TensorFlow's stock ops."""

from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning import programs
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(stack=tf.stack, sum=tf.reduce_sum)


def _cross_entropy_vjp(logits: Tensor, labels: Tensor, d_loss: Tensor) -> tuple[Tensor]:
    loss = lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x)
    return vjp(loss, 1)(logits, d_loss)


def _batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y, *_ = tf.compat.v1.nn.fused_batch_norm(x, gain, bias, epsilon=programs.EPSILON)
    return tf.nn.relu(y)


def _heat(u: Tensor) -> Tensor:
    widen = lambda interior: tf.pad(interior, [(1, 1)] * 2)
    border = u - widen(u[1:-1, 1:-1])
    for _ in range(programs.STEPS):
        u = border + widen(programs.interior_step(u))
    return u


def _returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    columns = tf.transpose(rewards), tf.transpose(discounts)
    step, after = lambda g, each: each[0] + each[1] * g, tf.zeros(rewards.shape[0])
    return tf.transpose(tf.scan(step, columns, after, reverse=True))


FORMULAS: dict[str, Function] = {
    "cross-entropy-vjp": _cross_entropy_vjp,
    "batch-norm": _batch_norm,
    "depthwise": lambda x, w: tf.nn.depthwise_conv2d(x, w[..., None], [1] * 4, "SAME"),
    "unsharp": programs.unsharp,
    "heat": _heat,
    "gram": lambda x: tf.matmul(x, x, transpose_a=True),
    "segment-sum": lambda rows, ids: tf.math.unsorted_segment_sum(rows, ids, programs.SEGMENTS),
    "returns": _returns,
    "n-body": lambda *arrays: programs.n_body_in(_LIBRARY, tf.math.rsqrt, *arrays),
}
