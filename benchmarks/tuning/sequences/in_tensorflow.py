"""The programs in TensorFlow's stock ops."""

from functools import partial

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.tuning.sequences import programs
from benchmarks.workload import Function


def _fir(signals: Tensor, taps: Tensor) -> Tensor:
    return tf.squeeze(tf.nn.conv1d(signals[..., None], taps[:, None, None], 1, "VALID"), 2)


def _returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    columns = tf.transpose(rewards), tf.transpose(discounts)
    step, after = lambda g, each: each[0] + each[1] * g, tf.zeros(rewards.shape[0])
    return tf.transpose(tf.scan(step, columns, after, reverse=True))


def _viterbi(emitted: Tensor, moves: Tensor) -> Tensor:
    return tf.foldl(partial(programs.advanced, tf.reduce_max, moves=moves), emitted)


FORMULAS: dict[str, Function] = {
    "fir": _fir,
    "fir: slices": programs.fir_by_slices,
    "returns": _returns,
    "viterbi": _viterbi,
}
