"""The workloads for which SciPy, or NumPy working in place, may beat the workload's own formula."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

from benchmarks.workload import Array, Function
from benchmarks.workloads import attention, layer_norm


def _chain(x: Array) -> Array:
    y = np.abs(x)
    for function in np.sqrt, np.log1p, np.tanh, np.negative, np.exp:
        function(y, out=y)
    return y


def _softmax(x: Array, out: Array | None = None) -> Array:
    e = np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(e, out=e)
    e /= e.sum(-1, keepdims=True)
    return e


def _layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    y = x - x.mean(-1, keepdims=True)
    y /= np.sqrt(np.vecdot(y, y) / len(gain) + layer_norm.EPSILON)[:, None]
    y *= gain
    y += bias
    return y


def _nearest(points: Array, centres: Array) -> Array:
    distances = points @ (-2 * centres.T)
    distances += np.vecdot(centres, centres)
    return distances.argmin(1)


def _convolution(x: Array, w: Array, bias: Array) -> Array:
    windows = sliding_window_view(x, w.shape[:2], (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    y = np.tensordot(windows, w, 3)
    y += bias
    return np.maximum(y, 0, out=y)


def _attention(q: Array, k: Array, v: Array) -> Array:
    scores = q * attention.SCALE @ k.mT
    return _softmax(scores, out=scores) @ v


def _trsm(a: Array, b: Array) -> Array:
    """BLAS takes columns, so the transposed system needs no rearranging."""
    return linalg.blas.dtrsm(1, a.T, b.T, side=1).T


def _batched_solve(a: Array, b: Array) -> Array:
    x = np.empty_like(b)
    for i in range(b.shape[1]):
        x[:, i] = (b[:, i] - (a[:, i, None, :i] @ x[:, :i])[:, 0]) / a[:, i, i, None]
    return x


FORMULAS: dict[str, Function] = {
    "chain": _chain,
    "softmax": _softmax,
    "layer-norm": _layer_norm,
    "nearest": _nearest,
    "convolution": _convolution,
    "attention": _attention,
    "solve": lambda a, b: linalg.solve_triangular(a, b, lower=True, check_finite=False),
    "solve: trsm": _trsm,
    "batched-solve": _batched_solve,
}
