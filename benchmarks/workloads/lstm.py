"""An LSTM cell's nonlinearity, from four gates side by side to the new c and h, and its vjp."""

from collections.abc import Sequence
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Work, Workload


def cell_in(library: Any, gates: Sequence[Any], c: Any) -> tuple[Any, Any]:
    i, f, g, o = gates
    new_c = library.sigmoid(f) * c + library.sigmoid(i) * library.tanh(g)
    return new_c, library.sigmoid(o) * library.tanh(new_c)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def formula(gates: Array, c: Array) -> tuple[Array, Array]:
    return cell_in(SimpleNamespace(sigmoid=_sigmoid, tanh=np.tanh), np.split(gates, 4, axis=1), c)


def gradients(gates: Array, c: Array, d_c: Array, d_h: Array) -> tuple[Array, Array]:
    i, f, g, o = np.split(gates, 4, axis=1)
    i, f, g, o = _sigmoid(i), _sigmoid(f), np.tanh(g), _sigmoid(o)
    t = np.tanh(f * c + i * g)
    d = d_c + d_h * o * (1 - t * t)
    parts = [d * g * i * (1 - i), d * c * f * (1 - f), d * i * (1 - g * g), d_h * t * o * (1 - o)]
    return np.concatenate(parts, axis=1), d * f


@vd.kernel
def lstm_cell(gates: vd.Tensor, c: vd.Tensor) -> tuple[vd.Tensor, vd.Tensor]:
    units = c.shape[1]
    return cell_in(vd, [gates[:, k * units : (k + 1) * units] for k in range(4)], c)


FORWARD = Workload(
    lstm_cell,
    formula,
    shapes={
        "small": [(13, 4 * 37), (13, 37)],
        "cpu": [(1024, 4096), (1024, 1024)],
        "gpu": [(16384, 4096), (16384, 1024)],
    },
    cost=lambda _, c: Work(4 * 7 * prod(c), 9 * prod(c)),
    batch={0: 0, 1: 0},
)

BACKWARD = Workload(
    vd.vjp(lstm_cell),
    gradients,
    shapes={scale: [gates, c, c, c] for scale, (gates, c) in FORWARD.shapes.items()},
    cost=lambda _, c, *__: Work(4 * 12 * prod(c), 30 * prod(c)),
    batch=dict.fromkeys(range(4), 0),
)
