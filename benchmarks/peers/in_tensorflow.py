"""The workloads in TensorFlow's stock ops, under `tf.function`. XLA is measured through JAX."""

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.runner import Runner
from benchmarks.workload import Function
from benchmarks.workloads import (
    attention,
    blur,
    harris,
    histogram,
    lstm,
    maps,
    moving_average,
    pooling,
)
from benchmarks.workloads.layer_norm import EPSILON


def runner(formula: Function) -> Runner:
    return Runner(tf.function(formula, autograph=False), upload=tf.constant)


def vjp(formula: Function, inputs: int) -> Function:
    def gradients(*arguments: Tensor) -> tuple[Tensor, ...]:
        with tf.GradientTape() as tape:
            tape.watch(arguments[:inputs])
            results = tf.nest.flatten(formula(*arguments[:inputs]))
        return tape.gradient(results, arguments[:inputs], list(arguments[inputs:]))

    return gradients


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, -1, keepdims=True)
    return centred * tf.math.rsqrt(variance + EPSILON) * gain + bias


def lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    return lstm.cell_in(tf, tf.split(gates, 4, axis=1), c)


def _moving_average(x: Tensor) -> Tensor:
    return tf.scan(lambda y, x: moving_average.DECAY * y + (1 - moving_average.DECAY) * x, x)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    products = tf.matmul(points, -2 * centres, transpose_b=True)
    return tf.argmin(tf.nn.bias_add(products, tf.reduce_sum(centres * centres, 1)), 1)


def _convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "VALID"), bias))


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return tf.nn.softmax(tf.matmul(q * attention.SCALE, k, transpose_b=True)) @ v


FORMULAS: dict[str, Function] = {
    "chain": lambda x: maps.chain_in(tf.math, x),
    "gelu": lambda x, bias, residual: tf.nn.gelu(x + bias, approximate=True) + residual,
    "gelu: products": lambda *arguments: maps.gelu_in(tf, *arguments),
    "softmax": lambda x: tf.nn.softmax(x),
    "layer-norm": layer_norm,
    "layer-norm-vjp": vjp(layer_norm, 3),
    "lstm": lstm_cell,
    "lstm-vjp": vjp(lstm_cell, 2),
    "blur": blur.formula,
    "blur: pool": lambda x: tf.nn.avg_pool2d(x[None, :, :, None], 3, 1, "VALID")[0, :, :, 0],
    "harris": harris.formula,
    "histogram": lambda x: tf.math.bincount(tf.cast(x, tf.int32), minlength=histogram.BINS),
    "moving-average": _moving_average,
    "nearest": _nearest,
    "matmul": lambda a, b: a @ b,
    "convolution": _convolution,
    "max-pool": lambda x: tf.nn.max_pool2d(x, pooling.WINDOW, pooling.STRIDE, "VALID"),
    "attention": _attention,
    "solve": lambda a, b: tf.linalg.triangular_solve(a, b),
    "batched-solve": lambda a, b: tf.linalg.triangular_solve(a, b),
}
