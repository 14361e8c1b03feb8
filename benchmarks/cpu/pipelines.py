"""Pipelines with any number of stages. Their kernels take that number as `stages`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape
from vecdsl import Tensor

SIDE = 256


class Pipeline(NamedTuple):
    """`kernel` and `formula` take an array and `stages`. `shape` takes `stages`."""

    kernel: vd.Kernel
    formula: Callable[..., Array]
    shape: Callable[[int], Shape] = lambda _: (SIDE, SIDE)


def _smoothed(a: Any, b: Any, c: Any) -> Any:
    return 0.25 * (a + c) + 0.5 * b


@vd.kernel
def stencils(image: Tensor, *, stages: int) -> Tensor:
    """Three points, along rows and along columns by turns."""

    def stage(f: Tensor, dy: int, dx: int) -> Tensor:
        at = lambda y, x: _smoothed(*(f[y + k * dy, x + k * dx] for k in range(3)))
        return vd.func((f.shape[0] - 2 * dy, f.shape[1] - 2 * dx), at)

    for number in range(stages):
        image = stage(image, number % 2, 1 - number % 2)
    return image


def _stencils(image: Array, *, stages: int) -> Array:
    for _ in range(stages // 2):
        image = _smoothed(image[:, :-2], image[:, 1:-1], image[:, 2:])
        image = _smoothed(image[:-2], image[1:-1], image[2:])
    return image


@vd.kernel
def row_reductions(x: Tensor, *, stages: int) -> Tensor:
    """A row's mean square, and a map that uses it, by turns."""

    def pair(x: Tensor) -> Tensor:
        power = vd.func(x.shape[0], lambda i: vd.mean(x.shape[1], lambda k: x[i, k] * x[i, k]))
        return vd.func(x.shape, lambda i, j: x[i, j] / vd.sqrt(power[i]) + 0.01)

    for _ in range(stages // 2):
        x = pair(x)
    return x


def _row_reductions(x: Array, *, stages: int) -> Array:
    for _ in range(stages // 2):
        x = x / np.sqrt((x * x).mean(1, keepdims=True)) + 0.01
    return x


def _maps_in(apply: Callable[..., Any], x: Any, *, stages: int) -> Any:
    for _ in range(stages):
        x = apply(lambda value: value - 0.001 * value * value, x)
    return x


@vd.kernel
def maps(x: Tensor, *, stages: int) -> Tensor:
    return _maps_in(lambda f, x: vd.func(x.shape, lambda i, j: f(x[i, j])), x, stages=stages)


PIPELINES = {
    "stencils": Pipeline(stencils, _stencils, lambda stages: (SIDE + stages,) * 2),
    "row reductions and maps": Pipeline(row_reductions, _row_reductions),
    "maps": Pipeline(maps, partial(_maps_in, lambda f, x: f(x))),
}
