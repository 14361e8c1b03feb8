"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

EPSILON = 1e-5
GROUPS = 12
STRIDE = 2
RATE, MOMENTUM, MEMORY, DAMPING = 0.125, 0.9, 0.99, 1e-3


def batch_norm_in(library: Any, x: Any, gain: Any, bias: Any) -> Any:
    """With the batch's own statistics, and ReLU. Channels are last."""
    centred = x - x.mean((0, 1, 2))
    variance = (centred * centred).mean((0, 1, 2))
    return library.maximum(centred * (gain / library.sqrt(variance + EPSILON)) + bias, 0)


def group_norm_in(library: Any, x: Any, gain: Any, bias: Any) -> Any:
    """Then SiLU. Channels are first."""
    groups = x.reshape(x.shape[0], GROUPS, x.shape[1] // GROUPS, *x.shape[2:])
    centred = groups - groups.mean((2, 3, 4), keepdims=True)
    scale = 1 / library.sqrt((centred * centred).mean((2, 3, 4), keepdims=True) + EPSILON)
    z = (centred * scale).reshape(x.shape) * gain[:, None, None] + bias[:, None, None]
    return z / (1 + library.exp(-z))


def rms_norm_in(rsqrt: Callable[[Any], Any], x: Any, gain: Any) -> Any:
    return x * rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gain


def _rms_norm_vjp(x: Array, gain: Array, dy: Array) -> tuple[Array, Array]:
    scale = 1 / np.sqrt(np.vecdot(x, x) / len(gain) + EPSILON)[:, None]
    z, dz = x * scale, dy * gain
    return scale * (dz - z * (np.vecdot(dz, z) / len(gain))[:, None]), np.einsum("ij,ij->j", dy, z)


@vd.kernel
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    shifted = logits - logits.max(1, keepdims=True)
    return vd.log(vd.exp(shifted).sum(1)) - vd.func(labels.size, lambda i: shifted[i, labels[i]])


def _cross_entropy_vjp(logits: Array, labels: Array, d_loss: Array) -> Array:
    e = logits - logits.max(1, keepdims=True)
    np.exp(e, out=e)
    e *= (d_loss / e.sum(1))[:, None]
    e[np.arange(len(e)), labels] -= d_loss
    return e


def _draw_labelled(rng: np.random.Generator, x: Shape, ids: Shape, d: Shape) -> tuple[Array, ...]:
    return *normal(rng, x), rng.integers(x[1], size=ids), *normal(rng, d)


@vd.kernel
def depthwise(x: Tensor, w: Tensor) -> Tensor:
    """3x3, with zeros around the image. Channels are last."""
    wide = vd.extend(x)

    @vd.func(x.shape)
    def y(b: Tensor, i: Tensor, j: Tensor, c: Tensor) -> Tensor:
        return vd.sum((3, 3), lambda u, v: wide[b, i + u - 1, j + v - 1, c] * w[u, v, c])

    return y


def depthwise_in(pad: Callable[..., Any], x: Any, w: Any) -> Any:
    wide, (_, height, width, _) = pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), x.shape
    return sum(wide[:, u : u + height, v : v + width] * w[u, v] for u, v in np.ndindex(3, 3))


def strided(x: Shape, w: Shape) -> Shape:
    return x[0], (x[1] - w[0]) // STRIDE + 1, (x[2] - w[1]) // STRIDE + 1, w[3]


@vd.kernel
def stem(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """A network's first convolution: three channels, a wide window and a stride. Then ReLU."""

    @vd.func(strided(x.shape, w.shape))
    def y(b: Tensor, i: Tensor, j: Tensor, f: Tensor) -> Tensor:
        term = lambda u, v, c: x[b, STRIDE * i + u, STRIDE * j + v, c] * w[u, v, c, f]
        return vd.maximum(vd.sum(w.shape[:3], term) + bias[f], 0)

    return y


def _stem(x: Array, w: Array, bias: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[:2], (1, 2))
    y = np.tensordot(windows[:, ::STRIDE, ::STRIDE].transpose(0, 1, 2, 4, 5, 3), w, 3)
    y += bias
    return np.maximum(y, 0, out=y)


def adam_in(library: Any, weights: Any, gradient: Any, mean: Any, square: Any) -> tuple[Any, ...]:
    """One step of the optimizer: new weights, and both new moments."""
    mean = MOMENTUM * mean + (1 - MOMENTUM) * gradient
    square = MEMORY * square + (1 - MEMORY) * gradient * gradient
    return weights - RATE * mean / (library.sqrt(square) + DAMPING), mean, square


WORKLOADS = {
    "batch-norm": Workload(
        vd.kernel(lambda x, gain, bias: batch_norm_in(vd, x, gain, bias)),
        lambda *arrays: batch_norm_in(np, *arrays),
        shapes={"small": [(3, 5, 7, 24), (24,), (24,)], "cpu": [(50, 57, 57, 24), (24,), (24,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 7 * prod(x)),
        tolerance=1e-3,  # NumPy adds in order along any axis but the last.
    ),
    "group-norm": Workload(
        vd.kernel(lambda x, gain, bias: group_norm_in(vd, x, gain, bias)),
        partial(group_norm_in, np),
        shapes={"small": [(2, 24, 5, 7), (24,), (24,)], "cpu": [(25, 84, 45, 45), (84,), (84,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 10 * prod(x)),
    ),
    "rms-norm-vjp": Workload(
        vd.vjp(vd.kernel(lambda x, gain: rms_norm_in(vd.rsqrt, x, gain))),
        _rms_norm_vjp,
        shapes={"small": [(131, 47), (47,), (131, 47)], "cpu": [(70_001, 47), (47,), (70_001, 47)]},
        cost=lambda x, *_: Work(4 * 3 * prod(x), 11 * prod(x)),
        tolerance=1e-4,
        batch={0: 0, 2: 0},
    ),
    "cross-entropy-vjp": Workload(
        vd.vjp(cross_entropy, 0),
        _cross_entropy_vjp,
        shapes={"small": [(13, 131), (13,), (13,)], "cpu": [(4099, 1001), (4099,), (4099,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 5 * prod(x)),
        draw=_draw_labelled,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "depthwise": Workload(
        depthwise,
        lambda x, w: depthwise_in(np.pad, x, w),
        shapes={"small": [(2, 9, 13, 40), (3, 3, 40)], "cpu": [(17, 75, 75, 40), (3, 3, 40)]},
        cost=lambda x, _: Work(4 * 2 * prod(x), 18 * prod(x)),
    ),
    "stem": Workload(
        stem,
        _stem,
        shapes={
            "small": [(2, 15, 21, 3), (7, 7, 3, 24), (24,)],
            "cpu": [(6, 229, 229, 3), (7, 7, 3, 24), (24,)],
        },
        cost=lambda x, w, _: Work(
            4 * (prod(x) + prod(strided(x, w))), 2 * prod(strided(x, w)) * prod(w[:3])
        ),
    ),
    "adam": Workload(
        vd.kernel(lambda weights, g, mean, square: adam_in(vd, weights, g, mean, square)),
        partial(adam_in, np),
        shapes={"small": [(1031,)] * 4, "cpu": [(2_000_003,)] * 4},
        cost=lambda x, *_: Work(4 * 7 * prod(x), 12 * prod(x)),
        draw=lambda rng, *shapes: (*normal(rng, *shapes[:3]), *uniform(rng, shapes[3])),
        batch=dict.fromkeys(range(4), 0),
    ),
}
