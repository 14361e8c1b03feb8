"""Where the operands of a product, or of a sum over pairs, are computed and copied."""

import math

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import buffers, each_machine, largest_buffer, spec, use_machine


def mixed(scores, values, exp=vd.exp, named=lambda x: x.named("weights")):
    e = exp(scores - scores.max(1, keepdims=True))
    return named(e / e.sum(1, keepdims=True)) @ values


@pytest.mark.parametrize("width", [16, 128])
def test_a_long_operand_is_held_a_block_of_terms_at_a_time(monkeypatch, width):
    use_machine(monkeypatch, "avx2", cores=2)
    lowered = vd.kernel(lambda s, v: mixed(s, v)).lower(spec(600, 20_000), spec(20_000, width))
    assert buffers(lowered)["weights"][-1] <= 1024


@each_machine
@pytest.mark.parametrize("rows, terms, width", [(203, 9001, 13), (131, 17_003, 70)])
def test_a_long_operand_gives_the_right_product(monkeypatch, machine, rows, terms, width):
    use_machine(monkeypatch, machine, cores=2)
    args = data(rows, terms), data(terms, width)
    want = mixed(*[each.astype(np.float64) for each in args], np.exp, lambda x: x)
    np.testing.assert_allclose(vd.kernel(lambda s, v: mixed(s, v))(*args), want, atol=1e-4)


@pytest.mark.parametrize("queries, keys", [(512, 65_536), (1024, 4096)])
def test_one_head_of_attention_holds_few_of_its_scores(monkeypatch, queries, keys):
    use_machine(monkeypatch, "avx512", cores=2)
    attention = vd.kernel(lambda q, k, v: mixed(q @ k.T, v))
    lowered = attention.lower(*[spec(length, 64) for length in (queries, keys, keys)])
    assert largest_buffer(lowered) <= queries * keys / 8


def test_both_operands_of_a_covariance_are_not_computed_again_for_each_tile(monkeypatch):
    use_machine(monkeypatch, "avx512", cores=2)

    @vd.kernel
    def covariance(x):
        centred = (x - x.mean(0)).named("centred")
        return centred.T @ centred

    lowered = covariance.lower(spec(4096, 784))
    assert not [
        each
        for each in lowered.schedule.directives
        if (each.stage, each.method) == ("centred", "compute_at")
    ]


@pytest.mark.parametrize("count", [3000, 100_000])
def test_any_number_of_points_are_turned_once_for_a_sum_over_pairs(monkeypatch, count):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def pull(points):
        apart = points[None] - points[:, None]
        return (apart * vd.rsqrt((apart * apart).sum(2, keepdims=True) + 1)).sum(1)

    assert math.prod(buffers(pull.lower(spec(count, 3)))["points_cache"]) == 3 * count


@each_machine
def test_a_softmax_is_computed_for_the_rows_of_one_register_tile(monkeypatch, machine):
    use_machine(monkeypatch, machine, cores=2)
    x, w, v = (data(*shape) / 8 for shape in [(4001, 24), (24, 700), (700, 16)])
    compiled = vd.kernel(lambda x, w, v: mixed(x @ w, v)).compile(x, w, v)
    assert buffers(compiled)["weights"][0] <= 12
    want = mixed(x.astype(np.float64) @ w, v, np.exp, lambda weights: weights)
    np.testing.assert_allclose(compiled(x, w, v), want, atol=1e-5)
