"""The programs in TensorFlow's stock ops."""

from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.media import programs
from benchmarks.tuning.media.programs import COSINES
from benchmarks.workload import Function


def _swapaxes(x: Tensor, a: int, b: int) -> Tensor:
    return tf.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(len(x.shape))])


_LIBRARY = SimpleNamespace(
    cumsum=tf.cumsum,
    einsum=tf.einsum,
    exp=tf.exp,
    log=tf.math.log,
    mean=tf.reduce_mean,
    ones_like=tf.ones_like,
    reshape=tf.reshape,
    sqrt=tf.sqrt,
    stack=tf.stack,
    sum=tf.reduce_sum,
    swapaxes=_swapaxes,
    where=tf.where,
)


def _wrapped(x: Tensor) -> Tensor:
    x = tf.concat([x[-1:], x, x[:1]], 0)
    return tf.concat([x[:, -1:], x, x[:, :1]], 1)


def _up_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    shape = x.shape[0], 2 * x.shape[1], 2 * x.shape[2], w.shape[3]
    y = tf.nn.conv2d_transpose(x, _swapaxes(w, 2, 3), shape, 2, "VALID")
    return tf.nn.relu(tf.nn.bias_add(y, bias))


FORMULAS: dict[str, Function] = {
    "cielab": lambda rgb: programs.cielab_in(tf, rgb),
    "cielab: logarithms": lambda rgb: programs.cielab_by_logarithms_in(_LIBRARY, rgb),
    "swiglu-vjp": vjp(lambda gate, up: tf.nn.silu(gate) * up, 2),
    "swiglu-vjp: derived": lambda *tensors: programs.swiglu_vjp_by(tf.sigmoid, *tensors),
    "spectral-shape": lambda *tensors: programs.spectral_shape_in(_LIBRARY, *tensors),
    "spectral-shape: products": lambda *tensors: programs.spectral_shape_by_products_in(
        _LIBRARY, *tensors
    ),
    "dice-vjp": lambda *tensors: programs.dice_vjp_in(_LIBRARY, tf.sigmoid, *tensors),
    "shallow-water": lambda *fields: programs.water_step([_wrapped(each) for each in fields]),
    "block-dct": lambda *tensors: programs.block_dct_in(_LIBRARY, tf.constant(COSINES), *tensors),
    "block-dct: one product": lambda *tensors: programs.block_dct_by_one_product_in(
        _LIBRARY, tf.constant(COSINES), *tensors
    ),
    "up-convolution": _up_convolution,
    "up-convolution: product": lambda *tensors: programs.up_convolution_in(
        _LIBRARY, tf.nn.relu, *tensors
    ),
    "volume-rendering": lambda *tensors: programs.volume_rendering_in(_LIBRARY, *tensors),
    "volume-rendering: sums": lambda *tensors: programs.volume_rendering_by_sums_in(
        _LIBRARY, *tensors
    ),
    "link-scores": lambda *tensors: programs.link_scores_in(_LIBRARY, tf.gather, *tensors),
}
