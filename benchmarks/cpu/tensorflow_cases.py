"""What `tensorflow_op` times: each as a kernel and as stock ops, whose results must agree."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from benchmarks.peers.in_tensorflow import layer_norm as stock_layer_norm
from benchmarks.peers.in_tensorflow import lstm_cell as stock_lstm_cell
from benchmarks.workloads.layer_norm import layer_norm
from benchmarks.workloads.lstm import lstm_cell

Contenders = dict[str, Callable[[], object]]


def costs(small: bool) -> Iterator[tuple[str, Contenders, int]]:
    """Chains of ops too small to take any time themselves, and their length.

    The built-in `reverse` allocates its result, as a kernel does. In a graph, the built-in
    `maximum` writes over its input. A chain of `tanh` would not do: Grappler makes it one node.
    A chain has one more op than its length, and the time of the contender "single" is taken off.
    """
    length, arguments, axis = 200 if small else 1000, _noise((16,), (16,)), tf.constant([0])
    reverse = vtf.op(vd.kernel(lambda x: x[::-1]))
    pairs = {
        "reverse": (lambda x, y: reverse(x), lambda x, y: tf.reverse(x, axis)),
        "maximum": (vtf.op(vd.kernel(lambda x, y: vd.maximum(x, y))), tf.maximum),
    }

    def chain(function: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        for _ in range(length + 1):
            x = function(x, y)
        return x

    for name, (ours, stock) in pairs.items():
        eager = {"vecdsl": partial(chain, ours), "stock": partial(chain, stock)}
        graphs = {who: _graph(each, arguments) for who, each in eager.items()}
        for kind, chains, single in [
            ("a node in a graph", graphs, _graph(stock, arguments)),
            ("an eager call", eager, stock),
        ]:
            base = {"single": partial(single, *arguments)}
            yield f"{name}, {kind}", _checked(chains, arguments) | base, length


def steps(small: bool) -> Iterator[tuple[str, Contenders]]:
    """The results, and the gradients of all inputs for given cotangents."""
    rows, columns = (16, 32) if small else (1024, 1024)
    state, batch = (rows, columns), (4 * rows, columns)
    cases = {
        "LSTM cell": (lstm_cell, stock_lstm_cell, [(rows, 4 * columns), state], [state, state]),
        "layer norm": (layer_norm, stock_layer_norm, [batch, (columns,), (columns,)], [batch]),
    }
    for name, (kernel, stock, inputs, outputs) in cases.items():
        arguments = _noise(*inputs, *outputs)
        functions = {"vecdsl": vtf.op(kernel), "stock": stock}
        for is_open in (False, True):
            graphs = {
                who: _graph(partial(_step, each, len(inputs)), arguments, is_open)
                for who, each in functions.items()
            }
            shape = "x".join(map(str, inputs[0]))
            yield f"{name}, {shape}{', rows vary' * is_open}", _checked(graphs, arguments)


def mixed(small: bool) -> Contenders:
    """Layers whose halves take about as long as a pool of threads stays awake, where it shows."""
    rows, columns, layers = (16, 32, 2) if small else (1024, 128, 32)
    arguments = _noise((rows, columns), (columns, columns), (columns,), (columns,))

    def model(multiplies: bool, norm: Any, x: Any, w: Any, gain: Any, bias: Any) -> tf.Tensor:
        w = tf.eye(columns) + w / (4 * columns)
        for _ in range(layers):
            x = x @ w if multiplies else x
            x = norm(x, 1 + gain / 64, bias / 64) if norm else x
        return x

    def graph(multiplies: bool, norm: Any) -> Callable[..., Any]:
        return _graph(partial(model, multiplies, norm), arguments)

    ours = vtf.op(layer_norm)
    whole = {"with kernels": graph(True, ours), "with stock ops": graph(True, stock_layer_norm)}
    parts = {"matmuls alone": graph(True, None), "kernels alone": graph(False, ours)}
    return {n: partial(f, *arguments) for n, f in parts.items()} | _checked(whole, arguments)


def _step(function: Callable[..., Any], count: int, *arguments: tf.Tensor) -> list[tf.Tensor]:
    inputs, cotangents = arguments[:count], list(arguments[count:])
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        results = tf.nest.flatten(function(*inputs))
    return [*results, *tape.gradient(results, inputs, cotangents)]


def _noise(*shapes: tuple[int, ...]) -> list[tf.Tensor]:
    random = np.random.default_rng(0)
    return [tf.constant(random.standard_normal(shape, np.float32)) for shape in shapes]


def _graph(
    function: Callable[..., Any], arguments: Sequence[tf.Tensor], is_open: bool = False
) -> Callable[..., Any]:
    """With `is_open`, matrices have any number of rows, and the graph has run with another."""
    varies = [is_open and len(each.shape) == 2 for each in arguments]
    specs = [
        tf.TensorSpec([None, each.shape[1]] if is_varied else each.shape)
        for each, is_varied in zip(arguments, varies, strict=True)
    ]
    graph = tf.function(lambda *inputs: function(*inputs), autograph=False)
    concrete = graph.get_concrete_function(*specs)
    concrete(*[each[:3] if cut else each for each, cut in zip(arguments, varies, strict=True)])
    return concrete


def _checked(functions: dict[str, Callable[..., Any]], arguments: Sequence[Any]) -> Contenders:
    """The two functions with their arguments, once their results have been compared."""
    ours, stock = (tf.nest.flatten(function(*arguments)) for function in functions.values())
    for got, want in zip(ours, stock, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())
    return {name: partial(function, *arguments) for name, function in functions.items()}
