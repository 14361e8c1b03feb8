"""A kernel for each choice that the automatic schedule has, and shapes at which it makes it.

Each has the number of functions that it becomes, and text that its schedule must hold.
"""

from typing import NamedTuple

import vecdsl as vd


class Choice(NamedTuple):
    function: object
    shapes: list
    functions: int
    shows: str


def stencil(x):
    shape = x.shape[0] - 2, x.shape[1]
    return vd.func(shape, lambda i, j: x[i, j] + x[i + 1, j] + x[i + 2, j])


def stencil_of_waves(x):
    waves, shape = vd.sin(x) * vd.cos(x), (x.shape[0] - 2, x.shape[1] - 2)
    return vd.func(shape, lambda i, j: sum(waves[i + d, j + 2 - d] for d in range(3)))


def centred(x):
    return x - x.max(-1, keepdims=True)


def two_outputs(x):
    top = x.max(-1, keepdims=True)
    return x - top, x * top


def centred_in_place(x):
    return vd.func(x.shape, lambda i, j: x[i, j] - vd.max(x.shape[1], lambda k: x[i, k]))


def running(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y, t, j):
        return x[t, j] + vd.where(t == 0, 0, y[t - 1, j] / 2)

    return y


def of_all_before(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y, t, j):
        return x[t, j] + vd.sum(t, lambda k: y[k, j]) / 512

    return y


def network(x, w):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def h(h, t, b, j):
        before = vd.sum(w.shape[0], lambda k: h[t - 1, b, k] * w[k, j]) / 512
        return vd.tanh(x[t, b, j] + vd.where(t == 0, 0, before))

    return h


CHOICES = {
    "a fused map": Choice(lambda x, b: 2 * x + b, [(33, 36), (36,)], 1, "vectorize"),
    "a stencil": Choice(stencil, [(21, 70)], 1, "unroll"),
    "a producer in tiles": Choice(stencil_of_waves, [(21, 70)], 1, "compute_at"),
    "a transpose": Choice(lambda x: x.T + 1, [(37, 70)], 1, "cache_read"),
    "rows in warps": Choice(centred, [(9, 100)], 1, 'gpu_threads("i0i")'),
    "rows in blocks": Choice(centred, [(3, 1000)], 1, 'gpu_blocks("i0")'),
    "outputs share rows": Choice(two_outputs, [(9, 100)], 1, "compute_with"),
    "a row of copies": Choice(centred_in_place, [(3, 1000)], 1, 'gpu_threads("ji")'),
    "one long row": Choice(centred, [(70_001,)], 4, "gpu_blocks"),
    "columns": Choice(lambda x: x.sum(0), [(300, 70)], 3, 'gpu_blocks("k0o", "i0o")'),
    "a product": Choice(lambda a, b: a @ b, [(70, 37), (37, 50)], 1, "cache_read"),
    "a deep product": Choice(lambda a, b: a.T @ b, [(1100, 17), (1100, 20)], 3, "cache_read"),
    "steps in a thread": Choice(running, [(9, 70)], 1, 'unroll("ti")'),
    "steps with helpers": Choice(of_all_before, [(150, 40)], 1, 'gpu_threads("ki", "ji")'),
    "steps in a block": Choice(network, [(3, 5, 70), (70, 70)], 1, 'gpu_blocks("b")'),
    "steps in launches": Choice(network, [(3, 1, 900), (900, 900)], 1, 'gpu_blocks("jo")'),
}
