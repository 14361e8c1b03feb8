"""What `library` times: the distinct layers of ResNet-50 and MobileNetV2, and triangular systems.

The networks are Keras's, on a batch of 224x224 images. Where those pad in a layer of its own, the
padding here is "SAME", which gives the same output shape.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from vecdsl import ops

BATCH = 8


class Layer(NamedTuple):
    """A square window over a square image."""

    side: int
    channels: int
    outputs: int
    taps: int = 1
    stride: int = 1

    def __str__(self) -> str:
        window = f"{self.taps}x{self.taps}" + f"/{self.stride}" * (self.stride > 1)
        return f"{window} on {self.side}x{self.side}x{self.channels} to {self.outputs}"


def _resnet() -> Iterator[Layer]:
    yield Layer(224, 3, 64, 7, 2)
    side, channels = 56, 64
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        yield from (Layer(side, channels, outputs, 1, stride) for outputs in (width, 4 * width))
        side, channels = side // stride, 4 * width
        yield Layer(side, width, width, 3)
        yield Layer(side, width, channels)
        yield Layer(side, channels, width)


def _mobilenet() -> Iterator[Layer]:
    """Its 3x3 layers that keep their channels are the depthwise ones."""
    yield from (Layer(224, 3, 32, 3, 2), Layer(112, 32, 32, 3), Layer(112, 32, 16))
    side, channels = 112, 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * channels
            yield from (Layer(side, channels, wide), Layer(side, wide, wide, 3, stride))
            side, channels = side // stride, outputs
            yield Layer(side, wide, outputs)
    yield Layer(7, 320, 1280)


DEPTHWISE = [n for n in dict.fromkeys(_mobilenet()) if n.taps > 1 and n.channels == n.outputs]
DENSE = [n for n in dict.fromkeys([*_resnet(), *_mobilenet()]) if n not in DEPTHWISE]
POOLS = [
    ("max_pool2d", "SAME", Layer(112, 64, 64, 3, 2)),
    ("avg_pool2d", "VALID", Layer(7, 2048, 2048, 7)),
    ("avg_pool2d", "VALID", Layer(7, 1280, 1280, 7)),
]
# The batch, the order of the matrix, and the right-hand sides.
SYSTEMS = [(1, 16, 1), (1, 64, 64), (4096, 4, 4), (1024, 16, 16), (64, 128, 32)]
SYSTEMS += [(1, 2048, 1), (1, 512, 512), (1, 2048, 256)]


class Case(NamedTuple):
    group: str
    name: str
    ours: Callable[..., Any]
    stock: Callable[..., Any]
    arguments: Sequence[Any]

    def checked(self) -> list[Callable[[], object]]:
        """A call of each side, once their results are seen to agree."""
        tensors = list(map(tf.constant, self.arguments))
        graphs = [tf.function(each, autograph=False) for each in (self.ours, self.stock)]
        calls = [partial(each.get_concrete_function(*tensors), *tensors) for each in graphs]
        found, wanted = (call().numpy() for call in calls)
        tolerance, label = 1e-4 * np.abs(wanted).max(), f"{self.group}, {self.name}"
        np.testing.assert_allclose(found, wanted, 0, tolerance, err_msg=label, strict=True)
        return calls


def cases(small: bool) -> Iterator[Case]:
    batch, count = (1, 1) if small else (BATCH, None)
    shrunk = lambda layer: layer._replace(side=9) if small else layer
    for layer in DENSE[:count]:
        yield from convolutions(batch, shrunk(layer))
    for layer in map(shrunk, DEPTHWISE[:count]):
        filters = _noise(layer.taps, layer.taps, layer.channels, 1)
        options = {"strides": [1, layer.stride, layer.stride, 1], "padding": "SAME"}
        pair = _both(tf.nn, "depthwise_conv2d", **options)
        yield Case("depthwise_conv2d", str(layer), *pair, [_image(batch, layer), filters])
    for name, padding, layer in POOLS[:count]:
        pair = _both(tf.nn, name, ksize=layer.taps, strides=layer.stride, padding=padding)
        yield Case("pools", f"{name}, {shrunk(layer)}", *pair, [_image(batch, shrunk(layer))])
    for system in SYSTEMS[:count]:
        yield from _solves(*system)


def convolutions(batch: int, layer: Layer) -> Iterator[Case]:
    x, w = _image(batch, layer), _noise(layer.taps, layer.taps, layer.channels, layer.outputs)
    side = -(-layer.side // layer.stride)
    dy = _noise(batch, side, side, layer.outputs)
    options = {"strides": (1, layer.stride, layer.stride, 1), "padding": "SAME"}
    yield Case("conv2d", str(layer), *_both(tf.nn, "conv2d", **options), [x, w])
    stock = {
        "input": lambda x, w, dy: tf.compat.v1.nn.conv2d_backprop_input(x.shape, w, dy, **options),
        "filters": lambda x, w, dy: tf.compat.v1.nn.conv2d_backprop_filter(
            x, w.shape, dy, **options
        ),
    }
    for position, (name, theirs) in enumerate(stock.items()):
        ours = _with_options(vtf.op(vd.vjp(ops.conv2d, position)), options)
        yield Case(f"conv2d's gradient of its {name}", str(layer), ours, theirs, [x, w, dy])


def _solves(batch: int, order: int, columns: int) -> Iterator[Case]:
    """A random triangle is ill-conditioned unless its diagonal dominates."""
    matrix = _noise(batch, order, order) / order + np.eye(order, dtype=np.float32)
    arguments = [x[0] if batch == 1 else x for x in (matrix, _noise(batch, order, columns))]
    for side, lower in ("lower", True), ("upper", False):
        name = f"{batch} of {order}x{order}, {side}, by {columns}"
        pair = _both(tf.linalg, "triangular_solve", lower=lower)
        yield Case("triangular_solve", name, *pair, arguments)


def _both(module: Any, name: str, **options: Any) -> list[Callable[..., Any]]:
    functions = vtf.op(getattr(ops, name)), getattr(module, name)
    return [_with_options(each, options) for each in functions]


def _with_options(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lambda *tensors: function(*tensors, **options)


def _image(batch: int, layer: Layer) -> Any:
    return _noise(batch, layer.side, layer.side, layer.channels)


def _noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
