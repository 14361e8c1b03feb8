"""Layer norm over rows, and its gradients for the input, the gain and the bias."""

from math import prod

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Work, Workload

EPSILON = 1e-5


def _standardized(x: Array) -> tuple[Array, Array]:
    centred = x - x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt((centred * centred).mean(-1, keepdims=True) + EPSILON)
    return centred * scale, scale


def formula(x: Array, gain: Array, bias: Array) -> Array:
    return _standardized(x)[0] * gain + bias


def gradients(x: Array, gain: Array, bias: Array, dy: Array) -> tuple[Array, ...]:
    (z, scale), dz = _standardized(x), dy * gain
    dx = scale * (dz - dz.mean(-1, keepdims=True) - z * (dz * z).mean(-1, keepdims=True))
    return dx, (dy * z).sum(0), dy.sum(0)


@vd.kernel
def layer_norm(x: vd.Tensor, gain: vd.Tensor, bias: vd.Tensor) -> vd.Tensor:
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * vd.rsqrt(variance + EPSILON) * gain + bias


FORWARD = Workload(
    layer_norm,
    formula,
    shapes={
        "small": [(13, 131), (131,), (131,)],
        "cpu": [(4096, 1024), (1024,), (1024,)],
        "gpu": [(65536, 1024), (1024,), (1024,)],
    },
    cost=lambda x, *_: Work(4 * (2 * prod(x) + 2 * x[1]), 7 * prod(x)),
)

BACKWARD = Workload(
    vd.vjp(layer_norm),
    gradients,
    shapes={scale: [*shapes, shapes[0]] for scale, shapes in FORWARD.shapes.items()},
    cost=lambda x, *_: Work(4 * (3 * prod(x) + 3 * x[1]), 16 * prod(x)),
    batch={0: 0, 3: 0},
)
