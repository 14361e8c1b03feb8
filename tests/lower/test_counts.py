"""Scatters that add a constant, and those whose lanes each go to an element of their own."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same
from lower.scheduled import agrees, each_machine, scheduled, use_machine

BINS = 7


def counter(term, fill=0):
    @vd.kernel
    def counts(ids):
        point = lambda i, j: (ids[i, j], term)
        return vd.scatter(BINS, ids.shape, point, fill=fill, name="y")

    def numpy(ids):
        found = np.bincount(ids.ravel(), minlength=BINS)
        return (fill + np.where(found, found * np.float64(term), 0)).astype(term.dtype)

    return counts, numpy


def ids_of(*shape):
    """The last bin stays empty."""
    return [np.random.default_rng(shape).integers(0, BINS - 1, shape, np.int32)]


@pytest.mark.parametrize("loops", ["y", "y.parallel('i')", "y.vectorize('j', 16)"])
@pytest.mark.parametrize("term", [np.float32(1), np.float32(-0.25), np.float64(3)], ids=repr)
def test_a_constant_term_is_counted_in_integers(loops, term):
    kernel, numpy = counter(term, fill=2)
    compiled = agrees(scheduled(kernel, loops), numpy, ids_of(9, 37), ids_of(1, 3), ids_of(0, 5))
    assert "add 1 into y." in compiled.loops
    assert "float64[" not in compiled.loops


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("loops", ["y", "y.parallel('i')"])
def test_an_infinite_term_leaves_an_empty_bin_alone(loops):
    kernel, numpy = counter(np.float32(np.inf))
    agrees(scheduled(kernel, loops), numpy, ids_of(9, 37))


def test_an_empty_bin_keeps_a_negative_zero():
    kernel, _ = counter(np.float32(1), fill=-0.0)
    assert np.signbit(scheduled(kernel, "y")(*ids_of(9, 37))[-1])


def test_whole_rows_and_few_terms_are_added_as_they_are():
    @vd.kernel
    def rows(ids):
        return vd.scatter((BINS, 16), (ids.size, 16), lambda k, j: ((ids[k], j), np.float32(1)))

    few, _ = counter(np.float32(1))
    assert "]: int64" not in rows.lower(vd.Spec((300,), "int32")).loops
    assert "]: int64" not in few.lower(*ids_of(3, 17)).loops


def test_a_count_goes_past_the_whole_numbers_of_float32():
    kernel, _ = counter(np.float32(1))
    ids = np.broadcast_to(np.int32(1), (4100, 4100))
    same(scheduled(kernel, "y")(ids)[1], np.float32(4100**2))


@each_machine
@pytest.mark.parametrize("lanes, columns", [(16, 7), (64, 46), (128, 301), (256, 256)])
def test_every_lane_of_a_wide_or_partial_vector_counts(monkeypatch, machine, lanes, columns):
    use_machine(monkeypatch, machine)
    kernel, numpy = counter(np.int64(1))
    kernel = scheduled(kernel, f"y.vectorize('j', {lanes})")
    agrees(kernel, numpy, ids_of(3, columns), ids_of(2, lanes + 9))


def test_many_places_are_worked_out_before_any_is_updated(monkeypatch):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def binned(x):
        place = lambda k: vd.clip((x[k] * 3 + 4).astype(np.int32), 0, BINS - 1)
        return vd.scatter(BINS, x.size, lambda k: (place(k), 1))

    x = np.random.default_rng(0).integers(-9, 9, 100_003).astype(np.float32) / 4
    numpy = lambda x: np.bincount(np.clip((x * 3 + 4).astype(np.int32), 0, BINS - 1), None, BINS)
    assert ", 128)" in str(agrees(binned, numpy, [x], [x[:131]]).schedule)
