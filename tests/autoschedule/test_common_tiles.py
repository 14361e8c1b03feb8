"""Products that share tiles, with each other or with their producers."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import each_machine, innermost_loops, largest_buffer, spec, use_machine


@vd.kernel
def attention(q, k, v):
    scores = q @ k.transpose(0, 1, 3, 2)
    e = vd.exp(scores - scores.max(3, keepdims=True))
    return e / e.sum(3, keepdims=True) @ v


def attention_gradients(q, k, v, g):
    e = np.exp(q @ k.mT)
    weights = e / e.sum(3, keepdims=True)
    pull = g @ v.mT
    pull = weights * (pull - (pull * weights).sum(3, keepdims=True))
    return pull @ k, pull.mT @ q, weights.mT @ g


@vd.kernel
def perceptron(x, first, second):
    return vd.tanh(x @ first) @ second


def perceptron_gradients(x, first, second, g):
    hidden = np.tanh(x @ first)
    pull = g @ second.T * (1 - hidden * hidden)
    return pull @ first.T, x.T @ pull, hidden.T @ g


def check(compiled, formula, shapes):
    rng = np.random.default_rng(0)
    args = [rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]
    wanted = formula(*[each.astype(np.float64) for each in args])
    for got, want in zip(compiled(*args), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max(initial=0))


@each_machine
@pytest.mark.parametrize("batch", [16, None])
def test_the_gradients_of_attention_hold_one_heads_scores(monkeypatch, machine, batch):
    use_machine(monkeypatch, machine)
    compiled = vd.vjp(attention).compile(*[spec(batch, 6, 197, 40)] * 4)
    assert largest_buffer(compiled) <= 197 * 197
    for count in [batch] if batch else [1, 3]:
        check(compiled, attention_gradients, [(count, 6, 197, 40)] * 4)


@each_machine
@pytest.mark.parametrize("batch", [70_001, None])
def test_the_gradients_of_a_perceptron_hold_few_hidden_rows(monkeypatch, machine, batch):
    use_machine(monkeypatch, machine)
    shapes = lambda rows: [(rows, 32), (32, 128), (128, 20), (rows, 20)]
    compiled = vd.vjp(perceptron).compile(*[spec(*each) for each in shapes(batch)])
    assert 'compute_with("d_x"' in str(compiled.schedule)
    assert largest_buffer(compiled) <= 70_001 * 128 / 16
    for rows in [batch] if batch else [0, 5, 1001]:
        check(compiled, perceptron_gradients, shapes(rows))


@pytest.mark.parametrize("hidden", [32, 64])
def test_a_turned_copy_of_tied_weights_is_not_forced_on_their_other_reader(monkeypatch, hidden):
    use_machine(monkeypatch, "avx512")
    tied = vd.kernel(lambda x, w: vd.tanh(x @ w) @ w.T)
    assembly = tied.lower(data(20_000, 64), data(64, hidden)).assembly
    assert "gather" not in "".join(innermost_loops(assembly))


def test_a_run_time_batch_of_single_heads_is_not_all_that_many_cores_share(monkeypatch):
    use_machine(monkeypatch, "avx2")
    lowered = vd.vjp(attention).lower(*[spec(None, 1, 700, 64)] * 4)
    shared = re.findall(r"parallel for \S+ in 0\.\.(.*):", lowered.loops)
    assert shared
    assert not [count for count in shared if re.fullmatch(r"\w+\.shape\[0\]", count)]
