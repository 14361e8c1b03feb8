"""Register tiles that a reduction's guard cuts through."""

import itertools

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.fenced import fenced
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


@vd.kernel
def shifted(a, b):
    n = a.shape[0]

    @vd.func((n, n))
    def c(i, j):
        dot = vd.sum(a.shape[1], lambda k: a[i - 1, k] * b[k, i - j])
        return vd.where((i > 0) & (j <= i), dot, 0)

    return c


def check_between_fences():
    for text, n, side in itertools.product(TEXTS, (21, 1), ("start", "end")):
        a, b, (i, j) = data(n, 3), data(3, n), np.indices((n, n))
        got = scheduled(shifted, text)(fenced(a, side), fenced(b, side))
        same(got, np.where((i > 0) & (j <= i), (a @ b)[i - 1, i - j], 0))
    print("done")


def test_reads_that_only_the_guard_kept_inside_stay_inside(fresh_process):
    source = "from lower.test_staircases import check_between_fences as check; check()"
    assert fresh_process(source) == "done"


@pytest.mark.parametrize("guard, is_whole", [("triangle", True), ("mask", False)])
def test_a_function_is_worked_out_only_where_a_mask_of_data_wants_it(guard, is_whole):
    @vd.kernel
    def waves(a, m):
        total = lambda i, j: vd.sum(a.shape[1], lambda k: vd.sin(a[i, k] - a[j, k]))
        wanted = lambda i, j: GUARDS[guard](i, j, m)
        return vd.func(m.shape, lambda i, j: vd.where(wanted(i, j), total(i, j), 0), name="c")

    loops = scheduled(waves, TEXTS[0]).lower(data(48, 9), data(48, 48)).loops
    assert ("wanted" not in loops) == is_whole
