"""What `fusing` times: functions in stock ops, each beside its fused form."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import vecdsl.tf as vtf
from benchmarks.peers.in_tensorflow import layer_norm, lstm_cell

Contenders = dict[str, Callable[[], object]]


class Case(NamedTuple):
    function: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    rows_vary: bool = False


def _gelu(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * x * (1 + tf.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def _softmax(x: tf.Tensor) -> tf.Tensor:
    e = tf.exp(x - tf.reduce_max(x, -1, keepdims=True))
    return e / tf.reduce_sum(e, -1, keepdims=True)


def _batch_norm(x: tf.Tensor, gain: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [0, 1, 2])
    return tf.nn.batch_normalization(x, mean, variance, bias, gain, 1e-3)


def _rotary(x: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    a, b = tf.split(x, 2, -1)
    return tf.concat([a * cos - b * sin, b * cos + a * sin], -1)


def _feed_forward(x: tf.Tensor, up: tf.Tensor, bias: tf.Tensor, down: tf.Tensor) -> tf.Tensor:
    return x + tf.nn.gelu(tf.nn.bias_add(x @ up, bias)) @ down


def _cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))


def _attention(q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * 0.125 + mask) @ v


def formulas(small: bool) -> dict[str, Case]:
    rows, columns = (8, 16) if small else (1024, 1024)
    matrix, tall, row = (rows, columns), (4 * rows, columns), (columns,)
    cell = [(rows, 4 * columns), matrix]
    some = {
        "GELU, with tanh": Case(_gelu, [tall]),
        "LSTM cell, rows vary": Case(lstm_cell, cell, rows_vary=True),
    }
    return some | (
        {}
        if small
        else {
            "GELU, tf.nn.gelu": Case(lambda x: tf.nn.gelu(x), [tall]),
            "LSTM cell": Case(lstm_cell, cell),
            "LSTM cell, 4x32 gates": Case(lstm_cell, [(4, 32), (4, 8)]),
            "LSTM cell, 4x32 gates, rows vary": Case(lstm_cell, [(4, 32), (4, 8)], rows_vary=True),
            "layer norm": Case(layer_norm, [tall, row, row]),
            "layer norm, rows vary": Case(layer_norm, [tall, row, row], rows_vary=True),
            "batch norm": Case(_batch_norm, [(16, 56, 56, 64), (64,), (64,)]),
            "softmax": Case(_softmax, [tall]),
            "cross-entropy": Case(_cross_entropy, [matrix, matrix]),
            "SwiGLU": Case(lambda x, y: tf.nn.silu(x) * y, [matrix, matrix]),
            "attention": Case(_attention, [*[(8, 256, 64)] * 3, (256, 256)]),
            "2x + 1 on 4 numbers": Case(lambda x: 2 * x + 1, [(4,)]),
            "add and relu": Case(lambda x, y: tf.nn.relu(x + y), [tall, tall]),
            "rotary embedding": Case(_rotary, [(32, 512, 128), (512, 64), (512, 64)]),
            "dense, GELU, dense": Case(_feed_forward, [(512, 256), (256, 1024), row, (1024, 256)]),
        }
    )


def networks(small: bool) -> Iterator[tuple[str, Case]]:
    for name in () if small else ("MobileNetV2", "ResNet50", "EfficientNetB0", "ConvNeXtTiny"):
        model = getattr(keras.applications, name)(weights=None)
        yield f"{name}, 2 images", Case(model, [(2, *model.input_shape[1:])])


def contenders(case: Case, with_gradients: bool) -> Contenders:
    """Both forms with their arguments, once their results have been compared."""
    random = np.random.default_rng(0)
    arguments = [tf.constant(random.standard_normal(shape, np.float32)) for shape in case.shapes]
    varies = [case.rows_vary and len(shape) > 1 for shape in case.shapes]
    specs = [
        tf.TensorSpec([None, *shape[1:]] if is_varied else shape)
        for shape, is_varied in zip(case.shapes, varies, strict=True)
    ]
    forms = {"fused": vtf.fuse(case.function), "stock": tf.function(case.function)}
    if with_gradients:
        results = tf.nest.flatten(forms["stock"](*arguments))
        cotangents = [tf.constant(random.standard_normal(y.shape), y.dtype) for y in results]
        forms = {who: _with_gradients(each, cotangents) for who, each in forms.items()}
    graphs = {who: each.get_concrete_function(*specs) for who, each in forms.items()}
    if case.rows_vary:
        fewer = [x[:3] if is_cut else x for x, is_cut in zip(arguments, varies, strict=True)]
        graphs["fused"](*fewer)
    ours, stock = (tf.nest.flatten(graph(*arguments)) for graph in graphs.values())
    for got, want in zip(ours, stock, strict=True):
        # By norm, since one rounding can put an element on the other side of a ReLU's kink.
        error, scale = (np.linalg.norm(np.float64(each)) for each in (got - want, want))
        np.testing.assert_array_less(error, 0.02 * scale + 1e-30)
    return {who: partial(graph, *arguments) for who, graph in graphs.items()}


def _with_gradients(function: Callable[..., Any], cotangents: Sequence[tf.Tensor]) -> Any:
    """A function that also gives the gradients of the inputs and the variables."""

    def step(*inputs: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            results = tf.nest.flatten(function(*inputs))
        given = [
            each if y.shape.is_fully_defined() else each[: tf.shape(y)[0]]
            for each, y in zip(cotangents, results, strict=True)
        ]
        return [*results, *tape.gradient(results, [*inputs, *tape.watched_variables()], given)]

    return tf.function(step, autograph=False)
