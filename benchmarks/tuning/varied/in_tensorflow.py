"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.varied import programs
from benchmarks.tuning.varied.programs import BINS, DILATION
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    amax=tf.reduce_max,
    concatenate=tf.concat,
    einsum=tf.einsum,
    exp=tf.exp,
    mean=tf.reduce_mean,
    reshape=tf.reshape,
    sqrt=tf.sqrt,
    sum=tf.reduce_sum,
    swapaxes=lambda matrix, *_: tf.transpose(matrix),
    zeros_like=tf.zeros_like,
)
_log_sum_exp = partial(tf.reduce_logsumexp, axis=1)


def _density_vjp(*arrays: Tensor) -> tuple[Tensor, ...]:
    *inputs, targets, dy = arrays
    loss = lambda *inputs: programs.density_loss_by(tf.exp, _log_sum_exp, *inputs, targets)
    return vjp(loss, len(inputs))(*inputs, dy)


def _padded(image: Tensor) -> Tensor:
    """A mirror one pixel deep repeats the edge."""
    return tf.pad(image, [(1, 1), (1, 1)], "SYMMETRIC")


def _split_sums(bins: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
    columns = tf.unstack(tf.cast(tf.transpose(bins), tf.int32))
    count = lambda column, x: tf.raw_ops.DenseBincount(input=column, size=BINS, weights=x)
    return tuple(tf.stack([count(column, x) for column in columns]) for x in values)


def _biquad(x: Tensor, b: Tensor, a: Tensor) -> Tensor:
    taps, rest = (tf.unstack(b), tf.unstack(a)), tf.zeros_like(x[:, 0])
    step = lambda before, sample: programs.one_sample(*taps, before[0], sample)
    return tf.transpose(tf.scan(step, tf.transpose(x), ((rest, rest), rest))[1])


def _dilated_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    wide = tf.pad(x, [(0, 0), ((w.shape[0] - 1) * DILATION, 0), (0, 0)])
    y = tf.nn.conv2d(wide[:, None], w[None], 1, "VALID", dilations=(1, DILATION))
    return x + tf.squeeze(tf.nn.relu(tf.nn.bias_add(y, bias)), 1)


FORMULAS: dict[str, Function] = {
    "neurons": partial(programs.neurons_in, tf),
    "neurons: exponentials": partial(programs.neurons_by_exponentials_in, tf),
    "vibration": partial(programs.vibration_in, _LIBRARY),
    "density-loss-vjp": _density_vjp,
    "density-loss-vjp: derived": partial(programs.density_vjp_by, tf.exp, tf.nn.softmax),
    "contrastive-vjp": vjp(partial(programs.contrastive_in, _LIBRARY, _log_sum_exp), 2),
    "contrastive-vjp: derived": partial(programs.contrastive_vjp_in, _LIBRARY),
    "perona-malik": partial(programs.perona_malik_by_fluxes, _padded),
    "median": partial(programs.median_in, tf),
    "split-sums": _split_sums,
    "biquad": _biquad,
    "dilated-convolution": _dilated_convolution,
    "dilated-convolution: product": partial(programs.dilated_by_product_in, _LIBRARY, tf.nn.relu),
}
