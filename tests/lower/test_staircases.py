"""Register tiles that a reduction's guard cuts through."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import agrees, scheduled

TILE = "c.tile(i=3, j=16).unroll('ii').vectorize('ji')"
TEXTS = [
    f"{TILE}.reorder('k', 'ii', 'ji')",
    f"{TILE}.reorder('jo', 'io', 'k', 'ii', 'ji').parallel('jo').cache_read('b', at='jo')",
    f"{TILE}.split('k', 4).reorder('ko', 'io', 'jo', 'ki', 'ii', 'ji').parallel('ko')",
    "c.unroll('i', 4).vectorize('k', 8).reorder('io', 'j', 'ko', 'ii', 'ki')",
    "c.fuse('i', 'j', into='t').vectorize('t', 16).reorder('k', 'ti')",
    "c.vectorize('i', 8).unroll('j', 2).reorder('io', 'jo', 'ii', 'k', 'ji')",
]
GUARDS = {
    "triangle": lambda i, j, m: j <= i,
    "band": lambda i, j, m: abs(i - j) < 3,
    "all but the diagonal": lambda i, j, m: i != j,
    "blocks": lambda i, j, m: i // 5 == j // 5,
    "mask": lambda i, j, m: m[i, j] > 0,
    "rare and above": lambda i, j, m: (m[i, j] == 1) & (m[j, i] == 1) & (j > i),
}
CASES = [[(n, k), (k, n), (n, n)] for n, k in [(37, 9), (1, 1), (16, 0), (0, 3), (50, 5)]]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("guard", GUARDS.values(), ids=GUARDS)
def test_only_the_elements_under_the_guard_show_their_sums(guard, text):
    @vd.kernel
    def product(a, b, m):
        dot = lambda i, j: vd.sum(a.shape[1], lambda k: a[i, k] * b[k, j])
        return vd.func(m.shape, lambda i, j: vd.where(guard(i, j, m), dot(i, j), -7), name="c")

    def numpy(a, b, m):
        return np.where(guard(*np.indices(m.shape), m), a @ b, np.float32(-7))

    compiled = agrees(scheduled(product, text), numpy, *CASES)
    assert "wanted" not in compiled.loops


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("more", ["", "; d.compute_root()"])
def test_reads_that_only_the_guard_kept_inside_stay_inside(text, more):
    far = 1 << 24

    @vd.kernel
    def shifted(a, b):
        d = vd.func(lambda i, k: 2 * a[i, k], name="d")

        @vd.func((a.shape[0], a.shape[0]))
        def c(i, j):
            dot = vd.sum(a.shape[1], lambda k: d[far * (i - j), k] * b[k, i - j + i - 1])
            return vd.where((i <= j) & (j <= i) & (i > 0), dot, 0)

        return c

    def numpy(a, b):
        return np.diag(np.r_[np.float32([0]), (2 * a[0] @ b)[:-1]])

    cases = [[data(n, 3), data(3, n)] for n in (21, 1, 2)]
    agrees(scheduled(shifted, text + more), numpy, *cases)
