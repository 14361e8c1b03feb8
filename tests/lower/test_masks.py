"""Masks stay in vector registers, also on machines that have no registers for them."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import each_machine, innermost_loops, scheduled, spec, use_machine


def peaks(library, x, other):
    middle, left, right = x[:, 1:-1], x[:, :-2], x[:, 2:]
    is_peak = ~((middle <= left) | (middle < right)) ^ (other[:, 1:-1] > 1)
    return library.where(is_peak & (x[:, :1] != 0), middle, 0), is_peak


@each_machine
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int64", "uint8"])
@pytest.mark.parametrize("other", ["float32", "float64", "int16"])
def test_comparisons_of_any_widths_combine(monkeypatch, machine, dtype, other):
    use_machine(monkeypatch, machine)
    x, y = np.random.default_rng(0).integers(4, size=(2, 9, 203))
    x, y = x.astype(dtype), y.astype(other)
    if x.dtype.kind == "f":
        x[::2, 3::7] = np.nan
    found = vd.kernel(lambda x, y: peaks(vd, x, y))(x, y)
    for got, want in zip(found, peaks(np, x, y), strict=True):
        same(got, want)


def test_comparisons_of_floats_are_combined_without_being_packed(monkeypatch):
    use_machine(monkeypatch, "avx2")
    kernel = vd.kernel(lambda x, y: peaks(vd, x, y)[0])
    loops = innermost_loops(kernel.lower(data(9, 258), data(9, 258)).assembly)
    bodies = [body for body in loops if "vcmp" in body]
    assert bodies
    assert not any("vpack" in body for body in bodies)


def test_any_holds_its_states_in_vectors(monkeypatch):
    use_machine(monkeypatch, "avx2")
    x, y = data(1024), data(100)
    compiled = vd.kernel(lambda x, y: (x[:, None] == y).any(1)).compile(x, y)
    same(compiled(x, y), np.isin(x, y))
    assert "vpinsrb" not in compiled.assembly


def test_a_clamp_that_is_subtracted_needs_no_blend(monkeypatch):
    use_machine(monkeypatch, "avx2")
    x, y = data(256), data(256)
    compiled = vd.kernel(lambda x, y: y - vd.minimum(x, 1) * y).compile(x, y)
    same(compiled(x, y), y - np.minimum(x, 1) * y)
    assert "vcmp" not in compiled.assembly


def test_a_last_tile_of_one_pixel_leaves_the_others_unmasked(monkeypatch):
    use_machine(monkeypatch, "avx512")
    halved = vd.kernel(lambda x: vd.func((4, 961, 3), lambda i, j, c: x[i, 2 * j, c], name="y"))
    plan = 'y.split("j", 320).split("ji", 16).fuse("i", "jo").fuse("jii", "c", into="lanes")'
    compiled = scheduled(halved, plan + '.vectorize("lanes")').compile(x := data(4, 1922, 3))
    same(compiled(x), x[:, ::2])
    assert any("zmm" in body and "{%k" not in body for body in innermost_loops(compiled.assembly))


def test_the_idle_lanes_of_a_register_tile_leave_its_addresses_alone(monkeypatch):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def filtered(x):
        down = vd.func((4, x.shape[1]), lambda i, j: vd.sum(5, lambda k: x[i + k, j]), name="g")
        return vd.func((4, x.shape[1] - 6), lambda i, j: down[i, j] - down[i, j + 6], name="f")

    plan = 'f.split("j", 128); g.compute_at("f", "jo").split("j", 16).reorder("jo", "k", "ji")'
    compiled = scheduled(filtered, plan + '.unroll("k").vectorize("ji")').compile(spec(8, 1003))
    x = data(8, 1003)
    down = sum(x[k : k + 4] for k in range(5))
    same(compiled(x), down[:, :-6] - down[:, 6:])
    assert "masked.load" in compiled.source
    assert not re.search(r"select +i1 \S+, ptr", compiled.source)
