"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.assorted import programs
from benchmarks.tuning.assorted.programs import BINOMIAL, FAR, HEIGHT, WIDTH
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(sin=tf.sin, cos=tf.cos, arcsin=tf.asin, sqrt=tf.sqrt)


def _divergence(teacher: Tensor, student: Tensor) -> Tensor:
    log_p, log_q = tf.nn.log_softmax(teacher), tf.nn.log_softmax(student)
    return tf.reduce_sum(tf.exp(log_p) * (log_p - log_q), 1)


def _short_convolution(x: Tensor, w: Tensor) -> Tensor:
    y = tf.nn.depthwise_conv2d(x[:, None], w[None, :, :, None], [1] * 4, "VALID")
    return tf.squeeze(y, 1)


def _pyramid(planes: Tensor) -> Tensor:
    window = tf.constant([[[[a * b]] for a in BINOMIAL] for b in BINOMIAL])
    return tf.squeeze(tf.nn.conv2d(planes[..., None], window, 2, "VALID"), 3)


def _perceptron(x: Tensor, w: Tensor, b: Tensor, v: Tensor, c: Tensor) -> Tensor:
    return tf.nn.bias_add(tf.nn.relu(tf.nn.bias_add(x @ w, b)) @ v, c)


def _kalman(motion: Tensor, covariance: Tensor, noise: Tensor) -> Tensor:
    return tf.matmul(motion @ covariance, motion, transpose_b=True) + noise


def _seams(energy: Tensor) -> Tensor:
    step = partial(programs.seam_row, tf.minimum, tf.concat)
    return tf.transpose(tf.scan(step, tf.transpose(energy, [1, 0, 2])), [1, 0, 2])


def _depth_map(rows: Tensor, columns: Tensor, depths: Tensor) -> Tensor:
    pixels = programs.pixels_in(tf, rows, columns)
    nearest = tf.math.unsorted_segment_min(depths, pixels, HEIGHT * WIDTH + 1)
    return tf.reshape(tf.minimum(nearest[:-1], FAR), (HEIGHT, WIDTH))


FORMULAS: dict[str, Function] = {
    "haversine": lambda *degrees: programs.haversine_in(_LIBRARY, *degrees),
    "divergence": _divergence,
    "short-convolution-vjp": vjp(_short_convolution, 2),
    "short-convolution-vjp: slices": vjp(programs.short_convolution, 2),
    "gray-scott": lambda u, v: programs.gray_scott_by_rolls(tf.roll, u, v),
    "pyramid": _pyramid,
    "pyramid: slices": programs.pyramid_by_slices,
    "perceptron": _perceptron,
    "kalman": _kalman,
    "seams": _seams,
    "depth-map": _depth_map,
    "power-iteration": lambda *tensors: programs.power_iteration_by_products_in(tf, *tensors),
}
