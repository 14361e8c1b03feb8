"""Kernels of the kinds that the automatic schedule knows, with NumPy's results and shapes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import vecdsl as vd
from example_kernels import data, dense, dense_numpy
from lower.subjects import blur, blur_numpy, scan, scan_numpy


class Pipeline(NamedTuple):
    """`shapes` are large enough for threads and tiles, and a multiple of nothing."""

    kernel: Callable
    numpy: Callable
    shapes: list[tuple[int, ...]]

    def arguments(self):
        return [data(*shape) for shape in self.shapes]

    def check(self, compiled):
        args = self.arguments()
        want = self.numpy(*[each.astype(np.float64) for each in args])
        np.testing.assert_allclose(compiled(*args), want, rtol=2e-5, atol=2e-7)


def _box(a):
    rows = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
    return rows[:-2] + rows[1:-1] + rows[2:]


def corners(a):
    dy, dx = a[2:, 1:-1] - a[:-2, 1:-1], a[1:-1, 2:] - a[1:-1, :-2]
    return _box(dx * dx) * _box(dy * dy) - _box(dx * dy) * _box(dx * dy)


def softmax(a, exp=vd.exp):
    e = exp(a - a.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def layer_norm(a, gain, sqrt=vd.sqrt):
    centred = a - a.mean(1, keepdims=True)
    return centred / sqrt((centred * centred).mean(1, keepdims=True) + 1e-5) * gain


@vd.kernel
def histogram(a):
    return vd.scatter(9, a.shape, lambda k, l: (a[k, l].astype("int32") + 4, 1))


IMAGE = (515, 771)
PIPELINES = {
    "blur": Pipeline(blur, blur_numpy, [IMAGE]),
    "corners": Pipeline(vd.kernel(corners), corners, [IMAGE]),
    "softmax": Pipeline(vd.kernel(lambda a: softmax(a)), lambda a: softmax(a, np.exp), [IMAGE]),
    "layer norm": Pipeline(
        vd.kernel(lambda a, gain: layer_norm(a, gain)),
        lambda a, gain: layer_norm(a, gain, np.sqrt),
        [IMAGE, IMAGE[1:]],
    ),
    "dense": Pipeline(dense, dense_numpy, [(131, 67), (67, 203), (203,)]),
    "argmax": Pipeline(vd.kernel(lambda a: a.argmax(1)), lambda a: a.argmax(1), [IMAGE]),
    "total": Pipeline(vd.kernel(lambda a: a.sum()), np.sum, [IMAGE]),
    "transpose": Pipeline(vd.kernel(lambda a: a.T + 1), lambda a: a.T + 1, [IMAGE]),
    "scan": Pipeline(scan, scan_numpy, [(515, 1771)]),
    "histogram": Pipeline(histogram, lambda a: np.bincount(a.astype(int).ravel() + 4), [IMAGE]),
}
