"""Partial tiles, partial vectors, and the rows of a concatenation."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.fenced import fenced
from lower.scheduled import (
    agrees,
    each_machine,
    innermost_loops,
    open_sizes,
    scheduled,
    use_machine,
)
from lower.subjects import matmul

TILE = "c.tile(i=4, j={}).reorder('jo', 'io', 'k', 'ii', 'ji').unroll('ii').vectorize('ji')"
PRODUCTS = [[(9, 21), (21, 41)], [(1, 1), (1, 1)], [(4, 0), (0, 9)], [(7, 3), (3, 26)]]


@each_machine
@pytest.mark.parametrize("lanes", [5, 16, 24])
@pytest.mark.parametrize("packing", ["", ".cache_read('b', at='jo')"])
def test_a_partial_register_tile_is_right_and_stays_in_its_arrays(
    monkeypatch, machine, lanes, packing
):
    use_machine(monkeypatch, machine)
    kernel = scheduled(matmul, TILE.format(lanes) + packing)
    exact = agrees(kernel, np.matmul, *PRODUCTS)
    a, b = data(9, 21), data(21, 41)
    for compiled in (exact, kernel.compile(*open_sizes(a, b))):
        same(compiled(fenced(a, "end"), fenced(b, "end")), a @ b)


def test_a_partial_register_tile_takes_its_terms_with_no_branch_or_blend(monkeypatch):
    use_machine(monkeypatch, "avx2")
    kernel = scheduled(matmul, TILE.format(24) + ".cache_read('b', at='jo')")
    assembly = kernel.lower(*open_sizes(data(1, 1), data(1, 1))).assembly
    tiles = [body for body in innermost_loops(assembly) if "vfmadd" in body]
    assert {body.count("vfmadd") for body in tiles} == {12}
    assert any("vandps" in body or "vpand" in body for body in tiles)
    assert not any("vblend" in body or "vmaskmov" in body for body in tiles)


def test_a_partial_register_tile_with_unrolled_terms_neither_blends_nor_spills(monkeypatch):
    use_machine(monkeypatch, "avx512")
    tile = "c.tile(i=8, j=32).split('k', 4).reorder('jo', 'io', 'ko', 'ki', 'ii', 'ji')"
    kernel = scheduled(matmul, tile + ".unroll('ki').unroll('ii').vectorize('ji')")
    assembly = kernel.lower(data(64, 256), data(256, 28)).assembly
    (tile,) = [body for body in innermost_loops(assembly) if "vfmadd" in body]
    assert "vblend" not in tile
    assert "%rsp" not in tile


@vd.kernel
def running_sums(a):
    return vd.func(a.shape, lambda i, j: vd.sum(j, lambda k: a[i, k] * a[i, j]), name="c")


@each_machine
def test_lanes_that_skip_a_term_keep_their_sums(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    kernel = scheduled(running_sums, "c.tile(i=3, j=8).unroll('ii').vectorize('ji')")
    agrees(kernel, lambda a: (a.cumsum(1) - a) * a, [(7, 19)], [(3, 8)], [(1, 1)])


@each_machine
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_each_number_of_lanes_at_either_end_of_a_row_is_stored(monkeypatch, machine, dtype):
    use_machine(monkeypatch, machine)
    larger = vd.kernel(lambda x, b: vd.maximum(x, b).named("g"))
    compiled = scheduled(larger, "g.vectorize('i1', 64).stream(0)").compile(
        vd.Spec((None, None), dtype), vd.Spec((None,), dtype)
    )
    for width in (*range(1, 67), 769, 831):
        x, b = data(67, width, dtype=dtype), data(width, dtype=dtype)[::-1].copy()
        for side in ("start", "end"):
            out = fenced(np.full_like(x, 77), side)
            same(compiled(fenced(x, side), fenced(b, side), out=out), np.maximum(x, b))


def test_a_partial_vector_of_bytes_is_not_stored_lane_by_lane(monkeypatch):
    use_machine(monkeypatch, "avx2")
    kernel = scheduled(vd.kernel(lambda x: (x + x).named("g")), "g.vectorize('i0', 32)")
    assert "vpextrb" not in kernel.lower(vd.Spec((None,), "uint8")).assembly


@each_machine
@pytest.mark.parametrize("count", [2, 3, 9])
def test_rows_of_a_concatenation(monkeypatch, machine, count):
    use_machine(monkeypatch, machine)
    parts = lambda a, b: [(a, b)[n % 2] * (n + 1) for n in range(count)]
    kernel = vd.kernel(lambda a, b: vd.concatenate(parts(a, b)))
    cases = [(5, 131), (3, 131)], [(0, 7), (2, 7)], [(1, 64), (1, 64)]
    agrees(kernel, lambda a, b: np.concatenate(parts(a, b)), *cases)


def test_each_piece_of_rows_has_a_loop_of_whole_vectors(monkeypatch):
    use_machine(monkeypatch, "avx2")
    kernel = vd.kernel(lambda a, b, c: vd.concatenate([a + 1, b * b, vd.sqrt(c)]))
    loops = innermost_loops(kernel.lower(*[data(20, 1003)] * 3).assembly)
    for instruction in ("vaddps", "vmulps", "vsqrtps"):
        assert any(instruction in body and "mask" not in body for body in loops)
