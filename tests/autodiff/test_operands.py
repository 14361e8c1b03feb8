"""The sums of a gradient are plain products, wherever the forward terms had more."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same


def product(operand):
    def kernel(x, w, m):
        def y(i, j):
            return vd.sum(w.shape[0], lambda k: operand(x, m, i, k) * w[k, j])

        return vd.func((m.shape[0], w.shape[1]), y)

    return vd.kernel(kernel)


ARGUMENTS = [data(*shape, dtype="float64") / 3 + 0.1 for shape in [(9, 9), (5, 3), (4,)]]


@pytest.mark.parametrize(
    "operand",
    [
        lambda x, m, i, k: vd.exp(x[i, k] - m[i]) / m[i],
        lambda x, m, i, k: vd.maximum(x[i + k, 0], 0),
        lambda x, m, i, k: vd.where(k < i, vd.log(x[i, k + 5] ** 2), m[i]),
    ],
)
def test_the_reads_of_an_operand_share_one_sum_over_the_columns(operand):
    stages = vd.vjp(product(operand)).stages(*ARGUMENTS, np.ones((4, 3)))
    assert [name for name, loops in stages.items() if "j" in loops] == ["d_y", "d_y.operand"]
    vd.check_grad(product(operand), *ARGUMENTS)


def test_an_operand_that_is_not_chosen_spoils_nothing():
    @vd.kernel
    def masked(x, w):
        term = lambda j, k: vd.where(x[k] > 0, vd.sqrt(x[k]) * w[k, j], 0)
        return vd.func(w.shape[1], lambda j: vd.sum(x.shape, lambda k: term(j, k)))

    d_x, d_w = vd.vjp(masked)(np.array([4.0, -1, 0]), np.ones((3, 2)), np.ones(2))
    same(d_x, np.array([0.5, 0, 0]))
    same(d_w, np.array([[2.0, 2], [0, 0], [0, 0]]))


def test_the_gradient_of_distances_doubles_and_negates_only_its_totals():
    @vd.kernel
    def distances(a, b):
        value = lambda i, j: vd.sum(a.shape[1], lambda k: (a[i, k] - b[j, k]) ** 2)
        return vd.func((a.shape[0], b.shape[0]), value)

    a, b, seed, gradient = data(5, 3), data(4, 3), data(5, 4), vd.vjp(distances, 1)
    same(gradient(a, b, seed), -2 * (seed[..., None] * (a[:, None] - b)).sum(0))
    assert "-(" not in gradient.lower(a, b, seed).loops
    assert not np.signbit(gradient(a[:0], b, seed[:0])).any()


def test_the_whole_gradients_schedule_suits_a_part_of_it():
    @vd.kernel
    def both(x, w):
        value = lambda i, j: vd.sum(x.shape[1], lambda k: vd.tanh(x[i, k]) * vd.exp(w[k, j]))
        return vd.func((x.shape[0], w.shape[1]), value)

    given = [data(*shape) / 4 for shape in [(20, 15), (15, 18), (20, 18)]]
    kernel = both.with_schedule(vd.Schedule(), gradient=vd.vjp(both).lower(*given).schedule)
    np.testing.assert_allclose(vd.vjp(kernel, 1)(*given), vd.vjp(both)(*given)[1], atol=1e-5)


def test_an_operand_with_more_elements_than_its_sources_stays_in_the_terms():
    framed = product(lambda x, m, i, k: x[i + k, 0] * x[k, 1])
    assert "y.operand" not in vd.vjp(framed).stages(*ARGUMENTS, np.ones((4, 3)))
