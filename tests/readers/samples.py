"""Small kernels that between them have every construct, and schedules with most directives."""

from typing import NamedTuple

import numpy as np

import vecdsl as vd
from example_kernels import data, dense


class Sample(NamedTuple):
    """`kernel` has `schedule` already."""

    kernel: vd.Kernel
    schedule: vd.Schedule
    arguments: tuple


@vd.kernel
def smooth(x, scale, unused):
    edges, taps = vd.extend(x, "edge"), vd.asarray(np.int8([1, -2, 3]))
    rows = vd.func(lambda y, x: vd.sum(3, lambda k: edges[y, x + k - 1] * taps[k]), name="rows")
    return vd.func(x.shape, lambda y, x: (rows[y - 1, x] + rows[y, x]) * scale, name="out")


@vd.kernel
def histogram(x, ids, bins):
    vd.require(x.size == ids.size, "one id for each element")
    counts = vd.scatter(bins, x.size, lambda n: (ids[n], x[n], ids[n] > 0), name="counts")
    return counts, vd.argmax(x.size, lambda k: counts[ids[k]] // 2, name="best")


@vd.kernel
def scan(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def h(h, t, j):
        inner = vd.func(x.shape[1], lambda c: vd.where(t > 0, h[t - 1, c], 0), name="inner")
        return x[t, j] + vd.max(j + 1, lambda k: inner[k])

    step = lambda s, t: (s[0] + h[t, 0], s[1] + 1)
    return h, vd.fold(x.shape[0], (x[0, 0], 0), step, until=lambda s: s[0] > 5)[1]


@vd.kernel
def ragged(x, lengths):
    row = lambda i: vd.fold(lengths[i], x[i], lambda s, k: s * x[k] + 1)
    return vd.func(lengths.shape, row, name="rows")


@vd.kernel
def cubed(x):
    return x * x * x


cubed.gradient(lambda x, cotangent: 3 * x * x * cotangent)


@vd.kernel
def own_gradient(x):
    return (cubed(x) * vd.stop_gradient(x)).sum().named("total")


def _sample(kernel, arguments, direct=None, target="cpu"):
    schedule = vd.Schedule(target)
    if direct:
        direct(schedule)
    return Sample(kernel.with_schedule(schedule), schedule, arguments)


def _tiled(s):
    s["y"].tile(i=2, j=4).reorder("jo", "io", "k", "ii", "ji").unroll("ii").vectorize("ji")
    s["y"].parallel("jo").cache_read("w", at="jo").prefetch("x", ahead=64)


def _sliding(s):
    s["out"].split("y", 2, into=("a", "b")).vectorize("x", 4).stream()
    s["rows"].compute_at("out", "b").store_at("out", "a").store_along("x")


def _on_a_gpu(s):
    s["out"].gpu_tile(y=2, x=4)
    s["rows"].compute_at("out", "xo").fuse("y", "x", into="t").gpu_threads("t")


def _tiled_on_a_gpu(s):
    s["y"].gpu_tile(i=2, j=4).split("k", 2).cache_read("w", at="jo")


def _plain_states(s):
    s["rows.states"].compute_root()
    s["d_rows.states"].compute_root()


_IMAGE = data(5, 6), 2.0, None
_LAYER = data(3, 4), data(4, 5), data(5)
_COUNTS = data(5, dtype=np.int32), np.uint8([2, 0, 2, 1, 3]), 4
_RAGGED = data(3), np.int8([2, 0, 3])

SAMPLES = {
    "dense": _sample(dense, _LAYER, _tiled),
    "dense on a GPU": _sample(dense, _LAYER, _tiled_on_a_gpu, "cuda"),
    "smooth": _sample(smooth, _IMAGE, _sliding),
    "smooth on a GPU": _sample(smooth, _IMAGE, _on_a_gpu, "cuda"),
    "histogram": _sample(histogram, _COUNTS, lambda s: s["counts"].split("n", 2).parallel("no")),
    "histogram on a GPU": _sample(histogram, _COUNTS, lambda s: s["counts"].gpu_tile(n=2), "cuda"),
    "scan": _sample(scan, (data(4, 3),), lambda s: s["h"].unroll("j", 2)),
    "scan on a GPU": _sample(scan, (data(4, 3),), lambda s: s["h"].gpu_threads("j"), "cuda"),
    "gradient": _sample(vd.vjp(ragged), (*_RAGGED, data(3)), _plain_states),
    "gradient on a GPU": _sample(vd.vjp(ragged), (*_RAGGED, data(3)), _plain_states, "cuda"),
    "own gradient": _sample(own_gradient, (data(4),)),
}
